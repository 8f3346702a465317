//! Content hashes, for cache keys and fingerprints.

use std::io::{self, Read, Write};

use ring::digest::{Context, SHA256, digest};

/// The SHA-256 of `bytes`, in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// Copies all of `from`, and gives its length and SHA-256.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<(u64, String)> {
    let (mut hash, mut length, mut buffer) = (Context::new(&SHA256), 0, [0; 1 << 15]);
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok((length, hex::encode(hash.finish())));
        }
        hash.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
        length += count as u64;
    }
}
