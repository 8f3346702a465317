//! The attempts that are under way, by the token that the SDK knows each by.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::attempt::RunningAttempt;
use crate::calls::Token;

#[derive(Default)]
pub struct Attempts {
    running: Mutex<HashMap<Token, Arc<RunningAttempt>>>,
    last_id: AtomicU32,
    on_the_stack: AtomicU32,
}

impl Attempts {
    /// The SDK says whose code is running, since it cannot be asked once that code blocks.
    pub fn set_on_the_stack(&self, attempt: Token) {
        self.on_the_stack.store(attempt, Relaxed);
    }

    pub(crate) fn on_the_stack(&self) -> Option<Arc<RunningAttempt>> {
        self.find(self.on_the_stack.load(Relaxed))
    }

    /// For anything that the SDK must name. Never 0, and never given twice.
    pub(crate) fn new_id(&self) -> u32 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn insert(&self, attempt: Arc<RunningAttempt>) {
        self.running.lock().insert(attempt.token, attempt);
    }

    pub(crate) fn remove(&self, token: Token) {
        self.running.lock().remove(&token);
    }

    pub(crate) fn find(&self, token: Token) -> Option<Arc<RunningAttempt>> {
        self.running.lock().get(&token).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<RunningAttempt>> {
        self.running.lock().values().cloned().collect()
    }
}
