//! `reeval run`: loads, plans, checks that the run can start, and runs it.

use std::collections::HashSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;

use futures_util::future::join_all;
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::{Context, Failure, Outcome, exit};
use crate::errors::{InfraError, Problem};
use crate::gateway::Network;
use crate::host_env::HostEnv;
use crate::plan::{Plan, Request};
use crate::record::{self, Origin, Recorder, RunInfo, Store};
use crate::report::{self, ImageRow, OutputOptions, PlanView, Reporter};
use crate::run::calls::HostCall;
use crate::run::journal::{Outlets, Scribe};
use crate::run::replay::Replay;
use crate::run::{Shared, Signals, bare_recipe, output, schedule};
use crate::sandbox::{ImageState, Sandboxes, Settings};

const MOST_WORKERS_BY_DEFAULT: usize = 8;

const EXAMPLES: &str = "\
Examples:
  reeval run                        Run every eval
  reeval run offline \"adds zod\"     Run the evals named \"adds zod\" in files that match \"offline\"
  reeval run --local -v             Run without Docker, and show each request
  reeval run --replay latest        Try changed checks on the last run's model responses";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Parts of an eval file's path, an eval's name or a cell's key
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Show the plan and start nothing; needs no key and no Docker
    #[arg(long)]
    dry_run: bool,
    /// Run on this machine, in place of every sandbox
    #[arg(long)]
    local: bool,
    /// A profile from the config [default: REEVAL_PROFILE, else the config's defaultProfile]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Attempts for each cell, over every `runs`
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU32>,
    /// Attempts at once [default: REEVAL_CONCURRENCY, the config, or what the machine has room for]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Keep evals with this tag, or drop them with !TAG; repeats must all hold
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Keep cells whose environment has this trait
    #[arg(long = "trait", value_name = "NAME=VALUE")]
    traits: Vec<String>,
    /// Answer for the model with that run's saved responses
    #[arg(long, value_name = "RUN")]
    replay: Option<String>,
    /// Run a plan that is over budget.attempts
    #[arg(long)]
    force: bool,
    /// Copy the run to the project's history
    #[arg(long)]
    record: bool,
    /// Ask no model the evals' questions
    #[arg(long)]
    no_insights: bool,
    #[command(flatten)]
    output: OutputOptions,
}

impl Args {
    fn request(&self) -> Request {
        Request {
            profile: self.profile.clone(),
            runs: self.runs.map(Into::into),
            concurrency: self.concurrency.map(Into::into),
            filters: self.filters.clone(),
            tags: self.tags.clone(),
            traits: self.traits.clone(),
            local: self.local,
            force: self.force,
            dry_run: self.dry_run,
            replay: self.replay.is_some(),
        }
    }
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let project = cx.load("run", args.profile.as_deref()).await?;
    let plan = Arc::new(cx.plan(&project, &args.request()).await?);
    let replay = args.replay.as_deref().map(|run| find_replay(run, &plan)).transpose()?;
    if args.dry_run {
        show_plan(&args, cx, &plan, &project.env).await
    } else {
        execute(&args, cx, plan, project.env, replay).await
    }
}

fn find_replay(reference: &str, plan: &Plan) -> Result<Replay, Failure> {
    let mut warnings = Vec::new();
    let stored = Store::new(&plan.root)
        .with_history(plan.history.dir.clone())
        .find(reference, &mut warnings);
    report::warn(&warnings);
    Ok(Replay::of(stored?, plan)?)
}

async fn show_plan(args: &Args, cx: &Context, plan: &Plan, env: &HostEnv) -> Outcome {
    let sandboxes = sandboxes(cx, plan, env, "dry-run", Network::new(env));
    let (room, images) = match room_for_workers(plan, &sandboxes).await {
        Ok(room) => (room, image_rows(plan, &sandboxes).await),
        Err(_) => (cpus().min(MOST_WORKERS_BY_DEFAULT), Vec::new()),
    };
    let view = PlanView {
        run_id: None,
        concurrency: plan.concurrency.unwrap_or(room),
        estimate: record::estimate(plan),
        table: true,
        images: &images,
    };
    let text = if args.output.json {
        report::plan_json(plan, &view)
    } else {
        report::plan_text(plan, &view)
    };
    super::print(&cx.redact(&text));
    Ok(exit::OK)
}

async fn execute(
    args: &Args,
    cx: &Context,
    plan: Arc<Plan>,
    env: HostEnv,
    replay: Option<Replay>,
) -> Outcome {
    let mut reporter = Reporter::new(&plan, &args.output, &cx.env)?;
    let origin = Origin::read(&plan.root, &env).await;
    let network = Network::new(&env);
    let sandboxes = sandboxes(cx, &plan, &env, &origin.run_id, network.clone());
    let room = room_for_workers(&plan, &sandboxes).await?;
    let (concurrency, estimate) = (plan.concurrency.unwrap_or(room), record::estimate(&plan));

    cx.host.call::<IgnoredAny>(HostCall::HoldSignals).await.map_err(InfraError::permanent)?;
    let signals = Signals::listen().map_err(|error| broke("listen for Ctrl-C", error))?;
    let run_id = origin.run_id.clone();
    let info = RunInfo {
        origin,
        concurrency,
        estimate,
        node_version: cx.node_version.clone(),
        replay_of: replay.as_ref().map(|replay| replay.run_id().to_owned()),
        record: args.record,
        ..RunInfo::default()
    };
    let redactor = output::redactor();
    let mut recorder = Recorder::begin(&plan, info, &env, redactor.clone())
        .map_err(|error| broke("start the run's record", error))?;
    if args.output.verbosity() > 1 {
        recorder.keep_traces();
    }
    let view = PlanView { run_id: Some(&run_id), concurrency, estimate, table: false, images: &[] };
    reporter.begin(&plan, &view);

    let interrupted = CancellationToken::new();
    let stop_run = interrupted.clone();
    let scribe =
        Scribe::start(Outlets { recorder, reporter, redactor: redactor.clone(), stop_run });
    let run = Arc::new(Shared {
        meter: Arc::new(plan.meter()),
        plan,
        env,
        host: cx.host.clone(),
        journal: scribe.journal(),
        redactor,
        network,
        sandboxes,
        replay,
        concurrency,
        asks_questions: !args.no_insights,
        interrupted,
        abandoned: CancellationToken::new(),
    });
    let ending = schedule(&run, signals).await;

    let saved = async {
        let Outlets { recorder, reporter, .. } = scribe.finish().await?;
        let saved = recorder.finish(ending.status, report::markdown)?;
        reporter.finish(&saved);
        Ok(ending.exit_code.unwrap_or_else(|| saved.run.exit_code()))
    };
    let outcome = saved.await.map_err(|error| broke("save the run", error));
    if run.abandoned.is_cancelled() {
        let _ =
            tokio::time::timeout(std::time::Duration::from_secs(1), run.sandboxes.drain()).await;
        super::quit_without_node(cx, outcome);
    }
    run.sandboxes.drain().await;
    outcome
}

fn broke(doing: &str, error: std::io::Error) -> Failure {
    InfraError::permanent(format!("can't {doing}: {error}")).into()
}

fn sandboxes(
    cx: &Context,
    plan: &Plan,
    env: &HostEnv,
    run_id: &str,
    network: Arc<Network>,
) -> Arc<Sandboxes> {
    let (bin_dir, root) = (cx.bin_dir.clone(), plan.root.clone());
    Sandboxes::new(Settings { bin_dir, root, env: env.clone(), run_id: run_id.into(), network })
}

fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// Checks every engine that the plan uses. The smallest allows a worker for each CPU and GB.
async fn room_for_workers(plan: &Plan, sandboxes: &Sandboxes) -> Result<usize, Problem> {
    let (mut room, mut checked) = (MOST_WORKERS_BY_DEFAULT, HashSet::new());
    for cell in plan.cells() {
        if checked.insert(cell.sandbox.engine()) {
            let capacity = sandboxes.check(&cell.sandbox).await?;
            report::warn(&capacity.warnings);
            room = room.min(capacity.cpus).min((capacity.memory_bytes >> 30) as usize);
        }
    }
    Ok(room.max(1))
}

pub(super) async fn image_rows(plan: &Plan, sandboxes: &Sandboxes) -> Vec<ImageRow> {
    let (mut cells, mut keys, mut names) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut recipes, mut unchecked) = (Vec::new(), Vec::new());
    for cell in plan.cells().filter(|cell| cells.insert(Arc::as_ptr(cell).addr())) {
        match bare_recipe(cell) {
            Some(recipe) => recipes.extend(keys.insert(recipe.key()).then_some(recipe)),
            None if cell.sandbox.has_image() && names.insert(&cell.key) => {
                unchecked.push(ImageRow {
                    mark: ImageState::Unchecked.mark(),
                    name: cell.key.clone(),
                    detail: "its cached steps are checked when their inputs have been fetched"
                        .into(),
                })
            }
            None => {}
        }
    }
    let statuses = join_all(recipes.iter().map(|recipe| sandboxes.status(recipe))).await;
    let rows = statuses.into_iter().flatten().map(|status| ImageRow {
        mark: status.state.mark(),
        name: status.name,
        detail: status.detail,
    });
    rows.chain(unchecked).collect()
}
