//! A command in a pod, as a byte stream. Unlike a container's own, its output is not logged.

use std::future::ready;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tungstenite::Message;

use super::api::Api;
use super::client::{Failure, Status};
use super::manifest::CONTAINER;
use base::errors::InfraError;
use sandbox::{Stream, last_lines};

// The first byte of each message.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const OUTCOME: u8 = 3;

const STDERR_LIMIT: usize = 16 << 10;

/// The start of what the command wrote to stderr, and why it failed.
#[derive(Clone, Default)]
pub struct Complaints(Arc<Mutex<Vec<u8>>>);

impl Complaints {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        let room = STDERR_LIMIT - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    pub fn text(&self) -> Option<String> {
        Some(last_lines(&self.0.lock())).filter(|text| !text.is_empty())
    }
}

/// The stream also ends at `until`. It is polled in place, so there is no task and no buffer between
/// it and its user.
pub async fn open(
    api: &Api,
    pod: &str,
    command: &[String],
    until: impl Future<Output = ()> + Send + 'static,
) -> Result<(Box<dyn Stream>, Complaints), InfraError> {
    let mut query = Vec::from(["stdin", "stdout", "stderr"].map(|stream| (stream, "true")));
    query.push(("container", CONTAINER));
    query.extend(command.iter().map(|word| ("command", word.as_str())));
    let connection = api.exec(pod, &query).await.map_err(|failure| {
        let error = failure.doing(&format!("connecting to pod {pod}"));
        match &failure {
            // It has just gone, or ended.
            Failure::Refused(status) if matches!(status.code, 400 | 404) => {
                InfraError::transient(error.message)
            }
            _ => error,
        }
    })?;
    let (input, output) = connection.split();

    let complaints = Complaints::default();
    let kept = complaints.clone();
    let output = output.take_until(Box::pin(until)).map_err(io::Error::other);
    let output = output.map_ok(move |message| {
        let Message::Binary(data) = message else { return Bytes::new() };
        match data.split_first() {
            Some((&STDOUT, _)) => return data.slice(1..),
            Some((&STDERR, text)) => kept.add(text),
            Some((&OUTCOME, json)) => {
                let status = serde_json::from_slice::<Status>(json).unwrap_or_default();
                // An exit code is that of the process that held the stream, not the guest's.
                if status.reason != "NonZeroExitCode" {
                    kept.add(status.message.as_bytes());
                }
            }
            _ => {}
        }
        Bytes::new()
    });
    let input = input
        .sink_map_err(io::Error::other)
        .with(|data: Bytes| ready(io::Result::Ok(Message::binary([&[STDIN], &data[..]].concat()))));
    let stream =
        tokio::io::join(StreamReader::new(output), SinkWriter::new(CopyToBytes::new(input)));
    Ok((Box::new(stream), complaints))
}
