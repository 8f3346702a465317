//! Notices an eval that blocks the event loop, which every other attempt needs too.

use std::time::Duration;

use serde::de::IgnoredAny;

use super::RunContext;
use super::attempt::RunningAttempt;
use super::calls::HostCall;
use super::clock::Clock;
use base::units;
use record::Evidence;

const PULSE: Duration = Duration::from_millis(250);

/// The loop may stand still for the blocking attempt's own `timeout`, within these bounds.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(60);

/// Resolves, with the run's error, if the loop is blocked for too long. The culprit has then failed.
pub(super) async fn until_blocked(run: &RunContext) -> String {
    loop {
        tokio::time::sleep(PULSE).await;
        let mut pong = std::pin::pin!(run.host.call::<IgnoredAny>(HostCall::Ping));
        let asked = Clock::start(run.suspensions.clone());
        let mut bystanders = Vec::new();
        while tokio::time::timeout(PULSE, &mut pong).await.is_err() {
            let culprit = run.attempts.on_the_stack();
            let patience = match &culprit {
                _ if run.interrupted.is_cancelled() => LEAST_PATIENCE,
                Some(attempt) => attempt.cx.cell.timeout.clamp(LEAST_PATIENCE, MOST_PATIENCE),
                None => MOST_PATIENCE,
            };
            if asked.awake() >= patience {
                return blame(run, culprit.as_deref(), patience);
            }
            if bystanders.is_empty() {
                bystanders = run.attempts.all();
                bystanders
                    .retain(|attempt| culprit.as_ref().is_none_or(|it| it.token != attempt.token));
                bystanders.iter().for_each(|attempt| attempt.cx.clock.hold());
            }
        }
        bystanders.iter().for_each(|attempt| attempt.cx.clock.release());
    }
}

fn blame(run: &RunContext, culprit: Option<&RunningAttempt>, patience: Duration) -> String {
    let what = format!(
        "blocked the event loop for {}, so the run was stopped. Await slow work, or move it into \
         c.exec.",
        units::duration(patience)
    );
    let Some(attempt) = culprit else { return format!("code outside any attempt {what}") };
    attempt.cx.evidence.halt(Evidence::OverLimit(format!("it {what}")));
    format!("{} {what}", run.eval(attempt.cx.slot).id)
}
