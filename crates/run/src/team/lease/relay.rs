//! Carries one attempt's model calls to the team server, and keeps its faults out of the score.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use backon::Retryable;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, Limited, StreamBody};
use hyper::body::Body as _;
use secrecy::ExposeSecret;
use tokio_util::task::AbortOnDropHandle;

use super::held::{Lease, Token};
use super::held_keys;
use crate::team::Error;
use agents::model::Stop;
use agents::{Borrower, Lender};
use base::errors::{InfraCause, InfraError};
use base::host::HostPattern;
use base::secrets::PLACEHOLDER_MARK;
use gateway::lease::{RelayHeaders, RelayOutcome};
use gateway::{Body, Refusal, Relay, full, holds};

/// How long calls wait for a server that is down. It is counted once for the whole run.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
/// While a call is silent, how often the server is asked whether it is still there.
const PULSE: Duration = Duration::from_secs(3);
const SLOW_PULSE: Duration = Duration::from_secs(2);
/// A call may meet a dead connection, and then a lapsed token.
const MOST_SENDS: usize = 3;
/// A body of known length is kept up to here, so that it can be sent again.
const LARGEST_KEPT_BODY: u64 = 128 << 20;
const LARGEST_REFUSAL: usize = 4 << 10;
/// From the server's check of the key or a proxy. A renewal then shows whether it lasts.
const PASSING: [StatusCode; 3] =
    [StatusCode::UNAUTHORIZED, StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
const OF_THE_REQUEST: [StatusCode; 3] = [
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::URI_TOO_LONG,
    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
];

impl Lender for Lease {
    fn lend(self: Arc<Self>, borrower: Borrower) -> Result<Arc<dyn Relay>, InfraError> {
        match self.refusal() {
            Some(refusal) => Err(refusal),
            None => Ok(Arc::new(Loan {
                lease: self,
                borrower: borrower.into(),
                unfinished: Arc::default(),
            })),
        }
    }
}

#[derive(Clone)]
struct Loan {
    lease: Arc<Lease>,
    borrower: Arc<Borrower>,
    /// Waits for the server that are under way or were given up, and WebSockets.
    unfinished: Arc<AtomicUsize>,
}

/// Why a call got no answer from its provider.
enum Miss {
    /// It may get one under a new token.
    Retry(InfraError),
    /// The attempt cannot go on.
    Fatal(InfraError),
    /// The provider's fault or the request's, which is for the agent to deal with.
    Told(Refusal),
}

#[async_trait]
impl Relay for Loan {
    fn hosts(&self) -> &[HostPattern] {
        &self.borrower.hosts
    }

    fn takes(&self, headers: &HeaderMap) -> bool {
        holds(headers, &self.borrower.placeholder)
            || self.borrower.trades_key && holds(headers, PLACEHOLDER_MARK)
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let (kept, mut streamed) = match body.size_hint().exact() {
            Some(..=LARGEST_KEPT_BODY) => {
                let whole = body.collect().await;
                (
                    Some(
                        whole.map_err(|_| Refusal::Malformed("its body was cut short"))?.to_bytes(),
                    ),
                    None,
                )
            }
            _ => (None, Some(body)),
        };
        let mut token = match self.lease.token() {
            Some(token) => token,
            None => self.wait_for_renewal(None).await?,
        };
        let mut sends = 0;
        loop {
            let body = streamed.take().unwrap_or_else(|| full(kept.clone().unwrap_or_default()));
            let sent = Instant::now();
            let error = match self.send_once(Request::from_parts(head.clone(), body), &token).await
            {
                Ok(response) => return Ok(response.map(|body| self.watched(body, token))),
                Err(Miss::Told(refusal)) => return Err(refusal),
                Err(Miss::Fatal(error)) => return Err(self.stop(error)),
                Err(Miss::Retry(error)) => error,
            };
            // What the provider had done by then is lost too.
            self.borrower.ledger.excuse(sent);
            self.borrower.ledger.set_outage(Some(error.clone()));
            // A renewal shows when the server is back, and else gives the true cause.
            token = self.wait_for_renewal(Some(token)).await?;
            sends += 1;
            if kept.is_none() || sends == MOST_SENDS {
                return Err(Refusal::NotRelayed(error.message));
            }
        }
    }

    async fn account_for_silence(&self) {
        if self.unfinished.load(Relaxed) > 0 {
            let answer = tokio::time::timeout(SLOW_PULSE, held_keys(self.lease.client())).await;
            if !matches!(answer, Ok(Ok(_))) {
                self.note_silence();
            }
        }
    }
}

impl Loan {
    async fn send_once(
        &self,
        request: Request<Body>,
        token: &Token,
    ) -> Result<Response<Body>, Miss> {
        let relay_headers = RelayHeaders {
            token: token.expose_secret().into(),
            harness: self.lease.harness().into(),
            placeholder: self.borrower.placeholder.clone(),
        };
        let request = relay_headers.seal(request);
        let request = request.map_err(|why| Miss::Told(Refusal::NotRelayed(why.to_string())))?;
        let (client, ledger) = (self.lease.client(), &self.borrower.ledger);
        let sent = self.unless_gone(client.send(request)).await.flatten();
        let mut response = sent.map_err(|error| {
            Miss::Retry(InfraError::transient(format!("the team server failed: {error}")))
        })?;
        let server = format!("the team server at {}", client.origin());
        let Some(outcome) = RelayOutcome::take_from(response.headers_mut()) else {
            // Its text is not ours, and may quote the request with our key in it.
            let (status, why) =
                (response.status(), format!("{server} answered {}", response.status()));
            // Any code in the sandbox can cause these, so they fail that one request.
            if OF_THE_REQUEST.contains(&status) {
                return Err(Miss::Told(Refusal::NotRelayed(why)));
            }
            return Err(match PASSING.contains(&status) || status.is_server_error() {
                true => Miss::Retry(InfraError::transient(why)),
                false => Miss::Fatal(InfraError::permanent(why)),
            });
        };
        if matches!(outcome, RelayOutcome::Provider | RelayOutcome::Unanswered) {
            self.lease.forget_failure();
            ledger.set_outage(None);
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.unfinished.fetch_add(1, Relaxed);
        }
        let miss: fn(String) -> Miss = match outcome {
            RelayOutcome::Provider => return Ok(response),
            RelayOutcome::Unanswered => |why| Miss::Told(Refusal::NotRelayed(why)),
            RelayOutcome::OffEndpoint => |why| Miss::Told(Refusal::OffRelayedEndpoint(why)),
            RelayOutcome::Lapsed => |why| Miss::Retry(InfraError::transient(why)),
            RelayOutcome::Forgotten => |why| Miss::Fatal(InfraError::transient(why)),
            RelayOutcome::Refused => |why| Miss::Fatal(InfraError::permanent(why)),
        };
        let said = Limited::new(response.into_body(), LARGEST_REFUSAL).collect().await;
        let said = said.map(|all| all.to_bytes()).unwrap_or_default();
        let why = format!("{server} says: {}", String::from_utf8_lossy(&said));
        if outcome == RelayOutcome::OffEndpoint {
            // The shell's key might have gone there, so it is the cause if the agent gets no further.
            ledger.set_outage(Some(InfraError::permanent(&why)));
        }
        Err(miss(why))
    }

    async fn wait_for_renewal(&self, old: Option<Token>) -> Result<Token, Refusal> {
        let since = Instant::now();
        (|| self.excused(since, self.lease.renew(old.clone())))
            .retry(std::iter::repeat(OUTAGE_PAUSE))
            .when(|error| !self.is_final(error))
            .notify(|error, _| self.borrower.ledger.set_outage(Some(error.clone())))
            .await
            .map_err(|error| self.stop(error))
    }

    /// Keeps the time from `since` out of the eval's timeout, as it passes.
    async fn excused<T>(&self, since: Instant, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            self.borrower.ledger.excuse(since);
            if let Ok(done) = tokio::time::timeout(OUTAGE_PAUSE, &mut work).await {
                return done;
            }
        }
    }

    fn note_silence(&self) {
        let why = format!("the team server at {} does not answer", self.lease.client().origin());
        self.borrower.ledger.set_outage(Some(InfraError::transient(why)));
    }

    fn is_final(&self, error: &InfraError) -> bool {
        error.cause == InfraCause::Permanent || self.lease.failing_for() >= LONGEST_OUTAGE
    }

    fn stop(&self, error: InfraError) -> Refusal {
        self.borrower.ledger.stop(Stop::Infra(error.clone()));
        Refusal::NotRelayed(error.message)
    }

    /// If `body` breaks off, finds out whether that was the server's doing before the agent hears.
    fn watched(&self, body: Body, token: Token) -> Body {
        if body.is_end_stream() {
            return body;
        }
        let state = (BodyStream::new(body), self.clone(), token);
        let frames = stream::try_unfold(state, async |(mut frames, loan, token)| {
            let next = loan.unless_gone(frames.try_next()).await;
            let next = next.map_err(io::Error::other).flatten();
            match next.is_ok() {
                true => loan.borrower.ledger.set_outage(None),
                false => drop(tokio::spawn(loan.clone().inquire(token.clone())).await),
            }
            io::Result::Ok(next?.map(|frame| (frame, (frames, loan, token))))
        });
        BodyExt::boxed(StreamBody::new(frames.fuse()))
    }

    /// A provider may be silent for minutes, and a network that has gone says nothing either.
    async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let gone = async {
            tokio::time::sleep(PULSE).await;
            AbortOnDropHandle::new(tokio::spawn(self.clone().until_gone())).await
        };
        self.unfinished.fetch_add(1, Relaxed);
        let ended = tokio::select! {
            biased;
            done = work => Ok(done),
            Ok(error) = gone => Err(error),
        };
        self.unfinished.fetch_sub(1, Relaxed);
        ended
    }

    async fn until_gone(self) -> Error {
        let (client, ledger) = (self.lease.client(), &self.borrower.ledger);
        loop {
            let (mut asking, last_heard) = (pin!(held_keys(client)), Instant::now() - PULSE);
            let answer = match tokio::time::timeout(SLOW_PULSE, &mut asking).await {
                Ok(answer) => answer,
                Err(_) => {
                    // In case the eval's time runs out before the request's does.
                    self.note_silence();
                    self.excused(last_heard, asking).await.inspect(|_| ledger.set_outage(None))
                }
            };
            if let Err(error) = answer {
                return error;
            }
            tokio::time::sleep(PULSE).await;
        }
    }

    async fn inquire(self, token: Token) {
        // In case the eval's time runs out first.
        self.unfinished.fetch_add(1, Relaxed);
        let renewed = self.lease.renew(Some(token)).await;
        self.unfinished.fetch_sub(1, Relaxed);
        match renewed {
            Ok(_) => {}
            Err(error) if self.is_final(&error) => drop(self.stop(error)),
            Err(error) => self.borrower.ledger.set_outage(Some(error)),
        }
    }
}
