//! Notices a sandbox that has frozen with its stream open, as when its engine's machine stalls.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::live::Live;
use crate::errors::InfraError;
use crate::units;

const PULSE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(60);

impl Live {
    /// Destroys a frozen sandbox, which ends every wait for it that the timeout does not count.
    pub async fn take_pulse(&self) -> Infallible {
        let sandbox = self.sandbox.wait().await;
        sleep(PULSE).await;
        // Any request would do; this one costs the guest least.
        while timeout(PATIENCE, sandbox.oom_kills()).await.is_ok() {
            sleep(PULSE).await;
        }
        let why = format!("the sandbox was lost: no answer in {}", units::duration(PATIENCE));
        self.halt_for_outage(InfraError::transient(why));
        sandbox.destroy().await;
        std::future::pending().await
    }
}
