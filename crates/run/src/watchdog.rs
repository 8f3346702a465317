//! Notices an eval that blocks the event loop, which every other attempt needs too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::de::IgnoredAny;

use super::Shared;
use super::calls::{HostCall, Token};
use super::clock::Clock;
use super::live::Live;
use base::units;
use record::Evidence;

const PULSE: Duration = Duration::from_millis(250);

/// The loop may stand still for the blocking attempt's own `timeout`, within these bounds.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(60);

static ON_THE_STACK: AtomicU32 = AtomicU32::new(0);

/// The SDK says whose code is running, since it cannot be asked once that code blocks.
pub fn set_running(attempt: Token) {
    ON_THE_STACK.store(attempt, Ordering::Relaxed);
}

/// Resolves, with the run's error, if the loop is blocked for too long. The culprit has then failed.
pub(super) async fn until_blocked(run: &Shared) -> String {
    loop {
        tokio::time::sleep(PULSE).await;
        let mut pong = std::pin::pin!(run.host.call::<IgnoredAny>(HostCall::Ping));
        let asked = Clock::start(run.suspensions.clone());
        let mut bystanders: Vec<Arc<Live>> = Vec::new();
        while tokio::time::timeout(PULSE, &mut pong).await.is_err() {
            let culprit = Live::find(ON_THE_STACK.load(Ordering::Relaxed));
            let patience = match &culprit {
                _ if run.interrupted.is_cancelled() => LEAST_PATIENCE,
                Some(live) => live.cell.timeout.clamp(LEAST_PATIENCE, MOST_PATIENCE),
                None => MOST_PATIENCE,
            };
            if asked.awake() >= patience {
                return blame(run, culprit.as_deref(), patience);
            }
            if bystanders.is_empty() {
                bystanders = Live::all();
                bystanders.retain(|live| culprit.as_ref().is_none_or(|it| it.token != live.token));
                bystanders.iter().for_each(|live| live.clock.hold());
            }
        }
        bystanders.iter().for_each(|live| live.clock.release());
    }
}

fn blame(run: &Shared, culprit: Option<&Live>, patience: Duration) -> String {
    let what = format!(
        "blocked the event loop for {}, so the run was stopped. Await slow work, or move it into \
         c.exec.",
        units::duration(patience)
    );
    let Some(live) = culprit else { return format!("code outside any attempt {what}") };
    live.halt(Evidence::OverLimit(format!("it {what}")));
    format!("{} {what}", run.eval(live.slot).id)
}
