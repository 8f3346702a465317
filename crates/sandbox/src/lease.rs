//! Lets runs share a cached thing: one makes it, many use it, and none removes it while in use.
//!
//! The kernel releases a file lock when its holder dies, so a killed run blocks nobody. Lock files
//! are empty and never deleted, because two runs could then lock different files of one name.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base::errors::InfraError;

/// What no run has used for this long is removed.
pub const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const POLL: Duration = Duration::from_millis(50);

/// The locks of one cached thing.
pub struct Leases {
    using: PathBuf,
    making: PathBuf,
}

/// Held until it is dropped.
pub struct Lease(File);

impl Leases {
    pub fn new(dir: &Path, name: &str) -> Self {
        let file = |role| dir.join(".locks").join(format!("{name}.{role}"));
        Self { using: file("use"), making: file("make") }
    }

    /// Keeps the thing from being removed, and notes the time.
    pub async fn hold(&self) -> Result<Lease, InfraError> {
        let lease = wait(&self.using, File::try_lock_shared).await?;
        lease.0.set_modified(SystemTime::now()).map_err(|error| unusable(&self.using, error))?;
        Ok(lease)
    }

    /// Waits until no other run is making the thing.
    pub async fn make(&self) -> Result<Lease, InfraError> {
        wait(&self.making, File::try_lock).await
    }

    /// Keeps others from making the thing, if none is.
    pub fn if_unmade(&self) -> Option<Lease> {
        take(&self.making)
    }

    /// Keeps others from using the thing, if none is. A thing that has no lock file is not ours.
    pub fn if_unused(&self) -> Option<Lease> {
        take(&self.using)
    }
}

impl Lease {
    /// The time since a run last took hold.
    pub fn idle(&self) -> Duration {
        let used = self.0.metadata().and_then(|metadata| metadata.modified());
        used.ok().and_then(|used| used.elapsed().ok()).unwrap_or_default()
    }
}

fn take(path: &Path) -> Option<Lease> {
    let file = File::options().write(true).open(path).ok()?;
    file.try_lock().is_ok().then_some(Lease(file))
}

/// Polls, since a thread blocked on a lock could not be cancelled.
async fn wait(
    path: &Path,
    lock: fn(&File) -> Result<(), TryLockError>,
) -> Result<Lease, InfraError> {
    let open = async {
        tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await?;
        tokio::fs::File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .await
    };
    let file = open.await.map_err(|error| unusable(path, error))?.into_std().await;
    loop {
        match lock(&file) {
            Ok(()) => return Ok(Lease(file)),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(TryLockError::Error(error)) => return Err(unusable(path, error)),
        }
    }
}

pub fn unusable(path: &Path, error: io::Error) -> InfraError {
    InfraError::permanent(format!(
        "cannot use {}: {error}. Set REEVAL_CACHE_DIR to a folder that you can write to.",
        path.display()
    ))
}
