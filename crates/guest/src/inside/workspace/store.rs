//! The contents of the baseline, kept where the agent cannot change them.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use crate::changes::{BlobId, Mode, blob_id, read_blob_id};

use super::stamp::Stamp;
use crate::inside::files::{open_regular, read_up_to};
use crate::inside::locked;

/// Of a larger file, only the digest is kept.
const KEPT_LIMIT: u64 = 4 << 20;
/// One write of this much costs far less than a write for each small file.
const WRITE_SIZE: usize = 256 << 10;

/// What is known of a file's bytes.
pub enum Content {
    Whole(Vec<u8>),
    Digest(BlobId),
    Unknown,
}

impl Content {
    /// Reads no more of the file than its stamp says it holds.
    pub fn at(path: &Path, stamp: Stamp) -> Self {
        let content = if stamp.size > KEPT_LIMIT {
            let file = open_regular(path, libc::O_NOFOLLOW);
            file.and_then(|file| read_blob_id(file, stamp.size)).ok().map(Self::Digest)
        } else if stamp.mode == Mode::Link {
            target_of(path).ok().map(Self::Whole)
        } else {
            read_file(path, KEPT_LIMIT).map(Self::Whole)
        };
        content.unwrap_or(Self::Unknown)
    }

    /// As [`Content::at`] would see a file that holds `bytes`.
    pub fn of(bytes: Vec<u8>) -> Self {
        match bytes.len() as u64 > KEPT_LIMIT {
            true => Self::Digest(blob_id(&bytes)),
            false => Self::Whole(bytes),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => one == other,
            (Self::Digest(one), Self::Digest(other)) => one == other,
            _ => false,
        }
    }
}

/// A file's bytes, or a link's target.
pub fn open(path: &Path, mode: Mode) -> io::Result<Box<dyn Read>> {
    Ok(match mode {
        Mode::Link => Box::new(Cursor::new(target_of(path)?)),
        _ => Box::new(open_regular(path, libc::O_NOFOLLOW)?),
    })
}

/// `None` unless it is a regular file of up to `limit` bytes that can be read.
pub fn read_file(path: &Path, limit: u64) -> Option<Vec<u8>> {
    read_up_to(&open_regular(path, libc::O_NOFOLLOW).ok()?, limit).ok()?
}

fn target_of(link: &Path) -> io::Result<Vec<u8>> {
    Ok(fs::read_link(link)?.into_os_string().into_vec())
}

/// A [`Content`] once the store has it.
#[derive(Clone, Copy)]
pub enum Kept {
    At { offset: u64, length: usize },
    Digest(BlobId),
    Unknown,
}

pub struct Store {
    /// It has no name and no permissions, so not even a link through `/proc` opens it.
    file: File,
    tail: Mutex<Tail>,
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
        Ok(Self { file, tail: Mutex::default() })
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
}
