//! Fetches the server's runs that a gate may need, so that the history's own code can judge them.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http_body_util::BodyExt;
use jiff::Timestamp;

use super::client::{PATIENCE, persist};
use super::project::RETRY_TIME;
use super::{Error, RemoteProject};
use base::host_env::HostEnv;
use gateway::full;
use record::upload::{Entry, Stage, names};
use record::{Baselines, GateOptions, Run, Store, upload};

const AT_ONCE: usize = 6;

/// The run that is to be judged.
pub struct Head {
    /// Absent if it has not begun.
    pub began: Option<Timestamp>,
    /// Absent for the one that is checked out.
    pub commit: Option<String>,
    pub local: bool,
}

impl Head {
    pub fn of(run: &Run) -> Self {
        let commit = run.git.as_ref().map(|git| git.sha.clone());
        Self { began: Some(run.started_at), commit, local: run.local }
    }

    pub fn commit(&self) -> &str {
        self.commit.as_deref().unwrap_or("HEAD")
    }
}

/// The store, with what `gate` needs from the server. It is deleted with the store's last copy.
pub async fn with_baselines(
    store: Store,
    project: &RemoteProject,
    gate: &GateOptions,
    head: &Head,
    env: &HostEnv,
) -> Result<Store, Error> {
    let wanted = match gate.baseline.as_deref() {
        Some(reference) if is_settled_here(reference, &store) => return Ok(store),
        Some(reference) => named(project, reference).await?,
        None if head.local || !gate.compares() => return Ok(store),
        None => nearest(project, &store, head, env).await?,
    };
    let dir = tempfile::Builder::new().prefix("reeval-baselines-").tempdir();
    let dir = dir.map_err(Error::unfit)?;
    let folder = dir.path();
    let fetching = stream::iter(wanted).map(|entry| async move {
        persist(RETRY_TIME, || fetch(project, &entry.id, folder)).await
    });
    fetching.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    Ok(store.with_fetched(dir))
}

/// Only an id, or the start of one, can name a run on the server.
fn is_settled_here(reference: &str, store: &Store) -> bool {
    Store::is_file(reference)
        || !reference.starts_with(|c: char| c.is_ascii_digit())
        || store.find(reference, &mut Vec::new()).is_ok()
}

/// Two are enough to say that the reference is ambiguous.
async fn named(project: &RemoteProject, reference: &str) -> Result<Vec<Entry>, Error> {
    let runs = project.runs().await?.into_iter();
    Ok(runs.filter(|it| it.stage == Stage::Saved && it.id.starts_with(reference)).take(2).collect())
}

async fn nearest(
    project: &RemoteProject,
    store: &Store,
    head: &Head,
    env: &HostEnv,
) -> Result<Vec<Entry>, Error> {
    let mut runs = project.baselines().await?;
    let began = head.began.map_or(i64::MAX, Timestamp::as_millisecond);
    runs.retain(|run| run.identity.started_at < began);
    Baselines::nearest_first(&mut runs, |run| &run.id, store, head.commit(), env).await;
    // The nearest commit may be the head's own, whose runs must not crowd out the rest.
    let is_beside =
        |a: &Entry, b: &Entry| Baselines::commit_in(&a.id) == Baselines::commit_in(&b.id);
    let mut further = runs.split_off(runs.chunk_by(is_beside).next().map_or(0, <[_]>::len));
    runs.truncate(Baselines::CONSULTED);
    further.truncate(Baselines::CONSULTED);
    Ok([runs, further].concat())
}

async fn fetch(project: &RemoteProject, id: &str, dir: &Path) -> Result<(), Error> {
    let client = &project.client;
    let unreadable = |why: &dyn Display| Error::unfit(format!("run {id} can't be read: {why}"));
    if !names::is_run_id(id) {
        return Err(unreadable(&"its id is not one that reeval gives"));
    }
    let path = project.run_path(id);
    let mut body = client.in_time(PATIENCE, client.accepted(Method::GET, &path, full(""))).await?;
    let mut record = GzDecoder::new(Vec::new());
    let broke = |error: io::Error| client.broke_off(error);
    while let Some(frame) =
        client.in_time(PATIENCE, async { body.frame().await.transpose().map_err(broke) }).await?
    {
        record.write_all(&frame.into_data().unwrap_or_default()).map_err(broke)?;
        upload::check_record(record.get_ref().len() as u64).map_err(|why| unreadable(&why))?;
    }
    let (record, file) = (record.finish().map_err(broke)?, dir.join(format!("{id}.json")));
    // The history skips what it cannot read. Here that would lower the bar for every job.
    let keep = move || {
        Run::parse(&record)?;
        std::fs::write(file, record).map_err(record::Unreadable::Io)
    };
    tokio::task::spawn_blocking(keep).await.map_err(Error::unfit)?.map_err(|why| unreadable(&why))
}
