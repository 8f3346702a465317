//! Tasks that end together: those of one connection, or of one attempt.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    cancel: CancellationToken,
}

impl Tasks {
    /// Ends when this set does, or alone.
    pub fn subset(&self) -> Self {
        Self { tracker: self.tracker.clone(), cancel: self.cancel.child_token() }
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let cancel = self.cancel.clone();
        self.tracker.spawn(async move {
            tokio::select! {
                // A connection that lost its permission must not move one more byte.
                biased;
                () = cancel.cancelled() => {}
                _ = task => {}
            }
        });
    }

    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    pub async fn shut_down(&self) {
        self.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
