//! Copies a run into the project's history, which is meant to be committed.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::paths::{self, DURATIONS, INSIGHTS, SUMMARY};
use super::{Artifacts, Attempt, FileRef, Outcome, Run, Stored};
use base::secrets::Redactor;

impl Run {
    /// A copy that names only the files that are to be kept.
    fn keeping(&self, artifacts: Artifacts) -> Self {
        let mut run = Self { artifacts: artifacts.max(self.artifacts), ..self.clone() };
        for attempt in run.evals.iter_mut().flat_map(|eval| &mut eval.attempts) {
            let passed = attempt.outcome == Outcome::Pass;
            if artifacts == Artifacts::None || (artifacts == Artifacts::Failures && passed) {
                attempt.forget_files();
            }
        }
        run
    }

    pub(super) fn stored_files(&self) -> impl Iterator<Item = &FileRef> {
        let patch = self.git.iter().flat_map(|git| &git.worktree_patch);
        self.attempts().flat_map(Attempt::stored_files).chain(patch)
    }

    /// The paths of its files, from its folder.
    pub(super) fn stored_paths(&self) -> impl Iterator<Item = &str> {
        self.stored_files().map(|file| file.path.as_str())
    }
}

/// Gives the copy's record, which is written only once its files are all copied.
pub(super) fn copy(
    run: &Run,
    from: &Path,
    history: &Path,
    artifacts: Artifacts,
) -> io::Result<PathBuf> {
    let run = run.keeping(artifacts);
    let to = paths::within(history, &run.run_id)?;
    let record = history.join(format!("{}.json", run.run_id));
    // An earlier copy stays until this one is whole. It may be the source, or all that is left.
    let fresh = history.join(format!("{}.copy", run.run_id));
    let from = if from.exists() { from } else { to.as_path() };
    let _ = std::fs::remove_dir_all(&fresh);
    let copied = (run.stored_paths().chain([SUMMARY, INSIGHTS, DURATIONS]))
        .try_for_each(|path| paths::copy_if_kept(from, &fresh, path))
        .and_then(|()| paths::write_json(&record, &run));
    if copied.is_err() {
        let _ = std::fs::remove_dir_all(&fresh);
    } else if fresh.exists() {
        let _ = std::fs::remove_dir_all(&to);
        std::fs::rename(&fresh, &to).map_err(paths::at(&to))?;
    }
    copied.map(|()| record)
}

impl Stored {
    /// Copies it to `history`, and gives the copy's record.
    pub fn record(&self, history: &Path, artifacts: Artifacts) -> io::Result<PathBuf> {
        copy(&self.run, &self.dir, history, artifacts)
    }

    /// The files of a copy that would hold what may be a secret. It drops a suspect patch instead.
    pub fn scan(&mut self, redactor: &Redactor, artifacts: Artifacts) -> Vec<String> {
        let is_suspect = |bytes: Vec<u8>| {
            let text = without_binary_hunks(&bytes);
            redactor.bytes(&text) != text
        };
        let suspect = |path: &str| paths::read_own(&self.dir, path).is_ok_and(is_suspect);
        if let Some(git) = &mut self.run.git
            && git.worktree_patch.take_if(|patch| suspect(&patch.path)).is_some()
        {
            git.worktree_patch_note = Some(super::recorder::SUSPECT_PATCH.into());
        }
        let run = self.run.keeping(artifacts);
        let files = run.stored_paths().chain([SUMMARY, INSIGHTS]).filter(|path| suspect(path));
        let record = serde_json::to_vec(&run).is_ok_and(is_suspect);
        record.then(|| "the record".into()).into_iter().chain(files.map(Into::into)).collect()
    }
}

/// Encoded bytes hold no secret that a scan could find, but may spell a key's shape by chance.
pub fn without_binary_hunks(patch: &[u8]) -> Cow<'_, [u8]> {
    static HUNK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\nGIT binary patch\nliteral \d+\n(?:[!-~]+\n)+").expect("it is valid")
    });
    HUNK.replace_all(patch, b"\n")
}
