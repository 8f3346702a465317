//! One lease: its current token, which is in this process's memory alone, and its renewal.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::Mutex;
use secrecy::SecretString;

use crate::team::{Client, Error, RemoteRun};
use base::errors::{InfraCause, InfraError};
use gateway::lease::{Application, Grant, LEASES_PATH};

/// A third of a token's life, which leaves ten minutes for trying again.
const RENEWAL: Duration = Duration::from_secs(5 * 60);
const RENEWAL_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub type Token = Arc<SecretString>;

pub struct Lease {
    run: RemoteRun,
    application: Application,
    state: Mutex<State>,
    /// Attempts that find the same token wanting share one renewal.
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// Of the last renewal.
    failure: Option<Failure>,
}

struct Failure {
    error: InfraError,
    at: Instant,
    /// When the first in its row came.
    since: Instant,
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.application.fmt(f)
    }
}

impl Lease {
    /// It has no token until it is renewed.
    pub fn new(run: RemoteRun, harness: &str, credential: &str) -> Arc<Self> {
        let application = Application {
            project: run.project.name.clone(),
            run: run.id.clone(),
            harness: harness.into(),
            credential: credential.into(),
        };
        Arc::new(Self { run, application, state: Mutex::default(), renewing: ().into() })
    }

    /// Renews it for as long as the future is polled.
    pub async fn keep_up<F: Future>(self: Arc<Self>, sleep: impl Fn(Duration) -> F) {
        loop {
            let has_failed = self.state.lock().failure.is_some();
            sleep(if has_failed { RENEWAL_AFTER_FAILURE } else { RENEWAL }).await;
            // The failure is kept, for the attempt that it comes to matter to.
            let _ = self.renew(self.token()).await;
        }
    }

    /// Gets a token in place of `old`, unless that has been done already.
    pub async fn renew(&self, old: Option<Token>) -> Result<Token, InfraError> {
        let asked = Instant::now();
        let _my_turn = self.renewing.lock().await;
        let is_new = |token: &Token| old.as_ref().is_none_or(|old| !Arc::ptr_eq(old, token));
        if let Some(token) = self.token().filter(is_new) {
            return Ok(token);
        }
        // Or each in the queue would wait out a silent server in turn.
        if let Some(failure) = self.state.lock().failure.as_ref().filter(|it| it.at > asked) {
            return Err(failure.error.clone());
        }
        let granted = self.apply().await;
        let (state, at) = (&mut *self.state.lock(), Instant::now());
        let since = state.failure.take().map_or(at, |failure| failure.since);
        match granted {
            Ok(Grant { token }) => Ok(state.token.insert(Arc::new(token.into())).clone()),
            Err(error) => {
                let verb = if old.is_some() { "renew" } else { "grant" };
                let error = InfraError::from(error).context(format_args!(
                    "the team server did not {verb} the lease on {}",
                    self.application.credential
                ));
                Err(state.failure.insert(Failure { error, at, since }).error.clone())
            }
        }
    }

    async fn apply(&self) -> Result<Grant, Error> {
        // A run that the server has not heard from, as after a restart or a sleep, gets no lease.
        self.run.announce().await?;
        self.client().call(Method::POST, LEASES_PATH, &self.application).await
    }

    pub fn token(&self) -> Option<Token> {
        self.state.lock().token.clone()
    }

    pub(super) fn client(&self) -> &Client {
        self.run.client()
    }

    pub(super) fn harness(&self) -> &str {
        &self.application.harness
    }

    /// What the server last said, if it would say the same to any attempt.
    pub(super) fn refusal(&self) -> Option<InfraError> {
        let error = self.state.lock().failure.as_ref().map(|failure| failure.error.clone());
        error.filter(|error| error.cause == InfraCause::Permanent)
    }

    /// For when the server has taken the token, whatever it said before.
    pub(super) fn forget_failure(&self) {
        self.state.lock().failure = None;
    }

    pub(super) fn failing_for(&self) -> Duration {
        self.state.lock().failure.as_ref().map_or(Duration::ZERO, |failure| failure.since.elapsed())
    }
}
