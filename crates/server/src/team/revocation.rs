//! Ends the requests and streams that are in flight when their key or session stops being valid.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{Member, Team, keys, sessions};

/// A command revokes a key from another process, so the database has to be asked.
const POLL: Duration = Duration::from_millis(100);

/// What a request shows to be let in, by its hash.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Proof {
    Key(String),
    Session(String),
}

impl Proof {
    /// One look-up by index, which is quicker than a change of thread.
    pub fn holder(&self, team: &Team) -> rusqlite::Result<Option<Member>> {
        team.db.read(|db| match self {
            Self::Key(hash) => keys::holder(db, hash),
            Self::Session(hash) => sessions::holder(db, hash, team.clock.millis()),
        })
    }
}

/// Cancelled when its proof is refused. It is watched for as long as anyone holds it.
pub type Validity = Arc<CancellationToken>;

#[derive(Clone, Default)]
pub struct Revocations(Arc<Mutex<HashMap<Proof, Weak<CancellationToken>>>>);

impl Revocations {
    pub fn issue(&self, team: &Arc<Team>, proof: Proof) -> Validity {
        let mut revocations = self.0.lock();
        let validity = revocations.get(&proof).and_then(Weak::upgrade).unwrap_or_default();
        if revocations.insert(proof.clone(), Arc::downgrade(&validity)).is_none() {
            tokio::spawn(self.clone().watch(team.clone(), proof));
        }
        validity
    }

    async fn watch(self, team: Arc<Team>, proof: Proof) {
        loop {
            tokio::time::sleep(POLL).await;
            let is_refused = matches!(proof.holder(&team), Ok(None));
            let mut revocations = self.0.lock();
            match revocations.get(&proof).and_then(Weak::upgrade) {
                Some(validity) if is_refused => validity.cancel(),
                Some(_) => continue,
                None => {}
            }
            revocations.remove(&proof);
            return;
        }
    }
}

/// `body`, broken off when `validity` is cancelled, so that no client takes a part for the whole.
pub fn until(validity: Validity, body: Body) -> Body {
    let cancelled = Box::pin(CancellationToken::clone(&validity).cancelled_owned());
    Body::new(Until { body, cancelled, _validity: validity })
}

struct Until {
    body: Body,
    cancelled: Pin<Box<WaitForCancellationFutureOwned>>,
    _validity: Validity,
}

impl HttpBody for Until {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match self.cancelled.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Some(Err(axum::Error::new("it was broken off")))),
            Poll::Pending => Pin::new(&mut self.body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
