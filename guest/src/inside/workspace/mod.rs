//! The workspace's baseline, and the diff against it.
//!
//! A diff costs one `stat` a file, and reads only those whose stamp has moved. As in git, a file in
//! the baseline stays tracked whatever a `.gitignore` says later.

mod patch;
mod store;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::SystemTime;

use reeval_guest::protocol::Reply;
use serde::Serialize;

use self::patch::Patch;
use self::store::{Content, Kept, Store, TEXT_LIMIT};
pub use self::walk::Mode;
use self::walk::{Stamp, walk};
use super::{Cannot, locked};

/// The most that the paths in one answer may add up to: about half a million files.
const PATHS_LIMIT: usize = 48 << 20;
/// The most that one diff reads only in order to show it.
const SHOWN_LIMIT: u64 = 256 << 20;
/// A snapshot takes another thread for each so many files, up to [`SNAPSHOT_THREADS`].
const FILES_PER_THREAD: usize = 500;
const SNAPSHOT_THREADS: usize = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    patch: String,
    files: Vec<Changed>,
    changed_since_last: Vec<String>,
}

#[derive(Serialize)]
struct Changed {
    path: String,
    status: &'static str,
}

struct Original {
    mode: Mode,
    size: u64,
    kept: Kept,
    /// A stamp with which the file is known to be unchanged.
    unchanged_with: Option<Stamp>,
    /// The last diff whose walk came across it.
    met_in: u64,
}

/// How a changed file looked to a diff. It has no stamp if it was deleted.
struct Seen {
    stamp: Option<Stamp>,
    fingerprint: Option<u64>,
}

impl Seen {
    fn is_same_as(&self, other: &Self) -> bool {
        let mode = |seen: &Self| seen.stamp.map(|stamp| stamp.mode);
        match self.fingerprint.zip(other.fingerprint) {
            Some((one, another)) => one == another && mode(self) == mode(other),
            None => self.stamp == other.stamp,
        }
    }
}

struct Baseline {
    store: Store,
    originals: HashMap<OsString, Original>,
    diffs: u64,
    /// The changes that the last diff found.
    last: BTreeMap<OsString, Seen>,
}

pub struct Workspace {
    root: PathBuf,
    baseline: Mutex<Baseline>,
}

impl Workspace {
    /// Until the first snapshot the baseline is empty.
    pub fn new(root: &Path, state: &Path) -> io::Result<Self> {
        let store = Store::new(state)?;
        let baseline =
            Baseline { store, originals: HashMap::new(), diffs: 0, last: BTreeMap::new() };
        Ok(Self { root: root.into(), baseline: baseline.into() })
    }

    pub fn list(&self) -> Reply<Vec<String>> {
        let mut paths = Vec::new();
        walk(&self.root, |found| paths.extend(found.unless_ignored().map(|(path, _)| path)));
        check_count(paths.iter())?;
        paths.sort_unstable();
        Ok(paths.iter().map(|path| text(path)).collect())
    }

    pub fn snapshot(&self) -> Reply<()> {
        let Baseline { store, originals, last, .. } = &mut *locked(&self.baseline);
        let (started, mut files) = (SystemTime::now(), Vec::new());
        walk(&self.root, |found| files.extend(found.unless_ignored()));
        last.clear();
        originals.clear();
        originals.reserve(files.len());
        let (store, originals) = (&*store, Mutex::new(originals));
        let threads = files.len().div_ceil(FILES_PER_THREAD).min(SNAPSHOT_THREADS);
        share_out(files, threads, |(path, stamp)| {
            let content = store.look_at(&self.root.join(&path), stamp);
            let stamp_decides = stamp.settled_by(started) || matches!(content, Content::Unknown);
            let original = Original {
                mode: stamp.mode,
                size: stamp.size,
                kept: store.keep(content).cannot("save the diff baseline")?,
                unchanged_with: stamp_decides.then_some(stamp),
                met_in: 0,
            };
            locked(&originals).insert(path, original);
            Ok(())
        })
    }

    /// Makes a file that the host has written part of the baseline, whether it is ignored or not.
    pub fn adopt(&self, path: &Path, mode: Mode, bytes: Vec<u8>) -> io::Result<()> {
        let Ok(path) = path.strip_prefix(&self.root) else { return Ok(()) };
        let Baseline { store, originals, last, .. } = &mut *locked(&self.baseline);
        let size = bytes.len() as u64;
        let kept = store.keep(store.content_of(bytes)?)?;
        originals
            .insert(path.into(), Original { mode, size, kept, unchanged_with: None, met_in: 0 });
        last.remove(path.as_os_str());
        Ok(())
    }

    pub fn diff(&self) -> Reply<Diff> {
        let baseline = &mut *locked(&self.baseline);
        let started = SystemTime::now();
        let suspects = baseline.suspects(&self.root);
        check_count(suspects.keys())?;

        let Baseline { store, originals, last, .. } = baseline;
        let (mut patch, mut files, mut seen) = (Patch::new(), Vec::new(), BTreeMap::new());
        let mut shown = 0;
        for (path, stamp) in suspects {
            let original = originals.get_mut(&path);
            let new = stamp.map(|stamp| {
                let may_be_same =
                    original.as_ref().is_some_and(|original| original.size == stamp.size);
                let can_show = stamp.size <= TEXT_LIMIT && shown < SHOWN_LIMIT && !patch.is_full();
                shown += if can_show && !may_be_same { stamp.size } else { 0 };
                match may_be_same || can_show {
                    true => (stamp.mode, store.look_at(&self.root.join(&path), stamp)),
                    false => (stamp.mode, Content::Unknown),
                }
            });
            let old = match original {
                None => None,
                Some(original) => {
                    let content = store.recall(original.kept).cannot("read the diff baseline")?;
                    if let Some((mode, now)) = &new
                        && *mode == original.mode
                        && now.is_same_as(&content)
                    {
                        original.unchanged_with = stamp.filter(|stamp| stamp.settled_by(started));
                        continue;
                    }
                    Some((original.mode, content))
                }
            };
            let [old, new] =
                [&old, &new].map(|side| side.as_ref().map(|(mode, content)| (*mode, content)));
            let status = match (old, new) {
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "modified",
            };
            patch.add(path.as_bytes(), old, new);
            files.push(Changed { path: text(&path), status });
            let fingerprint = new.and_then(|(_, content)| store.fingerprint(content));
            seen.insert(path, Seen { stamp, fingerprint });
        }
        let changed_since_last = changed_between(last, &seen);
        *last = seen;
        Ok(Diff { patch: patch.finish(), files, changed_since_last })
    }
}

impl Baseline {
    /// Every path whose stamp does not prove it unchanged, with that stamp if it still exists.
    fn suspects(&mut self, root: &Path) -> BTreeMap<OsString, Option<Stamp>> {
        self.diffs += 1;
        let mut suspects = BTreeMap::new();
        let mut check = |path: &OsStr, original: &Original, stamp: Option<Stamp>| {
            if stamp.is_none() || stamp != original.unchanged_with {
                suspects.insert(path.to_owned(), stamp);
            }
        };
        let mut added = Vec::new();
        walk(root, |found| match self.originals.get_mut(found.path) {
            Some(original) => {
                original.met_in = self.diffs;
                check(found.path, original, found.stamp());
            }
            None => added.extend(found.unless_ignored()),
        });
        // The rest are deleted, or in an ignored folder.
        for (path, original) in self.originals.iter().filter(|(_, file)| file.met_in != self.diffs)
        {
            check(path, original, Stamp::at(&root.join(path)));
        }
        suspects.extend(added.into_iter().map(|(path, stamp)| (path, Some(stamp))));
        suspects
    }
}

/// Works through `items` on up to `threads` threads, which have this one's rights over files.
fn share_out<T: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Reply<()> + Sync,
) -> Reply<()> {
    let items = Mutex::new(items.into_iter());
    let drain = || std::iter::from_fn(|| locked(&items).next()).try_for_each(&work);
    thread::scope(|scope| {
        // The sandbox's limit on processes may leave room for no other.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        others.into_iter().flat_map(|other| other.join()).fold(drain(), Result::and)
    })
}

fn changed_between(
    before: &BTreeMap<OsString, Seen>,
    after: &BTreeMap<OsString, Seen>,
) -> Vec<String> {
    let moved = after
        .iter()
        .filter(|(path, now)| !before.get(*path).is_some_and(|then| then.is_same_as(now)));
    let restored = before.keys().filter(|path| !after.contains_key(*path));
    let mut paths: Vec<_> =
        moved.map(|(path, _)| path).chain(restored).map(|path| text(path)).collect();
    paths.sort_unstable();
    paths
}

fn check_count<'a>(paths: impl ExactSizeIterator<Item = &'a OsString>) -> Reply<()> {
    let count = paths.len();
    if paths.map(|path| path.len() + 32).sum::<usize>() > PATHS_LIMIT {
        return Err(format!(
            "{count} files are too many to list. Name generated folders in the workspace's .gitignore."
        ));
    }
    Ok(())
}

fn text(path: &OsStr) -> String {
    path.to_string_lossy().into_owned()
}
