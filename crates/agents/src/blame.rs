//! How a turn ended, and whether that was something other than the agent's doing.

use super::session::Ending;
use crate::model::{Stop, TurnAccount};
use base::errors::{InfraCause, InfraError};
use base::transcript::TurnStatus;

pub struct Turn<'a> {
    pub ended: Result<Ending, InfraError>,
    /// What the agent's program said had ended it.
    pub error: Option<String>,
    /// A failure of the provider's, in a protocol that only the agent's program can read.
    pub reported: Option<InfraError>,
    /// Whether the agent has had an earlier turn, or has called a tool in this one.
    pub has_acted: bool,
    /// Whether its model answered or, where the gateway cannot tell, its program said anything.
    pub was_heard: bool,
    /// Whether it is an `acp()` agent, none of whose calls the gateway has been able to read.
    pub is_unread: bool,
    /// The option that caps its tokens or cost.
    pub cap: Option<&'static str>,
    pub stopped: Option<Stop>,
    pub account: &'a TurnAccount,
}

pub struct Outcome {
    pub status: TurnStatus,
    pub error: Option<String>,
    pub stop: Option<Stop>,
}

/// What the gateway saw comes first: some agents print a provider's error as a message, and exit 0.
pub fn judge(turn: Turn) -> Outcome {
    let Turn { has_acted, is_unread, account, .. } = turn;
    let halted = matches!(turn.ended, Ok(Ending::Stopped));
    let (error, broken) = match turn.ended {
        Ok(_) => (turn.error.filter(|_| !halted), None),
        Err(error) if error.cause != InfraCause::SandboxContents => (None, Some(error)),
        Err(error) if has_acted => (Some(error.message), None),
        Err(error) => (None, Some(InfraError::permanent(error.message))),
    };
    // With no call read, a refusal may have been of a call by the agent's code.
    let side_matters = error.is_some() && !(has_acted && is_unread);
    let failure =
        account.failure.as_ref().or(account.side_failure.as_ref().filter(|_| side_matters));
    // With no call read, nothing shows whether the agent had the answers that it needed.
    let is_in_doubt = halted || failure.is_some() || error.is_some() || is_unread;
    // One that lasts is the team server's refusal of an endpoint, which any code can ask for.
    let outage = (account.outage.clone())
        .filter(|outage| is_in_doubt && !(has_acted && outage.cause == InfraCause::Permanent));
    let reported = turn.reported.and_then(|error| match error.cause {
        _ if !has_acted => Some(error),
        // The agent can spoil its program's settings, and its word must not stop other attempts.
        _ if account.calls == 0 => None,
        InfraCause::Transient { .. } => Some(error),
        InfraCause::KeyRejected => Some(InfraError::permanent(error.message)),
        _ => None,
    });
    let never_began = error.as_ref().filter(|_| !has_acted && !turn.was_heard).map(|error| {
        InfraError::permanent(format!("the agent failed before its model answered: {error}"))
    });
    let uncounted = turn.cap.filter(|_| is_unread).map(|cap| {
        InfraError::permanent(format!(
            "{cap} cannot be counted: no call to key.hosts was in a protocol that reeval reads"
        ))
    });
    let infra = broken
        .or(outage)
        .or(failure.and_then(|failure| failure.infra()))
        .or(reported)
        .or(never_began)
        .or(uncounted);
    let stop = turn.stopped.or(infra.map(Stop::Infra));
    let error = match &stop {
        Some(Stop::Limit(_)) => None,
        Some(Stop::Infra(error)) => Some(error.message.clone()),
        None => failure.map(|failure| failure.message.clone()).or(error),
    };
    let status = match (&error, &stop) {
        (Some(_), _) => TurnStatus::Error,
        (None, None) if !halted => TurnStatus::Completed,
        (None, _) => TurnStatus::Aborted,
    };
    Outcome { status, error, stop }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Failure;

    /// Changes a turn in which the program failed with no word from its model.
    type Change = fn(&mut Turn, &mut TurnAccount);

    fn outcome(change: Change, has_acted: bool) -> &'static str {
        let (unused, mut account) = (TurnAccount::default(), TurnAccount::default());
        let mut turn = Turn {
            ended: Ok(Ending::ByItself),
            error: Some("exited with code 1".into()),
            reported: None,
            has_acted,
            was_heard: false,
            is_unread: false,
            cap: None,
            stopped: None,
            account: &unused,
        };
        change(&mut turn, &mut account);
        let Outcome { status, stop, .. } = judge(Turn { account: &account, ..turn });
        assert_eq!(status, TurnStatus::Error);
        match stop {
            Some(Stop::Infra(error)) if error.cause == InfraCause::KeyRejected => "stops the queue",
            Some(_) => "excused",
            None => "scored",
        }
    }

    fn rejection() -> InfraError {
        InfraError { message: "no".into(), cause: InfraCause::KeyRejected }
    }

    #[test]
    fn once_the_agent_has_acted_only_what_it_cannot_cause_excuses_a_turn() {
        // Before its first action, and after it.
        let rows: [(&str, Change, [&str; 2]); 11] = [
            ("a crash", |_, _| {}, ["excused", "scored"]),
            ("a crash after an answer", |turn, _| turn.was_heard = true, ["scored"; 2]),
            (
                "a program that does not start",
                |turn, _| turn.ended = Err(InfraError::of_contents("no")),
                ["excused", "scored"],
            ),
            (
                "a lost sandbox",
                |turn, _| turn.ended = Err(InfraError::transient("lost")),
                ["excused"; 2],
            ),
            (
                "a provider's outage",
                |_, account| account.failure = Some(Failure::transient("529".into())),
                ["excused"; 2],
            ),
            (
                "a team server's outage",
                |_, account| account.outage = Some(InfraError::transient("down")),
                ["excused"; 2],
            ),
            (
                "an endpoint that the team server refuses",
                |_, account| account.outage = Some(InfraError::permanent("no")),
                ["excused", "scored"],
            ),
            (
                "a key that is refused outside any model call",
                |turn, account| {
                    let InfraError { message, cause } = rejection();
                    account.side_failure = Some(Failure { message, cause: Some(cause) });
                    turn.is_unread = true;
                },
                ["stops the queue", "scored"],
            ),
            (
                "the program's word that its settings are wrong",
                |turn, account| {
                    (turn.reported, account.calls) = (Some(InfraError::permanent("no")), 1)
                },
                ["excused", "scored"],
            ),
            (
                "its word that the key is bad",
                |turn, account| (turn.reported, account.calls) = (Some(rejection()), 1),
                ["stops the queue", "excused"],
            ),
            (
                "its word of an outage, with no call made",
                |turn, _| turn.reported = Some(InfraError::transient("down")),
                ["excused", "scored"],
            ),
        ];
        for (name, change, expected) in rows {
            assert_eq!([false, true].map(|acted| outcome(change, acted)), expected, "{name}");
        }
    }
}
