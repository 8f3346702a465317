//! Drives an agent that runs once a turn, reads its prompt on stdin and prints JSON lines.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;

use super::launch::Dialect;
use super::log::Log;
use super::process::Program;
use super::session::{Ending, Executor, Session, StartLimit, StopSignal};
use base::errors::InfraError;
use sandbox::{Command, Signal};

pub struct LinesSession {
    executor: Executor,
    argv: Vec<String>,
    dialect: Dialect,
    start_limit: StartLimit,
    conversation: Option<String>,
    /// Kept, because a server that the agent started in one turn is checked after it.
    finished: Vec<Program>,
}

impl LinesSession {
    pub fn new(
        executor: Executor,
        argv: Vec<String>,
        dialect: Dialect,
        start_limit: StartLimit,
    ) -> Self {
        Self { executor, argv, dialect, start_limit, conversation: None, finished: Vec::new() }
    }

    /// Gives nothing if the program showed no sign of life within the start timeout.
    async fn run(
        &mut self,
        mut prompt: &str,
        log: &mut Log,
        stop_signal: &StopSignal,
    ) -> Result<Option<Ending>, InfraError> {
        let argv =
            [self.argv.clone(), (self.dialect.turn)(self.conversation.as_deref(), &mut prompt)];
        let stdin = Some(Bytes::copy_from_slice(prompt.as_bytes()));
        let command = Command { stdin, ..self.executor.command(argv.concat()) };
        let (mut program, mut lines) = Program::spawn(&self.executor.sandbox, command).await?;
        let read = self.dialect.read;
        let mut starting = true;
        let too_slow = tokio::time::sleep(self.start_limit.timeout);
        tokio::pin!(too_slow);
        let grace = loop {
            tokio::select! {
                biased;
                grace = stop_signal.wait() => break Some(grace),
                line = lines.next() => match line {
                    Some(line) => log.read(&line, read),
                    None => break program.exit_or(stop_signal).await,
                },
                () = &mut too_slow, if starting => if stop_signal.ledger.calls_this_turn() == 0 {
                    return Ok(None);
                },
            }
            starting = false;
        };
        if let Some(grace) = grace {
            program.process.signal(Signal::Interrupt).await.ok();
            let rest = async {
                while let Some(line) = lines.next().await {
                    log.read(&line, read);
                }
            };
            tokio::time::timeout(grace, rest).await.ok();
            program.process.kill().await;
        } else if log.error.is_none() && (program.process.wait().await? != 0 || !log.answered()) {
            log.error = Some(format!("{} {}", self.start_limit.kind, program.last_words().await?));
        }
        self.conversation = log.conversation.take().or(self.conversation.take());
        self.finished.push(program);
        Ok(Some(if grace.is_some() { Ending::Stopped } else { Ending::ByItself }))
    }
}

impl Program {
    /// A program can close its output and go on running.
    async fn exit_or(&self, stop_signal: &StopSignal) -> Option<std::time::Duration> {
        tokio::select! {
            biased;
            _ = self.process.wait() => None,
            grace = stop_signal.wait() => Some(grace),
        }
    }
}

#[async_trait]
impl Session for LinesSession {
    async fn turn(
        &mut self,
        prompt: &str,
        log: &mut Log,
        stop_signal: &StopSignal,
    ) -> Result<Ending, InfraError> {
        loop {
            match self.run(prompt, log, stop_signal).await? {
                Some(ending) => return Ok(ending),
                // After the first turn, the agent's own changes to its settings can cause this.
                None => self
                    .start_limit
                    .timed_out()
                    .map_err(|it| InfraError::of_contents(it.message))?,
            }
        }
    }
}
