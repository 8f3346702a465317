//! Writes a run as it happens, so that a crash loses only the attempts in flight.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use super::clip::clip_patch;
use super::debug::{self, DebugFiles};
use super::journal::{Draft, Entry, Journal};
use super::paths::{self, DURATIONS, INSIGHTS, JOURNAL, SUMMARY, Scratch, at, slug};
use super::{
    Answer, Artifacts, Attempt, AttemptFile, FileRef, Git, Origin, Outcome, Run, Slot, Status,
    estimate, header, history, remarks,
};
use crate::digest::sha256;
use crate::gateway::RequestLog;
use crate::host_env::HostEnv;
use crate::plan::{History, KeptArtifacts, Plan, RecordMode};
use crate::sandbox::ImageInfo;
use crate::secrets::Redactor;

const LARGEST_PATCH: usize = 4 << 20;

#[derive(Default)]
pub struct RunInfo {
    pub origin: Origin,
    pub concurrency: usize,
    pub estimate: Duration,
    pub node_version: String,
    pub replay_of: Option<String>,
    /// `--record`.
    pub record: bool,
}

/// It takes text that is already redacted. Its calls block.
pub struct Recorder {
    scratch: Scratch,
    dir: PathBuf,
    draft: Draft,
    journal: Journal,
    debug: DebugFiles,
    debug_keep: usize,
    /// Set if the run is to be copied there.
    history: Option<History>,
}

pub struct Saved {
    pub run: Run,
    /// The run's folder.
    pub dir: PathBuf,
    pub summary_path: PathBuf,
    /// The copy in the project's history.
    pub recorded: Option<PathBuf>,
    pub warnings: Vec<String>,
}

impl Recorder {
    pub fn begin(
        plan: &Plan,
        info: RunInfo,
        env: &HostEnv,
        redactor: Arc<Redactor>,
    ) -> io::Result<Self> {
        let scratch = Scratch::of(&plan.root);
        let mut run = header::describe(plan, &info, &redactor);
        let dir = scratch.staging().join(&run.run_id);
        // Transcripts are not for committing by accident, whatever the project's own list says.
        paths::write(&scratch.0.join(".gitignore"), "*\n")?;
        if let Some(git) = run.git.as_mut().filter(|git| git.dirty) {
            keep_patch(git, &info.origin.patch, &dir, &redactor)?;
        }
        let journal = Journal::create(&dir.join(JOURNAL), &run)?;
        paths::write(&scratch.current(), &run.run_id)?;
        let debug_dir = (plan.debug_keep > 0).then(|| scratch.debug().join(&run.run_id));
        let records = match plan.record {
            RecordMode::Always => true,
            RecordMode::Ci => env.in_ci(),
            RecordMode::Manual => false,
        };
        Ok(Self {
            scratch,
            dir,
            draft: Draft::new(run),
            journal,
            debug: DebugFiles::new(debug_dir, plan.trace_buffer_bytes),
            debug_keep: plan.debug_keep,
            history: (records || info.record).then(|| plan.history.clone()),
        })
    }

    /// If its files cannot be written, the attempt itself is still kept for `finish`.
    pub fn attempt(
        &mut self,
        slot: Slot,
        attempt: Attempt,
        files: Vec<(AttemptFile, Bytes)>,
    ) -> io::Result<&Attempt> {
        let eval = &self.draft.run.evals[slot.eval];
        let mut attempt = attempt.placed(eval, &eval.cells[slot.cell], slot.n);
        attempt.shorten();
        for (index, judgement) in attempt.judgements.iter_mut().enumerate() {
            judgement.key = format!("{index}:{}", &sha256(&judgement.question)[..12]);
        }
        let folder = folder(&self.draft.run, slot);
        self.debug.close(slot, &folder, attempt.outcome != Outcome::Pass);
        let stored = (files.into_iter())
            .try_for_each(|(kind, bytes)| attach(&mut attempt, &self.dir, &folder, kind, &bytes));
        let noted = self.note(Entry::Attempt(slot, attempt.into()));
        stored.and(noted).map(|()| &self.draft.attempts[&slot])
    }

    // These three reach the record through `finish` even if the journal cannot take them.

    pub fn image(&mut self, image: ImageInfo) {
        let _ = self.note(Entry::Image(image));
    }

    pub fn answers(&mut self, eval: usize, answers: Vec<Answer>) {
        let _ = self.note(Entry::Answers(eval, answers));
    }

    pub fn run_error(&mut self, message: String) {
        let _ = self.note(Entry::Error(message));
    }

    fn note(&mut self, entry: Entry) -> io::Result<()> {
        let written = self.journal.append(&entry);
        self.draft.apply(entry);
        written
    }

    pub fn debug_line(&mut self, slot: Slot, phase: &str, text: &str) {
        self.debug_append(slot, debug::LOG, &format!("{:.3} {phase:<9} {text}", Timestamp::now()));
    }

    pub fn debug_request(&mut self, slot: Slot, request: &RequestLog) {
        self.debug_append(slot, debug::REQUESTS, &serde_json::json!(request).to_string());
    }

    fn debug_append(&mut self, slot: Slot, name: &'static str, line: &str) {
        // A connection can outlive its attempt by a moment, and must not start the file afresh.
        if !self.draft.attempts.contains_key(&slot) {
            self.debug.append(slot, name, || folder(&self.draft.run, slot), line);
        }
    }

    /// Kept in a ring, which is written if the attempt does not pass.
    pub fn trace(&mut self, slot: Slot, kind: &str, payload: &str) {
        self.debug.trace(slot, kind, payload);
    }

    /// Writes the traces of passing attempts too.
    pub fn keep_traces(&mut self) {
        self.debug.keeps_every_trace = true;
    }

    /// Until the record is whole the journal stays, so an error here loses no result.
    pub fn finish(self, status: Status, summary: impl Fn(&Run) -> String) -> io::Result<Saved> {
        let Self { scratch, dir: staged, draft, journal, debug, debug_keep, history } = self;
        let run = draft.seal(status, Timestamp::now());
        paths::write(&staged.join(SUMMARY), summary(&run))?;
        paths::write(&staged.join(DURATIONS), serde_json::to_vec(&estimate::durations(&run))?)?;
        let insights = serde_json::json!({ "remarks": remarks(&run) });
        paths::write(&staged.join(INSIGHTS), format!("{insights:#}\n"))?;
        paths::write_json(&scratch.runs().join(format!("{}.json", run.run_id)), &run)?;
        drop((journal, debug));
        std::fs::remove_file(staged.join(JOURNAL)).map_err(at(&staged))?;
        let dir = scratch.runs().join(&run.run_id);
        std::fs::rename(&staged, &dir).map_err(at(&dir))?;
        if std::fs::read_to_string(scratch.current()).is_ok_and(|id| id == run.run_id) {
            let _ = std::fs::remove_file(scratch.current());
        }
        debug::prune(&scratch, &run.run_id, debug_keep);

        let (mut recorded, mut warnings) = (None, Vec::new());
        if let Some(history) = history {
            match record(&run, &dir, &history) {
                Ok(()) => recorded = Some(history.dir.join(format!("{}.json", run.run_id))),
                Err(why) => warnings.push(format!("the run was not copied to the history: {why}")),
            }
        }
        Ok(Saved { summary_path: dir.join(SUMMARY), run, dir, recorded, warnings })
    }
}

fn record(run: &Run, dir: &Path, history: &History) -> io::Result<()> {
    if run.status != Status::Complete {
        return Err(io::Error::other("it is not complete"));
    }
    let artifacts = match history.artifacts {
        KeptArtifacts::All => Artifacts::All,
        KeptArtifacts::Failures => Artifacts::Failures,
        KeptArtifacts::None => Artifacts::None,
    };
    history::copy(run, dir, &history.dir, artifacts)
}

fn folder(run: &Run, slot: Slot) -> String {
    let eval = &run.evals[slot.eval];
    format!("{}/{}/{}", eval.slug, slug(&eval.cells[slot.cell].key), slot.n)
}

fn store(dir: &Path, path: String, bytes: &[u8]) -> io::Result<FileRef> {
    paths::write(&dir.join(&path), bytes)?;
    Ok(FileRef { path, sha256: sha256(bytes), bytes: bytes.len() as u64 })
}

fn attach(
    attempt: &mut Attempt,
    dir: &Path,
    folder: &str,
    kind: AttemptFile,
    bytes: &[u8],
) -> io::Result<()> {
    let save = |name: &str, bytes: &[u8]| store(dir, format!("{folder}/{name}"), bytes).map(Some);
    let files = &mut attempt.files;
    match kind {
        AttemptFile::SetupLog | AttemptFile::CheckLog(_) if bytes.is_empty() => {}
        AttemptFile::SetupLog => files.setup_log = save("setup.log", bytes)?,
        AttemptFile::Transcript => files.transcript = save("transcript.jsonl", bytes)?,
        AttemptFile::RawTranscript => files.raw_transcript = save("transcript.raw.jsonl", bytes)?,
        AttemptFile::Diff => files.diff = save("diff.patch", &clip_patch(bytes))?,
        AttemptFile::JudgeInput => files.judge_input = save("judge-input.json", bytes)?,
        AttemptFile::Tape => files.tape = save("responses.json", bytes)?,
        AttemptFile::CheckLog(index) => {
            if let Some(check) = attempt.checks.get_mut(index) {
                check.log = save(&format!("checks/{}.log", index + 1), bytes)?;
            }
        }
        AttemptFile::Artifact(name) => {
            let name = name.replace(['/', '\\'], "-");
            files.artifacts.extend(save(&format!("artifacts/{name}"), bytes)?);
        }
    }
    Ok(())
}

/// A patch that holds a secret is dropped, since a masked one would not apply.
fn keep_patch(git: &mut Git, patch: &[u8], dir: &Path, redactor: &Redactor) -> io::Result<()> {
    let note = if patch.is_empty() {
        "only untracked files differ"
    } else if patch.len() > LARGEST_PATCH {
        "the changes are over 4 MB"
    } else if *redactor.bytes(patch) != *patch {
        "the changes hold what may be a secret"
    } else {
        git.worktree_patch = Some(store(dir, "worktree.patch".into(), patch)?);
        return Ok(());
    };
    git.worktree_patch_note = Some(note.into());
    Ok(())
}
