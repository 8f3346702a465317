//! The user's command, from their `start` to their `stop`. A task of its own sees it through, so
//! that `stop` is called whoever is cancelled.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, FusedFuture};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, Join};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Context, Driver, Settings, last_lines};
use base::errors::InfraError;
use base::units;

/// How long the guest gets to clean up once its stream has closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
/// For an exit that a closed stream has announced, and for its last output.
const EXIT_DELAY: Duration = Duration::from_secs(1);
const STDERR_KEPT: usize = 4096;

pub type Streams = Join<ChildStdout, ChildStdin>;

type UserCall = BoxFuture<'static, Result<Value, String>>;

/// Neither call is made until it is awaited.
pub struct Lifecycle {
    pub start: UserCall,
    pub stop: Option<UserCall>,
    pub timeout: Duration,
}

pub struct Process {
    /// How the command ended. The sender goes once `stop` has returned.
    ending: watch::Receiver<Option<String>>,
    /// The command's stream has been dropped, so it should end.
    released: CancellationToken,
    _release_on_drop: DropGuard,
    /// It has nothing to clean up, and so gets no time to.
    abandoned: CancellationToken,
}

pub async fn start(lifecycle: Lifecycle, cx: &Context) -> Result<(Streams, Process), InfraError> {
    let (released, abandoned) = (CancellationToken::new(), CancellationToken::new());
    let ((started, has_started), (ended, ending)) = (oneshot::channel(), watch::channel(None));
    let process = Process {
        ending,
        released: released.clone(),
        _release_on_drop: released.clone().drop_guard(),
        abandoned: abandoned.clone(),
    };
    let (settings, notice) = (cx.settings.clone(), cx.waits());
    cx.background.spawn(async move {
        let Lifecycle { start, stop, timeout } = lifecycle;
        let mut start = start.fuse();
        let spawned =
            call("start", &mut start, timeout).await.and_then(|line| spawn(&line, &settings));
        match spawned {
            Ok((streams, child)) => {
                drop(started.send(Ok(streams)));
                let give_up = async {
                    released.cancelled().await;
                    abandoned.run_until_cancelled(tokio::time::sleep(EXIT_TIMEOUT)).await;
                };
                ended.send_replace(Some(wait_for(child, give_up).await));
            }
            Err(error) => drop(started.send(Err(error))),
        }
        // A late `start` may yet make its machine, which a `stop` before then would miss.
        if !start.is_terminated() && tokio::time::timeout(timeout, start).await.is_err() {
            notice("a command() sandbox may still be running: `start` never returned");
        }
        if let Some(stop) = stop
            && let Err(error) = call("stop", stop, timeout).await
        {
            notice(&format!("a command() sandbox may still be running: {error}"));
        }
    });
    let lost = |_| InfraError::transient("its command was lost");
    match has_started.await.map_err(lost).flatten() {
        Ok(streams) => Ok((streams, process)),
        Err(error) => {
            process.teardown().await;
            Err(error)
        }
    }
}

async fn call(
    name: &str,
    function: impl Future<Output = Result<Value, String>>,
    limit: Duration,
) -> Result<Value, InfraError> {
    let why = match timeout(limit, function).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(thrown)) => format!("threw: {thrown}"),
        Err(_) => format!("did not return in {}. Raise `startTimeout`.", units::duration(limit)),
    };
    Err(InfraError::transient(format!("`{name}` {why}")))
}

fn spawn(line: &Value, settings: &Settings) -> Result<(Streams, Child), InfraError> {
    let words = Vec::<String>::deserialize(line).unwrap_or_default();
    // The value is not shown, since a command line may hold a token.
    let [program, arguments @ ..] = &words[..] else {
        return Err(InfraError::permanent(
            "`start` must return a command line as a list of strings, like ['ssh', 'host', 'sh']",
        ));
    };
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(settings.env.iter()).current_dir(&settings.root);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // Ctrl-C is for the runner, which then ends its sandboxes in good order.
    #[cfg(unix)]
    command.process_group(0);
    let mut child = (command.spawn())
        .map_err(|error| InfraError::permanent(format!("cannot run {program}: {error}")))?;
    let (output, input) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    Ok((tokio::io::join(output, input), child))
}

/// Says how it ended, with the end of its stderr. At `give_up` it is killed. Its children go with it.
async fn wait_for(mut child: Child, give_up: impl Future<Output = ()>) -> String {
    let (mut stderr, mut said) = (child.stderr.take().expect("it is piped"), Vec::new());
    let mut listen = Box::pin(async {
        while stderr.read_buf(&mut said).await.is_ok_and(|count| count > 0) {
            said.drain(..said.len().saturating_sub(STDERR_KEPT));
        }
    });
    let mut exit = std::pin::pin!(async {
        #[cfg(unix)]
        let group = child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32));
        let status = tokio::select! {
            status = child.wait() => status.ok(),
            () = give_up => None,
        };
        #[cfg(unix)]
        if let Some(group) = group {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let _ = child.kill().await;
        status
    });
    let status = tokio::select! {
        () = &mut listen => exit.await,
        status = &mut exit => {
            // A child of the command may hold the pipe open.
            let _ = timeout(EXIT_DELAY, &mut listen).await;
            status
        }
    };
    drop(listen);
    let how = status.map_or("was killed".into(), |status| format!("ended with {status}"));
    format!("its command {how}\n{}", last_lines(&said)).trim_end().into()
}

impl Process {
    /// For the time until there is a guest that would have to clean up.
    pub fn abandon_on_drop(&self) -> DropGuard {
        self.abandoned.clone().drop_guard()
    }

    /// Ends the command, and adds what it said to `error`.
    pub async fn explain_failed_start(self, error: InfraError) -> InfraError {
        let _ = timeout(EXIT_DELAY, self.last_words()).await;
        self.abandoned.cancel();
        self.teardown().await;
        let words = self.last_words().await.unwrap_or_default();
        InfraError { message: format!("{error}; {words}"), ..error }
    }
}

#[async_trait]
impl Driver for Process {
    async fn last_words(&self) -> Option<String> {
        self.ending.clone().wait_for(Option::is_some).await.ok()?.clone()
    }

    async fn teardown(&self) {
        self.released.cancel();
        let _ = self.ending.clone().wait_for(|_| false).await;
    }
}
