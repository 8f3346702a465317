//! What changed in the workspace. The guest keeps the baseline and does the comparing.

use reeval_guest::protocol::Request;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::Sandbox;
use super::link::SMALL;
use crate::errors::InfraError;

/// Room for the guest's longest patch with every byte escaped, and its lists of paths.
const LISTING_LIMIT: usize = 192 << 20;

/// The workspace against its snapshot, less what `.gitignore` files leave out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export, export_to = "diff.ts")]
pub struct Diff {
    /// In git's format.
    pub patch: String,
    pub files: Vec<DiffFile>,
    /// Paths that differ from the previous diff, those changed back included.
    pub changed_since_last: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, TS)]
#[ts(export, export_to = "diff.ts")]
pub struct DiffFile {
    pub path: String,
    pub status: DiffStatus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export, export_to = "diff.ts")]
pub enum DiffStatus {
    Added,
    Modified,
    Deleted,
}

impl Sandbox {
    /// Makes the workspace as it now is the baseline of every later diff.
    pub async fn snapshot(&self) -> Result<(), InfraError> {
        self.link.ask(&Request::Snapshot, SMALL).await
    }

    pub async fn diff(&self) -> Result<Diff, InfraError> {
        self.link.ask(&Request::Diff, LISTING_LIMIT).await
    }

    /// The workspace's files, sorted, less what `.gitignore` files leave out.
    pub async fn list_files(&self) -> Result<Vec<String>, InfraError> {
        self.link.ask(&Request::ListFiles, LISTING_LIMIT).await
    }
}
