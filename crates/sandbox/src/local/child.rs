//! The guest as a child of the runner, for the local and the fake sandbox.

use std::path::{Path, PathBuf};

use crate::{Launched, Place};
use base::errors::InfraError;
use base::host_env::HostEnv;

/// A fresh name in `parent`, or in the system's temporary folder. The guest makes the folder.
pub fn temporary_folder(env: &HostEnv, parent: Option<&Path>) -> Result<PathBuf, InfraError> {
    let parent = parent.unwrap_or_else(|| Path::new(env.get("TMPDIR").unwrap_or("/tmp")));
    let real = std::fs::create_dir_all(parent).and_then(|()| parent.canonicalize());
    let real = real.map_err(|error| {
        InfraError::permanent(format!("cannot put a sandbox in {}: {error}", parent.display()))
    })?;
    Ok(real.join(fresh_name()))
}

/// Short, because programs put sockets in its folder and a socket's path ends at about 100 bytes.
pub fn fresh_name() -> String {
    format!("reeval-{:012x}", rand::random::<u64>() >> 16)
}

#[cfg(not(unix))]
pub fn start_guest(_: &Path, _: &HostEnv, _: Place, _: PathBuf) -> Result<Launched, InfraError> {
    Err(InfraError::permanent("the local and fake sandboxes need Linux or macOS. Use docker()."))
}

#[cfg(unix)]
pub fn start_guest(
    guest: &Path,
    env: &HostEnv,
    place: Place,
    folder: PathBuf,
) -> Result<Launched, InfraError> {
    let (stream, child) = unix::start(guest, env, folder).map_err(|error| {
        let message = format!("cannot start the guest program {}: {error}", guest.display());
        match error.kind() {
            std::io::ErrorKind::NotFound | std::io::ErrorKind::PermissionDenied => {
                InfraError::permanent(format!("{message}. Reinstall reeval."))
            }
            _ => InfraError::transient(message),
        }
    })?;
    let (stream, driver) = (Box::new(stream), Box::new(child));
    Ok(Launched { stream, place, agent_dir: String::new(), driver })
}

#[cfg(unix)]
mod unix {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::process::Stdio;
    use std::time::Duration;

    use async_trait::async_trait;
    use tokio::io::AsyncReadExt;
    use tokio::net::UnixStream;
    use tokio::sync::Mutex;

    use super::{HostEnv, Path, PathBuf};
    use crate::Driver;

    /// What programs need to run at all. Everything else is up to `inheritEnv`.
    const PASSED_ON: [&str; 3] = ["PATH", "USER", "LANG"];
    /// How long the guest gets to clean up after itself.
    const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

    pub struct Child {
        process: Mutex<tokio::process::Child>,
        folder: PathBuf,
    }

    pub fn start(guest: &Path, env: &HostEnv, folder: PathBuf) -> io::Result<(UnixStream, Child)> {
        // A socket, unlike a pipe, cannot be opened again through /proc.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let ours = reeval_guest::channel::over_socket(ours)?;
        let theirs = OwnedFd::from(theirs);
        let process = tokio::process::Command::new(guest)
            .env_clear()
            .envs(PASSED_ON.iter().filter_map(|name| Some((name, env.get(name)?))))
            .envs(rustup_home(env).map(|folder| ("RUSTUP_HOME", folder)))
            .stdin(theirs.try_clone()?)
            .stdout(theirs)
            .stderr(Stdio::piped())
            // Ctrl-C is for the runner, which then ends its sandboxes in good order.
            .process_group(0)
            .spawn()?;
        Ok((ours, Child { process: Mutex::new(process), folder }))
    }

    /// Without it `cargo` looks for its toolchains in the attempt's empty home.
    fn rustup_home(env: &HostEnv) -> Option<PathBuf> {
        let default = || Some(Path::new(env.get("HOME")?).join(".rustup"));
        env.get("RUSTUP_HOME").map(Into::into).or_else(default).filter(|folder| folder.is_dir())
    }

    #[async_trait]
    impl Driver for Child {
        async fn last_words(&self) -> Option<String> {
            let mut process = self.process.lock().await;
            let mut said = Vec::new();
            process.stderr.take()?.take(2048).read_to_end(&mut said).await.ok()?;
            let said = String::from_utf8_lossy(&said).trim().to_owned();
            let status = process.wait().await.ok().filter(|status| !status.success());
            Some(said).filter(|said| !said.is_empty()).or(status.map(|status| status.to_string()))
        }

        async fn teardown(&self) {
            let mut process = self.process.lock().await;
            match tokio::time::timeout(EXIT_TIMEOUT, process.wait()).await {
                Ok(Ok(status)) if status.success() => {}
                _ => {
                    let _ = process.kill().await;
                    let folder = self.folder.clone();
                    let remove = move || reeval_guest::folder::remove(&folder);
                    if let Ok(Err(error)) = tokio::task::spawn_blocking(remove).await {
                        tracing::debug!("cannot remove {}: {error}", self.folder.display());
                    }
                }
            }
        }
    }
}
