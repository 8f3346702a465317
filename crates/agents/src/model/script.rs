//! Scripts: what a fake agent does, or what a scripted model tells a real one to do.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use base::errors::{Problem, problem};
use base::shape;

/// One thing that the agent does. A step has exactly one key.
#[derive(Debug, Clone, PartialEq, Serialize, serde::Deserialize, ts_rs::TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "harness.ts")]
pub enum Step {
    /// Runs a shell command.
    Exec(String),
    /// Writes files, by workspace-relative or `~/` path.
    Write(#[ts(type = "Record<string, string>")] IndexMap<String, String>),
    /// The turn's final message.
    Reply(String),
    /// Calls `'server/tool'` with no arguments.
    Mcp(String),
    /// Ends the turn with this error.
    Error(String),
    /// Searches the web.
    Search(String),
    /// Fetches a URL.
    Fetch(String),
    /// The provider answers with this HTTP status, once.
    Status(u16),
}

impl Step {
    pub fn key(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Write(_) => "write",
            Self::Reply(_) => "reply",
            Self::Mcp(_) => "mcp",
            Self::Error(_) => "error",
            Self::Search(_) => "search",
            Self::Fetch(_) => "fetch",
            Self::Status(_) => "status",
        }
    }

    fn parse(field: &str, value: &Value) -> Result<Self, Problem> {
        if value.as_object().is_none_or(|keys| keys.len() != 1) {
            return Err(problem!(
                "{field}: a step is an object with exactly one key, such as {{ exec: 'ls' }}. \
                 Give each action a step of its own."
            ));
        }
        let step = shape::read(field, value)
            .map_err(|it| Problem::new(it.message.replace("unknown value", "unknown key")))?;
        match &step {
            Self::Status(status) if !(400..600).contains(status) => {
                Err(problem!("{field}.status: {status} is not an error status. Use 400 to 599."))
            }
            Self::Mcp(target) if target.split('/').filter(|part| !part.is_empty()).count() < 2 => {
                Err(problem!("{field}.mcp: \"{target}\" names no tool. Write 'server/tool'."))
            }
            Self::Write(files) => {
                check_paths(&format!("{field}.write"), files).map(|()| step.clone())
            }
            _ => Ok(step),
        }
    }
}

/// Refuses a path that would leave the workspace or the home folder.
pub fn check_paths(field: &str, files: &IndexMap<String, String>) -> Result<(), Problem> {
    let bad = |path: &&String| {
        path.contains('\\') || path.split('/').any(|part| matches!(part, "" | "..")) || *path == "."
    };
    match files.keys().find(bad) {
        Some(path) => Err(problem!(
            "{field}: \"{path}\" is not a file in the sandbox. Use a workspace-relative or ~/ path, \
             with forward slashes and no \"..\"."
        )),
        None => Ok(()),
    }
}

/// A list of steps for each `send`. The last list repeats.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Script(Vec<Vec<Step>>);

impl Script {
    pub fn parse(value: &Value) -> Result<Self, Vec<Problem>> {
        let Some(turns) = value.as_array().filter(|turns| turns.iter().all(Value::is_array)) else {
            return Err(vec![
                "script: expected a list of steps for each send, such as [[{ exec: 'ls' }]]."
                    .into(),
            ]);
        };
        let mut errors = Vec::new();
        let mut parse_turn = |(turn, steps): (usize, &Value)| -> Vec<Step> {
            let steps = steps.as_array().into_iter().flatten().enumerate();
            steps
                .map(|(index, step)| Step::parse(&format!("script[{turn}][{index}]"), step))
                .filter_map(|step| step.map_err(|error| errors.push(error)).ok())
                .collect()
        };
        let turns = turns.iter().enumerate().map(&mut parse_turn).collect();
        if errors.is_empty() { Ok(Self(turns)) } else { Err(errors) }
    }

    pub fn turn(&self, turn: u32) -> &[Step] {
        self.0.get(turn as usize).or(self.0.last()).map_or(&[], Vec::as_slice)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.0.iter().flatten()
    }
}
