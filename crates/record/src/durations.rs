//! How long the attempts of earlier runs took.
//!
//! Each run leaves its durations in a small file of their own, so that planning reads no record.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::paths::DURATIONS;
use super::{Run, Store, stats};

const RUNS_CONSULTED: usize = 30;
const SAMPLES_KEPT: usize = 25;

/// Milliseconds, by harness and then by eval.
type Samples = IndexMap<String, IndexMap<String, Vec<u64>>>;

/// An infra error or a replay says nothing of how long the real agent takes.
pub(super) fn samples(run: &Run) -> Samples {
    let mut durations = Samples::new();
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

/// How long attempts took in the latest runs, in milliseconds.
pub struct Durations {
    by_eval: HashMap<String, HashMap<String, Vec<f64>>>,
    by_harness: HashMap<String, Option<f64>>,
}

impl Durations {
    /// Blocks.
    pub fn read(store: &Store) -> Self {
        let runs = store.list();
        let files = runs.iter().filter_map(|run| std::fs::read(run.dir.join(DURATIONS)).ok());
        let mut by_eval: HashMap<String, HashMap<String, Vec<f64>>> = HashMap::new();
        for file in files.take(RUNS_CONSULTED) {
            for (harness, evals) in serde_json::from_slice::<Samples>(&file).unwrap_or_default() {
                let of_harness = by_eval.entry(harness).or_default();
                for (eval, samples) in evals {
                    of_harness.entry(eval).or_default().extend(samples.iter().map(|ms| *ms as f64));
                }
            }
        }
        let by_harness = by_eval.iter().map(|(harness, evals)| {
            let samples: Vec<f64> = evals.values().flatten().copied().collect();
            (harness.clone(), stats::median(&samples))
        });
        Self { by_harness: by_harness.collect(), by_eval }
    }

    /// The eval's median with that harness, else the harness's.
    pub fn typical(&self, harness: &str, eval: &str) -> Option<f64> {
        let own = self.by_eval.get(harness).and_then(|evals| stats::median(evals.get(eval)?));
        own.or_else(|| *self.by_harness.get(harness)?)
    }
}
