//! Lists the files of a folder that a copy takes.

use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::Gitignore;
use ignore::{DirEntry, Match, WalkBuilder};
use parking_lot::Mutex;

use super::{PrivateFiles, relative_to};
use crate::errors::{Problem, problem};

/// Paths from the folder, in order. That of a folder ends with a slash.
#[derive(Debug, Default)]
pub struct Walked {
    pub files: Vec<String>,
    pub excluded: Vec<String>,
    pub private: Vec<String>,
}

impl Walked {
    /// Follows links, and enters nothing that is excluded or private. A `!` pattern of `excluded`
    /// lets a private file through. Blocks.
    pub fn read(dir: &Path, excluded: &Gitignore) -> Result<Self, Problem> {
        let walked = Arc::new(Mutex::new(Self::default()));
        let is_taken = {
            let (dir, excluded, walked) = (dir.to_owned(), excluded.clone(), walked.clone());
            let private = PrivateFiles::of(&dir);
            move |entry: &DirEntry| {
                let path = relative_to(&dir, entry.path());
                let is_dir = entry.file_type().is_some_and(|it| it.is_dir());
                let is_private = || {
                    private.holds(&path)
                        || entry.path_is_symlink() && private.holds_target_of(&path)
                };
                let is_let_through = || {
                    let mut folders = Path::new(&path).ancestors().skip(1);
                    folders.any(|it| {
                        excluded.matched(it, true).is_whitelist()
                            && private.holds(&it.to_string_lossy())
                    })
                };
                let mut walked = walked.lock();
                let list = match excluded.matched(&path, is_dir) {
                    Match::Ignore(_) => &mut walked.excluded,
                    Match::None if is_private() && !is_let_through() => &mut walked.private,
                    _ => return true,
                };
                list.push(if is_dir { format!("{path}/") } else { path });
                false
            }
        };
        let mut walk = WalkBuilder::new(dir);
        walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
        for entry in walk.filter_entry(is_taken).build() {
            match entry {
                Ok(file) if file.file_type().is_some_and(|it| it.is_file()) => {
                    walked.lock().files.push(relative_to(dir, file.path()));
                }
                Ok(_) => {}
                // A link is followed before it is filtered.
                Err(error) => match explain(&error) {
                    (Some(link), _)
                        if excluded.matched(relative_to(dir, link), true).is_ignore() => {}
                    (_, why) => return Err(why),
                },
            }
        }
        Ok(std::mem::take(&mut *walked.lock()))
    }
}

/// The link at fault, if it is one, and what is wrong.
fn explain(error: &ignore::Error) -> (Option<&Path>, Problem) {
    match error {
        ignore::Error::WithDepth { err, .. } => explain(err),
        ignore::Error::Loop { ancestor, child } => (
            Some(child),
            problem!("the link {} leads back to {}", child.display(), ancestor.display()),
        ),
        ignore::Error::WithPath { path, .. } if path.is_symlink() && !path.exists() => {
            (Some(path), problem!("{} is a broken link", path.display()))
        }
        other => (None, problem!("can't read {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::super::exclusions;
    use super::super::testing::{folder, track};
    use super::*;

    fn walk(dir: &Path, excluded: &[&str]) -> Walked {
        Walked::read(dir, &exclusions(excluded.iter().copied()).unwrap()).unwrap()
    }

    #[test]
    fn a_private_file_stays_unless_git_tracks_it_or_a_pattern_keeps_it() {
        let names = [
            "app/.env",
            "app/.env.local",
            "app/.aws/config",
            "app/.aws/credentials",
            "app/.ssh/id",
            "app/nested/.env",
            "app/web/.env.local",
        ];
        let repo = folder(&names.map(|name| (name, "")));
        let app = repo.path().join("app");
        assert_eq!(walk(&app, &[]).files, [""; 0]);

        track(repo.path(), &["app/.env", "app/.aws/config"]);
        track(&app.join("nested"), &[".env"]);
        let Walked { files, private, .. } = walk(&app, &[]);
        assert_eq!(files, [".aws/config", ".env", "nested/.env"]);
        let left = [".aws/credentials", ".env.local", ".ssh/", "nested/.git/", "web/.env.local"];
        assert_eq!(private, left);

        let kept = walk(&app, &["!/.env.local", "!.ssh/", "!web/", "nested/"]).files;
        assert_eq!(kept, [".aws/config", ".env", ".env.local", ".ssh/id"]);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_is_as_private_as_what_it_leads_to() {
        let repo = folder(&[(".env.local", ""), (".env.test", ""), ("app/a", "")]);
        let links = [
            (".env", "../.env.local"),
            ("settings", "../.env.local"),
            ("shared", "../.env.test"),
            ("node_modules", "gone"),
            ("self", "."),
        ];
        for (link, target) in links {
            std::os::unix::fs::symlink(target, repo.path().join("app").join(link)).unwrap();
        }
        track(repo.path(), &["app", ".env.test"]);
        let walked = walk(&repo.path().join("app"), &["node_modules/", "self"]);
        assert_eq!(walked.files, ["a", "shared"]);
        assert_eq!(walked.private, [".env", "settings"]);
    }
}
