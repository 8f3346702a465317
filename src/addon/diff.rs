//! A turn's diff stays in the core, and JavaScript takes only what it reads.

use std::sync::Arc;

use napi::bindgen_prelude::ObjectFinalize;
use napi::{Env, Error, Result};
use napi_derive::napi;

use run::dispatch;
use sandbox::diff::Diff;

/// A turn's diff, for as long as something refers to it.
#[napi(custom_finalize)]
pub struct TurnDiff {
    diff: Arc<Diff>,
}

#[napi]
impl TurnDiff {
    /// In git's format.
    #[napi]
    pub fn patch(&self) -> Result<String> {
        self.diff.patch().map_err(reason)
    }

    /// Each `DiffFile`, as JSON.
    #[napi]
    pub fn files(&self) -> Result<String> {
        let files: Vec<_> = self.diff.files().map(|file| &file.file).collect();
        serde_json::to_string(&files).map_err(reason)
    }
}

impl ObjectFinalize for TurnDiff {
    fn finalize(self, env: Env) -> Result<()> {
        env.adjust_external_memory(-(self.diff.weight() as i64)).map(drop)
    }
}

/// The diff that `send` answered with this number for. Null once the attempt is over.
#[napi]
pub fn turn_diff(env: Env, attempt: u32, number: u32) -> Result<Option<TurnDiff>> {
    let Some(diff) = dispatch::turn_diff(&super::ATTEMPTS, attempt, number as usize) else {
        return Ok(None);
    };
    // The collector would otherwise see no reason to hurry.
    env.adjust_external_memory(diff.weight() as i64)?;
    Ok(Some(TurnDiff { diff }))
}

fn reason(error: impl ToString) -> Error {
    Error::from_reason(error.to_string())
}
