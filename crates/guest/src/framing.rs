//! A message is its length, in four bytes, then that much JSON.

use std::io::{self, Read};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

/// For what the host sends: the guest has no reason to distrust it.
pub const UNLIMITED: usize = u32::MAX as usize;

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame.into())
}

/// Reads one message and not a byte more. One longer than `limit` is refused unread.
pub async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let length = from.read_u32().await? as usize;
    decode(&receive_bytes(from, length, limit).await?)
}

/// Reads exactly `length` bytes, a figure that the other side chose.
pub async fn receive_bytes(
    from: &mut (impl AsyncRead + Unpin),
    length: usize,
    limit: usize,
) -> io::Result<Vec<u8>> {
    if length > limit {
        let message = format!("{length} bytes were announced where at most {limit} belong");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// [`receive`] for the guest's blocking code.
pub fn receive_blocking<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut json = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut json)?;
    decode(&json)
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    // The parser's own message would quote the sender, at any length.
    serde_json::from_slice(json).map_err(|error| {
        let message = format!("a message is malformed at byte {}", error.column());
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Program, Request};
    use futures_util::FutureExt;
    use proptest::prelude::*;

    /// Reads from bytes that arrive in two parts, and returns what is left of them too.
    fn read_split(bytes: &[u8], at: usize, limit: usize) -> (io::Result<Request>, usize) {
        let mut from = AsyncReadExt::chain(&bytes[..at], &bytes[at..]);
        let received = receive(&mut from, limit).now_or_never().unwrap();
        let (first, second) = from.into_inner();
        (received, first.len() + second.len())
    }

    fn request() -> impl Strategy<Value = Request> {
        (prop::collection::vec(".{0,8}", 0..4), ".{0,8}")
            .prop_map(|(argv, cwd)| Request::Exec(Program { argv, cwd, ..Program::default() }))
    }

    #[test]
    fn a_message_past_the_limit_is_refused_unread() {
        let frame = encode(&Request::Goodbye).unwrap();
        let length = frame.len() - 4;
        assert_eq!(read_split(&frame, 0, length).0.unwrap(), Request::Goodbye);
        let (refused, left) = read_split(&frame, 0, length - 1);
        assert_eq!((refused.unwrap_err().kind(), left), (io::ErrorKind::InvalidData, length));
    }

    proptest! {
        #[test]
        fn a_message_split_at_any_byte_is_read_and_no_more(request in request()) {
            let bytes = [&encode(&request).unwrap()[..], b"next"].concat();
            for at in 0..=bytes.len() {
                let (received, left) = read_split(&bytes, at, UNLIMITED);
                prop_assert_eq!((&received.unwrap(), left), (&request, 4));
                let mut from = Read::chain(&bytes[..at], &bytes[at..]);
                prop_assert_eq!(&receive_blocking::<Request>(&mut from).unwrap(), &request);
            }
        }

        #[test]
        fn a_message_cut_short_at_any_byte_is_an_error(request in request()) {
            let frame = encode(&request).unwrap();
            for end in 0..frame.len() {
                let error = read_split(&frame[..end], 0, UNLIMITED).0.unwrap_err();
                prop_assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
            }
        }
    }
}
