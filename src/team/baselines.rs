//! Fetches the server's runs that a gate may need, so that the history's own code can judge them.

use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http_body_util::BodyExt;
use jiff::Timestamp;

use super::client::{PATIENCE, persist};
use super::project::RETRY_TIME;
use super::wire::{self, Entry, Stage};
use super::{Error, RemoteProject, names};
use crate::errors::InfraError;
use crate::gateway::full;
use crate::host_env::HostEnv;
use crate::record::{Baselines, FailOn, GateOptions, Run, Store};

const AT_ONCE: usize = 6;

/// The store, with what `gate` needs from the server. `head` is when the run to be judged began, if
/// it has, and `local` whether it is local.
pub async fn with_baselines(
    store: Store,
    project: &RemoteProject,
    gate: &GateOptions,
    head: Option<Timestamp>,
    local: bool,
    env: &HostEnv,
) -> Result<Store, InfraError> {
    let cannot = |why: &dyn std::fmt::Display| {
        InfraError::permanent(format!(
            "can't get the baseline from the team server: {why}. \
             Try again, or unset REEVAL_API_KEY to compare with the history alone."
        ))
    };
    let wanted = match gate.baseline.as_deref() {
        Some(reference) if is_settled_here(reference, &store) => return Ok(store),
        Some(reference) => named(project, reference).await,
        None if local || !gate.fail_on.is_some_and(FailOn::needs_baseline) => return Ok(store),
        None => nearest(project, &store, head, env).await,
    };
    let wanted = wanted.map_err(|error| cannot(&error))?;
    let dir = tempfile::Builder::new().prefix("reeval-baselines-").tempdir();
    let dir = dir.map_err(|error| cannot(&error))?;
    let folder = dir.path();
    let fetching = stream::iter(wanted).map(|entry| async move {
        persist(RETRY_TIME, || fetch(project, &entry.id, folder)).await
    });
    let fetched = fetching.buffer_unordered(AT_ONCE).try_collect::<()>().await;
    fetched.map_err(|error| cannot(&error))?;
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
    head: Option<Timestamp>,
    env: &HostEnv,
) -> Result<Vec<Entry>, Error> {
    let mut runs = project.baselines().await?;
    runs.retain(|run| head.is_none_or(|head| run.identity.started_at < head.as_millisecond()));
    Baselines::nearest_first(&mut runs, |run| &run.id, store, "HEAD", env).await;
    runs.truncate(Baselines::CONSULTED);
    Ok(runs)
}

async fn fetch(project: &RemoteProject, id: &str, dir: &Path) -> Result<(), Error> {
    let client = &project.client;
    let unreadable = |why: String| Error::unfit(format!("run {id} can't be read: {why}"));
    if !names::is_run_id(id) {
        return Err(unreadable("its id is not one that reeval gives".into()));
    }
    let path = project.run_path(id);
    let mut body = client.in_time(PATIENCE, client.accepted(Method::GET, &path, full(""))).await?;
    let mut record = GzDecoder::new(Vec::new());
    let broke = |error: io::Error| client.broke_off(error);
    while let Some(frame) =
        client.in_time(PATIENCE, async { body.frame().await.transpose().map_err(broke) }).await?
    {
        record.write_all(&frame.into_data().unwrap_or_default()).map_err(broke)?;
        wire::check_record(record.get_ref().len() as u64).map_err(unreadable)?;
    }
    let (record, file) = (record.finish().map_err(broke)?, dir.join(format!("{id}.json")));
    // The history skips what it cannot read. Here that would lower the bar for every job.
    let keep = move || {
        Run::parse(&record)?;
        std::fs::write(file, record).map_err(|error| error.to_string())
    };
    tokio::task::spawn_blocking(keep).await.map_err(Error::unfit)?.map_err(unreadable)
}
