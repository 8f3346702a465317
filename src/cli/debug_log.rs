//! `REEVAL_DEBUG`. Libraries' logs stay off, since they may hold the traffic.

use std::sync::Arc;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use record::report::write_err;
use run::Output;

pub fn start(output: Arc<Output>) {
    let ours = Targets::new().with_target("reeval", tracing::Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().with_writer(move || MaskedLine(output.clone()));
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
}

struct MaskedLine(Arc<Output>);

impl std::io::Write for MaskedLine {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        write_err(&self.0.redact(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
