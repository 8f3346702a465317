//! Answers what an eval's body asks of its attempt.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use super::calls::{
    AttemptCall, BodyError, BodyErrorKind, CallError, CallErrorKind, FailureSource, Message, Note,
    Reply, Token,
};
use super::commands::exec_options;
use super::host::read_json;
use super::live::Live;
use super::{health, known_names};
use agents::judging::read_contents;
use base::errors::InfraError;
use record::{AttemptError, AttemptFile, ErrorKind, Evidence, Verdict};
use sandbox::diff::Diff;
use sandbox::{FileEntry, FileError, check_path};

/// Why a call has no value.
pub enum Fault {
    Usage(String),
    Misuse(String),
    Infra(InfraError),
    Stopped,
}

impl From<InfraError> for Fault {
    fn from(error: InfraError) -> Self {
        Self::Infra(error)
    }
}

impl From<FileError> for Fault {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Refused(message) => Self::Usage(message),
            FileError::Infra(error) => Self::Infra(error),
        }
    }
}

pub async fn call(token: Token, message: Message) -> Message {
    let Some(live) = Live::find(token) else { return refusal(Fault::Stopped) };
    let call = match read_json(&message.json) {
        Ok(call) => call,
        Err(why) => return refusal(Fault::Usage(why)),
    };
    let _under_way = live.calls.token();
    // A turn that is stopped still has a transcript to record.
    let stops_itself = matches!(call, AttemptCall::Send { .. });
    let answer = answer(&live, call, message.bytes);
    let answer = if stops_itself { answer.await } else { live.unless_stopped(answer).await };
    answer.unwrap_or_else(|fault| {
        if let Fault::Infra(error) = &fault {
            live.halt(Evidence::Broke(error.clone()));
        }
        refusal(fault)
    })
}

async fn answer(
    live: &Arc<Live>,
    call: AttemptCall,
    bytes: Option<Bytes>,
) -> Result<Message, Fault> {
    Ok(match call {
        AttemptCall::Send { prompt } => value(live.send(prompt).await?),
        AttemptCall::Exec { command, options } => {
            let options = exec_options(options)?;
            if options.background == Some(true) {
                value(live.exec_in_background(&command, options, bytes).await?)
            } else {
                value(live.exec(&command, options, bytes).await?)
            }
        }
        AttemptCall::Serve { command, port } => value(live.serve(&command, port).await?),
        AttemptCall::Kill { process } => {
            let process = live.background.lock().get(process).cloned();
            process.ok_or(Fault::Stopped)?.kill().await;
            value(())
        }
        AttemptCall::ReadFile { path } => with_bytes(live.ready().await?.read_file(&path).await?),
        AttemptCall::WriteFile { path } => {
            check_path(&path).map_err(Fault::Misuse)?;
            let content = bytes.unwrap_or_default();
            let digest = base::digest::sha256(&content);
            live.draft.lock().written.insert(path.clone(), digest);
            let (file, sandbox) = (FileEntry::new(path, content), live.ready().await?);
            let written = sandbox.write_files(vec![file], true).await;
            if written.is_err() {
                health::check(live, &sandbox).await;
            }
            value(written?)
        }
        AttemptCall::ReadContents { wanted } => {
            value(read_contents(&*live.ready().await?, &wanted, &live.run.redactor).await?)
        }
        AttemptCall::ForwardPort { port: Some(port), timeout_ms } => {
            value(live.forward_port(port, Duration::from_millis(timeout_ms)).await?)
        }
        AttemptCall::ForwardPort { port: None, .. } => value(live.forward_gateway().await?),
        AttemptCall::KnownSkills { wanted } => value(known_names::skills(live, &wanted).await?),
        AttemptCall::KnownMcpServers { wanted } => {
            value(known_names::mcp_servers(live, &wanted).await?)
        }
        AttemptCall::Egress => value(live.gateway.egress()),
        // A check that something was never sent would pass on a list that was cut.
        AttemptCall::Requests => value(live.gateway.requests().map_err(|omitted| {
            Fault::Usage(format!(
                "c.requests: the attempt made more requests than are kept, and {omitted} are \
                 missing. Check hosts with c.egress() instead."
            ))
        })?),
        AttemptCall::SaveArtifact { name } => {
            let (name, content) = (format!("{name}.png"), bytes.unwrap_or_default());
            let saved = serde_json::json!({
                "path": format!("artifacts/{name}"),
                "sha256": base::digest::sha256(&content),
                "bytes": content.len(),
            });
            live.draft.lock().files.push((AttemptFile::Artifact(name), content));
            value(saved)
        }
        AttemptCall::ReadRequest { exchange } => {
            with_bytes(live.exchanges.read_request(exchange).await.map_err(Fault::Usage)?)
        }
    })
}

pub fn turn_diff(token: Token, number: usize) -> Option<Arc<Diff>> {
    Live::find(token)?.draft.lock().turn_diffs.get(number).cloned()
}

/// A note that comes after its attempt has been recorded is dropped.
pub fn note(token: Token, json: &str) -> Result<(), String> {
    let Some(live) = Live::find(token) else { return Ok(()) };
    match read_json(json)? {
        Note::Failure { error, source } => witness(&live, error, source),
        Note::Assertion { assertion } => live.draft.lock().attempt.assertions.push(assertion),
        Note::Judgement { judgement, input, duration_ms } => {
            let (verdict, relation) = match judgement.verdict {
                Verdict::Pass => ("pass", '≥'),
                Verdict::Fail => ("fail", '<'),
            };
            let (score, threshold) = (judgement.score, judgement.threshold);
            let question = &judgement.question;
            live.step(format!("judge  {verdict} {score:.2} ({relation} {threshold})  {question}"));
            live.detail("judge", format!("{} answered in {duration_ms}ms", judgement.model));
            let mut draft = live.draft.lock();
            draft.attempt.timings.judge_ms += duration_ms;
            draft.attempt.judgements.push(judgement);
            draft.judge_inputs.push(input);
        }
        Note::Observation { name, value } => {
            live.draft.lock().attempt.observations.insert(name, value);
        }
    }
    Ok(())
}

fn witness(live: &Live, error: BodyError, source: FailureSource) {
    let BodyError { kind, message, permanent, at, frame } = error;
    let recorded = |kind| AttemptError { at, frame, ..AttemptError::new(kind, &message) };
    let failed =
        if source == FailureSource::Body { Evidence::BodyThrew } else { Evidence::CheckFailed };
    live.witness(match kind {
        BodyErrorKind::Assertion => failed(recorded(ErrorKind::Assertion)),
        BodyErrorKind::Judge => failed(recorded(ErrorKind::Judge)),
        BodyErrorKind::Misuse => Evidence::Misused(recorded(ErrorKind::Misuse)),
        BodyErrorKind::Infra => {
            let error = match permanent {
                Some(true) => InfraError::permanent(&message),
                _ => InfraError::transient(&message),
            };
            match source {
                FailureSource::Service => return live.halt_for_outage(error),
                // A judge that was still down when the time ran out.
                FailureSource::Check if live.stop.is_cancelled() => Evidence::HadBroken(error),
                _ => Evidence::Broke(error),
            }
        }
    });
}

impl Live {
    pub async fn unless_stopped<T, E: Into<Fault>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Fault> {
        self.stop.run_until_cancelled(work).await.ok_or(Fault::Stopped)?.map_err(Into::into)
    }
}

fn value(value: impl Serialize) -> Message {
    reply(&Reply::Value(value))
}

fn with_bytes(bytes: Option<Bytes>) -> Message {
    Message { bytes, ..value(()) }
}

fn refusal(fault: Fault) -> Message {
    let (kind, message) = match fault {
        Fault::Usage(message) => (CallErrorKind::Usage, message),
        Fault::Misuse(message) => (CallErrorKind::Misuse, message),
        Fault::Infra(error) => (CallErrorKind::Infra, error.message),
        Fault::Stopped => (CallErrorKind::Aborted, "the attempt is over".to_owned()),
    };
    reply(&Reply::<()>::Error(CallError { kind, message }))
}

fn reply(reply: &Reply<impl Serialize>) -> Message {
    Message { json: serde_json::to_string(reply).expect("answers are JSON"), bytes: None }
}
