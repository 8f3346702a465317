//! `read` and `write`: the paths that an author opens to a local sandbox.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use base::host_env::HostEnv;

/// Files and folders of this machine. Each is absolute, relative, or starts with `~/`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(default, deny_unknown_fields)]
#[ts(export_to = "sandbox.ts")]
pub struct OpenedPaths {
    /// In view, even where the local sandbox would hide them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[ts(optional, as = "Option<_>")]
    pub read: Vec<PathBuf>,
    /// In view, and writable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[ts(optional, as = "Option<_>")]
    pub write: Vec<PathBuf>,
}

impl OpenedPaths {
    /// Relative paths start at `folder`.
    pub fn relative_to(&self, folder: &Path) -> Self {
        self.map(|path| if path.starts_with("~") { path.into() } else { folder.join(path) })
    }

    /// These and `more`, with the user's home for each `~`.
    pub fn joined(&self, more: &Self, env: &HostEnv) -> Self {
        let read = [&self.read[..], &more.read].concat();
        let write = [&self.write[..], &more.write].concat();
        Self { read, write }.map(|path| match (path.strip_prefix("~"), env.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => path.into(),
        })
    }

    pub fn refusals(&self) -> Vec<String> {
        let refusal = |key: &str, path: &PathBuf| {
            let why = match path.canonicalize() {
                Err(error) => format!("{error}. Create it, or remove it from the list"),
                Ok(real) if real.parent().is_none() => "name the folders in it instead".into(),
                Ok(_) => return None,
            };
            Some(format!("the local sandbox's `{key}` cannot open {}: {why}.", path.display()))
        };
        let read = self.read.iter().filter_map(|path| refusal("read", path));
        read.chain(self.write.iter().filter_map(|path| refusal("write", path))).collect()
    }

    fn map(&self, change: impl Fn(&Path) -> PathBuf) -> Self {
        let each = |paths: &[PathBuf]| paths.iter().map(|path| change(path)).collect();
        Self { read: each(&self.read), write: each(&self.write) }
    }
}
