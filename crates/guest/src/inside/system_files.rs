//! Changing files under `/etc` for the sandbox alone.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::Reply;

use super::{Cannot, os};

pub enum SystemFiles {
    /// A container's files are its own.
    InPlace,
    /// The host's files are covered by copies, in a mount namespace. Missing ones stay missing.
    Overlaid {
        copies: PathBuf,
    },
    Untouched,
}

impl SystemFiles {
    pub fn replace(&self, path: impl AsRef<Path>, content: &str) -> Reply<()> {
        let path = path.as_ref();
        match self {
            Self::InPlace => overwrite(path, content),
            Self::Overlaid { copies } if path.exists() => {
                let copy = copies.join(path.to_string_lossy().replace('/', "_"));
                fs::write(&copy, content).and_then(|()| os::cover(path, &copy))
            }
            Self::Overlaid { .. } | Self::Untouched => Ok(()),
        }
        .cannot(format_args!("replace {}", path.display()))
    }

    pub fn add_user(&self, name: &str, uid: u32, gid: u32, home: &Path) -> Reply<()> {
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        self.add_entry(
            "/etc/passwd",
            &format!("{name}:x:{uid}:{gid}::{}:{shell}", home.display()),
        )?;
        let groups = read("/etc/group");
        if !groups.lines().any(|group| id_of(group) == Some(&gid.to_string())) {
            self.add_entry("/etc/group", &format!("{name}:x:{gid}:"))?;
        }
        Ok(())
    }

    /// Puts `entry` in place of any line with the same name or number.
    fn add_entry(&self, path: &str, entry: &str) -> Reply<()> {
        let old = read(path);
        if old.lines().any(|line| line == entry) {
            return Ok(());
        }
        let name_of = |line: &'_ str| line.split(':').next().map(str::to_owned);
        let others = old
            .lines()
            .filter(|line| id_of(line) != id_of(entry) && name_of(line) != name_of(entry));
        let new: String = others.chain([entry]).flat_map(|line| [line, "\n"]).collect();
        self.replace(path, &new)
    }
}

/// A file's text, which is empty if it cannot be read.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn id_of(entry: &str) -> Option<&str> {
    entry.split(':').nth(2)
}

fn overwrite(path: &Path, content: &str) -> io::Result<()> {
    if !path.exists() {
        // It may be a link to nothing.
        let _ = fs::remove_file(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
    }
    fs::write(path, content)
}
