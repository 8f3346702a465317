//! What an attempt has to show a judge or a question. It outlives the sandbox.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use ts_rs::TS;

use super::globs::Globs;
use super::options::{Selection, Shown, Transcript, Turns};
use super::prompt::{shortened, text_of};
use super::state::Exhibit;
use super::wire::Image;
use base::secrets::Redactor;
use base::shape::suggest;
use base::transcript::{EventKind, TranscriptEvent};
use sandbox::ExecOutput;
use sandbox::diff::Diff;

const SHORT_OUTPUT: usize = 300;

#[derive(Clone, Default)]
pub struct Work {
    turns: Vec<Arc<Turn>>,
    checks: Vec<(String, Arc<Value>)>,
    pub observations: IndexMap<String, Value>,
    /// The PNG of each, by name.
    captures: IndexMap<String, Bytes>,
}

struct Turn {
    prompt: String,
    text: String,
    events: Vec<TranscriptEvent>,
    diff: Arc<Diff>,
}

/// What a judge is asked about.
#[derive(Debug, Deserialize, TS)]
#[serde(tag = "kind", rename_all = "camelCase")]
#[ts(export_to = "judging.ts")]
pub enum On {
    /// Counted from 0.
    Turn { index: usize },
    /// In place of the latest turn's final message.
    Value {
        #[ts(type = "unknown")]
        value: Value,
    },
}

impl Work {
    /// Gives the turn's index.
    pub fn add_turn(
        &mut self,
        turn: &record::Turn,
        events: Vec<TranscriptEvent>,
        diff: Arc<Diff>,
    ) -> usize {
        let (prompt, text) = (turn.prompt.clone(), turn.text.clone());
        self.turns.push(Arc::new(Turn { prompt, text, events, diff }));
        self.turns.len() - 1
    }

    pub fn diff_after(&self, turn: usize) -> Option<Arc<Diff>> {
        Some(self.turns.get(turn)?.diff.clone())
    }

    /// `kept` is as much of its stdout and stderr as the record keeps.
    pub fn add_check(&mut self, command: &str, output: &ExecOutput, kept: &[Vec<u8>; 2]) {
        let [stdout, stderr] = kept.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
        let mut check = json!({
            "command": command, "exitCode": output.exit_code, "stdout": stdout, "stderr": stderr,
        });
        for (key, is_so) in [("timedOut", output.timed_out), ("truncated", output.truncated)] {
            if is_so {
                check[key] = true.into();
            }
        }
        self.checks.push((command.into(), check.into()));
    }

    /// Gives the capture's `file`.
    pub fn add_capture(&mut self, name: String, png: Bytes) -> Value {
        let file = capture_file(&name, &png);
        self.captures.insert(name, png);
        file
    }

    /// The parts that are on, with the run's secrets masked. With no `on`, of the latest turn.
    pub fn exhibit(
        &self,
        (shown, artifacts): (&Shown, &Selection),
        on: Option<On>,
        contents: Option<Value>,
        redactor: &Redactor,
    ) -> Result<Exhibit, String> {
        let (turns, output) = match on {
            Some(On::Turn { index }) => (self.turns.get(..=index).unwrap_or(&self.turns), None),
            Some(On::Value { value }) => (&self.turns[..], Some(value)),
            None => (&self.turns[..], None),
        };
        let last = turns.last().map(Arc::as_ref);
        let mut state = turn_state(shown, last, output, redactor);
        if let Some((_, earlier)) = turns.split_last()
            && shown.turns == Turns::All
            && !state.is_empty()
        {
            let earlier = earlier.iter().map(|turn| turn_state(shown, Some(turn), None, redactor));
            state = Map::from_iter([("turns".into(), earlier.chain([state]).collect())]);
        }
        let checks = self.checks.iter().map(|(command, check)| (command, &**check));
        let checks = selected("checks", &shown.checks, checks)?;
        let observations = selected("observations", &shown.observations, self.observations.iter())?;
        state.extend(present([
            // These two are filled in once their share of the room is known.
            ("files", (last.is_some() && shown.files).then_some(Value::Null)),
            ("diff", (last.is_some() && shown.diff != Selection::OFF).then_some(Value::Null)),
            ("contents", contents),
            ("checks", checks.map(|all| all.into_iter().map(|(_, it)| it.clone()).collect())),
            (
                "observations",
                observations
                    .map(|all| all.into_iter().map(|(name, it)| (name, it.clone())).collect()),
            ),
        ]));
        let captures = selected("artifacts", artifacts, self.captures.iter())?.unwrap_or_default();
        Ok(Exhibit {
            state: masked_fields(state, redactor),
            globs: Globs::new(if let Selection::Listed(globs) = &shown.diff {
                globs
            } else {
                &[]
            })?,
            diff: last.map(|turn| turn.diff.clone()).unwrap_or_default(),
            images: captures.iter().map(|(name, png)| Image::new(name, png)).collect(),
            artifacts: captures.iter().map(|(name, png)| artifact(name, png)).collect(),
        })
    }
}

fn turn_state(
    shown: &Shown,
    turn: Option<&Turn>,
    output: Option<Value>,
    redactor: &Redactor,
) -> Map<String, Value> {
    let entry =
        |event: &TranscriptEvent| transcript_entry(&event.kind, &shown.transcript, redactor);
    let transcript = turn.filter(|_| shown.transcript.0 != false);
    present([
        ("task", turn.filter(|_| shown.task).map(|turn| json!(turn.prompt))),
        ("output", output.or_else(|| Some(json!(turn?.text))).filter(|_| shown.output)),
        ("transcript", transcript.map(|turn| turn.events.iter().filter_map(entry).collect())),
    ])
}

fn transcript_entry(event: &EventKind, detail: &Transcript, redactor: &Redactor) -> Option<Value> {
    let (is_full, is_calls_only) = (detail.0 == "full", detail.0 == "tools");
    Some(match event {
        EventKind::Text { .. } | EventKind::Error { .. } if !is_calls_only => json!(event),
        EventKind::Reasoning { .. } if is_full => json!(event),
        EventKind::FileEdit { call, path, kind, .. } => {
            json!({ "type": "file-edit", "path": path, "kind": kind, "ok": call.ok })
        }
        EventKind::WebSearch { call, query, .. } => {
            json!({ "type": "web-search", "query": query, "ok": call.ok })
        }
        EventKind::WebFetch { call, url } => {
            json!({ "type": "web-fetch", "url": url, "ok": call.ok })
        }
        EventKind::Tool { call, tool, output } => {
            let mut entry =
                json!({ "type": "tool", "tool": tool, "input": call.input, "ok": call.ok });
            if is_full {
                entry["output"] = output.clone();
            } else if !is_calls_only {
                // Masked first, so that no cut leaves half of a secret.
                let text = text_of(&masked(output.clone(), redactor));
                entry["output"] = shortened(text.as_deref().unwrap_or("null"), SHORT_OUTPUT).into();
            }
            entry
        }
        _ => return None,
    })
}

fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

type Named<'a, T> = Vec<(&'a String, T)>;

/// Refuses a name that is not there, so that a misspelling cannot hide evidence.
fn selected<'a, T>(
    what: &str,
    selection: &Selection,
    entries: impl Iterator<Item = (&'a String, T)>,
) -> Result<Option<Named<'a, T>>, String> {
    let mut entries: Named<T> = entries.collect();
    if let Selection::Listed(wanted) = selection {
        let names: IndexSet<&str> = entries.iter().map(|(name, _)| name.as_str()).collect();
        if let Some(missing) = wanted.iter().find(|name| !names.contains(name.as_str())) {
            let fix = match names.is_empty() {
                true => "There are none.".into(),
                false => shortened(&suggest(missing, names), 400),
            };
            return Err(format!("`{what}` names '{missing}', which this attempt lacks. {fix}"));
        }
        entries.retain(|(name, _)| wanted.contains(name));
    }
    Ok((*selection != Selection::OFF).then_some(entries))
}

/// The names of fields too, since the agent chooses those of files and of a tool's input.
fn masked(value: Value, redactor: &Redactor) -> Value {
    match value {
        Value::String(text) => redactor.text(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| masked(item, redactor)).collect(),
        Value::Object(fields) => masked_fields(fields, redactor).into(),
        other => other,
    }
}

fn masked_fields(fields: Map<String, Value>, redactor: &Redactor) -> Map<String, Value> {
    let mask = |(name, it): (String, Value)| (redactor.text(&name).into(), masked(it, redactor));
    fields.into_iter().map(mask).collect()
}

fn capture_file(name: &str, png: &[u8]) -> Value {
    let (path, sha256) = (format!("artifacts/{name}.png"), base::digest::sha256(png));
    json!({ "path": path, "sha256": sha256, "bytes": png.len() })
}

fn artifact(name: &str, png: &[u8]) -> Value {
    let mut file = capture_file(name, png);
    file["name"] = name.into();
    file["mediaType"] = "image/png".into();
    file
}
