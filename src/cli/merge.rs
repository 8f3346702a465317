//! `reeval merge`: joins the shards of a run.

use std::path::PathBuf;

use super::stored::{Archive, broke, from_cwd};
use super::{Context, Outcome};
use record::report::OutputOptions;
use record::{GateOptions, Merging, Stored, report};
use run::BaselineSource;
use run::team::{Head, RemoteProject, upload_saved};

const EXAMPLES: &str = "\
Examples:
  reeval merge shards/*.json                          Join the records of a CI matrix
  reeval merge shards/*.json --fail-on regressed      And fail only if the whole got worse";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Each shard's record file or run id
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<String>,
    /// Copy the joined run to the project's history
    #[arg(long)]
    record: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    gate: GateOptions,
}

pub async fn run(mut args: Args, cx: &Context) -> Outcome {
    let archive = Archive::open("merge", cx).await?;
    let (store, root) = (&archive.store, archive.store.root());
    let ending =
        report::Ending::new(root, &OutputOptions::of_results(args.json, args.junit), &cx.env)?;
    let shards: Vec<Stored> =
        args.runs.iter().map(|run| archive.find(run, cx)).collect::<Result<_, _>>()?;
    record::check_shards(&shards)?;
    let profile = shards.first().and_then(|shard| plan::Request::of(&shard.run).profile);
    let mode = archive.storage.record_mode(profile.as_deref(), &archive.env)?;
    args.gate.baseline = args.gate.baseline.map(|baseline| from_cwd(&baseline, cx));
    let team = RemoteProject::at(root, &cx.env, &archive.env).await?;
    let head = Head {
        began: shards.iter().map(|shard| shard.run.started_at).min(),
        commit: None,
        local: shards.iter().any(|shard| shard.run.local),
    };
    args.gate.is_recorded = !head.local && !args.record && mode.applies(&archive.env);
    let (env, redactor) = (archive.env.clone(), cx.runner.output.redactor());
    let gate = BaselineSource { options: args.gate, store: store.clone(), team, env, redactor };
    let gating = gate.prepare(&head).await?;
    let project = gate.team.as_ref().map(|team| team.name.clone());
    let merging = Merging { gating: &gating, record: args.record, project };
    let mut saved = record::merge(root, shards, merging, report::markdown).map_err(broke)?;
    if args.record || mode.applies(&archive.env) {
        saved.record(store.history(), archive.storage.history.artifacts);
    }
    ending.announce(&saved.run.run_id);
    let code = ending.report(&saved);
    if let Some(team) = gate.team {
        let has_answered = gate.options.compares() && gating.lack.is_none();
        upload_saved(team, &saved, has_answered, &gate.redactor).await;
    }
    Ok(code)
}
