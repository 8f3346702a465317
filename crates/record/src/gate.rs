//! Turns attempts into a gate's verdict. Every gate is decided here.
//!
//! An attempt with no score could have gone either way. So a gate passes only if it would with all
//! of those against it, and fails only if it would with all of them in its favour.

use super::{Count, Outcome};

/// How some attempts ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Results {
    pub pass: u32,
    pub fail: u32,
    pub infra_error: u32,
    pub eval_error: u32,
    /// Cancelled, or not started.
    pub unfinished: u32,
}

/// How the attempts with no score are taken to have gone, for the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Assumption {
    Worst,
    Best,
}

/// `holds` says whether the gate is met, on that assumption. `results` are all that it looks at.
///
/// An undecided gate is an infra error or, if only unfinished attempts leave it open, skipped.
pub(super) fn decide(results: Results, holds: impl Fn(Assumption) -> bool) -> Outcome {
    if results.eval_error > 0 {
        return Outcome::EvalError;
    }
    match (results.total() > 0).then(|| [Assumption::Worst, Assumption::Best].map(holds)) {
        Some([true, true]) => Outcome::Pass,
        Some([false, false]) => Outcome::Fail,
        _ if results.infra_error > 0 => Outcome::InfraError,
        _ => Outcome::Skipped,
    }
}

/// A gate on the pass rate.
pub(super) fn at_least(floor: f64, results: Results) -> Outcome {
    decide(results, |assumption| {
        results.with(assumption).rate().is_some_and(|rate| rate >= floor - 1e-9)
    })
}

/// What a cell with no gate of its own is shown as. It needs only half of its attempts scored.
pub(super) fn observed(results: Results) -> Outcome {
    let is_measured = (results.pass + results.fail) * 2 >= results.total();
    at_least(1.0, if is_measured { Results { infra_error: 0, ..results } } else { results })
}

/// Skipped only if all are.
pub(super) fn worst(outcomes: impl IntoIterator<Item = Outcome>) -> Outcome {
    let rank = |outcome: &Outcome| match outcome {
        Outcome::Skipped => 0,
        Outcome::Pass => 1,
        Outcome::InfraError => 2,
        Outcome::Fail => 3,
        Outcome::EvalError => 4,
    };
    outcomes.into_iter().max_by_key(rank).unwrap_or_default()
}

impl Results {
    pub fn total(self) -> u32 {
        self.pass + self.fail + self.unscored()
    }

    pub fn unscored(self) -> u32 {
        self.infra_error + self.eval_error + self.unfinished
    }

    /// Their count, had every attempt been scored.
    pub fn with(self, assumption: Assumption) -> Count {
        let granted = if assumption == Assumption::Best { self.unscored() } else { 0 };
        Count { pass: self.pass + granted, counted: self.total() }
    }
}

impl std::iter::Sum for Results {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            pass: sum.pass + it.pass,
            fail: sum.fail + it.fail,
            infra_error: sum.infra_error + it.infra_error,
            eval_error: sum.eval_error + it.eval_error,
            unfinished: sum.unfinished + it.unfinished,
        })
    }
}

impl Assumption {
    /// A control's: what it passes counts against the variant.
    pub fn reversed(self) -> Self {
        match self {
            Self::Worst => Self::Best,
            Self::Best => Self::Worst,
        }
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass | Self::Skipped => 0,
            Self::Fail | Self::EvalError => 1,
            Self::InfraError => 3,
        }
    }

    /// It says that something broke, and nothing about the agent.
    pub fn is_error(self) -> bool {
        matches!(self, Self::InfraError | Self::EvalError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Outcome::*;
    use proptest::prelude::*;

    fn results(letters: &str) -> Results {
        let [pass, fail, infra_error, eval_error, unfinished] =
            ['p', 'f', 'i', 'e', 's'].map(|letter| letters.matches(letter).count() as u32);
        Results { pass, fail, infra_error, eval_error, unfinished }
    }

    #[test]
    fn a_gate_is_decided_only_if_no_unscored_attempt_could_change_it() {
        for (floor, letters, outcome) in [
            (1.0, "pp", Pass),
            (1.0, "pf", Fail),
            (1.0, "ppii", InfraError),
            (1.0, "pppppppppi", InfraError),
            (1.0, "fiiiiiiiii", Fail),
            (1.0, "ii", InfraError),
            (0.7, "pppppppfff", Pass),
            (0.7, "ppf", Fail),
            (0.5, "ppii", Pass),
            (0.5, "pfii", InfraError),
            (0.75, "ppfi", InfraError),
            (0.75, "pffi", Fail),
            (0.75, "pppi", Pass),
            (0.1, "piiiiiiiii", Pass),
            (1.0, "ps", Skipped),
            (1.0, "fs", Fail),
            (0.6, "pfs", Skipped),
            (0.6, "pis", InfraError),
            (0.5, "pppe", EvalError),
            (1.0, "fe", EvalError),
            (1.0, "", Skipped),
        ] {
            assert_eq!(at_least(floor, results(letters)), outcome, "{letters} at {floor}");
        }
    }

    #[test]
    fn a_cell_with_no_gate_needs_half_of_its_attempts_scored() {
        let outcomes = ["ppii", "pii", "fii", "i", "pe"].map(|it| observed(results(it)));
        assert_eq!(outcomes, [Pass, InfraError, Fail, InfraError, EvalError]);
    }

    proptest! {
        #[test]
        fn losing_attempts_never_reverses_a_verdict(
            attempts in prop::collection::vec(("[pf]", any::<bool>()), 1..12),
            floor in 0.01..1.0,
        ) {
            let truth: String = attempts.iter().map(|(letter, _)| letter.as_str()).collect();
            let seen: String =
                attempts.iter().map(|(letter, lost)| if *lost { "i" } else { letter }).collect();
            let [truth, seen] = [truth, seen].map(|it| at_least(floor, results(&it)));
            prop_assert!([truth, InfraError].contains(&seen));
        }
    }
}
