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
