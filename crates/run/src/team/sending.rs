//! Streams parts of a run to the server, many in one request.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::{Notify, mpsc};

use super::{Error, RemoteRun};
use base::digest;
use record::transfer;
use record::transfer::Manifest;
use record::upload::{Content, Part, names};

const CHUNK: usize = 64 << 10;

/// Its calls block.
pub(super) struct Parts(BufWriter<GzEncoder<BufWriter<Chunks>>>);

/// What became of a manifest's files.
#[derive(Default)]
pub(super) struct Sent {
    /// How many the server has.
    pub files: u64,
    /// Those that are not as the record describes them, and so stay behind.
    pub altered: Vec<String>,
}

impl Parts {
    pub fn announce(&mut self, part: &Part) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, part)?;
        self.0.write_all(b"\n")
    }

    /// Sends all of `source`, unless `part` declines it by its digest. Gives whether it did.
    pub fn send(
        &mut self,
        mut source: impl Read + Seek,
        part: impl FnOnce(Content) -> Option<Part>,
    ) -> io::Result<bool> {
        let (bytes, sha256) = digest::copy(&mut source, io::sink())?;
        let Some(part) = part(Content { bytes, sha256 }) else { return Ok(false) };
        self.announce(&part)?;
        source.rewind()?;
        io::copy(&mut source.take(bytes), &mut self.0).map(|_| true)
    }

    /// Sends those that the server does not hold. A record may have come without its files.
    pub fn files(
        &mut self,
        dir: &Path,
        manifest: &Manifest,
        held: &HashMap<String, String>,
    ) -> io::Result<Sent> {
        let mut sent = Sent::default();
        for (path, expected) in manifest {
            if expected.is_some() && held.get(path) == expected.as_ref() {
                sent.files += 1;
                continue;
            }
            let file = match transfer::open(dir, path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let part = |content: Content| {
                let is_intact = expected.as_ref().is_none_or(|it| *it == content.sha256);
                is_intact.then(|| Part::File { path: path.clone(), content })
            };
            match names::is_file_path(path) && self.send(file, part)? {
                true => sent.files += 1,
                false => sent.altered.push(path.clone()),
            }
        }
        Ok(sent)
    }

    fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.finish()?.flush()
    }
}

struct Chunks {
    body: mpsc::Sender<Bytes>,
    moved: Arc<Notify>,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.body.blocking_send(Bytes::copy_from_slice(bytes));
        self.moved.notify_one();
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl RemoteRun {
    /// One request, which fails if the server neither takes a chunk nor answers within `patience`.
    pub(super) async fn send<T: Send + 'static>(
        &self,
        patience: Duration,
        write: impl FnOnce(&mut Parts) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let ((body, mut chunks), moved) = (mpsc::channel(4), Arc::new(Notify::new()));
        let sink = BufWriter::with_capacity(CHUNK, Chunks { body, moved: moved.clone() });
        let writing = tokio::task::spawn_blocking(move || {
            let gzip = GzEncoder::new(sink, Compression::fast());
            let mut parts = Parts(BufWriter::with_capacity(CHUNK, gzip));
            let written = write(&mut parts)?;
            parts.finish().map(|()| written)
        });
        let frames = futures_util::stream::poll_fn(move |cx| {
            chunks.poll_recv(cx).map(|chunk| chunk.map(|it| io::Result::Ok(Frame::data(it))))
        });
        let client = self.client();
        let path = format!("{}/parts?revision={}", self.path(), self.opening.identity.revision);
        let stalled =
            async { while tokio::time::timeout(patience, moved.notified()).await.is_ok() {} };
        let answered = async {
            let body = BodyExt::boxed(StreamBody::new(frames));
            let answer = match client.exchange::<()>(Method::POST, &path, body).await {
                // It was cut short, and the writer may know why.
                Err(error) if error.status == Some(StatusCode::BAD_REQUEST) => Err(error),
                answer => Ok(answer?),
            };
            match (writing.await.map_err(Error::unfit)?, answer) {
                (Err(error), _) if error.kind() != io::ErrorKind::BrokenPipe => {
                    Err(Error::unfit(error))
                }
                (written, answer) => answer.and(written.map_err(Error::unanswered)),
            }
        };
        tokio::select! {
            outcome = answered => outcome,
            () = stalled => Err(client.is_silent()),
        }
    }
}
