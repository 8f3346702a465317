//! What a variant changed against its control: the pass rate, each check, and the effort.

use indexmap::IndexMap;

use super::gate::{self, worst};
use super::{
    AssertionStatus, Attempt, Cell, CheckRate, CheckResults, CheckVerdict, Effort, EffortVerdict,
    Lift, Measure, stats,
};

/// With fewer on a side, no test can reach significance.
pub const FEWEST_FOR_EFFECT: u32 = 4;

/// Medians that are closer than this part of the larger are no finding, however steady the gap.
const SMALLEST_EFFORT_CHANGE: f64 = 0.01;

/// `attempts` has each cell's. A family's cases are held to the pooled lift, not to their own, and
/// a shard's cells to none until they are merged.
pub(super) fn measure(cells: &mut [Cell], attempts: &[Vec<&Attempt>], holds_min_lift: bool) {
    let scored: Vec<Vec<&Attempt>> = attempts.iter().map(|it| scored(it.iter().copied())).collect();
    let labels: IndexMap<&str, bool> = (scored.iter().flatten())
        .flat_map(|attempt| &attempt.assertions)
        .map(|assertion| (assertion.label.as_str(), assertion.tracked))
        .collect();
    let results: Vec<_> = scored.iter().map(|attempts| check_results(&labels, attempts)).collect();
    for index in 0..cells.len() {
        let control = cells.iter().position(|it| Some(&it.key) == cells[index].control.as_ref());
        let measured = control.filter(|at| !scored[*at].is_empty() && !scored[index].is_empty());
        let checks = labels.iter().zip(&results[index]).enumerate();
        let checks = checks.map(|(row, ((label, tracked), own))| {
            let control = measured.map(|at| results[at][row]);
            CheckRate {
                label: (*label).to_owned(),
                tracked: *tracked,
                results: *own,
                control,
                verdict: control.map(|control| check_verdict(*own, control)),
            }
        });
        let lift = measured.map(|at| Lift {
            effort: effort(&scored[index], &scored[at]),
            ..lift(&cells[index], &cells[at])
        });
        let (own, other) = (cells[index].results(), control.map(|at| cells[at].results()));
        let cell = &mut cells[index];
        (cell.checks, cell.lift) = (checks.collect(), lift);
        let min_lift = cell.min_lift.filter(|_| holds_min_lift && cell.share.is_none());
        if let Some((min_lift, other)) = min_lift.zip(other) {
            let by_lift = gate::decide([own, other].into_iter().sum(), |assumption| {
                stats::newcombe(own.with(assumption), other.with(assumption.reversed())).lo
                    >= min_lift
            });
            cell.outcome =
                worst([by_lift].into_iter().chain(cell.has_own_gate().then_some(cell.outcome)));
        }
    }
}

pub(super) fn scored<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> Vec<&'a Attempt> {
    attempts.filter(|attempt| attempt.score().is_some()).collect()
}

fn lift(variant: &Cell, control: &Cell) -> Lift {
    let interval = stats::newcombe(variant.count(), control.count());
    Lift {
        vs: control.key.clone(),
        control: control.count(),
        variant: variant.count(),
        points: variant.pass_rate.unwrap_or(0.0) - control.pass_rate.unwrap_or(0.0),
        within_noise: interval.holds_zero(),
        min_lift: variant.min_lift,
        interval,
        effort: Vec::new(),
    }
}

/// One entry for each of `labels`.
fn check_results(labels: &IndexMap<&str, bool>, attempts: &[&Attempt]) -> Vec<CheckResults> {
    let unrun = CheckResults { not_run: attempts.len() as u32, ..CheckResults::default() };
    let mut results = vec![unrun; labels.len()];
    for assertion in attempts.iter().flat_map(|attempt| &attempt.assertions) {
        let Some(row) = labels.get_index_of(assertion.label.as_str()) else { continue };
        let row = &mut results[row];
        row.not_run = row.not_run.saturating_sub(1);
        *match assertion.status {
            AssertionStatus::Pass => &mut row.pass,
            AssertionStatus::Fail => &mut row.fail,
            AssertionStatus::Error => &mut row.error,
        } += 1;
    }
    results
}

impl CheckResults {
    pub fn ran(&self) -> u32 {
        self.pass + self.fail + self.error
    }
}

fn check_verdict(variant: CheckResults, control: CheckResults) -> CheckVerdict {
    let always = |results: CheckResults| match results.pass {
        0 => Some(false),
        pass => (pass == results.ran() + results.not_run).then_some(true),
    };
    match (always(variant), always(control)) {
        (Some(true), Some(true)) => CheckVerdict::BothPass,
        (Some(false), Some(false)) => CheckVerdict::BothFail,
        (Some(_), Some(_)) => CheckVerdict::Discriminates,
        _ => CheckVerdict::Mixed,
    }
}

/// Leaves out a measure that a side does not report.
pub(super) fn effort(variant: &[&Attempt], control: &[&Attempt]) -> Vec<Effort> {
    let compare = |measure: Measure| {
        let values = |attempts: &[&Attempt]| -> Vec<f64> {
            attempts.iter().filter_map(|attempt| measure.of(attempt)).map(|it| it as f64).collect()
        };
        let (variant, control) = (values(variant), values(control));
        let medians = (stats::median(&variant)?, stats::median(&control)?);
        let p = stats::mann_whitney(&variant, &control);
        let is_slight =
            (medians.0 - medians.1).abs() <= SMALLEST_EFFORT_CHANGE * medians.0.max(medians.1);
        let verdict = if variant.len().min(control.len()) < FEWEST_FOR_EFFECT as usize {
            EffortVerdict::Insufficient
        } else if p >= stats::SIGNIFICANT || is_slight {
            EffortVerdict::Noise
        } else if medians.0 < medians.1 {
            EffortVerdict::Fewer
        } else {
            EffortVerdict::More
        };
        Some(Effort { measure, variant: medians.0, control: medians.1, p, verdict })
    };
    [Measure::ToolCalls, Measure::AgentMs, Measure::Tokens]
        .into_iter()
        .filter_map(compare)
        .collect()
}

impl Measure {
    fn of(self, attempt: &Attempt) -> Option<u64> {
        let timings = &attempt.timings;
        match self {
            _ if attempt.turns.is_empty() => None,
            Self::ToolCalls => Some(attempt.activity.calls().into()),
            Self::AgentMs => Some(timings.agent_ms.saturating_sub(timings.provider_wait_ms)),
            Self::Tokens => attempt.last_usage().map(|usage| usage.total()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{compared, run};
    use crate::{Gate, Turn};

    #[test]
    fn min_lift_is_held_against_the_lower_bound_even_with_no_gate() {
        let code = |control, variant, min_lift| {
            let mut eval = compared("e", control, variant);
            (eval.cells[1].gate, eval.cells[1].min_lift) = (Gate::None, Some(min_lift));
            run([eval]).exit_code()
        };
        assert_eq!(code("fffff", "ppppp", 0.38), 0);
        assert_eq!(code("fffff", "ppppp", 0.39), 1);
        assert_eq!(code("fffff", "ppppf", 0.1), 0);
        assert_eq!(code("iiiii", "ppppp", 0.1), 3);
        assert_eq!(code("fiiii", "ppppp", 0.1), 3);
        // The worst case passes the control's unscored attempts, and fails the variant's.
        assert_eq!([0.1, 0.3, 0.39].map(|min| code("ffffi", "ppppp", min)), [0, 3, 1]);
        assert_eq!([0.1, 0.3, 0.39].map(|min| code("fffff", "ppppi", min)), [0, 3, 1]);
        assert_eq!(code("ffffe", "ppppp", -1.0), 1);
    }

    #[test]
    fn the_planner_knows_the_bound_of_a_perfect_variant() {
        for runs in 1..40 {
            let run = run([compared("e", &"f".repeat(runs), &"p".repeat(runs))]);
            let bound = run.evals[0].cells[1].lift.as_ref().unwrap().interval.lo;
            assert!((bound - crate::highest_lift_bound(runs)).abs() < 1e-12, "{runs}");
        }
    }

    #[test]
    fn each_check_gets_a_verdict() {
        let verdict = |(control, variant)| {
            run([compared("e", control, variant)]).evals[0].cells[1].checks[0].verdict
        };
        use CheckVerdict::*;
        assert_eq!(
            [("ff", "pp"), ("pp", "ppi"), ("ff", "ff"), ("pf", "pp"), ("i", "p")].map(verdict),
            [Some(Discriminates), Some(BothPass), Some(BothFail), Some(Mixed), None]
        );
    }

    #[test]
    fn effort_needs_four_a_side_and_leaves_out_what_is_unreported() {
        let verdicts = |variant: &[u32], control: &[u32]| {
            let [variant, control] = [variant, control].map(|calls| {
                let attempt = |tools: &u32| {
                    let mut attempt =
                        Attempt { turns: vec![Turn::default()], ..Attempt::default() };
                    attempt.activity.tools = *tools;
                    attempt
                };
                calls.iter().map(attempt).collect::<Vec<_>>()
            });
            let efforts = effort(&Vec::from_iter(&variant), &Vec::from_iter(&control));
            efforts.iter().map(|effort| effort.verdict).collect::<Vec<_>>()
        };
        use EffortVerdict::*;
        assert_eq!(verdicts(&[1, 2, 3, 4], &[5, 6, 7, 8]), [Fewer, Noise]);
        assert_eq!(verdicts(&[5, 6, 7, 8], &[1, 2, 3, 4]), [More, Noise]);
        let steady = |from: u32| [from, from + 1, from + 2, from + 3];
        assert_eq!(verdicts(&steady(17_520), &steady(17_480)), [Noise, Noise]);
        assert_eq!(verdicts(&[1, 2, 3], &[5, 6, 7, 8]), [Insufficient, Insufficient]);
    }
}
