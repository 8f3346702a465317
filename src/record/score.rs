//! Turns attempts into outcomes. It reads nothing but the record, so a run that was killed, or put
//! together from parts, is scored like any other.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::{
    Attempt, Cell, Cost, CostSource, Count, Eval, Gate, Outcome, PooledRate, Run, Status, Summary,
    compare, families,
};
use crate::digest::sha256;
use crate::harness::Usage;

impl Run {
    /// Works out everything that follows from the attempts.
    pub fn score(&mut self) {
        self.evals.iter_mut().for_each(Eval::score);
        self.families = families::pool(&self.evals);
        self.score_suite();
        self.summary = self.summarise();
        self.cost = self.add_up_cost();
        self.note_what_was_served();
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.evals.iter().flat_map(|eval| &eval.attempts)
    }

    /// What the run says as a whole. A failure beats an infra error.
    pub fn outcome(&self) -> Outcome {
        if !self.errors.is_empty() || self.summary.eval_error > 0 || self.status == Status::Budget {
            return Outcome::Fail;
        }
        // A cell with no gate cannot fail the run, but one that could not be measured is no pass.
        let cells = self.evals.iter().flat_map(|eval| {
            let counts = |cell: &&Cell| {
                eval.gates(cell) || (cell.gate == Gate::None && cell.outcome == Outcome::InfraError)
            };
            eval.cells.iter().filter(counts).map(|cell| cell.outcome)
        });
        let unfinished = (self.status == Status::Interrupted).then_some(Outcome::InfraError);
        let by_gates = worst(cells.chain(self.pooled_gates()));
        worst([self.gated(by_gates), Outcome::Pass].into_iter().chain(unfinished))
    }

    /// The outcomes of the gates that belong to no one eval.
    pub fn pooled_gates(&self) -> impl Iterator<Item = Outcome> {
        let lifts = self.families.iter().flat_map(|family| &family.lifts);
        let suite = self.suite_gate.iter().flat_map(|gate| &gate.harnesses);
        (lifts.filter(|lift| lift.min_lift.is_some()).map(|lift| lift.outcome))
            .chain(suite.map(|rate| rate.outcome))
    }

    pub fn exit_code(&self) -> u8 {
        match self.outcome() {
            Outcome::Pass | Outcome::Skipped => 0,
            Outcome::Fail | Outcome::EvalError => 1,
            Outcome::InfraError => 3,
        }
    }

    fn score_suite(&mut self) {
        // A shard cannot know the pooled rate.
        let Some(gate) = self.suite_gate.as_mut().filter(|_| self.shard.is_none()) else { return };
        let mut by_harness: IndexMap<&str, Vec<&Cell>> = IndexMap::new();
        for cell in self.evals.iter().flat_map(|eval| &eval.cells) {
            if cell.gate == Gate::Suite {
                by_harness.entry(&cell.harness).or_default().push(cell);
            }
        }
        let pooled = by_harness.into_iter().map(|(harness, cells)| {
            let count: Count = cells.iter().map(|cell| cell.count()).sum();
            let infra_errors = cells.iter().map(|cell| cell.infra_error).sum();
            let attempts = cells.iter().map(|cell| cell.attempts()).sum();
            PooledRate {
                harness: harness.to_owned(),
                pass: count.pass,
                counted: count.counted,
                pass_rate: count.rate(),
                outcome: against_floor(count, infra_errors, attempts, gate.pass_rate),
            }
        });
        gate.harnesses = pooled.collect();
    }

    fn summarise(&self) -> Summary {
        let mut summary = Summary { evals: self.evals.len(), ..Summary::default() };
        for eval in &self.evals {
            summary.attempts += eval.attempts.len();
            summary.skipped += usize::from(eval.cells.is_empty());
            for cell in &eval.cells {
                summary.pass += cell.pass as usize;
                summary.fail += cell.fail as usize;
                summary.not_gated += if cell.gate == Gate::None { cell.fail as usize } else { 0 };
                summary.infra_error += cell.infra_error as usize;
                summary.eval_error += cell.eval_error as usize;
                summary.cancelled += cell.cancelled as usize;
                summary.skipped += cell.skipped as usize;
            }
        }
        summary
    }

    fn add_up_cost(&self) -> Cost {
        let usage = Usage::sum(self.attempts().map(|attempt| attempt.usage));
        Cost {
            input_tokens: usage.map_or(0, |usage| usage.all_input()),
            output_tokens: usage.map_or(0, |usage| usage.output),
            usage,
            usd: self.attempts().filter_map(|attempt| attempt.usd).reduce(|sum, usd| sum + usd),
            source: if usage.is_some() { CostSource::Reported } else { CostSource::Unreported },
        }
    }

    fn note_what_was_served(&mut self) {
        let mut served: HashMap<&str, [BTreeSet<&String>; 2]> = HashMap::new();
        let (mut judges, mut context) = (BTreeSet::new(), BTreeSet::new());
        for eval in &self.evals {
            for (cell, attempts) in eval.cells.iter().zip(by_cell(&eval.cells, &eval.attempts)) {
                let [models, efforts] = served.entry(&cell.harness).or_default();
                for attempt in attempts {
                    models.extend(attempt.served_models.iter().flatten());
                    models.extend(attempt.turns.iter().flat_map(|turn| &turn.model));
                    efforts.extend(&attempt.served_effort);
                    judges.extend(attempt.judgements.iter().flat_map(|it| &it.resolved_model));
                    context.extend(&attempt.context);
                }
            }
        }
        for harness in &mut self.stack.harnesses {
            let [models, efforts] = served.remove(harness.id.as_str()).unwrap_or_default();
            harness.resolved_models = models.into_iter().cloned().collect();
            harness.resolved_effort = efforts.into_iter().cloned().collect();
        }
        self.stack.judge.resolved_models = judges.into_iter().cloned().collect();
        self.stack.context = context.into_iter().cloned().collect();
    }
}

impl Eval {
    /// Whether the cell can fail the run by itself.
    pub fn gates(&self, cell: &Cell) -> bool {
        cell.has_own_gate()
            || (cell.min_lift.is_some() && self.family.is_none() && cell.share.is_none())
    }

    /// Each cell with its attempts.
    pub fn arms(&self) -> impl Iterator<Item = (&Cell, Vec<&Attempt>)> {
        self.cells.iter().zip(by_cell(&self.cells, &self.attempts))
    }

    fn score(&mut self) {
        let attempts = by_cell(&self.cells, &self.attempts);
        self.cells.iter_mut().zip(&attempts).for_each(|(cell, attempts)| cell.score(attempts));
        compare::measure(&mut self.cells, &attempts, self.family.is_none());

        let counts = |cell: &&Cell| self.gates(cell) || cell.gate == Gate::Suite;
        let gated: Vec<&Cell> = self.cells.iter().filter(counts).collect();
        let outcome = match gated.is_empty() {
            false => worst(gated.iter().map(|cell| cell.outcome)),
            true => worst(self.cells.iter().map(|cell| match cell.outcome {
                Outcome::Fail => Outcome::Pass,
                other => other,
            })),
        };
        self.pass_rate = gated.iter().map(|cell| cell.count()).sum::<Count>().rate();
        self.outcome = outcome;
        self.fingerprint = sha256(self.cells.iter().map(|it| &*it.fingerprint).collect::<String>());
    }
}

impl Cell {
    pub fn count(&self) -> Count {
        Count { pass: self.pass, counted: self.pass + self.fail }
    }

    /// Fewer than `runs` once a `bestOf` is decided.
    pub fn attempts(&self) -> u32 {
        self.pass + self.fail + self.infra_error + self.eval_error + self.cancelled + self.skipped
    }

    pub(super) fn has_own_gate(&self) -> bool {
        matches!(self.gate, Gate::All | Gate::PassRate(_))
    }

    /// How many equal results decide a `bestOf`.
    pub fn majority(&self) -> u32 {
        self.runs / 2 + 1
    }

    fn score(&mut self, attempts: &[&Attempt]) {
        (self.pass, self.fail, self.cancelled, self.skipped) = Default::default();
        (self.infra_error, self.eval_error) = Default::default();
        for attempt in attempts {
            *match attempt.outcome {
                _ if attempt.is_cancelled() => &mut self.cancelled,
                Outcome::Pass => &mut self.pass,
                Outcome::Fail => &mut self.fail,
                Outcome::InfraError => &mut self.infra_error,
                Outcome::EvalError => &mut self.eval_error,
                Outcome::Skipped => &mut self.skipped,
            } += 1;
        }
        self.pass_rate = self.count().rate();
        self.outcome = match (self.best_of, self.gate) {
            _ if self.eval_error > 0 => Outcome::EvalError,
            (true, _) if self.pass >= self.majority() => Outcome::Pass,
            (true, _) if self.fail >= self.majority() => Outcome::Fail,
            (true, _) => unmeasured(self.infra_error),
            // The other shards may yet make up for this one's failures.
            (_, Gate::PassRate(floor)) if self.share.is_some() && self.fail > 0 => {
                let best = Count { pass: self.runs - self.fail, counted: self.runs };
                against_floor(best, 0, self.runs, floor)
            }
            (_, Gate::PassRate(floor)) => {
                against_floor(self.count(), self.infra_error, self.attempts(), floor)
            }
            _ => against_floor(self.count(), self.infra_error, self.attempts(), 1.0),
        };

        let parts = &mut self.fingerprint_parts;
        parts.image = attempts.iter().find_map(|attempt| attempt.image_id.clone());
        let context = attempts.iter().map(|attempt| &attempt.context).find(|it| !it.is_empty());
        parts.context = context.map(|context| sha256(serde_json::json!(context).to_string()));
        self.fingerprint = sha256(serde_json::json!(parts).to_string());
    }
}

/// Too few scored attempts prove nothing, unless the floor is out of reach even if the rest pass.
fn against_floor(count: Count, infra_errors: u32, attempts: u32, floor: f64) -> Outcome {
    let reaches = |pass: u32, of: u32| f64::from(pass) / f64::from(of) >= floor - 1e-9;
    let too_few = infra_errors > 0 && count.counted * 2 < attempts;
    let failures = count.counted - count.pass;
    if count.counted == 0 || (too_few && reaches(attempts - failures, attempts)) {
        unmeasured(infra_errors)
    } else if reaches(count.pass, count.counted) {
        Outcome::Pass
    } else {
        Outcome::Fail
    }
}

pub(super) fn unmeasured(infra_errors: u32) -> Outcome {
    if infra_errors > 0 { Outcome::InfraError } else { Outcome::Skipped }
}

/// Skipped only if all are.
pub(super) fn worst(outcomes: impl IntoIterator<Item = Outcome>) -> Outcome {
    let order =
        [Outcome::Skipped, Outcome::Pass, Outcome::InfraError, Outcome::Fail, Outcome::EvalError];
    let rank = |outcome: &Outcome| order.iter().position(|it| it == outcome);
    outcomes.into_iter().max_by_key(rank).unwrap_or_default()
}

fn by_cell<'a>(cells: &[Cell], attempts: &'a [Attempt]) -> Vec<Vec<&'a Attempt>> {
    let mut groups: HashMap<&str, Vec<&Attempt>> = HashMap::new();
    for attempt in attempts {
        groups.entry(&attempt.cell).or_default().push(attempt);
    }
    cells.iter().map(|cell| groups.remove(cell.key.as_str()).unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::SuiteGate;
    use crate::record::testing::{arm, eval, run};
    use Outcome::*;
    use proptest::prelude::*;

    fn outcome(gate: Gate, results: &str) -> Outcome {
        run([eval("e", [arm("c", gate, results)])]).evals[0].outcome
    }

    #[test]
    fn a_gate_is_held_against_the_scored_attempts() {
        assert_eq!(outcome(Gate::All, "pp"), Pass);
        assert_eq!(outcome(Gate::All, "pf"), Fail);
        assert_eq!(outcome(Gate::All, "pi"), Pass);
        assert_eq!(outcome(Gate::PassRate(0.7), "pppppppfff"), Pass);
        assert_eq!(outcome(Gate::PassRate(0.7), "ppf"), Fail);
        assert_eq!(outcome(Gate::All, "cs"), Skipped);
    }

    #[test]
    fn under_half_scored_is_an_infra_error_unless_already_lost() {
        assert_eq!(outcome(Gate::All, "piiiiiiiii"), InfraError);
        assert_eq!(outcome(Gate::All, "fiiiiiiiii"), Fail);
        assert_eq!(outcome(Gate::PassRate(0.5), "fiiiiiiiii"), InfraError);
        assert_eq!(outcome(Gate::PassRate(0.9), "ffiiiiiiii"), Fail);
    }

    #[test]
    fn best_of_needs_a_majority_of_all_its_runs() {
        let best_of_three = |results| {
            let (mut cell, attempts) = arm("c", Gate::All, results);
            (cell.best_of, cell.runs) = (true, 3);
            run([eval("e", [(cell, attempts)])]).evals[0].outcome
        };
        let outcomes = ["pp", "fpp", "ff", "pfi", "pii", "pss"].map(best_of_three);
        assert_eq!(outcomes, [Pass, Pass, Fail, InfraError, InfraError, Skipped]);
    }

    #[test]
    fn a_failure_beats_an_infra_error_and_an_ungated_one_does_not_count() {
        let code = |arms: [(Gate, &str); 2]| {
            run(arms.map(|(gate, results)| eval("e", [arm("c", gate, results)]))).exit_code()
        };
        assert_eq!(code([(Gate::All, "f"), (Gate::All, "i")]), 1);
        assert_eq!(code([(Gate::All, "p"), (Gate::All, "i")]), 3);
        assert_eq!(code([(Gate::All, "p"), (Gate::None, "f")]), 0);
        assert_eq!(code([(Gate::All, "p"), (Gate::None, "i")]), 3);
    }

    #[test]
    fn the_suite_gate_pools_in_place_of_each_cell() {
        let code = |pass_rate| {
            let mut run = run(["pp", "pf", "i"].map(|it| eval("e", [arm("c", Gate::Suite, it)])));
            run.suite_gate = Some(SuiteGate { pass_rate, harnesses: Vec::new() });
            run.score();
            run.exit_code()
        };
        assert_eq!([0.75, 0.8].map(code), [0, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_infra_error_never_turns_into_a_failure(results in "[pf]{1,6}", floor in 0.01..1.0, lost in 1usize..9) {
            let (gate, spoilt) = (Gate::PassRate(floor), results.clone() + &"i".repeat(lost));
            prop_assert!([outcome(gate, &results), InfraError].contains(&outcome(gate, &spoilt)));
        }
    }
}
