//! How the commands that read runs find them.

use std::path::PathBuf;

use super::{Context, Failure};
use base::errors::{InfraError, Problem};
use base::host_env::HostEnv;
use plan::Storage;
use record::{Store, Stored, report};

/// A project's runs, with what its config, if it has one, says about them.
pub(super) struct Archive {
    pub store: Store,
    pub env: HostEnv,
    pub storage: Storage,
}

impl Archive {
    pub async fn open(command: &str, cx: &Context) -> Result<Self, Problem> {
        let store = Store::new(cx.root()?);
        if plan::find_config(&cx.cwd, cx.config.as_deref()).is_err() {
            return Ok(Self { store, env: cx.env.clone(), storage: Storage::default() });
        }
        let project = cx.load(command, None).await?;
        let file = project.config_file.file_name().unwrap_or_default().to_string_lossy();
        let storage = Storage::read(&project.root, project.config)
            .map_err(|problem| Problem::in_file(file, problem.message))?;
        let store = store.with_history(storage.history.dir.clone());
        Ok(Self { store, env: project.env, storage })
    }

    pub fn find(&self, reference: &str, cx: &Context) -> Result<Stored, Problem> {
        let mut warnings = Vec::new();
        let found = self.store.find(&from_cwd(reference, cx), &mut warnings);
        report::warn(&warnings);
        found
    }
}

/// The project's root, and its run. It loads the config, and so runs the user's code, only if the
/// run is in none of the usual places.
pub(super) async fn find(
    reference: &str,
    command: &str,
    cx: &Context,
) -> Result<(PathBuf, Stored), Problem> {
    let (root, mut warnings) = (cx.root()?, Vec::new());
    let found = Store::new(&root).find(&from_cwd(reference, cx), &mut warnings);
    if found.is_err()
        && let Ok(archive) = Archive::open(command, cx).await
    {
        return Ok((root, archive.find(reference, cx)?));
    }
    report::warn(&warnings);
    Ok((root, found?))
}

/// A record's file is named from the current folder, like any other argument.
pub(super) fn from_cwd(reference: &str, cx: &Context) -> String {
    match Store::is_file(reference) {
        true => cx.cwd.join(reference).to_string_lossy().into_owned(),
        false => reference.to_owned(),
    }
}

pub(super) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("a record is plain data") + "\n"
}

pub(super) fn broke(error: std::io::Error) -> Failure {
    InfraError::permanent(error.to_string()).into()
}
