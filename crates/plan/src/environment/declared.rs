//! The data that the builders `file`, `git`, `skill.*` and `plugin.*` return.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

use base::errors::{Problem, problem};
use base::shape;

/// A file on the host, read when an attempt starts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostFile {
    pub path: PathBuf,
    /// About the `directory()` that listed it.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// A workspace taken from one commit of a repository.
#[derive(Debug, Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "environment.ts", optional_fields)]
pub struct GitOptions {
    pub repo: String,
    /// A commit, tag or branch. Only a commit gives the same files on every run.
    pub r#ref: Option<String>,
    /// The directory of the repository that becomes the workspace.
    pub path: Option<String>,
    /// Adds a `.git` that holds these files as its only commit.
    pub init: Option<bool>,
    /// The name of the host variable that holds a token for an HTTP(S) repository.
    pub token: Option<String>,
}

#[derive(Debug, Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "environment.ts", optional_fields)]
pub struct SkillOptions {
    pub source: SkillOrigin,
    pub repo: Option<String>,
    pub spec: Option<String>,
    /// `owner/repo@skill`.
    pub id: Option<String>,
    /// A commit, tag or branch.
    pub r#ref: Option<String>,
    /// A commit, tag or branch of the registry skill's repository.
    pub version: Option<String>,
    /// The directory of one skill, or of several.
    pub path: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    /// The Markdown of `SKILL.md`, without frontmatter.
    pub content: Option<String>,
    /// More files of an inline skill, by path.
    #[ts(type = "Record<string, string | { kind: 'file', path: string }>", optional)]
    pub files: Option<BTreeMap<String, Value>>,
    /// The names of the skills to take.
    pub only: Option<Vec<String>>,
    /// Globs of files to leave out, in place of `DEFAULT_SKILL_EXCLUDE`.
    pub exclude: Option<Vec<String>>,
    pub placement: Option<Placement>,
}

#[derive(Debug, Clone, Copy, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "environment.ts")]
pub enum SkillOrigin {
    Local,
    Git,
    Npm,
    Registry,
    Inline,
}

/// Where a skill goes: the agent's own folder in its home, or the workspace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "environment.ts", rename = "SkillPlacement")]
pub enum Placement {
    #[default]
    Harness,
    Workspace,
}

#[derive(Debug, Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "environment.ts", optional_fields)]
pub struct PluginOptions {
    pub source: PluginOrigin,
    pub repo: Option<String>,
    pub spec: Option<String>,
    /// `name@source`.
    pub id: Option<String>,
    /// A commit, tag or branch.
    pub r#ref: Option<String>,
    /// The plugin's directory.
    pub path: Option<String>,
    /// The parts to load. Default all.
    pub only: Option<Vec<PluginPart>>,
    /// Commands that run once in the plugin's directory, in a cached image layer.
    #[ts(type = "string | string[] | { run: string | string[], cwd?: string }", optional)]
    pub build: Option<Value>,
}

#[derive(Debug, Clone, Copy, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "environment.ts")]
pub enum PluginOrigin {
    Local,
    Git,
    Npm,
    Marketplace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "environment.ts")]
pub enum PluginPart {
    Skills,
    Agents,
    Commands,
    Hooks,
    Mcp,
    Rules,
}

/// Reads the result of a builder of this `kind`. `usage` shows how one is written.
pub fn read_built<T: DeserializeOwned>(
    field: &str,
    value: &Value,
    kind: &str,
    usage: &str,
) -> Result<T, Problem> {
    let Some(mut options) = value.as_object().filter(|_| value["kind"] == kind).cloned() else {
        return Err(problem!("{field}: got {}. Use {usage}.", describe(value)));
    };
    options.shift_remove("kind");
    shape::read(field, &options.into())
}

pub fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(object) => match (object.get("kind"), object.get("type")) {
            (Some(Value::String(kind)), _) => format!("the result of {kind}()"),
            (_, Some(Value::String(what)))
                if object.contains_key("$handle") && what != "object" =>
            {
                format!("a {what}")
            }
            _ => "a plain object".into(),
        },
        other => other.to_string(),
    }
}

/// Refuses the keys that belong to another of a builder's sources.
pub fn keep_to(field: &str, value: &Value, allowed: &[&str]) -> Result<(), Problem> {
    let mut keys = value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    match keys.find(|key| !["kind", "source"].contains(key) && !allowed.contains(key)) {
        Some(key) => Err(problem!(
            "{field}.{key}: {}.{}() has no such option. {}",
            value["kind"].as_str().unwrap_or_default(),
            value["source"].as_str().unwrap_or_default(),
            shape::suggest(key, allowed.iter().copied())
        )),
        None => Ok(()),
    }
}

pub fn required(field: &str, key: &str, value: Option<String>) -> Result<String, Problem> {
    value
        .filter(|text| !text.trim().is_empty())
        .ok_or_else(|| problem!("{field}.{key}: is missing or empty. Give it as a string."))
}
