//! A program in the sandbox that talks in lines.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::task::JoinHandle;

use base::errors::InfraError;
use sandbox::{Command, Process, Sandbox};

/// A longer line arrives in pieces, which are not JSON and so are skipped.
const LONGEST_LINE: u64 = 64 << 20;
const KEPT_OF_STDERR: usize = 2000;

pub type Lines = BoxStream<'static, String>;

/// Dropping it kills the program and all that it started.
pub struct Program {
    pub process: Process,
    stderr: Arc<Mutex<Vec<u8>>>,
    reading: Option<JoinHandle<()>>,
}

impl Program {
    /// The program, and those lines of its output that could be JSON objects.
    pub async fn spawn(sandbox: &Sandbox, command: Command) -> Result<(Self, Lines), InfraError> {
        let mut process = sandbox.spawn(command).await?;
        let (Some(stdout), Some(mut source)) = (process.stdout.take(), process.stderr.take())
        else {
            unreachable!("a new process has both outputs")
        };
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let tail = stderr.clone();
        let reading = tokio::spawn(async move {
            let mut chunk = vec![0; 16 << 10];
            while let Ok(length @ 1..) = source.read(&mut chunk).await {
                let mut tail = tail.lock();
                tail.extend_from_slice(&chunk[..length]);
                let excess = tail.len().saturating_sub(KEPT_OF_STDERR);
                tail.drain(..excess);
            }
        });
        Ok((Self { process, stderr, reading: Some(reading) }, lines(stdout)))
    }

    /// Waits for the exit: `exited with code 1`, then the end of what it wrote to stderr.
    pub async fn last_words(&mut self) -> Result<String, InfraError> {
        let code = self.process.wait().await?;
        if let Some(reading) = self.reading.take() {
            reading.await.ok();
        }
        let said = String::from_utf8_lossy(&self.stderr.lock()).into_owned();
        Ok(match console::strip_ansi_codes(&said).trim() {
            "" => format!("exited with code {code}"),
            said => format!("exited with code {code}: {said}"),
        })
    }
}

fn lines(output: impl AsyncRead + Send + Unpin + 'static) -> Lines {
    let all = stream::unfold(BufReader::new(output), async |mut output| {
        let mut line = Vec::new();
        (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok()?;
        (!line.is_empty()).then(|| (String::from_utf8_lossy(&line).trim().to_owned(), output))
    });
    all.filter(|line| std::future::ready(line.starts_with('{'))).fuse().boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn lines_survive_noise_and_any_split(size in 1usize..30) {
            let output = ["{\"a\":\"é\"}\r\nwarning\n\n".as_bytes(), b"\xff\n{}"].concat();
            let chunks: Vec<std::io::Result<bytes::Bytes>> =
                output.chunks(size).map(|chunk| Ok(chunk.to_vec().into())).collect();
            let read = lines(tokio_util::io::StreamReader::new(stream::iter(chunks))).collect::<Vec<_>>();
            prop_assert_eq!(futures_util::FutureExt::now_or_never(read).unwrap(), ["{\"a\":\"é\"}", "{}"]);
        }
    }
}
