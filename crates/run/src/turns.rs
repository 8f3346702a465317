//! `c.send`: one turn of the agent, and what it changed.

use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;

use super::dispatch::Fault;
use super::health;
use super::live::{Draft, Live};
use agents::model::OverLimit;
use base::errors::InfraError;
use base::transcript::{TranscriptEvent, TurnStatus};
use base::units;
use plan::SnapshotWhen;
use record::{Activity, ChangedFile, Evidence, Turn};
use sandbox::{Changes, Sandbox};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnData {
    #[serde(flatten)]
    turn: Turn,
    transcript: Vec<TranscriptEvent>,
    /// The number by which the SDK fetches it.
    diff: usize,
    changed: Vec<String>,
    offered_tools: Vec<String>,
}

impl Live {
    pub async fn send(&self, prompt: String) -> Result<TurnData, Fault> {
        let sandbox = self.unless_stopped(self.ready()).await?;
        let _my_turn = self.conversation.lock().await;
        // What a check changed must not be put down to this turn.
        if std::mem::take(&mut self.draft.lock().workspace_touched) {
            self.diff(&sandbox).await?;
        }
        if self.stop.is_cancelled() {
            return Err(Fault::Stopped);
        }
        let number = self.draft.lock().attempt.turns.len() + 1;
        let written = serde_json::json!(std::mem::take(&mut self.draft.lock().written));
        let written = base::digest::sha256(written.to_string())[..16].to_owned();
        if let Some(replay) = &self.run.replay {
            replay.check_turn(self.slot, number, &prompt, &written)?;
        }
        self.doing(format!("turn {number}"));
        self.payload("harness", &prompt);

        self.witness(Evidence::TurnBegan);
        let (started_at, began) = (Timestamp::now(), Instant::now());
        let report = self.agent.send(&prompt, self.stop.clone()).await;
        let took = began.elapsed();
        let turn = Turn {
            prompt,
            written: (!self.cell.harness.is_fake()).then_some(written),
            status: report.status,
            started_at,
            duration_ms: units::millis(took),
            text: report.text,
            usage: report.usage,
            model: report.model,
            unreported: report.unreported,
            error: report.error,
            mcp_startup: report.mcp_startup,
        };
        self.payload("harness", &turn.text);
        self.step(describe(number, turn.status, took, &Activity::of(&report.events)));
        {
            let mut draft = self.draft.lock();
            draft.attempt.timings.agent_ms += turn.duration_ms;
            draft.attempt.turns.push(turn.clone());
            draft.transcript.extend(report.events.iter().cloned());
        }
        match (report.over_limit, report.infra) {
            (Some(OverLimit::Attempt(why)), _) => self.halt(Evidence::OverLimit(why)),
            (Some(OverLimit::Budget(why)), _) => self.halt(Evidence::Cancelled(why)),
            (None, Some(error)) => self.halt_for_outage(error),
            (None, None) => self.discount_timeout(),
        }

        self.run.interrupted.run_until_cancelled(health::check(self, &sandbox)).await;
        let changed = self.diff(&sandbox).await?;
        if self.stop.is_cancelled() {
            return Err(Fault::Stopped);
        }
        self.snapshot_if(SnapshotWhen::Turns, &format!("workspace-{number}")).await;
        let Draft { diff, turn_diffs, .. } = &mut *self.draft.lock();
        turn_diffs.push(diff.clone());
        Ok(TurnData {
            turn,
            transcript: report.events,
            diff: turn_diffs.len() - 1,
            changed,
            offered_tools: report.offered_tools,
        })
    }

    /// The clock gives back no more waiting than `timeout`, so past that the agent was cut short.
    fn discount_timeout(&self) {
        let waited = self.agent.provider_wait();
        if waited > self.cell.timeout && self.stop.is_cancelled() {
            self.halt_for_outage(InfraError::transient(format!(
                "timed out, having lost {} to model calls that failed or were held up",
                units::duration(waited)
            )));
        }
    }

    /// Also for a turn that was stopped, whose changes show how far the agent had come. Gives the
    /// paths that have changed since the last diff.
    async fn diff(&self, sandbox: &Sandbox) -> Result<Vec<String>, Fault> {
        let (_paused, began) = (self.clock.pause(), Instant::now());
        let diff = self.run.interrupted.run_until_cancelled(sandbox.diff()).await;
        let Changes { files, changed_since_last } =
            diff.ok_or(Fault::Stopped)?.map_err(InfraError::from)?;
        let (last, redactor) = (self.draft.lock().diff.clone(), self.run.redactor.clone());
        let diff = tokio::task::spawn_blocking(move || last.next(files, &redactor)).await;
        let diff = diff.map_err(|error| InfraError::permanent(error.to_string()))?;
        let mut draft = self.draft.lock();
        draft.attempt.timings.diff_ms += units::millis(began.elapsed());
        let changed = diff.files().map(|diff| ChangedFile {
            path: diff.file.path.clone(),
            status: diff.file.status.word().into(),
            folded_into: diff.folded_into().map(Into::into),
        });
        draft.attempt.changed_files = changed.collect();
        draft.diff = diff.into();
        Ok(changed_since_last)
    }
}

/// `turn 1 done 6s · 1 tool call, 2 file edits`.
fn describe(
    number: usize,
    status: TurnStatus,
    took: std::time::Duration,
    did: &Activity,
) -> String {
    let status = match status {
        TurnStatus::Completed => "done",
        TurnStatus::Aborted => "aborted",
        TurnStatus::Error => "failed",
    };
    let counts = [(did.calls() - did.file_edits, "tool call"), (did.file_edits, "file edit")];
    let counts: Vec<String> = (counts.into_iter().filter(|(count, _)| *count > 0))
        .map(|(count, noun)| units::counted(count as usize, noun))
        .collect();
    let head = format!("turn {number} {status} {}", units::duration(took));
    if counts.is_empty() { head } else { format!("{head} · {}", counts.join(", ")) }
}
