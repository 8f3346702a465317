//! Counts the time for which the runner was suspended, as by Ctrl-Z or a closed lid.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const TICK: Duration = Duration::from_millis(100);
/// No running process misses this many ticks.
const GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Suspensions(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// Absent until they are watched for.
    last_awake: Option<Instant>,
    total: Duration,
}

impl Suspensions {
    pub async fn watch(&self) -> Infallible {
        self.0.lock().last_awake = Some(Instant::now());
        loop {
            tokio::time::sleep(TICK).await;
            self.total();
        }
    }

    /// Includes one that has just ended, since other timers may fire before the next tick.
    pub fn total(&self) -> Duration {
        let mut seen = self.0.lock();
        if let Some(last_awake) = &mut seen.last_awake {
            let gap = std::mem::replace(last_awake, Instant::now()).elapsed();
            seen.total += if gap > GAP { gap } else { Duration::ZERO };
        }
        seen.total
    }
}
