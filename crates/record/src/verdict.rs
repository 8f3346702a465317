//! Who is to blame for how an attempt ended.
//!
//! Before the agent's first action, every failure is the infrastructure's. After it, only evidence
//! from outside the agent's reach excuses an attempt, since an excuse that the agent can earn is a
//! way out of the pass rate. A check that had already failed stands.

use super::{AttemptError, ErrorKind, Outcome, Resource};
use base::errors::{InfraCause, InfraError};

/// Something that happened during one try.
#[derive(Debug, Clone)]
pub enum Evidence {
    /// The agent is a stand-in, so the eval's own checks are scored with or without a turn.
    FakeAgent,
    TurnBegan,
    /// A soft assertion, a stray error or a deferred function. The body went on.
    CheckFailed(AttemptError),
    BodyThrew(AttemptError),
    /// The eval misused the API in a way that no agent could cause.
    Misused(AttemptError),
    /// The attempt used up its time or its tokens.
    OverLimit(String),
    /// The provider, the sandbox, a service or the judge failed.
    Broke(InfraError),
    /// The same, found only after the attempt was stopped. It may be where the time went.
    HadBroken(InfraError),
    /// The kernel killed processes for want of memory. That alone decides nothing.
    OutOfMemory {
        kills: u64,
        limit: Option<u64>,
    },
    /// A signal or a budget stopped the run.
    Cancelled(String),
}

#[derive(Debug, Clone, Default)]
pub struct AttemptVerdict {
    pub outcome: Outcome,
    pub error: Option<AttemptError>,
    /// Of an infra error: whether another try could help.
    pub cause: Option<InfraCause>,
}

/// `evidence` is in the order in which it happened.
pub fn verdict(evidence: &[Evidence]) -> AttemptVerdict {
    let mut verdict = blame(evidence);
    let resource = evidence.iter().find_map(|it| match *it {
        Evidence::OutOfMemory { kills, limit } => Some(Resource::Oom { kills, limit }),
        _ => None,
    });
    if let Some(error) = &mut verdict.error {
        error.resource = resource;
    }
    verdict
}

fn blame(evidence: &[Evidence]) -> AttemptVerdict {
    let (mut is_fake, mut has_acted, mut failed_check) = (false, false, None);
    for (index, item) in evidence.iter().enumerate() {
        let own_failure = |error: AttemptError| match has_acted || is_fake {
            true => AttemptVerdict::scored(error),
            false => AttemptVerdict::before_any_turn(error),
        };
        let broken = |error: &InfraError| match error.cause {
            InfraCause::SandboxContents | InfraCause::OutOfMemory if has_acted => {
                AttemptVerdict::scored(AttemptError::new(ErrorKind::Sandbox, &error.message))
            }
            _ => AttemptVerdict::excused(error),
        };
        let ending = match item {
            Evidence::FakeAgent => {
                is_fake = true;
                continue;
            }
            Evidence::TurnBegan => {
                has_acted = true;
                continue;
            }
            Evidence::CheckFailed(error) => {
                failed_check = failed_check.or(Some(own_failure(error.clone())));
                continue;
            }
            Evidence::HadBroken(_) | Evidence::OutOfMemory { .. } => continue,
            Evidence::BodyThrew(error) => own_failure(error.clone()),
            Evidence::Misused(error) => AttemptVerdict::new(Outcome::EvalError, error.clone()),
            Evidence::Broke(error) => broken(error),
            Evidence::Cancelled(why) => {
                AttemptVerdict::scored(AttemptError::new(ErrorKind::Aborted, why))
            }
            Evidence::OverLimit(why) => {
                let outage = evidence[index..].iter().find_map(|later| match later {
                    Evidence::HadBroken(error) => Some(broken(error)),
                    _ => None,
                });
                outage.unwrap_or_else(|| own_failure(AttemptError::new(ErrorKind::Timeout, why)))
            }
        };
        // What ended the body says the most, unless it only cut the body short.
        let was_cut_short =
            ending.outcome == Outcome::InfraError || matches!(item, Evidence::Cancelled(_));
        return match failed_check {
            Some(first) if was_cut_short || first.outcome != Outcome::Fail => first,
            Some(first) => AttemptVerdict { error: ending.error, ..first },
            None => ending,
        };
    }
    failed_check.unwrap_or(AttemptVerdict { outcome: Outcome::Pass, ..AttemptVerdict::default() })
}

impl AttemptVerdict {
    fn new(outcome: Outcome, error: AttemptError) -> Self {
        Self { outcome, error: Some(error), cause: None }
    }

    fn scored(error: AttemptError) -> Self {
        Self::new(Outcome::Fail, error)
    }

    fn excused(error: &InfraError) -> Self {
        // As one that was cut short, it is run again by `--resume`.
        let is_cut_short = error.cause == InfraCause::OutOfCredit;
        let kind = if is_cut_short { ErrorKind::Aborted } else { ErrorKind::Infra };
        let recorded = AttemptError::new(kind, &error.message);
        Self { cause: Some(error.cause), ..Self::new(Outcome::InfraError, recorded) }
    }

    fn before_any_turn(error: AttemptError) -> Self {
        let message = format!("before the agent's first turn: {}", error.message);
        let error = AttemptError { kind: ErrorKind::Infra, message, ..error };
        Self { cause: Some(InfraCause::Permanent), ..Self::new(Outcome::InfraError, error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const WORDS: [&str; 12] = [
        "fake",
        "turn",
        "check",
        "threw",
        "misused",
        "timeout",
        "outage",
        "contents",
        "late-outage",
        "late-contents",
        "oom",
        "cancelled",
    ];

    /// Each message is the word itself.
    fn evidence(word: &str) -> Evidence {
        let error = AttemptError::new(ErrorKind::Assertion, word);
        match word {
            "fake" => Evidence::FakeAgent,
            "turn" => Evidence::TurnBegan,
            "check" => Evidence::CheckFailed(error),
            "threw" => Evidence::BodyThrew(error),
            "misused" => Evidence::Misused(error),
            "timeout" => Evidence::OverLimit(word.into()),
            "outage" => Evidence::Broke(InfraError::transient(word)),
            "contents" => Evidence::Broke(InfraError::of_contents(word)),
            "late-outage" => Evidence::HadBroken(InfraError::transient(word)),
            "late-contents" => Evidence::HadBroken(InfraError::of_contents(word)),
            "oom" => Evidence::OutOfMemory { kills: 2, limit: Some(64) },
            "cancelled" => Evidence::Cancelled(word.into()),
            _ => panic!("{word} is no evidence"),
        }
    }

    fn of<'a>(words: impl IntoIterator<Item = &'a str>) -> AttemptVerdict {
        verdict(&words.into_iter().map(evidence).collect::<Vec<_>>())
    }

    #[test]
    fn each_story_has_its_verdict() {
        use Outcome::*;
        for (story, outcome, message) in [
            ("", Pass, ""),
            ("turn", Pass, ""),
            // What the agent can cause is scored.
            ("turn threw", Fail, "threw"),
            ("turn check", Fail, "check"),
            ("turn check threw", Fail, "threw"),
            ("turn timeout", Fail, "timeout"),
            ("turn timeout threw", Fail, "timeout"),
            ("turn contents", Fail, "contents"),
            ("turn threw oom", Fail, "threw"),
            ("turn oom", Pass, ""),
            ("turn timeout late-contents", Fail, "late-contents"),
            // What it cannot is never blamed on it.
            ("turn outage", InfraError, "outage"),
            ("turn outage threw", InfraError, "outage"),
            ("turn outage check", InfraError, "outage"),
            ("turn timeout late-outage", InfraError, "late-outage"),
            ("turn misused", EvalError, "misused"),
            ("misused", EvalError, "misused"),
            ("contents", InfraError, "contents"),
            ("fake contents", InfraError, "contents"),
            ("threw", InfraError, "before the agent's first turn: threw"),
            ("timeout", InfraError, "before the agent's first turn: timeout"),
            ("check turn threw", InfraError, "before the agent's first turn: check"),
            ("fake threw", Fail, "threw"),
            // A failure stands, whatever follows.
            ("fake check outage", Fail, "check"),
            ("turn check outage threw", Fail, "check"),
            ("turn check cancelled", Fail, "check"),
            ("turn check misused", Fail, "misused"),
            ("turn check timeout late-outage", Fail, "check"),
            ("turn threw outage", Fail, "threw"),
            ("turn threw late-outage", Fail, "threw"),
            ("turn timeout outage", Fail, "timeout"),
            // An outage after the body has ended undoes no pass.
            ("turn late-outage", Pass, ""),
        ] {
            let given = of(story.split_whitespace());
            let said = given.error.map(|error| error.message).unwrap_or_default();
            assert_eq!((given.outcome, &*said), (outcome, message), "{story}");
        }
    }

    #[test]
    fn only_an_outage_is_worth_another_try() {
        assert_eq!(of(["outage"]).cause, Some(InfraCause::Transient { retry_after: None }));
        assert_eq!(of(["threw"]).cause, Some(InfraCause::Permanent));
        assert_eq!(of(["turn", "check", "outage"]).cause, None);
    }

    #[test]
    fn a_failure_is_marked_with_the_kills_and_a_cancelled_try_as_aborted() {
        let error = of(["turn", "threw", "oom"]).error.unwrap();
        assert!(matches!(error.resource, Some(Resource::Oom { kills: 2, limit: Some(64) })));
        assert_eq!(of(["turn", "cancelled", "threw"]).error.unwrap().kind, ErrorKind::Aborted);
    }

    proptest! {
        #[test]
        fn nothing_undoes_a_failed_check(later in prop::collection::vec(prop::sample::select(&WORDS[..]), 0..6)) {
            let given = of(["turn", "check"].into_iter().chain(later));
            prop_assert_eq!(given.outcome, Outcome::Fail);
            prop_assert_ne!(given.error.unwrap().kind, ErrorKind::Aborted);
        }

        #[test]
        fn the_agent_alone_cannot_leave_the_pass_rate(
            story in prop::collection::vec(
                prop::sample::select(&["turn", "check", "threw", "timeout", "contents", "late-contents", "oom"][..]),
                0..6,
            ),
        ) {
            let given = of(["turn"].into_iter().chain(story));
            prop_assert!(matches!(given.outcome, Outcome::Pass | Outcome::Fail));
        }
    }
}
