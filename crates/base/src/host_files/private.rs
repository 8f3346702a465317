//! The files that stay on the host when the folder around them is copied.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ignore::gitignore::Gitignore;

use super::{GitIndex, exclusions};

/// Keys, history and results, as in a `.gitignore`. A folder that is copied is often a project's root.
pub const PRIVATE: [&str; 18] = [
    ".git",
    ".reeval",
    "reeval-data",
    ".env",
    ".env.*",
    "!.env*.example",
    "!.env*.sample",
    "!.env*.template",
    "!.env*.dist",
    ".envrc",
    ".dev.vars",
    ".dev.vars.*",
    ".npmrc",
    ".pypirc",
    ".netrc",
    ".git-credentials",
    ".ssh",
    ".aws",
];

/// Nobody expects these in a copy.
const NOT_WORTH_NAMING: [&str; 2] = [".git", ".reeval"];
const MOST_NAMED: usize = 5;

static PATTERNS: LazyLock<Gitignore> =
    LazyLock::new(|| exclusions(PRIVATE).expect("the patterns are valid"));

pub struct PrivateFiles {
    dir: PathBuf,
    pub git: GitIndex,
}

impl PrivateFiles {
    pub fn of(dir: &Path) -> Self {
        Self { dir: dir.canonicalize().unwrap_or_else(|_| dir.into()), git: GitIndex::of(dir) }
    }

    /// Whether `path`, from the folder, stays behind. What git tracks is shared already. Blocks.
    pub fn holds(&self, path: &str) -> bool {
        is_listed(Path::new(path)) && !self.git.tracks(&self.dir.join(path))
    }

    /// Whether the link at `path` leads to something that stays behind. Blocks.
    pub fn holds_target_of(&self, path: &str) -> bool {
        self.dir.join(path).canonicalize().is_ok_and(|target| {
            // The folders that both are in say nothing about the target.
            let shared = self.dir.iter().zip(&target).take_while(|(ours, its)| ours == its).count();
            let rest: PathBuf = target.iter().skip(shared.max(1)).collect();
            rest.is_relative() && is_listed(&rest) && !self.git.tracks(&target)
        })
    }
}

fn is_listed(path: &Path) -> bool {
    path.iter().any(|name| PATTERNS.matched(name, false).is_ignore())
}

/// The first few of the paths that a copy leaves out, unless none is worth naming.
pub fn named(paths: &[String]) -> Option<String> {
    let is_news = |path: &&str| !path.split('/').any(|name| NOT_WORTH_NAMING.contains(&name));
    let paths: Vec<&str> = paths.iter().map(String::as_str).filter(is_news).collect();
    match paths.len() {
        0 => None,
        1..=MOST_NAMED => Some(paths.join(", ")),
        all => Some(format!("{} and {} more", paths[..MOST_NAMED].join(", "), all - MOST_NAMED)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_listed_at_any_depth_and_their_templates_are_not() {
        for path in [".env", "web/.env.local", ".env.production", ".aws/config", "a/.git/HEAD"] {
            assert!(is_listed(Path::new(path)), "{path}");
        }
        for path in [".env.example", ".env.local.sample", "env.js", ".gitignore", "a.env.ts"] {
            assert!(!is_listed(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn a_long_list_is_cut_and_gits_own_folder_is_no_news() {
        let named = |paths: &str| named(&paths.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(named(".git a/.reeval/"), None);
        assert_eq!(named(".git a b c d e f g").unwrap(), "a, b, c, d, e and 2 more");
    }
}
