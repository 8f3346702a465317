//! An attempt's timeout, which does not count the time that reeval itself takes.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Copy)]
struct Reading {
    spent: Duration,
    since: Instant,
    pauses: usize,
}

impl Reading {
    fn elapsed(&self) -> Duration {
        if self.pauses > 0 { self.spent } else { self.spent + self.since.elapsed() }
    }
}

pub struct Clock(watch::Sender<Reading>);

/// The clock stands still until this is dropped.
pub struct Paused<'a>(&'a Clock);

impl Clock {
    pub fn start() -> Self {
        Self(watch::Sender::new(Reading {
            spent: Duration::ZERO,
            since: Instant::now(),
            pauses: 0,
        }))
    }

    pub fn pause(&self) -> Paused<'_> {
        self.hold();
        Paused(self)
    }

    /// Stops the clock until there has been one `release` for each call.
    pub fn hold(&self) {
        self.add_pauses(1);
    }

    pub fn release(&self) {
        self.add_pauses(-1);
    }

    /// Resolves once the clock has run for `limit` and the time that is `excused` by then, which
    /// can at most double it.
    pub async fn runs_out(&self, limit: Duration, excused: impl Fn() -> Duration) {
        let mut granted = Duration::ZERO;
        loop {
            self.reaches(limit + granted).await;
            match excused().min(limit) {
                more if more > granted => granted = more,
                _ => return,
            }
        }
    }

    async fn reaches(&self, limit: Duration) {
        let mut readings = self.0.subscribe();
        loop {
            let reading = *readings.borrow_and_update();
            let left = limit.saturating_sub(reading.elapsed());
            tokio::select! {
                biased;
                _ = readings.changed() => {}
                () = tokio::time::sleep(left), if reading.pauses == 0 => return,
            }
        }
    }

    fn add_pauses(&self, change: isize) {
        self.0.send_modify(|reading| {
            *reading = Reading {
                spent: reading.elapsed(),
                since: Instant::now(),
                pauses: reading.pauses.saturating_add_signed(change),
            };
        });
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::sleep;

    #[tokio::test(start_paused = true)]
    async fn paused_time_is_not_counted() {
        let (clock, began) = (Clock::start(), Instant::now());
        let work = async {
            sleep(Duration::from_secs(4)).await;
            let _paused = clock.pause();
            sleep(Duration::from_secs(100)).await;
        };
        tokio::join!(work, clock.reaches(Duration::from_secs(10)));
        assert_eq!(began.elapsed().as_secs(), 110);
    }

    #[tokio::test(start_paused = true)]
    async fn excused_time_is_given_back_up_to_the_limit_itself() {
        for (excused, lasts) in [(0, 10), (4, 14), (500, 20)] {
            let (clock, began) = (Clock::start(), Instant::now());
            clock.runs_out(Duration::from_secs(10), || Duration::from_secs(excused)).await;
            assert_eq!(began.elapsed().as_secs(), lasts);
        }
    }
}
