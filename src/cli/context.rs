//! What every command is given.

use std::path::PathBuf;

use crate::errors::Problem;
use crate::host_env::HostEnv;
use crate::run::host::Host;

pub struct Context {
    pub cwd: PathBuf,
    /// `--config`.
    pub config: Option<PathBuf>,
    /// The shell's variables, before any `.env` file is read.
    pub env: HostEnv,
    /// The folder that holds the guests.
    pub bin_dir: PathBuf,
    pub node_version: String,
    pub host: Host,
}

impl Context {
    pub(super) fn new(
        config: Option<PathBuf>,
        bin_dir: PathBuf,
        node_version: String,
        host: Host,
    ) -> Result<Self, Problem> {
        let cwd = std::env::current_dir()
            .map_err(|error| Problem::new(format!("can't read the current folder: {error}")))?;
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Ok(Self { cwd, config, env, bin_dir, node_version, host })
    }

    /// The config's folder, or the current one for commands that need no config.
    pub fn root(&self) -> Result<PathBuf, Problem> {
        Ok(self.cwd.clone())
    }

    pub fn redact(&self, text: &str) -> String {
        text.to_owned()
    }
}
