//! What has happened to an attempt, in order, and whether that has ended it.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::calls::{BodyError, BodyErrorKind, CallFailure, FailureSource};
use base::errors::InfraError;
use record::{AttemptError, AttemptVerdict, ErrorKind, Evidence};

#[derive(Default)]
pub struct EvidenceLog {
    seen: Mutex<Vec<Evidence>>,
    /// Cancelled when the body's calls must return.
    pub stop: CancellationToken,
}

impl EvidenceLog {
    pub fn add(&self, evidence: Evidence) {
        self.seen.lock().push(evidence);
    }

    /// Ends the attempt whatever its body does. A reason that comes after its end is of no account.
    pub fn halt(&self, reason: Evidence) {
        let mut evidence = self.seen.lock();
        if !self.stop.is_cancelled() {
            evidence.push(reason);
            self.stop.cancel();
        }
    }

    /// For a fault that may have been under way for a while, and so may explain a timeout.
    pub fn halt_for_outage(&self, error: InfraError) {
        self.halt(Evidence::Broke(error.clone()));
        self.add(Evidence::HadBroken(error));
    }

    /// As the evidence stands.
    pub fn verdict(&self) -> AttemptVerdict {
        record::verdict(&self.seen.lock())
    }

    /// Something that the SDK saw go wrong.
    pub fn add_failure(&self, error: BodyError, source: FailureSource) {
        let BodyError { kind, message, permanent, at, frame } = error;
        let recorded = |kind| AttemptError { at, frame, ..AttemptError::new(kind, &message) };
        let failed =
            if source == FailureSource::Body { Evidence::BodyThrew } else { Evidence::CheckFailed };
        self.add(match kind {
            BodyErrorKind::Assertion => failed(recorded(ErrorKind::Assertion)),
            BodyErrorKind::Judge => failed(recorded(ErrorKind::Judge)),
            BodyErrorKind::Misuse => Evidence::Misused(recorded(ErrorKind::Misuse)),
            BodyErrorKind::Infra => {
                let error = match permanent {
                    Some(true) => InfraError::permanent(&message),
                    _ => InfraError::transient(&message),
                };
                match source {
                    FailureSource::Service => return self.halt_for_outage(error),
                    // Something that was still down when the time ran out.
                    FailureSource::Check if self.stop.is_cancelled() => Evidence::HadBroken(error),
                    _ => Evidence::Broke(error),
                }
            }
        });
    }

    pub async fn unless_stopped<T, E: Into<CallFailure>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, CallFailure> {
        self.stop.run_until_cancelled(work).await.ok_or(CallFailure::Stopped)?.map_err(Into::into)
    }
}
