//! What it takes to carry a run to another machine: its files, by name and digest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use super::journal::{self, Entry};
use super::paths::{self, DURATIONS, INSIGHTS, SUMMARY};
use super::{Attempt, FileRef, Run};

pub use super::paths::{JOURNAL, at, create};

/// Each path from the run's folder, with its SHA-256 if the record has one.
pub type Manifest = BTreeMap<String, Option<String>>;

/// Written as the run ends, and named nowhere in it.
pub(crate) const REPORTS: [&str; 3] = [SUMMARY, INSIGHTS, DURATIONS];

/// The files that a server keeps, if it is sent them.
pub fn manifest(run: &Run) -> Manifest {
    with_reports(named(run.stored_files()))
}

/// The files that are sent. The member's uncommitted changes stay on their machine.
pub fn outgoing(run: &Run) -> Manifest {
    with_reports(named(run.attempts().flat_map(Attempt::stored_files)))
}

/// The files that are sent with one line of a journal.
pub fn named_in(line: &[u8]) -> Manifest {
    match serde_json::from_slice(line) {
        Ok(Entry::Attempt(_, attempt)) => named(attempt.stored_files()),
        _ => Manifest::new(),
    }
}

fn with_reports(mut manifest: Manifest) -> Manifest {
    manifest.extend(REPORTS.map(|name| (name.to_owned(), None)));
    manifest
}

/// Of two artifacts with one name, the later is the one on disk.
fn named<'a>(files: impl Iterator<Item = &'a FileRef>) -> Manifest {
    files.map(|file| (file.path.clone(), Some(file.sha256.clone()))).collect()
}

/// One of a run's own files. Neither its path nor a link can lead out of `dir`.
pub fn open(dir: &Path, path: &str) -> io::Result<File> {
    paths::open_own(dir, path)
}

/// The run as far as its journal goes.
pub fn replay(journal: &Path) -> Result<Run, crate::Unreadable> {
    journal::replay(journal).map(|(run, _)| run)
}
