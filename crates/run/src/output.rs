//! Where the output of eval code goes, and what is masked in it.

use std::sync::Arc;

use once_cell::sync::Lazy;
use parking_lot::RwLock;

use super::calls::Token;
use super::journal::{Entry, Journal};
use super::live::Live;
use base::secrets::Redactor;
use record::report::{printable, write_err};

static REDACTOR: Lazy<RwLock<Arc<Redactor>>> = Lazy::new(RwLock::default);
static JOURNAL: RwLock<Option<Journal>> = RwLock::new(None);

/// More is known to be secret as the `.env` files, then the plan, are read.
pub fn redact_with(redactor: Redactor) {
    *REDACTOR.write() = Arc::new(redactor);
}

pub fn redactor() -> Arc<Redactor> {
    REDACTOR.read().clone()
}

pub(super) fn send_to(journal: Option<Journal>) {
    *JOURNAL.write() = journal;
}

/// Outside a run it goes to stderr, so that it cannot spoil `--json`.
pub fn print(attempt: Option<Token>, text: String) {
    match &*JOURNAL.read() {
        Some(journal) => {
            let slot = attempt.and_then(Live::find).map(|live| live.slot);
            journal.send(Entry::Output(slot, text));
        }
        None => write_err(&printable(&redactor().text(&text))),
    }
}

/// `REEVAL_DEBUG`. Libraries' logs stay off, since they may hold the traffic.
pub fn log_internals() {
    use tracing_subscriber::prelude::*;
    let ours =
        tracing_subscriber::filter::Targets::new().with_target("reeval", tracing::Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| DebugLine);
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
}

struct DebugLine;

impl std::io::Write for DebugLine {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        write_err(&redactor().text(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
