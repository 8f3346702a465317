//! The fake sandbox: a temporary folder and a guest that isolates nothing.

use std::path::Path;

use super::local::{start_guest, temporary_folder};
use super::{Launched, Place};
use base::errors::InfraError;
use base::host_env::HostEnv;

/// The sandbox's folder is made in `dir`, or in the system's temporary folder.
pub fn launch(guest: &Path, env: &HostEnv, dir: Option<&Path>) -> Result<Launched, InfraError> {
    let folder = temporary_folder(env, dir)?;
    start_guest(guest, env, Place::Fake { folder: folder.clone() }, folder)
}
