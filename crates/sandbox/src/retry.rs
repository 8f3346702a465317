//! Further tries of a step that makes an image ready.

use std::time::Duration;

use super::Log;
use base::errors::{InfraCause, InfraError};

const WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(8)];
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Tries again after a transient error. The error that it gives up with is permanent.
pub async fn retried<T, Work: Future<Output = Result<T, InfraError>>>(
    log: &Log,
    work: impl Fn() -> Work,
) -> Result<T, InfraError> {
    let mut waits = WAITS.into_iter();
    loop {
        match (work().await, waits.next()) {
            (
                Err(InfraError { message, cause: InfraCause::Transient { retry_after } }),
                Some(wait),
            ) => {
                let wait = retry_after.unwrap_or_default().clamp(wait, LONGEST_WAIT);
                log(&format!("{message}; trying again in {}s", wait.as_secs()));
                tokio::time::sleep(wait).await;
            }
            (done, _) => return done.map_err(|error| InfraError::permanent(error.message)),
        }
    }
}
