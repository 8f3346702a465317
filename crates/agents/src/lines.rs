//! Drives an agent that runs once a turn, reads its prompt on stdin and prints JSON lines.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;

use super::launch::Dialect;
use super::log::Log;
use super::process::Program;
use super::session::{Ending, Halt, Session, Site, Starts};
use base::errors::InfraError;
use sandbox::{Command, Signal};

pub struct LinesSession {
    site: Site,
    argv: Vec<String>,
    dialect: Dialect,
    starts: Starts,
    conversation: Option<String>,
    /// Kept, because a server that the agent started in one turn is checked after it.
    finished: Vec<Program>,
}

impl LinesSession {
    pub fn new(site: Site, argv: Vec<String>, dialect: Dialect, starts: Starts) -> Self {
        Self { site, argv, dialect, starts, conversation: None, finished: Vec::new() }
    }

    /// Gives nothing if the program showed no sign of life within the start timeout.
    async fn run(
        &mut self,
        mut prompt: &str,
        log: &mut Log,
        halt: &Halt,
    ) -> Result<Option<Ending>, InfraError> {
        let argv =
            [self.argv.clone(), (self.dialect.turn)(self.conversation.as_deref(), &mut prompt)];
        let stdin = Some(Bytes::copy_from_slice(prompt.as_bytes()));
        let command = Command { stdin, ..self.site.command(argv.concat()) };
        let (mut program, mut lines) = Program::spawn(&self.site.sandbox, command).await?;
        let read = self.dialect.read;
        let mut starting = true;
        let too_slow = tokio::time::sleep(self.starts.timeout);
        tokio::pin!(too_slow);
        let grace = loop {
            tokio::select! {
                biased;
                grace = halt.wait() => break Some(grace),
                line = lines.next() => match line {
                    Some(line) => log.read(&line, read),
                    None => break program.exit_or(halt).await,
                },
                () = &mut too_slow, if starting => if halt.ledger.calls_this_turn() == 0 {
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
            log.error = Some(format!("{} {}", self.starts.kind, program.last_words().await?));
        }
        self.conversation = log.conversation.take().or(self.conversation.take());
        self.finished.push(program);
        Ok(Some(if grace.is_some() { Ending::Halted } else { Ending::ByItself }))
    }
}

impl Program {
    /// A program can close its output and go on running.
    async fn exit_or(&self, halt: &Halt) -> Option<std::time::Duration> {
        tokio::select! {
            biased;
            _ = self.process.wait() => None,
            grace = halt.wait() => Some(grace),
        }
    }
}

#[async_trait]
impl Session for LinesSession {
    async fn turn(
        &mut self,
        prompt: &str,
        log: &mut Log,
        halt: &Halt,
    ) -> Result<Ending, InfraError> {
        loop {
            match self.run(prompt, log, halt).await? {
                Some(ending) => return Ok(ending),
                // After the first turn, the agent's own changes to its settings can cause this.
                None => {
                    self.starts.timed_out().map_err(|it| InfraError::of_contents(it.message))?
                }
            }
        }
    }
}
