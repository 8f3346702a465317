//! The local sandbox: the guest as a child process, in namespaces where the system allows them.

mod child;

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;
use reeval_guest::protocol::{Isolation, Local};

pub(super) use self::child::{start_guest, temporary_folder};
use super::{Launched, Place};
use crate::errors::InfraError;
use crate::host_env::HostEnv;

/// Hidden wherever they exist: they hold the sockets of engines, key agents and the desktop.
const RUNTIME_FOLDERS: [&str; 3] = ["/run", "/var/run", "/tmp/.X11-unix"];
/// Variables that name such a folder or socket.
const RUNTIME_VARIABLES: [&str; 4] =
    ["XDG_RUNTIME_DIR", "DOCKER_HOST", "CONTAINER_HOST", "SSH_AUTH_SOCK"];
/// Where engines keep their sockets beneath the user's home.
const ENGINE_SOCKETS: [&str; 6] = [
    ".docker/run",
    ".docker/desktop",
    ".colima",
    ".config/colima",
    ".rd/docker.sock",
    ".local/share/containers/podman/machine",
];

#[derive(Default)]
pub struct Options {
    /// The guest built for this machine.
    pub guest: PathBuf,
    pub env: HostEnv,
    pub agent_dir: Option<PathBuf>,
    pub cut_network: bool,
    /// The `.env` files that were loaded.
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
    let Options { guest, env, agent_dir, cut_network, mut hidden } = options;
    let folder = temporary_folder(&env, None)?;
    let isolation = match unavailable() {
        Some(cause) if cut_network => {
            let message = format!("the local sandbox cannot cut its network here: {cause}");
            return Err(InfraError::permanent(message));
        }
        Some(_) => None,
        None => {
            hidden.extend(runtime_paths(&env));
            Some(Isolation { cut_network, hidden, kept: agent_dir.iter().cloned().collect() })
        }
    };
    let place = Place::Local(Local { folder: folder.clone(), isolation });
    let agent_dir = agent_dir.unwrap_or_default().to_string_lossy().into_owned();
    Ok(Launched { agent_dir, ..start_guest(&guest, &env, place, folder)? })
}

fn runtime_paths(env: &HostEnv) -> Vec<PathBuf> {
    let named = RUNTIME_VARIABLES.iter().filter_map(|name| env.get(name));
    let named = named.map(|value| value.strip_prefix("unix://").unwrap_or(value));
    let in_home = env.get("HOME").map(|home| ENGINE_SOCKETS.map(|path| Path::new(home).join(path)));
    (RUNTIME_FOLDERS.into_iter().chain(named).map(PathBuf::from))
        .chain(in_home.into_iter().flatten())
        .filter(|path| path.is_absolute())
        .collect()
}
