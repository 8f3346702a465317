//! Each attempt's `-v` lines, requests and payloads, kept for the newest runs only.
//!
//! They help to find a fault and are no result, so failing to write them stops nothing.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Slot;
use super::journal::is_being_written;
use super::paths::{self, JOURNAL, Scratch};

pub(super) const LOG: &str = "debug.log";
pub(super) const REQUESTS: &str = "requests.ndjson";
const TRACE: &str = "trace.ndjson";

pub(super) struct DebugFiles {
    /// Absent if none are kept.
    dir: Option<PathBuf>,
    open: HashMap<(Slot, &'static str), Option<File>>,
    traces: HashMap<Slot, Ring>,
    trace_bytes: usize,
    pub keeps_every_trace: bool,
}

#[derive(Default)]
struct Ring {
    lines: VecDeque<String>,
    bytes: usize,
}

impl DebugFiles {
    pub fn new(dir: Option<PathBuf>, trace_bytes: usize) -> Self {
        let (open, traces) = Default::default();
        Self { dir, open, traces, trace_bytes, keeps_every_trace: false }
    }

    /// Written at once, since a crash is when they are wanted. `folder` is the attempt's.
    pub fn append(
        &mut self,
        slot: Slot,
        name: &'static str,
        folder: impl Fn() -> String,
        line: &str,
    ) {
        let Some(dir) = &self.dir else { return };
        let create = || paths::create(&dir.join(folder()).join(name)).ok();
        if let Some(file) = self.open.entry((slot, name)).or_insert_with(create) {
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn trace(&mut self, slot: Slot, kind: &str, payload: &str) {
        let entry = serde_json::json!({ "at": Timestamp::now(), "kind": kind, "payload": payload });
        let (ring, line) = (self.traces.entry(slot).or_default(), format!("{entry}\n"));
        ring.bytes += line.len();
        ring.lines.push_back(line);
        while ring.bytes > self.trace_bytes {
            ring.bytes -= ring.lines.pop_front().map_or(ring.bytes, |oldest| oldest.len());
        }
    }

    pub fn close(&mut self, slot: Slot, folder: &str, failed: bool) {
        self.open.remove(&(slot, LOG));
        self.open.remove(&(slot, REQUESTS));
        let ring = self.traces.remove(&slot).filter(|_| failed || self.keeps_every_trace);
        if let (Some(dir), Some(ring)) = (&self.dir, ring) {
            let _ = paths::write(&dir.join(folder).join(TRACE), String::from_iter(ring.lines));
        }
    }
}

/// Removes the debug files of all but the newest `keep` runs. Gives how many runs lost theirs.
pub fn clean(root: &Path, keep: usize) -> usize {
    prune(&Scratch::of(root), "", keep)
}

/// `newest` is a run's id. A run that is still going keeps its files.
pub(super) fn prune(scratch: &Scratch, newest: &str, keep: usize) -> usize {
    let entries = scratch.debug().read_dir().into_iter().flatten().flatten();
    let mut runs: Vec<PathBuf> = entries.map(|entry| entry.file_name().into()).collect();
    runs.sort_by(|a, b| (b == Path::new(newest), b).cmp(&(a == Path::new(newest), a)));
    (runs.iter().skip(keep))
        .filter(|run| !is_being_written(&scratch.staging().join(run).join(JOURNAL)))
        .filter(|run| std::fs::remove_dir_all(scratch.debug().join(run)).is_ok())
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_keeps_its_end_and_is_written_only_for_a_failure() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = DebugFiles::new(Some(dir.path().into()), 200);
        for (n, failed) in [(1, false), (2, true)] {
            let slot = Slot { eval: 0, cell: 0, n };
            (0..50).for_each(|step| files.trace(slot, "exec", &format!("step {step}")));
            files.close(slot, &n.to_string(), failed);
        }
        assert!(!dir.path().join("1").exists());
        let trace = std::fs::read_to_string(dir.path().join("2").join(TRACE)).unwrap();
        assert!(trace.len() <= 200 && trace.contains("step 49"), "{trace}");
    }
}
