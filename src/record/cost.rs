//! What a run cost, and what its totals leave out.

use std::time::Duration;

use indexmap::IndexSet;

use super::{Attempt, Cost, CostSource, Run, Spent};
use crate::harness::{TurnStatus, Usage};
use crate::model::Meter;

impl Cost {
    pub(super) fn of(run: &Run) -> Self {
        let usage = Usage::sum(run.attempts().map(|attempt| attempt.usage));
        let usd = run.attempts().filter_map(|attempt| attempt.usd).reduce(|sum, usd| sum + usd);
        let (mut uncounted, mut unpriced) = (IndexSet::new(), IndexSet::new());
        for (cell, attempts) in run.evals.iter().flat_map(|eval| eval.arms()) {
            if usage.is_some() && attempts.iter().copied().any(lacks_tokens) {
                uncounted.insert(cell.harness.clone());
            }
            if usd.is_some() && attempts.iter().copied().any(lacks_dollars) {
                unpriced.insert(cell.harness.clone());
            }
        }
        Self {
            input_tokens: usage.map_or(0, |usage| usage.all_input()),
            output_tokens: usage.map_or(0, |usage| usage.output),
            usage,
            usd,
            source: if usage.is_some() { CostSource::Reported } else { CostSource::Unreported },
            uncounted: uncounted.into_iter().collect(),
            unpriced: unpriced.into_iter().collect(),
        }
    }
}

fn lacks_tokens(attempt: &Attempt) -> bool {
    attempt.turns.iter().any(|turn| turn.status == TurnStatus::Completed && turn.usage.is_none())
}

fn lacks_dollars(attempt: &Attempt) -> bool {
    let used_tokens = attempt.usage.is_some_and(|usage| usage.total() > 0);
    attempt.usd.is_none() && (used_tokens || lacks_tokens(attempt))
}

impl Run {
    /// The meter for taking it up again. A run that had no budget has only its attempts' costs.
    pub fn meter_from(&self, fresh: Meter) -> Meter {
        let Spent { tokens, usd } = self.spent.unwrap_or(match self.replay_of {
            Some(_) => Spent::default(),
            None => Spent {
                tokens: self.cost.usage.map_or(0, |usage| usage.total()),
                usd: self.cost.usd.unwrap_or(0.0),
            },
        });
        fresh.after(tokens, usd, Duration::from_millis(self.duration_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::testing::{arm, eval, run};
    use crate::record::{Gate, Turn};

    /// Each agent is its id, its tokens and its dollars.
    fn spending(agents: &[(&str, Option<u64>, Option<f64>)]) -> Run {
        run(agents.iter().map(|&(id, tokens, usd)| {
            let (mut cell, mut attempts) = arm("c", Gate::All, "p");
            let usage = tokens.map(|output| Usage { output, ..Usage::default() });
            (cell.harness, attempts[0].usage, attempts[0].usd) = (id.into(), usage, usd);
            attempts[0].turns.push(Turn { usage, ..Turn::default() });
            eval(id, [(cell, attempts)])
        }))
    }

    #[test]
    fn a_total_names_the_agents_that_it_leaves_out() {
        let left_out = |agents: &[_]| {
            let Cost { uncounted, unpriced, .. } = spending(agents).cost;
            [uncounted.join(" "), unpriced.join(" ")]
        };
        let (priced, counted, silent) =
            (("a", Some(5), Some(1.0)), ("b", Some(5), None), ("c", None, None));
        assert_eq!(left_out(&[priced, counted]), ["", "b"]);
        assert_eq!(left_out(&[priced, silent]), ["c", "c"]);
        assert_eq!(left_out(&[counted, silent]), ["c", ""]);
        assert_eq!(left_out(&[priced, priced]), ["", ""]);
    }

    #[test]
    fn a_run_that_is_taken_up_again_has_only_what_is_left_of_its_budget() {
        let mut run = spending(&[("a", Some(60), Some(2.0))]);
        let meter =
            |run: &Run, tokens, usd| run.meter_from(Meter::new(tokens, usd, Default::default()));
        assert_eq!(meter(&run, Some(100), None).exhausted(), None);
        assert_eq!(
            meter(&run, None, Some(2.0)).exhausted(),
            Some("budget.usd reached: $2.0000 of $2")
        );
        (run.spent, run.duration_ms) = (Some(Spent { tokens: 120, usd: 0.0 }), 7);
        let resumed = meter(&run, Some(100), None);
        assert_eq!(resumed.exhausted(), Some("budget.tokens reached: 120 of 100"));
        assert_eq!(resumed.earlier_time(), Duration::from_millis(7));
    }
}
