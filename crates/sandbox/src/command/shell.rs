//! Turns a shell on another machine into a guest, over nothing but its standard streams.
//!
//! A shell reads ahead, so each step waits for its answer before the next one's bytes are sent.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::process::Streams;
use crate::{Settings, Stream, last_lines};
use base::errors::InfraError;
use base::host_env::HostEnv;
use base::units;

const DESCRIBE: &str = r#"[ -t 0 ] && echo 'it is on a terminal, which changes bytes' && exit 1; \
printf '\n%s\n' reeval-shell; printf '%s\n' "$(uname -s)" "$(uname -m)" "$HOME" "$PATH" \
"$(cd "${TMPDIR:-/tmp}" && pwd -P)"
"#;

/// Only three variables go on, since a command on this machine has all of the runner's.
const RECEIVE: &str = r#"{ guest=$(mktemp) || exit; trap 'rm -f "$guest"' EXIT; echo reeval-send; \
head -c "$size" > "$guest" && [ $(wc -c < "$guest") -eq "$size" ] && chmod 700 "$guest" && \
echo reeval-sent && exec env -i PATH="$PATH" ${USER:+"USER=$USER"} ${LANG:+"LANG=$LANG"} "$guest"; \
exit 1; }
"#;

/// The most that is read of a line, or of what a login prints.
const TEXT_LIMIT: u64 = 64 << 10;

pub struct Machine {
    pub os: &'static str,
    pub arch: &'static str,
    /// Its `HOME` and `PATH`.
    pub env: HostEnv,
    pub temporary: PathBuf,
}

struct Shell {
    streams: BufReader<Streams>,
    /// What it printed before the answer that is awaited.
    noise: Vec<u8>,
}

pub async fn become_guest(
    streams: Streams,
    settings: &Settings,
    limit: Duration,
) -> Result<(Box<dyn Stream>, Machine), InfraError> {
    let mut shell = Shell { streams: BufReader::new(streams), noise: Vec::new() };
    let late = || format!("no shell took the guest in {}", units::duration(limit));
    match tokio::time::timeout(limit, shell.take_guest(settings)).await {
        Ok(Ok(machine)) => Ok((Box::new(shell.streams), machine)),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(shell.failed(&late())),
    }
}

impl Shell {
    async fn take_guest(&mut self, settings: &Settings) -> Result<Machine, InfraError> {
        self.ask(DESCRIBE.as_bytes(), "reeval-shell").await?;
        let mut facts: [String; 5] = Default::default();
        for fact in &mut facts {
            *fact = self.line().await.map_err(|_| self.failed("no shell answered"))?;
        }
        let [system, processor, home, path, temporary] = facts;
        let (os, arch) = match (system.as_str(), processor.as_str()) {
            ("Linux", "x86_64") => ("linux", "x64"),
            ("Linux", "aarch64" | "arm64") => ("linux", "arm64"),
            _ => {
                return Err(InfraError::permanent(format!(
                    "it is {system:?} on {processor:?}, and must be Linux on x86-64 or arm64"
                )));
            }
        };
        let guest = tokio::fs::read(settings.guest(os, arch).await?).await;
        let guest =
            guest.map_err(|why| InfraError::permanent(format!("cannot read the guest: {why}")))?;
        self.ask(format!("size={}; {RECEIVE}", guest.len()).as_bytes(), "reeval-send").await?;
        self.ask(&guest, "reeval-sent").await?;
        let env = [("HOME", home), ("PATH", path)].into_iter().collect();
        Ok(Machine { os, arch, env, temporary: temporary.into() })
    }

    /// Sends `bytes`, and reads up to the line `answer`.
    async fn ask(&mut self, bytes: &[u8], answer: &str) -> Result<(), InfraError> {
        // One that has exited may have printed why.
        let _ = self.streams.write_all(bytes).await;
        self.noise.clear();
        while (self.noise.len() as u64) < TEXT_LIMIT {
            match self.line().await {
                Ok(line) if line == answer => return Ok(()),
                Ok(line) => self.noise.extend(line.bytes().chain([b'\n'])),
                Err(_) => break,
            }
        }
        Err(self.failed("no shell answered"))
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        (&mut self.streams).take(TEXT_LIMIT).read_until(b'\n', &mut line).await?;
        let line = line.strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }

    fn failed(&self, what: &str) -> InfraError {
        InfraError::transient(match last_lines(&self.noise) {
            printed if printed.is_empty() => what.into(),
            printed => format!("{what} (it printed {printed:?})"),
        })
    }
}
