//! The life of an attempt: its body, its teardown, its verdict, and further tries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::calls::{AttemptInfo, BodyCall, CellInfo, HostCall, Token};
use super::journal::Entry;
use super::kit::Kit;
use super::live::{Draft, Live};
use super::{Shared, health};
use crate::shown_diff::stored_diffs;
use agents::AgentReport;
use base::errors::{InfraCause, InfraError};
use base::transcript::EventKind;
use base::units;
use base::usage::Usage;
use plan::SnapshotWhen;
use record::{
    Activity, Attempt, AttemptError, AttemptFile, AttemptVerdict, ErrorKind, Evidence, Outcome,
    Retry, Slot,
};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const DEFER_TIMEOUT: Duration = Duration::from_secs(60);

/// How a try ended.
#[derive(Default)]
pub struct Tried {
    pub attempt: Attempt,
    pub files: Vec<(AttemptFile, Bytes)>,
    pub infra: Option<InfraError>,
    /// Absent if its body never ran.
    pub body: Option<(Token, AttemptInfo)>,
}

impl Tried {
    pub fn infra_error(error: InfraError) -> Self {
        Self::default().with(record::verdict(&[Evidence::Broke(error)]))
    }

    fn with(mut self, AttemptVerdict { outcome, error, cause }: AttemptVerdict) -> Self {
        let message = error.as_ref().map(|error| error.message.clone());
        self.infra = message.zip(cause).map(|(message, cause)| InfraError { message, cause });
        (self.attempt.outcome, self.attempt.error) = (outcome, error);
        self
    }
}

/// Tries until the result says something about the agent, or no tries are left. It counts once.
pub async fn run(run: Arc<Shared>, slot: Slot, kit: Kit) -> Tried {
    run.journal.send(Entry::Started(slot));
    let mut earlier_tries = 0;
    loop {
        let (started_at, began) = (Timestamp::now(), Instant::now());
        let mut tried = match Live::enter(run.clone(), slot, kit.clone()) {
            Ok(live) => live.play().await,
            Err(error) => Tried::infra_error(error),
        };
        tried.attempt.started_at = Some(started_at);
        tried.attempt.duration_ms = units::millis(began.elapsed());
        let may_try_again =
            earlier_tries < run.plan.retries as usize && run.meter.exhausted().is_none();
        let Some(InfraError { message, cause: InfraCause::Transient { retry_after } }) =
            tried.infra.as_ref().filter(|_| may_try_again)
        else {
            return tried;
        };
        let wait = backoff(earlier_tries, *retry_after);
        let why = message.lines().next().unwrap_or_default();
        let text = format!("infra error: {why} · trying again in {}", units::duration(wait));
        run.journal.send(Entry::Step(slot, text));
        if run.interrupted.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
            return tried;
        }
        run.journal.send(Entry::Tried(slot, Box::new(tried.attempt), tried.files, Some(wait)));
        earlier_tries += 1;
    }
}

/// Doubles, with jitter so that attempts that failed together do not return together.
fn backoff(earlier_tries: usize, retry_after: Option<Duration>) -> Duration {
    let doubled = FIRST_BACKOFF * (1 << earlier_tries.min(8));
    let jittered = doubled.mul_f64(rand::random_range(0.5..1.0));
    jittered.max(retry_after.unwrap_or_default()).min(LONGEST_BACKOFF)
}

impl Live {
    async fn play(self: Arc<Self>) -> Tried {
        let info = self.info();
        let verdict = tokio::select! {
            verdict = self.reach_verdict(info.clone()) => verdict,
            never = health::watch(&self) => match never {},
        };
        let report = self.tear_down().await;
        Tried { body: Some((self.token, info)), ..self.write_up(report) }.with(verdict)
    }

    async fn reach_verdict(&self, info: AttemptInfo) -> AttemptVerdict {
        self.run_body(info).await;
        self.run_deferred().await;
        let interrupted = &self.run.interrupted;
        self.stop.cancel();
        self.calls.close();
        self.run.abandoned.run_until_cancelled(self.calls.wait()).await;

        if let Some(sandbox) = self.sandbox.get() {
            let checked = interrupted.run_until_cancelled(health::check(self, sandbox)).await;
            let mut kills = checked.unwrap_or(0);
            // The time may have run out on a sandbox that was already gone, as when its node is.
            if let Some(lost) = sandbox.lost().now_or_never() {
                kills += u64::from(lost.cause == InfraCause::OutOfMemory);
                self.halt_for_outage(lost);
            }
            if kills > 0 {
                self.witness(Evidence::OutOfMemory {
                    kills,
                    limit: self.cell.sandbox.capabilities().memory,
                });
            }
        }
        let verdict = self.verdict();
        self.snapshot_if(SnapshotWhen::End, "workspace").await;
        if verdict.outcome != Outcome::Pass {
            self.snapshot_if(SnapshotWhen::Failure, "workspace").await;
        }
        verdict
    }

    fn info(&self) -> AttemptInfo {
        let cell = &self.cell;
        AttemptInfo {
            id: format!("{}#{}", cell.key, self.slot.n),
            uid: uuid::Uuid::new_v4().simple().to_string(),
            n: self.slot.n,
            cell: CellInfo {
                key: cell.key.clone(),
                harness: cell.harness.id().to_owned(),
                environment: cell.environment.name.clone().unwrap_or_else(|| "-".into()),
                sandbox: cell.sandbox.id().to_owned(),
                role: cell.role,
                variant: cell.variant.clone(),
            },
        }
    }

    /// Returns when the body does, or when the attempt is halted.
    async fn run_body(&self, info: AttemptInfo) {
        let (run, eval) = (&self.run, self.run.eval(self.slot));
        let call = HostCall::RunBody(Box::new(BodyCall {
            attempt: self.token,
            body: eval.body.expect("an eval with cells has a body").0,
            case: eval.case,
            info,
            options: self.cell.sdk_options.clone(),
            tool_names: self.cell.harness.tool_names(),
            mcp_servers: self.mcp_names.clone(),
            fake_sandbox: self.cell.sandbox.capabilities().simulated,
            keep_for_questions: run.asks_questions && !eval.questions.is_empty(),
        }));
        let timeout = self.cell.timeout;
        let halt = tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            () = run.interrupted.cancelled() => Some(Evidence::Cancelled("the run was interrupted".into())),
            error = async { self.sandbox.wait().await.lost().await } => Some(Evidence::Broke(error)),
            ended = run.host.call::<IgnoredAny>(call) => match ended {
                Ok(_) => return,
                Err(why) => Some(Evidence::Broke(InfraError::permanent(why))),
            },
            () = self.clock.runs_out(timeout, || self.agent.provider_wait()) => Some(Evidence::OverLimit(format!(
                "timed out after {}. Raise the eval's `timeout` if it needs longer.",
                units::duration(timeout)
            ))),
        };
        halt.into_iter().for_each(|halt| self.halt(halt));
        let reason = self.verdict().error.map(|error| error.message).unwrap_or_default();
        run.ask::<IgnoredAny>(HostCall::AbortBody { attempt: self.token, reason }).await;
        // A stopped turn must be over before deferred functions clean up after it.
        self.calls.close();
        run.abandoned.run_until_cancelled(self.calls.wait()).await;
    }

    async fn run_deferred(&self) {
        let ending = self.run.ask::<IgnoredAny>(HostCall::EndAttempt { attempt: self.token });
        let message = match self.run.within(DEFER_TIMEOUT, ending).await {
            Some(None | Some(Ok(_))) => return,
            Some(Some(Err(why))) => why,
            None => {
                format!("c.defer: a function did not end in {}", units::duration(DEFER_TIMEOUT))
            }
        };
        self.witness(Evidence::CheckFailed(AttemptError::new(ErrorKind::Assertion, message)));
    }

    async fn tear_down(&self) -> AgentReport {
        let began = Instant::now();
        let report = self.agent.finish().await;
        self.background.lock().clear();
        if let Some(sandbox) = self.sandbox.get() {
            sandbox.destroy().await;
            self.detail(
                "teardown",
                format!("sandbox destroyed in {}", units::duration(began.elapsed())),
            );
        }
        self.gateway.close().await;
        self.retire();
        report
    }

    fn write_up(&self, report: AgentReport) -> Tried {
        let Draft { mut attempt, transcript, diff, setup_log, judge_inputs, mut files, .. } =
            std::mem::take(&mut *self.draft.lock());
        let egress = self.gateway.egress();
        if let Some(line) = egress.expected_blocks_line() {
            self.detail("teardown", line);
        }
        attempt.egress = Some(egress);
        attempt.image_id = self.kit.prepared.image().map(|image| image.id);
        attempt.env = self.variables.names.clone();
        attempt.context = self.kit.fetched.context();
        attempt.usage = Usage::sum(attempt.turns.iter().map(|turn| turn.usage));
        attempt.activity = Activity::of(&transcript);
        attempt.served_models = report.served_models;
        attempt.served_effort = report.served_effort;
        attempt.usd = report.usd;
        attempt.timings.provider_wait_ms = units::millis(report.provider_wait);
        attempt.start_retries = (report.start_retries.into_iter())
            .map(|(error, waited)| Retry { error, waited_ms: units::millis(waited), attempt: None })
            .collect();
        if self.cell.policies.agent.is_restricted() {
            let was_used = |tool: &&str| {
                transcript.iter().any(|event| match event.kind {
                    EventKind::WebSearch { .. } => tool.contains("search"),
                    EventKind::WebFetch { .. } => tool.contains("fetch"),
                    _ => false,
                })
            };
            let beyond = self.cell.harness.web_tools_beyond_policy();
            attempt.beyond_policy = beyond.into_iter().filter(was_used).map(Into::into).collect();
        }

        let (patch, shown) = stored_diffs(&diff).unwrap_or_else(|error| {
            let text = format!("the diff was not kept: {error}");
            self.run.journal.send(Entry::Warning(Some(self.slot), text));
            Default::default()
        });
        let written = [
            (AttemptFile::SetupLog, setup_log),
            (AttemptFile::Diff, patch),
            (AttemptFile::ShownDiff, shown),
            (AttemptFile::Transcript, json_lines(&transcript)),
            (
                AttemptFile::JudgeInput,
                json_lines((!judge_inputs.is_empty()).then_some(&judge_inputs)),
            ),
            (AttemptFile::RawTranscript, report.raw_transcript.unwrap_or_default().into()),
            (AttemptFile::Tape, json_lines(&report.tape)),
        ];
        let written = written.into_iter().filter(|(_, content)| !content.is_empty());
        files.extend(written.map(|(kind, content)| (kind, content.into())));
        Tried { attempt, files, ..Tried::default() }
    }
}

fn json_lines(items: impl IntoIterator<Item = impl serde::Serialize>) -> Vec<u8> {
    let mut lines = Vec::new();
    for item in items {
        serde_json::to_writer(&mut lines, &item).expect("the record's types are JSON");
        lines.push(b'\n');
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_and_honours_retry_after_up_to_a_limit() {
        let seconds = Duration::from_secs;
        assert!(backoff(0, None) <= seconds(1) && backoff(3, None) >= seconds(4));
        assert_eq!(backoff(0, Some(seconds(20))), seconds(20));
        assert_eq!(backoff(0, Some(seconds(86_400))), LONGEST_BACKOFF);
    }
}
