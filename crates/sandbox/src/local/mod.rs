//! The local sandbox: the guest as a child process, in namespaces where the system allows them.

mod child;
mod opened;
mod paths;

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;
use reeval_guest::protocol::{Isolation, Local};

pub(super) use self::child::{start_guest, temporary_folder};
pub use self::opened::OpenedPaths;
use super::{Launched, Place, Settings};
use base::errors::InfraError;

pub struct Options<'a> {
    /// The guest built for this machine.
    pub guest: PathBuf,
    pub settings: &'a Settings,
    pub opened: &'a OpenedPaths,
    pub agent_dir: Option<PathBuf>,
    pub cut_network: bool,
    /// Files of the project, which may lie outside its root.
    pub hidden: Vec<PathBuf>,
}

/// Why this machine cannot give a local sandbox namespaces, and so a network of its own.
pub fn unavailable() -> Option<String> {
    static CAUSE: Lazy<Option<String>> = Lazy::new(|| {
        #[cfg(target_os = "linux")]
        return reeval_guest::namespaces::probe().err();
        #[cfg(not(target_os = "linux"))]
        Some(format!("{} has no network namespaces", std::env::consts::OS))
    });
    CAUSE.clone()
}

pub fn launch(options: Options) -> Result<Launched, InfraError> {
    let env = &options.settings.env;
    let folder = temporary_folder(env, None)?;
    let isolation = match unavailable() {
        Some(cause) if options.cut_network => {
            let message = format!("the local sandbox cannot cut its network here: {cause}");
            return Err(InfraError::permanent(message));
        }
        Some(_) => None,
        None => Some(isolation(&options, &folder)),
    };
    let place = Place::Local(Local { folder: folder.clone(), isolation });
    let agent_dir = options.agent_dir.unwrap_or_default().to_string_lossy().into_owned();
    Ok(Launched { agent_dir, ..start_guest(&options.guest, env, place, folder)? })
}

fn isolation(options: &Options, folder: &Path) -> Isolation {
    let Settings { root, env, .. } = options.settings;
    // The cache has the history of each git() source, and other attempts lie beside this one.
    let mut around = vec![options.settings.cache_dir()];
    around.extend(folder.parent().map(Into::into));
    around.extend(paths::repositories(root));
    // The loader keeps the compiled evals here, and the rest of `node_modules` stays in view.
    around.extend(root.ancestors().map(|folder| folder.join("node_modules/.cache/reeval")));
    around.extend(options.hidden.iter().cloned());
    // A home that is a repository of dotfiles also holds the user's programs.
    let home = env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
    around.retain(|folder| !home.as_ref().is_some_and(|home| home.starts_with(folder)));

    let mut hidden = [vec![root.clone()], around, paths::private(env)].concat();
    hidden.retain(|path| path.is_absolute() && path.parent().is_some());
    let OpenedPaths { mut read, write } = options.opened.clone();
    read.extend(options.agent_dir.clone());
    let kept = paths::programs(root, env.get("PATH").unwrap_or_default());
    Isolation { cut_network: options.cut_network, hidden, kept, read, write }
}
