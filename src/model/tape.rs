//! An attempt's model responses, saved so that `--replay` can answer with them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tape {
    /// The sandbox's folders, which tool calls name and which differ between local runs.
    pub workspace: String,
    pub home: String,
    pub responses: Vec<Saved>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Saved {
    /// `POST api.example.com/v1/messages`.
    pub endpoint: String,
    /// A call that offered no tools, such as for a title. These race with the conversation's.
    pub aside: bool,
    pub content_type: String,
    pub body: String,
}
