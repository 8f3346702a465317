//! The contents of the baseline, kept where the agent cannot change them.

use std::fs::{self, File};
use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use super::walk::{Mode, Stamp};
use crate::inside::files::{open_regular, read_up_to};
use crate::inside::locked;

/// A larger file is compared by digest and has no lines in the patch.
pub const TEXT_LIMIT: u64 = 4 << 20;
/// One write of this much costs far less than a write for each small file.
const WRITE_SIZE: usize = 256 << 10;

/// What is known of a file's bytes.
pub enum Content {
    Whole(Vec<u8>),
    Digest(u64),
    Unknown,
}

impl Content {
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => one == other,
            (Self::Digest(one), Self::Digest(other)) => one == other,
            _ => false,
        }
    }
}

/// A [`Content`] once the store has it.
#[derive(Clone, Copy)]
pub enum Kept {
    At { offset: u64, length: usize },
    Digest(u64),
    Unknown,
}

pub struct Store {
    /// It has no name and no permissions, so not even a link through `/proc` opens it.
    file: File,
    tail: Mutex<Tail>,
    /// The key is random and stays in the guest, so nobody can aim for a collision.
    digests: RandomState,
}

/// What has been kept and is not in the file yet.
#[derive(Default)]
struct Tail {
    offset: u64,
    bytes: Vec<u8>,
}

impl Store {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let path = folder.join(".baseline");
        let file = File::options().read(true).write(true).create_new(true).mode(0o0).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { file, tail: Mutex::default(), digests: RandomState::new() })
    }

    /// Reads no more of the file than its stamp says it holds.
    pub fn look_at(&self, path: &Path, stamp: Stamp) -> Content {
        let look = || -> io::Result<Content> {
            if stamp.mode == Mode::Link {
                return Ok(Content::Whole(fs::read_link(path)?.into_os_string().into_vec()));
            }
            let file = open_regular(path, libc::O_NOFOLLOW)?;
            if stamp.size > TEXT_LIMIT {
                return self.digest(file.take(stamp.size)).map(Content::Digest);
            }
            Ok(read_up_to(&file, TEXT_LIMIT)?.map_or(Content::Unknown, Content::Whole))
        };
        look().unwrap_or(Content::Unknown)
    }

    /// As [`Store::look_at`] would see a file that holds `bytes`.
    pub fn content_of(&self, bytes: Vec<u8>) -> io::Result<Content> {
        if bytes.len() as u64 > TEXT_LIMIT {
            return self.digest(&bytes[..]).map(Content::Digest);
        }
        Ok(Content::Whole(bytes))
    }

    pub fn fingerprint(&self, content: &Content) -> Option<u64> {
        match content {
            Content::Whole(bytes) => Some(self.digests.hash_one(bytes)),
            Content::Digest(digest) => Some(*digest),
            Content::Unknown => None,
        }
    }

    pub fn keep(&self, content: Content) -> io::Result<Kept> {
        Ok(match content {
            Content::Whole(bytes) => {
                let tail = &mut *locked(&self.tail);
                if tail.bytes.len() >= WRITE_SIZE {
                    self.file.write_all_at(&tail.bytes, tail.offset)?;
                    tail.offset += tail.bytes.len() as u64;
                    tail.bytes.clear();
                }
                let offset = tail.offset + tail.bytes.len() as u64;
                tail.bytes.extend_from_slice(&bytes);
                Kept::At { offset, length: bytes.len() }
            }
            Content::Digest(digest) => Kept::Digest(digest),
            Content::Unknown => Kept::Unknown,
        })
    }

    pub fn recall(&self, kept: Kept) -> io::Result<Content> {
        Ok(match kept {
            Kept::At { offset, length } => {
                let (tail, mut bytes) = (locked(&self.tail), vec![0; length]);
                match offset.checked_sub(tail.offset) {
                    Some(start) => bytes.copy_from_slice(&tail.bytes[start as usize..][..length]),
                    None => self.file.read_exact_at(&mut bytes, offset)?,
                }
                Content::Whole(bytes)
            }
            Kept::Digest(digest) => Content::Digest(digest),
            Kept::Unknown => Content::Unknown,
        })
    }

    fn digest(&self, mut from: impl Read) -> io::Result<u64> {
        const BLOCK: u64 = 256 << 10;
        let (mut hasher, mut block) =
            (self.digests.build_hasher(), Vec::with_capacity(BLOCK as usize));
        while from.by_ref().take(BLOCK).read_to_end(&mut block)? > 0 {
            hasher.write(&block);
            block.clear();
        }
        Ok(hasher.finish())
    }
}
