//! Where a connection or request is going.

use std::fmt;

use http::Uri;
use http::uri::Authority;
use percent_encoding::{CONTROLS, percent_encode};

use super::Refusal;
use super::limits::RECORDED_TEXT_BYTES;
use base::host::{Host, HostPattern};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    pub fn new(host: &str, port: u16) -> Result<Self, Refusal> {
        let host = Host::parse(host).ok_or(Refusal::Malformed("it names no valid host"))?;
        Ok(Self { host, port })
    }

    pub fn of_authority(authority: &Authority, default_port: u16) -> Result<Self, Refusal> {
        // `port_u16` is also `None` for a port out of range, which must not become the default.
        let port = match authority.as_str().rsplit_once(':') {
            Some((rest, port)) if rest.ends_with(authority.host()) && !port.is_empty() => {
                port.parse().map_err(|_| Refusal::Malformed("it names no valid port"))?
            }
            _ => default_port,
        };
        Self::new(authority.host(), port)
    }

    /// The target of an absolute URL, and whether it is reached over TLS.
    pub fn of_url(url: &Uri) -> Result<(Self, bool), Refusal> {
        match (url.scheme_str(), url.authority()) {
            (Some("http" | "ws"), Some(authority)) => {
                Ok((Self::of_authority(authority, 80)?, false))
            }
            (Some("https" | "wss"), Some(authority)) => {
                Ok((Self::of_authority(authority, 443)?, true))
            }
            _ => Err(Refusal::Malformed("it needs an absolute http or https URL")),
        }
    }

    pub fn is_in<'a>(&self, patterns: impl IntoIterator<Item = &'a HostPattern>) -> bool {
        patterns.into_iter().any(|pattern| pattern.covers(&self.host, self.port))
    }

    /// The scheme and authority, with no default port.
    pub fn origin(&self, secure: bool) -> String {
        match (secure, self.port) {
            (true, 443) => format!("https://{}", self.host),
            (true, _) => format!("https://{self}"),
            (false, 80) => format!("http://{}", self.host),
            (false, _) => format!("http://{self}"),
        }
    }

    /// As certificates spell the host: an IPv6 address has no brackets.
    pub fn tls_name(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).to_owned()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Text from the sandbox as bounded, printable ASCII, so that it cannot drive a terminal.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let kept = &text[..text.len().min(RECORDED_TEXT_BYTES)];
    let cut = if kept.len() < text.len() { "..." } else { "" };
    format!("{}{cut}", percent_encode(kept, CONTROLS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_target() {
        let target = |url: &str| Target::of_url(&url.parse().unwrap()).map(|(t, _)| t.to_string());
        assert_eq!(target("https://A.test./x").unwrap(), "a.test:443");
        assert_eq!(target("http://a.test:80@b.test/").unwrap(), "b.test:80");
        assert_eq!(target("http://[2001:db8::1]/").unwrap(), "[2001:db8::1]:80");
        assert_eq!(target("http://[2001:db8::1]:81/").unwrap(), "[2001:db8::1]:81");
        assert!(target("http://a.test:65616/").is_err());
        assert!(target("ftp://a.test/").is_err());
        assert!(target("/path").is_err());
    }

    #[test]
    fn hostile_text_is_escaped_and_cut() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}"), "a%1B[2J%0A%E2%80%AE");
        assert_eq!(printable("x".repeat(9000)).len(), RECORDED_TEXT_BYTES + 3);
    }
}
