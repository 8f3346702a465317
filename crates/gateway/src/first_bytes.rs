//! Reads a client's first bytes to tell TLS, HTTP and other protocols apart.

use rustls::server::Acceptor;

use super::limits::HEAD_BYTES;
use base::host::Host;

const TLS_HANDSHAKE: u8 = 22;
const LONGEST_METHOD: usize = 24;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FirstBytes {
    Tls {
        server_name: Option<Host>,
    },
    /// It begins as TLS does, but its server name cannot be read.
    BadTls,
    Http,
    /// HTTP/2 with no TLS and no upgrade.
    Http2,
    Other,
}

#[derive(Default)]
pub struct FirstBytesReader {
    seen: Vec<u8>,
    hello: Option<Acceptor>,
}

impl FirstBytesReader {
    /// `None` until enough has been seen.
    pub fn push(&mut self, bytes: &[u8]) -> Option<FirstBytes> {
        self.seen.extend_from_slice(bytes);
        let is_full = self.seen.len() > HEAD_BYTES;
        if *self.seen.first()? == TLS_HANDSHAKE {
            self.push_hello(bytes).or(is_full.then_some(FirstBytes::BadTls))
        } else {
            // The HTTP server gives an endless request line its proper refusal.
            self.read_request_line(bytes).or(is_full.then_some(FirstBytes::Http))
        }
    }

    /// Whether what came so far may be a whole message of a protocol that we do not know.
    pub fn may_be_other(&self) -> bool {
        !self.seen.is_empty() && self.hello.is_none()
    }

    /// Whether a request leaves TLS to the proxy, where most clients would ask for a tunnel.
    pub fn asks_for_https_url(&self) -> bool {
        self.seen.split(|byte| *byte == b' ').nth(1).is_some_and(|url| url.starts_with(b"https://"))
    }

    pub fn into_seen(self) -> Vec<u8> {
        self.seen
    }

    fn push_hello(&mut self, mut bytes: &[u8]) -> Option<FirstBytes> {
        if self.seen.get(1).is_some_and(|major_version| *major_version != 3) {
            return Some(FirstBytes::Other);
        }
        let acceptor = self.hello.get_or_insert_with(Acceptor::default);
        while !bytes.is_empty() {
            if acceptor.read_tls(&mut bytes).is_err() {
                return Some(FirstBytes::BadTls);
            }
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    return Some(match accepted.client_hello().server_name().map(Host::parse) {
                        Some(None) => FirstBytes::BadTls,
                        name => FirstBytes::Tls { server_name: name.flatten() },
                    });
                }
                Err(_) => return Some(FirstBytes::BadTls),
            }
        }
        None
    }

    fn read_request_line(&self, newest: &[u8]) -> Option<FirstBytes> {
        let is_method = |byte: &&u8| byte.is_ascii_uppercase() || **byte == b'-';
        let length = self.seen.iter().take(LONGEST_METHOD).take_while(is_method).count();
        if length == 0 || *self.seen.get(length)? != b' ' {
            return Some(FirstBytes::Other);
        }
        let end = self.seen.len() - newest.len() + memchr::memchr(b'\n', newest)?;
        Some(match self.seen[..end].trim_ascii_end() {
            b"PRI * HTTP/2.0" => FirstBytes::Http2,
            line if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") => {
                FirstBytes::Http
            }
            _ => FirstBytes::Other,
        })
    }
}

/// A hello whose server name comes last, after `padding` bytes, in records of `record` bytes.
#[cfg(test)]
pub fn hello(name: &str, padding: usize, record: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let extension = |kind: u8, data: &[u8]| [&[0, kind], &sized(data)[..]].concat();
    let extensions = [
        extension(13, &sized(&[4, 3])),
        extension(21, &vec![0; padding]),
        extension(0, &sized(&[&[0], &sized(name.as_bytes())[..]].concat())),
    ];
    let suites = [0, 0, 2, 0xc0, 0x2b, 1, 0];
    let body = [&[3, 3], &[7; 32][..], &suites, &sized(&extensions.concat())].concat();
    let message = [&[1, 0], &sized(&body)[..]].concat();
    message.chunks(record).flat_map(|part| [&[22, 3, 1], &sized(part)[..]].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Option<FirstBytes> {
        let mut reader = FirstBytesReader::default();
        chunks.into_iter().find_map(|chunk| reader.push(chunk))
    }

    fn assert_at_every_split(bytes: &[u8], expected: Option<FirstBytes>) {
        assert_eq!(read(bytes.chunks(1)), expected);
        for cut in 0..=bytes.len() {
            assert_eq!(read([&bytes[..cut], &bytes[cut..]]), expected, "cut at {cut}");
        }
    }

    #[test]
    fn tells_protocols_apart_at_every_split() {
        for (bytes, expected) in [
            (&b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n"[..], FirstBytes::Http),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", FirstBytes::Http2),
            (b"GET greeting\r\n", FirstBytes::Other),
            (b"*1\r\n$4\r\nPING\r\n", FirstBytes::Other),
            (b"SSH-2.0-client\r\n", FirstBytes::Other),
            (b"\x16\x00\x00\x00", FirstBytes::Other),
            (b"\x16\x03\x01\x00\x04\x02\x00\x00\x00", FirstBytes::BadTls),
        ] {
            assert_at_every_split(bytes, Some(expected));
        }
    }

    #[test]
    fn a_long_hello_is_read_to_its_end() {
        let bytes = hello("A.test", 2000, 16_000);
        assert_at_every_split(&bytes, Some(FirstBytes::Tls { server_name: Host::parse("a.test") }));
        assert_eq!(read([&bytes[..bytes.len() - 1]]), None);
    }

    #[test]
    fn a_hello_past_the_limit_is_refused() {
        assert_eq!(read(hello("a.test", 20_000, 1).chunks(4096)), Some(FirstBytes::BadTls));
    }

    proptest! {
        #[test]
        fn the_name_is_found_however_records_and_writes_are_cut(
            name in "[a-z]{1,9}\\.test", padding in 0..40usize, record in 16..160usize,
        ) {
            let expected = FirstBytes::Tls { server_name: Host::parse(&name) };
            assert_at_every_split(&hello(&name, padding, record), Some(expected));
        }

        #[test]
        fn a_damaged_hello_reads_the_same_whole_or_in_pieces(at in 0..70usize, byte: u8) {
            let mut bytes = hello("a.test", 4, 1000);
            bytes[at] = byte;
            prop_assert_eq!(read(bytes.chunks(1)), read([&bytes[..]]));
        }
    }
}
