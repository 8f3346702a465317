//! What an attempt was given, as the record keeps it.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(default)]
#[ts(export_to = "run.ts")]
pub struct Hash {
    pub path: String,
    pub sha256: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(default)]
#[ts(export_to = "run.ts", rename = "ContentsSummary")]
pub struct Summary {
    /// The name of each local one, and the source of the others.
    pub skills: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[ts(as = "Option<_>", optional)]
    pub plugins: Vec<String>,
    pub files: Vec<Hash>,
    /// The SHA-256 of the rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub rules: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub workspace: Option<String>,
}

/// An image that attempts ran in, as the record keeps it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "run.ts")]
pub struct ImageInfo {
    #[serde(rename = "ref")]
    pub reference: String,
    pub id: String,
    /// The agent's name and version.
    pub agent_cli: Option<String>,
    /// The image that reeval's layers were added to.
    pub base: String,
    pub install: Vec<String>,
    /// Relative to the project root, where it is inside it.
    pub dockerfile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub from: Option<String>,
    /// Those of `base`.
    pub repo_digests: Vec<String>,
}
