//! A project's runs as the studio reads them. Each file is read once, until it changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::listing::{self, Listing, State};
use super::trend::{Sample, Trend};
use super::views::{Manifest, RunView};
use crate::record::{Comparison, FileRef, Listed, Run, Scratch, Store, Stored, is_plain, slug};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Only the runs in the history.
    Recorded,
}

/// Its calls block.
pub struct Library {
    store: Store,
    scope: Scope,
    known: Mutex<HashMap<PathBuf, Arc<Entry>>>,
}

/// The runs at one moment.
pub struct Shelf<'a> {
    library: &'a Library,
    /// Newest first, with the files that are no record.
    entries: Vec<Arc<Entry>>,
}

/// It differs whenever the run may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stamp {
    file: Option<(u64, Option<SystemTime>)>,
    running: bool,
    recorded: bool,
}

struct Entry {
    listed: Listed,
    stamp: Stamp,
    /// The error is a warning that names the file.
    head: Result<Head, String>,
    /// By eval slug.
    samples: OnceLock<HashMap<String, Sample>>,
}

struct Head {
    listing: Listing,
    versions: Vec<(String, String)>,
}

impl Library {
    pub fn new(store: Store, scope: Scope) -> Self {
        Self { store, scope, known: Mutex::default() }
    }

    pub fn project(&self) -> String {
        self.store.root().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn shelf(&self) -> Shelf<'_> {
        let mut known = self.known.lock();
        let copies = self.store.recorded();
        let recorded: HashSet<String> = copies.iter().map(|run| run.id.clone()).collect();
        let runs = if self.scope == Scope::All { self.store.list() } else { copies };
        let entries = runs.into_iter().map(|listed| {
            let stamp = Stamp {
                file: listed.file.metadata().ok().map(|it| (it.len(), it.modified().ok())),
                running: listed.is_running(),
                recorded: recorded.contains(&listed.id),
            };
            known.remove(&listed.file).filter(|entry| entry.stamp == stamp).unwrap_or_else(|| {
                let head = self.head(&listed, &stamp);
                Arc::new(Entry { listed, stamp, head, samples: OnceLock::new() })
            })
        });
        let entries: Vec<Arc<Entry>> = entries.collect();
        *known = entries.iter().map(|entry| (entry.listed.file.clone(), entry.clone())).collect();
        Shelf { library: self, entries }
    }

    fn head(&self, listed: &Listed, stamp: &Stamp) -> Result<Head, String> {
        let (run, is_saved) = match listing::head(&listed.file) {
            Some(run) => (run, true),
            None => self.read(listed).map(|it| (it.run, it.record_file.is_some()))?,
        };
        let state = match (is_saved, stamp.running) {
            (true, _) => run.status.into(),
            (false, true) => State::Running,
            (false, false) => State::Stopped,
        };
        let listing = Listing { scratch: !stamp.recorded, ..Listing::of(&listed.id, &run, state) };
        Ok(Head { listing, versions: listing::versions(&run) })
    }

    fn read(&self, listed: &Listed) -> Result<Stored, String> {
        let mut warnings = Vec::new();
        let stored = self.store.readable(std::iter::once(listed), &mut warnings).next();
        stored.ok_or_else(|| warnings.concat())
    }
}

/// An error is a sentence for the reader of the page.
impl Shelf<'_> {
    fn runs(&self) -> impl DoubleEndedIterator<Item = (&Entry, &Head)> {
        self.entries.iter().filter_map(|entry| Some((&**entry, entry.head.as_ref().ok()?)))
    }

    fn find(&self, id: &str) -> Result<(&Entry, &Head), String> {
        let entry = self.entries.iter().find(|entry| entry.listed.id == id);
        let entry = entry.ok_or_else(|| format!("There is no run {id}."))?;
        Ok((entry, entry.head.as_ref()?))
    }

    /// Newest first.
    pub fn ids(&self) -> Vec<&str> {
        self.runs().map(|(entry, _)| entry.listed.id.as_str()).collect()
    }

    pub fn stamps(&self) -> HashMap<String, Stamp> {
        self.entries.iter().map(|entry| (entry.listed.id.clone(), entry.stamp.clone())).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.entries.iter().filter_map(|entry| entry.head.as_ref().err().cloned()).collect()
    }

    pub fn manifest(&self) -> Manifest {
        Manifest { months: self.months().into_keys().rev().collect(), warnings: self.warnings() }
    }

    /// The rows of each month, newest first.
    pub fn months(&self) -> BTreeMap<String, Vec<Listing>> {
        let mut months = BTreeMap::<String, Vec<Listing>>::new();
        let mut last_seen = HashMap::new();
        for (_, Head { listing, versions }) in self.runs().rev() {
            let drift = versions.iter().filter_map(|(name, new)| {
                let old = last_seen.insert(name, new).filter(|old| *old != new)?;
                Some(format!("{name}: {old} → {new}"))
            });
            let month = months.entry(listing.started_at.strftime("%Y-%m").to_string());
            month.or_default().push(Listing { drift: drift.collect(), ..listing.clone() });
        }
        months.values_mut().for_each(|month| month.reverse());
        months
    }

    fn stored(&self, id: &str) -> Result<Stored, String> {
        self.library.read(&self.find(id)?.0.listed)
    }

    /// With the folder that its files are in.
    pub fn view(&self, id: &str) -> Result<(RunView, PathBuf), String> {
        let Stored { run, dir, .. } = self.stored(id)?;
        Ok((RunView::of(run, self.find(id)?.1.listing.state), dir))
    }

    pub fn comparison(&self, base: &str, head: &str) -> Result<Comparison, String> {
        let (base, head) = (self.stored(base)?.run, self.stored(head)?.run);
        if base.local || head.local {
            return Err("A local run never gets a baseline, and is never one.".into());
        }
        Ok(Comparison::of(&head, [base]))
    }

    /// It leaves out replays, shards and runs that are still going: none is a whole result.
    pub fn trend(&self, slug: &str) -> Result<Trend, String> {
        let ended = self.runs().filter(|(entry, _)| !entry.stamp.running);
        let samples = ended.filter_map(|(entry, head)| {
            let samples = entry.samples.get_or_init(|| {
                let run = self.library.read(&entry.listed).into_iter().map(|it| it.run);
                let own = run.filter(|run| run.replay_of.is_none() && run.shard.is_none());
                let evals = own.flat_map(|run| run.evals);
                evals.map(|eval| (eval.slug.clone(), Sample::of(&head.listing, &eval))).collect()
            });
            samples.get(slug)
        });
        Trend::of(samples)
            .ok_or_else(|| "No finished run has this eval, replays and shards aside.".into())
    }

    /// `path` starts from the run's folder, and cannot leave it.
    pub fn file(&self, id: &str, path: &str) -> Result<Vec<u8>, String> {
        let listed = &self.find(id)?.0.listed;
        let dir = if listed.dir.exists() { listed.dir.clone() } else { self.stored(id)?.dir };
        read_within(&dir, path).ok_or_else(|| "This file was not kept with the run.".into())
    }

    pub fn debug_log(&self, id: &str, eval: &str, cell: &str, n: u32) -> Result<Vec<u8>, String> {
        let run = &self.find(id)?.0.listed.id;
        let dir = Scratch::of(self.library.store.root()).debug().join(run);
        read_within(&dir, &format!("{eval}/{}/{n}/debug.log", slug(cell)))
            .ok_or_else(|| "Debug logs are kept only for the newest runs of this machine.".into())
    }
}

/// `None` if the file is absent, or the path or a link in it leads out of `dir`.
pub fn read_within(dir: &Path, path: &str) -> Option<Vec<u8>> {
    let folder = Stored { run: Run::default(), dir: dir.into(), record_file: None };
    is_plain(path).then(|| folder.read(&FileRef { path: path.into(), ..FileRef::default() }))?
}
