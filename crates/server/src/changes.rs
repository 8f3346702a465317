//! Tells every open page which runs came, went or grew, from one watch on the library.
//!
//! It polls, because no file changes when a runner is killed: only its lock or its voice goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, broadcast};

use super::library::{Library, Snapshot};

const POLL: Duration = Duration::from_millis(400);
/// A page that falls this many messages behind is dropped, and starts afresh when it reconnects.
const BACKLOG: usize = 64;

/// Each message is a JSON list of ids.
#[derive(Clone, Default)]
pub struct Changes(Arc<Mutex<Option<broadcast::Sender<Arc<str>>>>>);

impl Changes {
    /// It hears of every change after it returns. The watch lasts while anyone listens.
    pub async fn follow(&self, library: &Arc<Library>) -> Option<broadcast::Receiver<Arc<str>>> {
        let mut watched = self.0.lock().await;
        if watched.is_none() {
            tokio::spawn(self.clone().watch(library.clone(), look(library).await?));
        }
        Some(watched.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe())
    }

    async fn watch(self, library: Arc<Library>, mut seen: Arc<Snapshot>) {
        let mut pause = POLL;
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let now = look(&library).await;
            // A huge run in progress is slow to read, and the machine is busy running it.
            pause = POLL.max(began.elapsed() * 10);
            let mut watched = self.0.lock().await;
            let (Some(now), Some(pages)) =
                (now, watched.as_ref().filter(|it| it.receiver_count() > 0))
            else {
                *watched = None;
                return;
            };
            let changed = now.changed_since(&seen);
            if !changed.is_empty() {
                let _ = pages.send(serde_json::json!(changed).to_string().into());
            }
            seen = now;
        }
    }
}

async fn look(library: &Arc<Library>) -> Option<Arc<Snapshot>> {
    let library = library.clone();
    tokio::task::spawn_blocking(move || library.snapshot()).await.ok()
}
