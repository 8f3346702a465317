//! Takes up a stored run again, under its own id.
//!
//! The steps are ordered so that a kill between any two leaves every kept attempt readable.

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io;

use super::journal::{self, JournalWriter, UnfinishedRun};
use super::paths::{self, JOURNAL, Scratch, at};
use super::{Attempt, Recorder, RecorderOptions, Run, Slot, Status, Stored, tries};
use base::errors::{Problem, problem};

/// An attempt that need not run again: its place, its score and its `seq`.
pub type Kept = (Slot, Option<bool>, Option<u64>);

impl Recorder {
    /// `fresh` describes today's plan. `keep` chooses among the attempts that ended. The rest are to be run again.
    pub fn reopen(
        fresh: Run,
        stored: Stored,
        keep: impl Fn(&Attempt) -> bool,
        options: RecorderOptions,
    ) -> Result<(Self, Vec<Kept>), Problem> {
        let (scratch, id) = (Scratch::of(&options.root), stored.run.run_id.clone());
        let refuse = |why: String| Problem::new(format!("can't continue run {id}: {why}"));
        let staged = scratch.staging().join(&id);
        if stored.dir != staged && stored.dir != scratch.runs().join(&id) {
            return Err(refuse("only a copy of it is here. Start a new run.".into()));
        }
        let claim = claim(&scratch, &id).map_err(|error| refuse(error.to_string()))?;
        if claim.is_none() || journal::is_being_written(&staged.join(JOURNAL)) {
            return Err(refuse("it is still running. Stop it, or wait for it to end.".into()));
        }
        let (mut unfinished, again) =
            carry_over(stored.run, fresh, keep).map_err(|why| refuse(why.message))?;
        let kept =
            unfinished.attempts.iter().map(|(slot, it)| (*slot, it.score(), it.seq)).collect();
        let to_run: Vec<Slot> =
            unfinished.run.slots().filter(|slot| !unfinished.attempts.contains_key(slot)).collect();
        let swap = || {
            for (slot, attempt) in again {
                let waiting = attempt.set_aside(&stored.dir, &unfinished.run.folder(slot))?;
                unfinished.attempts.insert(slot, waiting);
            }
            if stored.dir != staged && stored.dir.exists() {
                std::fs::rename(&stored.dir, &staged).map_err(at(&staged))?;
            }
            let journal = JournalWriter::create(&staged.join(JOURNAL), &unfinished)?;
            if let Some(record) = &stored.record_file {
                std::fs::remove_file(record).map_err(at(record))?;
            }
            for slot in to_run {
                tries::clear_for_next_try(&staged.join(unfinished.run.folder(slot)));
            }
            io::Result::Ok(journal)
        };
        let journal = swap().map_err(|error| refuse(error.to_string()))?;
        let recorder = Self::writing(options, unfinished, journal, claim);
        Ok((recorder.map_err(|error| refuse(error.to_string()))?, kept))
    }
}

/// Keeps a second runner from taking up the same run. `None` if one has.
fn claim(scratch: &Scratch, id: &str) -> io::Result<Option<File>> {
    let file = paths::create(&scratch.claim(id))?;
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}

/// Puts the kept attempts of `old` in their places in `fresh`, which describes today's plan.
/// Also gives the attempts that have been tried, and are to run again.
fn carry_over(
    old: Run,
    fresh: Run,
    keep: impl Fn(&Attempt) -> bool,
) -> Result<(UnfinishedRun, Vec<(Slot, Attempt)>), Problem> {
    let mut again = Vec::new();
    let mut unfinished = UnfinishedRun::new(Run {
        run_id: old.run_id,
        resumed_at: old.resumed_at.into_iter().chain([fresh.started_at.into()]).collect(),
        started_at: old.started_at,
        duration_ms: old.duration_ms,
        author: old.author,
        git: old.git,
        project: fresh.project.clone().or(old.project),
        // The errors of an interrupted run are why it stopped.
        errors: if old.status == Status::Interrupted { Vec::new() } else { old.errors },
        ..fresh
    });
    unfinished.run.stack.images = old.stack.images;
    let places: HashMap<String, usize> = unfinished
        .run
        .evals
        .iter()
        .enumerate()
        .map(|(index, eval)| (eval.id.clone(), index))
        .collect();
    for eval in old.evals {
        let mut kept_ids = HashSet::new();
        let place = places.get(&eval.id).copied();
        for attempt in eval.attempts {
            let now = place.and_then(|at| {
                let mut cells = unfinished.run.evals[at].cells.iter().enumerate();
                let (cell, planned) = cells.find(|(_, cell)| cell.key == attempt.cell)?;
                planned.has(attempt.n).then_some((Slot { eval: at, cell, n: attempt.n }, planned))
            });
            if !(attempt.has_ended() && keep(&attempt)) {
                let was_tried = attempt.started_at.is_some() || !attempt.retries.is_empty();
                again.extend(now.filter(|_| was_tried).map(|(slot, _)| (slot, attempt)));
                continue;
            }
            let Some((slot, planned)) = now else {
                return Err(problem!("the plan no longer has {}. Start a new run.", attempt.key));
            };
            let before = eval.cells.iter().find(|cell| cell.key == attempt.cell);
            if let Some(part) = before.and_then(|before| before.differs_from(planned)) {
                return Err(problem!(
                    "{part} of \"{}\" changed since, so its results would not belong together. \
                     Undo that, or start a new run.",
                    eval.id
                ));
            }
            kept_ids.insert(attempt.id.clone());
            unfinished.attempts.insert(slot, attempt);
        }
        if let Some(at) = place {
            let answers = eval.answers.into_iter();
            let about_kept =
                answers.filter(|it| it.attempts.iter().all(|id| kept_ids.contains(id)));
            unfinished.run.evals[at].answers = about_kept.collect();
        }
    }
    Ok((unfinished, again))
}
