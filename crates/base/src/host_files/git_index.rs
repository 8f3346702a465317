//! What git tracks. Git is asked only when there is a question, and once a repository.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

use super::relative_to;

/// A git hook sets these, and they would point every command at the hook's own repository.
pub const REPOSITORY_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
];

type Modes = BTreeMap<PathBuf, u32>;

/// Its methods follow links, and block. Without git or a repository, nothing is tracked.
#[derive(Default)]
pub struct GitIndex {
    /// Listed by itself, since the repository around it may be large.
    folder: Option<PathBuf>,
    listings: Mutex<HashMap<PathBuf, Modes>>,
}

impl GitIndex {
    /// For questions that are mostly about one folder.
    pub fn of(folder: &Path) -> Self {
        Self { folder: folder.canonicalize().ok(), ..Self::default() }
    }

    /// Whether it tracks this file, or any in this folder.
    pub fn tracks(&self, path: &Path) -> bool {
        !self.files_at(path).is_empty()
    }

    /// The tracked files in a folder, by their paths from it. A tracked file gives an empty path.
    pub fn files_at(&self, path: &Path) -> Vec<String> {
        let found = self.look_up(path, |modes, path| {
            let from_there = modes.range(path.to_owned()..).map(|(file, _)| file);
            let inside = from_there.take_while(|file| file.starts_with(path));
            Some(inside.map(|file| relative_to(path, file)).collect())
        });
        found.unwrap_or_default()
    }

    pub fn mode(&self, file: &Path) -> Option<u32> {
        self.look_up(file, |modes, file| modes.get(file).copied())
    }

    fn look_up<T>(&self, path: &Path, find: impl Fn(&Modes, &Path) -> Option<T>) -> Option<T> {
        let real = path.canonicalize().ok()?;
        let is_listed =
            |dir: &&Path| self.folder.as_deref() == Some(dir) || dir.join(".git").exists();
        let dir = real.ancestors().skip(1).find(is_listed)?;
        let mut listings = self.listings.lock();
        let modes = listings.entry(dir.to_owned()).or_insert_with(|| list(dir));
        find(modes, real.strip_prefix(dir).ok()?)
    }
}

pub(super) fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(dir);
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    git
}

fn list(dir: &Path) -> Modes {
    let output = git(dir).args(["ls-files", "--stage", "-z"]).output();
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    let entry = |line: &str| {
        let (about, path) = line.split_once('\t')?;
        Some((path.into(), u32::from_str_radix(about.split(' ').next()?, 8).ok()?))
    };
    String::from_utf8_lossy(&printed).split('\0').filter_map(entry).collect()
}
