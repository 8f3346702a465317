//! Sends a run to the server as it goes, by reading what the recorder has written.
//!
//! So nothing waits for it, and it sees nothing that was not redacted.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::client::PATIENCE;
use super::sending::Parts;
use super::{Error, RemoteRun};
use record::transfer;
use record::transfer::{JOURNAL, Manifest};
use record::upload::{Held, Part};

const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
/// The server takes a longer silence for a runner's death.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Of the journal, in one request.
const BATCH_BYTES: usize = 4 << 20;

pub struct Following {
    task: AbortOnDropHandle<()>,
    has_answered: Arc<AtomicBool>,
}

impl Following {
    /// `dir` holds the journal. `tell` hears when the run is on the server, and if it is refused.
    pub fn start(
        run: RemoteRun,
        dir: PathBuf,
        tell: impl Fn(Result<(), Error>) + Send + Sync + 'static,
    ) -> Self {
        let has_answered = Arc::new(AtomicBool::new(false));
        let answered = has_answered.clone();
        let task = tokio::spawn(async move {
            let arrived = || {
                if !answered.swap(true, Relaxed) {
                    tell(Ok(()));
                }
            };
            let following = (|| follow(&run, &dir, &arrived))
                .retry(std::iter::repeat(RETRY))
                .when(Error::is_transient)
                .notify(|error, _| tracing::debug!("the upload will be tried again: {error}"));
            if let Err(error) = following.await {
                tell(Err(error));
            }
        });
        Self { task: AbortOnDropHandle::new(task), has_answered }
    }

    /// Gives whether the server has ever answered.
    pub fn stop(self) -> bool {
        drop(self.task);
        self.has_answered.load(Relaxed)
    }
}

/// Starts from the top of the journal, and returns `Ok` only if the server has the record already.
async fn follow(run: &RemoteRun, dir: &Path, arrived: &(impl Fn() + Sync)) -> Result<(), Error> {
    let Held { saved: false, files } = run.open().await? else { return Ok(()) };
    let held = Arc::new(files);
    let (journal, mut offset) = (dir.join(JOURNAL), 0);
    loop {
        let (dir, held) = (dir.to_owned(), held.clone());
        offset += run.send(PATIENCE, move |parts| batch(parts, &dir, offset, &held)).await?;
        arrived();
        let heartbeat = Instant::now() + HEARTBEAT;
        loop {
            sleep(POLL).await;
            let has_grown = tokio::fs::metadata(&journal).await.is_ok_and(|it| it.len() > offset);
            if has_grown || Instant::now() >= heartbeat {
                break;
            }
        }
    }
}

/// Sends whole lines from `offset`, after the files that they name. Gives their length.
fn batch(
    parts: &mut Parts,
    dir: &Path,
    offset: u64,
    held: &HashMap<String, String>,
) -> io::Result<u64> {
    let mut journal = BufReader::with_capacity(1 << 16, File::open(dir.join(JOURNAL))?);
    journal.seek(SeekFrom::Start(offset))?;
    let (mut lines, mut files) = (Vec::new(), Manifest::new());
    while lines.len() < BATCH_BYTES {
        let start = lines.len();
        journal.read_until(b'\n', &mut lines)?;
        if !lines[start..].ends_with(b"\n") {
            lines.truncate(start);
            break;
        }
        files.extend(transfer::named_in(&lines[start..]));
    }
    drop(journal);
    if !lines.is_empty() {
        parts.files(dir, &files, held)?;
        let part = |content| Some(Part::Journal { offset, modified: Timestamp::now(), content });
        parts.send(Cursor::new(&lines), part)?;
    }
    Ok(lines.len() as u64)
}
