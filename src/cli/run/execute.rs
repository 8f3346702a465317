//! Takes a planned run from the last checks to its saved record.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::earlier::Earlier;
use super::engines::room_for_workers;
use super::{Args, Planned};
use crate::cli::{Context, Failure, Outcome, push};
use base::errors::InfraError;
use gateway::Network;
use plan::Plan;
use record::{Origin, Recorder, Scratch, Spent, Status, report};
use run::calls::HostCall;
use run::journal::{Entry, Journal, Outlets, Scribe};
use run::team::lease::Leases;
use run::team::{Following, Head, RemoteRun};
use run::terminal::{PlanView, Reporter};
use run::{Agenda, Shared, Signals, output, schedule};
use run::{Contexts, RunInfo};

pub async fn execute(args: &Args, cx: &Context, planned: Planned) -> Outcome {
    let Planned { plan, request, shard, replay, gating, earlier, gate } = planned;
    let (env, team, lacks_baselines) = (gate.env.clone(), gate.team.clone(), gating.lack.is_some());
    let mut reporter = Reporter::new(&plan, &args.output, &cx.env)?;
    let origin = Origin::read(&plan.root, &env).await;
    let run_id = earlier.as_ref().map_or(&origin.run_id, |it| &it.stored.run.run_id).clone();
    let taken_up = earlier.as_ref().map(|it| &it.stored.run);
    let remote = team.map(|project| RemoteRun::starting(project, &plan, &origin, taken_up));
    let network = Network::new(&env);
    let sandboxes = cx.sandboxes(&plan.root, &env, &run_id, network.clone());
    let room = room_for_workers(&plan, &sandboxes).await?;
    let (concurrency, estimate) = (plan.concurrency.unwrap_or(room), run::estimate(&plan));
    let (meter, contexts) = match taken_up {
        Some(run) => {
            let (Spent { tokens, usd }, time) =
                (run.spent_so_far(), Duration::from_millis(run.duration_ms));
            (plan.meter().after(tokens, usd, time), Contexts::fetch(&plan, &env).await)
        }
        None => (plan.meter(), Contexts::default()),
    };
    let meter = Arc::new(meter);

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
        project: remote.as_ref().map(|remote| remote.project.name.clone()),
        contexts,
        meter: meter.clone(),
    };
    let redactor = output::redactor();
    let (described, patch) = (run::describe(&plan, &info, &redactor), info.origin.patch.clone());
    let options = info.recorder_options(&plan, &env);
    let (mut recorder, kept) = match earlier {
        Some(Earlier { stored, keeps }) => Recorder::reopen(described, stored, keeps, options)?,
        None => match Recorder::begin(described, &patch, &redactor, options) {
            Ok(recorder) => (recorder, Vec::new()),
            Err(error) => return Err(broke("start the run's record", error)),
        },
    };
    let head = Head::of(recorder.run());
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
    let following = remote.as_ref().map(|remote| follow(remote, &plan, scribe.journal()));
    let warn = |text| scribe.journal().send(Entry::Warning(None, text));
    let leases = match &remote {
        Some(remote) => Leases::take(remote, &plan, &env, warn).await,
        None => Leases::default(),
    };
    let run = Arc::new(Shared {
        meter,
        plan,
        agenda,
        env,
        host: cx.host.clone(),
        journal: scribe.journal(),
        redactor,
        network,
        sandboxes,
        replay,
        leases,
        concurrency,
        asks_questions: !args.no_insights,
        suspensions: Arc::default(),
        interrupted,
        abandoned: CancellationToken::new(),
    });
    let ending = schedule(&run, &mut signals).await;
    run.leases.stop_renewing();
    let gating = match lacks_baselines && ending.status == Status::Complete {
        true => tokio::select! {
            gating = gate.prepare_again(&head) => Some(gating),
            _ = signals.next() => None,
        },
        false => None,
    };
    let has_answered = following.is_some_and(Following::stop);

    let saved = async {
        let Outlets { mut recorder, reporter, .. } = scribe.finish().await?;
        if let Some(gating) = gating {
            recorder.gate_with(gating);
        }
        let saved = recorder.finish(ending.status, report::markdown)?;
        let code = reporter.finish(&saved);
        Ok((ending.exit_code.unwrap_or(code), saved))
    };
    let (outcome, saved) = match saved.await {
        Ok((code, saved)) => (Ok(code), Some(saved)),
        Err(error) => (Err(broke("save the run", error)), None),
    };
    let upload = async {
        match (remote, saved) {
            (Some(remote), Some(saved)) => {
                push::conclude(remote.project, &saved, has_answered).await
            }
            (Some(remote), None) => drop(remote.close().await),
            (None, _) => {}
        }
    };
    // The run is saved, so an engine or a server that has stalled must not make Ctrl-C wait.
    let out_of_patience = async {
        run.abandoned.run_until_cancelled(signals.next()).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        _ = futures_util::future::join(run.sandboxes.drain(), upload) => {}
        () = out_of_patience => {}
    }
    if run.abandoned.is_cancelled() {
        crate::cli::quit_without_node(cx, outcome);
    }
    outcome
}

fn follow(remote: &RemoteRun, plan: &Plan, journal: Journal) -> Following {
    let (dir, link) = (Scratch::of(&plan.root).staging().join(&remote.id), remote.link());
    Following::start(remote.clone(), dir, move |news| {
        journal.send(match news {
            Ok(()) => Entry::Notice(format!("follow it at {link}")),
            Err(why) => Entry::Warning(None, format!("the run is not being uploaded: {why}.")),
        });
    })
}

fn broke(doing: &str, error: std::io::Error) -> Failure {
    InfraError::permanent(format!("can't {doing}: {error}")).into()
}
