//! Copies a run into the project's history, which is meant to be committed.

use std::io;
use std::path::Path;

use super::paths::{self, DURATIONS, INSIGHTS, SUMMARY, at};
use super::{Artifacts, Attempt, AttemptFiles, Outcome, Run};

/// `from` is the run's folder. The record is written last, so a half-made copy is never listed.
pub(super) fn copy(run: &Run, from: &Path, history: &Path, artifacts: Artifacts) -> io::Result<()> {
    let mut run = Run { artifacts, ..run.clone() };
    for attempt in run.evals.iter_mut().flat_map(|eval| &mut eval.attempts) {
        let passed = attempt.outcome == Outcome::Pass;
        if artifacts == Artifacts::None || (artifacts == Artifacts::Failures && passed) {
            attempt.files = AttemptFiles::default();
            attempt.checks.iter_mut().for_each(|check| check.log = None);
        }
    }
    let patch = run.git.iter().flat_map(|git| &git.worktree_patch);
    let files = run.attempts().flat_map(Attempt::stored_files).chain(patch);
    for path in files.map(|file| file.path.as_str()).chain([SUMMARY, INSIGHTS, DURATIONS]) {
        let mut source = std::fs::File::open(from.join(path)).map_err(at(&from.join(path)))?;
        let target = history.join(&run.run_id).join(path);
        io::copy(&mut source, &mut paths::create(&target)?).map_err(at(&target))?;
    }
    paths::write_json(&history.join(format!("{}.json", run.run_id)), &run)
}
