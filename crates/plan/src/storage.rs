//! What the config says about stored runs. Commands that plan nothing read only this much of it, so
//! a mistake elsewhere does not stop them.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::discover::history_dir;
use super::options::RecordMode;
use base::errors::Problem;
use base::host_env::HostEnv;
use base::shape;
use record::Artifacts;

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Absolute.
    pub dir: PathBuf,
    pub artifacts: Artifacts,
}

impl History {
    pub(super) fn new(root: &Path, config: &Value, artifacts: Option<Artifacts>) -> Self {
        Self { dir: history_dir(root, config), artifacts: artifacts.unwrap_or_default() }
    }
}

/// The default is for a project with no config.
#[derive(Default)]
pub struct Storage {
    pub history: History,
    config: Value,
}

impl Storage {
    pub fn read(root: &Path, config: Value) -> Result<Self, Problem> {
        let artifacts = shape::read("history.artifacts", &config["history"]["artifacts"])?;
        Ok(Self { history: History::new(root, &config, artifacts), config })
    }

    /// The `record` that applies to joining shards that ran under `profile`. `REEVAL_PROFILE` beats
    /// that profile, and `defaultProfile` stands in for it.
    pub fn record_mode(&self, profile: Option<&str>, env: &HostEnv) -> Result<RecordMode, Problem> {
        let config = &self.config;
        let default = config["defaultProfile"][if env.in_ci() { "ci" } else { "local" }].as_str();
        let name = env.get("REEVAL_PROFILE").or(profile).or(default).unwrap_or_default();
        let of_profile: Option<RecordMode> =
            shape::read(&format!("profiles.{name}.record"), &config["profiles"][name]["record"])?;
        Ok(of_profile.or(shape::read("record", &config["record"])?).unwrap_or_default())
    }
}
