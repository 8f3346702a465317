//! Finding the workspace's files, as its `.gitignore` files allow.
//!
//! The `ignore` crate's own walker would open a `.gitignore` that the agent has made a FIFO or a
//! link to `/dev/zero`, so only its matcher is used.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::inside::files::{open_regular, read_up_to};

const GITIGNORE_LIMIT: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    File,
    Executable,
    Link,
}

/// What one `stat` says. No unprivileged process can set a file's change time, so a file whose
/// stamp is the same has not been written.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub mode: Mode,
    pub size: u64,
    inode: u64,
    changed: Duration,
}

impl Stamp {
    /// `None` for anything but a file or a link.
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&path.symlink_metadata().ok()?)
    }

    fn of(metadata: &Metadata) -> Option<Self> {
        let mode = match metadata.file_type() {
            kind if kind.is_symlink() => Mode::Link,
            kind if !kind.is_file() => return None,
            _ if metadata.mode() & 0o100 != 0 => Mode::Executable,
            _ => Mode::File,
        };
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Some(Self { mode, size: metadata.len(), inode: metadata.ino(), changed })
    }

    /// A file system's clock ticks coarsely, so a second write in the same tick would not show.
    /// This says whether that tick was over by `time`.
    pub fn settled_by(&self, time: SystemTime) -> bool {
        let tick = if self.changed.subsec_nanos() == 0 { 2000 } else { 20 };
        SystemTime::UNIX_EPOCH + self.changed + Duration::from_millis(tick) < time
    }
}

/// The rules of one folder, and those of the folders above it.
struct Rules {
    own: Gitignore,
    outer: Option<Rc<Rules>>,
}

/// Something that is not a folder. Its rules and its stamp each cost time, so both wait to be asked.
pub struct Found<'a> {
    /// From the root.
    pub path: &'a OsStr,
    entry: &'a DirEntry,
    rules: Option<&'a Rules>,
}

impl Found<'_> {
    pub fn stamp(&self) -> Option<Stamp> {
        Stamp::of(&self.entry.metadata().ok()?)
    }

    /// Its path and stamp, unless it is ignored or is neither a file nor a link.
    pub fn unless_ignored(&self) -> Option<(OsString, Stamp)> {
        if is_ignored(self.rules, Path::new(self.path), false) {
            return None;
        }
        Some((self.path.into(), self.stamp()?))
    }
}

/// Visits what is in every folder that is not ignored, in no order.
/// Links are not followed, and a folder that cannot be read counts as empty.
pub fn walk(root: &Path, mut visit: impl FnMut(Found)) {
    let mut waiting = vec![(PathBuf::new(), None)];
    let mut path = PathBuf::new();
    while let Some((folder, outer)) = waiting.pop() {
        let entries = fs::read_dir(root.join(&folder)).into_iter().flatten().map_while(Result::ok);
        let entries: Vec<_> = entries.map(|entry| (entry.file_name(), entry)).collect();
        let gitignore = entries.iter().find(|(name, _)| name == ".gitignore");
        let rules = match gitignore.and_then(|(_, file)| read_rules(&file.path(), &folder)) {
            Some(own) => Some(Rc::new(Rules { own, outer })),
            None => outer,
        };
        for (name, entry) in entries.iter().filter(|(name, _)| name != ".git") {
            path.clone_from(&folder);
            path.push(name);
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                visit(Found { path: path.as_os_str(), entry, rules: rules.as_deref() });
            } else if !is_ignored(rules.as_deref(), &path, true) {
                waiting.push((path.clone(), rules.clone()));
            }
        }
    }
}

fn read_rules(file: &Path, folder: &Path) -> Option<Gitignore> {
    let bytes = read_up_to(&open_regular(file, libc::O_NOFOLLOW).ok()?, GITIGNORE_LIMIT).ok()??;
    let mut builder = GitignoreBuilder::new(folder);
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
        // Git too passes over a line that it cannot read.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok()
}

fn is_ignored(innermost: Option<&Rules>, path: &Path, is_dir: bool) -> bool {
    std::iter::successors(innermost, |rules| rules.outer.as_deref())
        .map(|rules| rules.own.matched(path, is_dir))
        .find(|matched| !matched.is_none())
        .is_some_and(|matched| matched.is_ignore())
}
