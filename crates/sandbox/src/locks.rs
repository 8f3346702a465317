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
pub struct Locks {
    using: PathBuf,
    making: PathBuf,
}

/// Held until it is dropped.
pub struct FileLock(File);

impl Locks {
    pub fn new(dir: &Path, name: &str) -> Self {
        let file = |role| dir.join(".locks").join(format!("{name}.{role}"));
        Self { using: file("use"), making: file("make") }
    }

    /// Keeps the thing from being removed, and notes the time.
    pub async fn hold(&self) -> Result<FileLock, InfraError> {
        let lock = wait(&self.using, File::try_lock_shared).await?;
        lock.0.set_modified(SystemTime::now()).map_err(|error| unusable(&self.using, error))?;
        Ok(lock)
    }

    /// Waits until no other run is making the thing.
    pub async fn make(&self) -> Result<FileLock, InfraError> {
        wait(&self.making, File::try_lock).await
    }

    /// Keeps others from making the thing, if none is.
    pub fn if_unmade(&self) -> Option<FileLock> {
        take(&self.making)
    }

    /// Keeps others from using the thing, if none is. A thing that has no lock file is not ours.
    pub fn if_unused(&self) -> Option<FileLock> {
        take(&self.using)
    }
}

impl FileLock {
    /// The time since a run last took hold.
    pub fn idle(&self) -> Duration {
        let used = self.0.metadata().and_then(|metadata| metadata.modified());
        used.ok().and_then(|used| used.elapsed().ok()).unwrap_or_default()
    }
}

fn take(path: &Path) -> Option<FileLock> {
    let file = File::options().write(true).open(path).ok()?;
    file.try_lock().is_ok().then_some(FileLock(file))
}

/// Polls, since a thread blocked on a lock could not be cancelled.
async fn wait(
    path: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
) -> Result<FileLock, InfraError> {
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
        match try_lock(&file) {
            Ok(()) => return Ok(FileLock(file)),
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
