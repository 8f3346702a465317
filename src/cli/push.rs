//! `reeval push`: uploads the runs that the team server lacks.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;

use super::stored::Archive;
use super::{Context, Failure, Outcome, exit};
use base::errors::{InfraError, Problem};
use base::units::counted;
use record::{Listed, Store, Stored, report};
use run::team;
use run::team::{Parcel, RemoteProject, warn_of_altered};

const AT_ONCE: usize = 8;

const EXAMPLES: &str = "\
Examples:
  reeval push             Upload each run that was made with a key, and that the server lacks
  reeval push latest      Upload the latest run, even if it was made with no key";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Each is latest, latest~N, a run id or its start, a commit, or a record's file
    /// [default: all that were made with a key]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
}

/// A run that is read only when its turn comes, unless it was named.
enum Source {
    Listed(Listed),
    Named(Box<Stored>),
}

enum Fate {
    Uploaded(String),
    Known,
    /// It was made with no key, and was not named.
    Private,
    Skipped,
}

/// A project's runs on the server, by id.
type Entries = Arc<HashMap<String, record::upload::Entry>>;

struct Push {
    store: Store,
    /// The one that is set now.
    project: RemoteProject,
    /// By project, each listed when a run first needs it.
    on_server: Mutex<HashMap<String, Entries>>,
    recorded: HashSet<String>,
    running: HashSet<String>,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let archive = Archive::open("push", cx).await?;
    let project = RemoteProject::at(archive.store.root(), &cx.env, &archive.env).await?;
    let project = project.ok_or_else(|| {
        Problem::new("push needs a team server. Set REEVAL_URL and REEVAL_API_KEY.")
    })?;
    let listed = archive.store.list();
    let running = listed.iter().filter(|run| run.is_running()).map(|run| run.id.clone()).collect();
    let mut sources = Vec::new();
    let mut named = HashSet::new();
    for reference in &args.runs {
        let stored = archive.find(reference, cx)?;
        if named.insert(stored.run.run_id.clone()) {
            sources.push((stored.run.run_id.clone(), Source::Named(stored.into())));
        }
    }
    if args.runs.is_empty() {
        sources.extend(listed.into_iter().map(|run| (run.id.clone(), Source::Listed(run))));
    }
    let push = Arc::new(Push {
        on_server: Mutex::default(),
        recorded: archive.store.recorded().into_iter().map(|run| run.id).collect(),
        store: archive.store,
        project,
        running,
    });
    push.entries(&push.project).await.map_err(stopped)?;

    let fates = stream::iter(sources).map(|(id, source)| {
        let push = push.clone();
        async move { (push.one(id.clone(), source).await, id) }
    });
    let mut fates = pin!(fates.buffer_unordered(AT_ONCE));
    let (mut uploaded, mut known, mut private, mut refused) = (0, 0, 0, Vec::new());
    while let Some((fate, id)) = fates.next().await {
        match fate {
            Ok(Fate::Uploaded(link)) => {
                uploaded += 1;
                super::print(&format!("uploaded {link}\n"));
            }
            Ok(Fate::Known) => known += 1,
            Ok(Fate::Private) => private += 1,
            Ok(Fate::Skipped) => {}
            Err(error) if error.is_transient() || error.is_key_refused() => {
                return Err(stopped(error));
            }
            Err(error) => refused.push(Problem::new(format!("run {id} is not uploaded: {error}."))),
        }
    }
    let (uploaded, link) = (counted(uploaded, "run"), push.project.link());
    super::print(&format!("{uploaded} uploaded, {known} already there · {link}\n"));
    if private > 0 {
        let runs = counted(private, "run");
        super::print(&format!("left out {runs} made with no key. Name a run to upload it.\n"));
    }
    match refused.is_empty() {
        true => Ok(exit::OK),
        false => Err(Failure { problems: refused, code: exit::FAILED }),
    }
}

impl Push {
    async fn one(self: Arc<Self>, id: String, source: Source) -> Result<Fate, team::Error> {
        let (push, is_named) = (self.clone(), matches!(source, Source::Named(_)));
        let is_recorded = self.recorded.contains(&id);
        let reading = tokio::task::spawn_blocking(move || push.read(&id, source));
        let Some(stored) = reading.await.expect("reading a run does not panic") else {
            return Ok(Fate::Skipped);
        };
        let own = self.project.of_run(&stored.run);
        let is_wanted = is_named || own.is_some();
        let project = own.unwrap_or_else(|| self.project.clone());
        let entries = self.entries(&project).await?;
        let entry = entries.get(&stored.run.run_id);
        if !is_wanted && entry.is_none() {
            return Ok(Fate::Private);
        }
        let parcel = Parcel::of_stored(project, &stored, is_recorded)?;
        drop(stored);
        if entry.is_some_and(|entry| parcel.is_covered_by(entry)) {
            return Ok(Fate::Known);
        }
        warn_of_altered(&parcel, &parcel.deliver(true).await?);
        Ok(Fate::Uploaded(parcel.run.link()))
    }

    async fn entries(&self, project: &RemoteProject) -> Result<Entries, team::Error> {
        let mut listed = self.on_server.lock().await;
        if !listed.contains_key(&project.name) {
            let by_id = project.runs().await?.into_iter().map(|entry| (entry.id.clone(), entry));
            listed.insert(project.name.clone(), Arc::new(by_id.collect()));
        }
        Ok(listed[&project.name].clone())
    }

    /// `None`, with a warning, for what is no record or has not ended.
    fn read(&self, id: &str, source: Source) -> Option<Stored> {
        let mut warnings = Vec::new();
        let stored = match source {
            _ if self.running.contains(id) => {
                warnings.push(format!("skipped {id}: it is still running"));
                None
            }
            Source::Named(stored) => Some(*stored),
            Source::Listed(run) => self.store.readable([&run].into_iter(), &mut warnings).next(),
        };
        report::warn(&warnings);
        stored
    }
}

fn stopped(error: team::Error) -> Failure {
    match error.is_transient() {
        true => InfraError::transient(format!("{error}. Push again later.")).into(),
        false => Problem::new(format!("{error}.")).into(),
    }
}
