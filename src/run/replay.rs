//! `--replay`: finds each attempt's saved model responses in an earlier run.

use std::collections::HashMap;

use crate::errors::{InfraError, Problem};
use crate::model::Tape;
use crate::plan::Plan;
use crate::record::{FileRef, Slot, Stored};

pub struct Replay {
    stored: Stored,
    /// `None` for an attempt that made no model call. Fake harnesses have no entry.
    tapes: HashMap<Slot, Option<FileRef>>,
}

impl Replay {
    /// Refuses a plan with attempts that `stored` did not make.
    pub fn of(stored: Stored, plan: &Plan) -> Result<Self, Vec<Problem>> {
        let run_id = &stored.run.run_id;
        let attempts = stored.run.evals.iter().flat_map(|eval| {
            let started = eval.attempts.iter().filter(|attempt| attempt.seq.is_some());
            started.map(move |attempt| ((&eval.id, &attempt.cell, attempt.n), attempt))
        });
        let saved: HashMap<_, _> = attempts.collect();
        let (mut tapes, mut problems) = (HashMap::new(), Vec::new());
        for (eval_index, eval) in plan.evals.iter().enumerate() {
            let real = eval.cells.iter().enumerate().filter(|(_, cell)| !cell.harness.is_fake());
            for (cell_index, cell) in real {
                for n in 1..=cell.runs {
                    let Some(attempt) = saved.get(&(&eval.id, &cell.key, n)) else {
                        // A best-of that was decided early made fewer attempts than its `runs`.
                        if n == 1 || !cell.best_of {
                            problems.push(Problem::in_file(&eval.file, format!(
                                "--replay: run {run_id} has no attempt {}#{n} of \"{}\". Filter it \
                                 out, or replay a run that has it.",
                                cell.key, eval.name
                            )));
                        }
                        break;
                    };
                    let tape = attempt.files.tape.clone();
                    tapes.insert(Slot { eval: eval_index, cell: cell_index, n }, tape);
                }
            }
        }
        if problems.is_empty() { Ok(Self { stored, tapes }) } else { Err(problems) }
    }

    pub fn run_id(&self) -> &str {
        &self.stored.run.run_id
    }

    /// An attempt with nothing saved gets an empty tape, so that it never reaches the real model.
    pub(super) fn tape(&self, slot: Slot) -> Result<Tape, InfraError> {
        let Some(Some(file)) = self.tapes.get(&slot) else { return Ok(Tape::default()) };
        let json = tokio::task::block_in_place(|| self.stored.read(file));
        json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            let (path, run_id) = (&file.path, self.run_id());
            InfraError::permanent(format!("--replay: {path} of run {run_id} is missing or damaged"))
        })
    }
}
