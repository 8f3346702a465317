//! How long a plan will take, going by earlier runs.
//!
//! Each run leaves its durations in a small file of their own, so that planning reads no record.

use std::collections::HashMap;
use std::time::Duration;

use indexmap::IndexMap;

use super::paths::DURATIONS;
use super::{Run, Store, stats};
use crate::plan::{Cell, Plan};

const RUNS_CONSULTED: usize = 30;
const SAMPLES_KEPT: usize = 25;

/// Milliseconds, by harness and then by eval.
pub(super) type Durations = IndexMap<String, IndexMap<String, Vec<u64>>>;

/// An infra error or a replay says nothing of how long the real agent takes.
pub(super) fn durations(run: &Run) -> Durations {
    let mut durations = Durations::new();
    for eval in run.evals.iter().filter(|_| run.replay_of.is_none()) {
        for (cell, attempts) in eval.arms() {
            let scored = attempts.iter().filter(|attempt| attempt.score().is_some());
            let samples = scored.take(SAMPLES_KEPT).map(|attempt| attempt.duration_ms);
            let of_harness = durations.entry(cell.harness.clone()).or_default();
            of_harness.entry(eval.id.clone()).or_default().extend(samples);
        }
    }
    durations
}

/// With one attempt at a time. Blocks.
pub fn estimate(plan: &Plan) -> Duration {
    let runs = Store::new(&plan.root).with_history(plan.history.dir.clone()).list();
    let files = runs.iter().filter_map(|run| std::fs::read(run.dir.join(DURATIONS)).ok());
    let mut known: HashMap<String, HashMap<String, Vec<f64>>> = HashMap::new();
    for file in files.take(RUNS_CONSULTED) {
        for (harness, evals) in serde_json::from_slice::<Durations>(&file).unwrap_or_default() {
            let of_harness = known.entry(harness).or_default();
            for (eval, samples) in evals {
                of_harness.entry(eval).or_default().extend(samples.iter().map(|ms| *ms as f64));
            }
        }
    }
    let typical: HashMap<&str, Option<f64>> = (known.iter())
        .map(|(harness, evals)| {
            let samples: Vec<f64> = evals.values().flatten().copied().collect();
            (harness.as_str(), stats::median(&samples))
        })
        .collect();
    let cells = plan.evals.iter().flat_map(|eval| eval.cells.iter().map(move |cell| (eval, cell)));
    let millis = cells.map(|(eval, cell)| {
        let harness = cell.harness.id();
        let own = known.get(harness).and_then(|evals| stats::median(evals.get(&eval.id)?));
        let one = own.or_else(|| *typical.get(harness)?).unwrap_or_else(|| first_guess(cell));
        one * f64::from(cell.runs)
    });
    Duration::from_millis(millis.sum::<f64>() as u64)
}

fn first_guess(cell: &Cell) -> f64 {
    let in_container = !["fake", "local"].contains(&cell.sandbox.engine());
    match cell.harness.is_fake() {
        true if !in_container => 1e3,
        true => 30e3,
        false if cell.harness.is_scripted() => 30e3,
        false => 180e3,
    }
}
