//! Notices a sandbox that has frozen with its stream open, as when its engine's machine stalls.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::live::Live;
use crate::errors::InfraError;
use crate::units;

const PULSE: Duration = Duration::from_secs(2);
/// An answer takes a round trip. One that takes this long is not the agent's delay.
const STALL: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

impl Live {
    /// Holds the timeout while the sandbox stalls.
    ///
    /// Destroys a frozen sandbox, which ends every wait for it that the timeout does not count.
    pub async fn take_pulse(&self) -> Infallible {
        let sandbox = self.sandbox.wait().await;
        loop {
            sleep(PULSE).await;
            // Any request would do; this one costs the guest least.
            let mut answer = pin!(sandbox.oom_kills());
            if timeout(STALL, &mut answer).await.is_err() {
                let _paused = self.clock.pause();
                if timeout(PATIENCE - STALL, answer).await.is_err() {
                    break;
                }
            }
        }
        let why = format!("the sandbox was lost: no answer in {}", units::duration(PATIENCE));
        self.halt_for_outage(InfraError::transient(why));
        sandbox.destroy().await;
        std::future::pending().await
    }
}
