//! Takes a planned run from the last checks to its saved record.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::earlier::Earlier;
use super::engines::room_for_workers;
use super::{Args, Planned};
use crate::cli::{Context, Failure, Outcome};
use crate::errors::InfraError;
use crate::gateway::Network;
use crate::record::{self, Origin, Recorder, RunInfo};
use crate::report::{self, PlanView, Reporter};
use crate::run::calls::HostCall;
use crate::run::journal::{Outlets, Scribe};
use crate::run::{Agenda, Shared, Signals, output, schedule};

pub async fn execute(args: &Args, cx: &Context, planned: Planned) -> Outcome {
    let Planned { plan, env, request, shard, replay, gating, earlier } = planned;
    let mut reporter = Reporter::new(&plan, &args.output, &cx.env)?;
    let origin = Origin::read(&plan.root, &env).await;
    let run_id = earlier.as_ref().map_or(&origin.run_id, |it| &it.stored.run.run_id).clone();
    let network = Network::new(&env);
    let sandboxes = cx.sandboxes(&plan.root, &env, &run_id, network.clone());
    let room = room_for_workers(&plan, &sandboxes).await?;
    let (concurrency, estimate) = (plan.concurrency.unwrap_or(room), record::estimate(&plan));

    cx.host.call::<IgnoredAny>(HostCall::HoldSignals).await.map_err(InfraError::permanent)?;
    let mut signals = Signals::listen().map_err(|error| broke("listen for Ctrl-C", error))?;
    let info = RunInfo {
        origin,
        concurrency,
        estimate,
        node_version: cx.node_version.clone(),
        replay_of: replay.as_ref().map(|replay| replay.run_id().to_owned()),
        record: args.record,
        request: (&request).into(),
        shard,
        gating,
    };
    let redactor = output::redactor();
    let (mut recorder, kept) = match earlier {
        Some(Earlier { stored, keeps }) => {
            Recorder::reopen(&plan, stored, keeps, info, &env, redactor.clone())?
        }
        None => match Recorder::begin(&plan, info, &env, redactor.clone()) {
            Ok(recorder) => (recorder, Vec::new()),
            Err(error) => return Err(broke("start the run's record", error)),
        },
    };
    let agenda = Agenda::new(&plan, shard, kept);
    reporter.expect(agenda.to_do.len());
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
        agenda,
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
    let ending = schedule(&run, &mut signals).await;

    let saved = async {
        let Outlets { recorder, reporter, .. } = scribe.finish().await?;
        let saved = recorder.finish(ending.status, report::markdown)?;
        let code = reporter.finish(&saved);
        Ok(ending.exit_code.unwrap_or(code))
    };
    let outcome = saved.await.map_err(|error| broke("save the run", error));
    // The run is saved, so an engine that has stalled must not make Ctrl-C wait.
    let out_of_patience = async {
        run.abandoned.run_until_cancelled(signals.next()).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        () = run.sandboxes.drain() => {}
        () = out_of_patience => {}
    }
    if run.abandoned.is_cancelled() {
        crate::cli::quit_without_node(cx, outcome);
    }
    outcome
}

fn broke(doing: &str, error: std::io::Error) -> Failure {
    InfraError::permanent(format!("can't {doing}: {error}")).into()
}
