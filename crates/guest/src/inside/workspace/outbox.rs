//! The bytes of a diff leave as they are read, since the guest shares the sandbox's memory limit.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::{self, Read};

use crate::changes::CONTENT_LIMIT;

const CHUNK: usize = 256 << 10;

pub struct Outbox<'a> {
    send: &'a dyn Fn(Vec<u8>),
    chunk: Vec<u8>,
    sent: usize,
}

impl<'a> Outbox<'a> {
    pub fn new(send: &'a dyn Fn(Vec<u8>)) -> Self {
        Self { send, chunk: Vec::new(), sent: 0 }
    }

    pub fn has_room_for(&self, size: u64) -> bool {
        size <= (CONTENT_LIMIT - self.sent) as u64
    }

    /// Gives the number of bytes, and their fingerprint.
    pub fn add(&mut self, mut from: impl Read, key: &RandomState) -> io::Result<(usize, u64)> {
        let (before, mut fingerprint) = (self.sent, key.build_hasher());
        loop {
            let start = self.chunk.len();
            self.sent += from.by_ref().take((CHUNK - start) as u64).read_to_end(&mut self.chunk)?;
            fingerprint.write(&self.chunk[start..]);
            if self.chunk.len() < CHUNK {
                return Ok((self.sent - before, fingerprint.finish()));
            }
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.chunk.is_empty() {
            (self.send)(std::mem::take(&mut self.chunk));
        }
    }
}
