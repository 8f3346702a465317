//! Lets one request at a time write to a run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::RunName;
use super::receiving::Usage;

/// A runner sends one request at a time, so an earlier one that lingers has lost its connection.
const GRACE: Duration = Duration::from_secs(2);
const REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Uploads {
    places: Mutex<HashMap<RunName, (Instant, Arc<Place>)>>,
    /// Held while a large record is in memory.
    pub(super) reading: Mutex<()>,
}

#[derive(Default)]
struct Place {
    usage: Arc<tokio::sync::Mutex<Option<Usage>>>,
    holder: Mutex<CancellationToken>,
}

pub(super) struct Turn {
    /// Of the run's folder, if it is known from the last turn.
    pub usage: OwnedMutexGuard<Option<Usage>>,
    taken_away: CancellationToken,
    _place: Arc<Place>,
}

impl Uploads {
    pub(super) async fn turn(&self, name: &RunName) -> Turn {
        let place = self.place(name);
        let usage = loop {
            match tokio::time::timeout(GRACE, place.usage.clone().lock_owned()).await {
                Ok(usage) => break usage,
                Err(_) => place.holder.lock().cancel(),
            }
        };
        let taken_away = CancellationToken::new();
        *place.holder.lock() = taken_away.clone();
        Turn { usage, taken_away, _place: place }
    }

    fn place(&self, name: &RunName) -> Arc<Place> {
        let (mut places, now) = (self.places.lock(), Instant::now());
        if places.len() == places.capacity() {
            places.retain(|_, (used, it)| now - *used < REMEMBERED || Arc::strong_count(it) > 1);
        }
        let (used, place) = places.entry(name.clone()).or_insert_with(|| (now, Arc::default()));
        *used = now;
        place.clone()
    }
}

impl Turn {
    pub fn taken_away(&self) -> WaitForCancellationFutureOwned {
        self.taken_away.clone().cancelled_owned()
    }

    pub fn is_taken_away(&self) -> bool {
        self.taken_away.is_cancelled()
    }
}
