//! Removal of a sandbox's temporary folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Removes `folder` even where tools have left it read-only, as Go does its module cache.
pub fn remove(folder: &Path) -> io::Result<()> {
    let attempt = || match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    };
    attempt().or_else(|_| {
        #[cfg(unix)]
        unlock(folder);
        attempt()
    })
}

#[cfg(unix)]
fn unlock(folder: &Path) {
    use std::os::unix::fs::PermissionsExt;

    let mut waiting = vec![folder.to_owned()];
    while let Some(path) = waiting.pop() {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(&path, fs::Permissions::from_mode(0o700));
            waiting.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|e| e.path()));
        }
    }
}
