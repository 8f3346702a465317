//! Where the output of eval code goes, and what is masked in all output.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::Attempts;
use crate::calls::Token;
use crate::events::{Event, Events};
use base::secrets::Redactor;
use record::report::{printable, write_err};

#[derive(Default)]
pub struct Output {
    redactor: RwLock<Arc<Redactor>>,
    /// Those of the run that is under way.
    events: RwLock<Option<Events>>,
}

impl Output {
    /// More is known to be secret as the `.env` files, then the plan, are read.
    pub fn redact_with(&self, redactor: Redactor) {
        *self.redactor.write() = Arc::new(redactor);
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        self.redactor.read().clone()
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor().text(text).into_owned()
    }

    pub(crate) fn send_to(&self, events: Option<Events>) {
        *self.events.write() = events;
    }

    /// Outside a run it goes to stderr, so that it cannot spoil `--json`.
    pub fn print(&self, attempts: &Attempts, attempt: Option<Token>, text: String) {
        match &*self.events.read() {
            Some(events) => {
                let slot = attempt.and_then(|token| attempts.find(token)).map(|it| it.cx.slot);
                events.send(Event::Output(slot, text));
            }
            None => write_err(&printable(&self.redact(&text))),
        }
    }
}
