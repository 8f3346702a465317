//! The names that become paths on the server. None that passes can lead out of its folder, and
//! no two projects or runs share a folder where letter case is ignored.

use std::sync::LazyLock;

use regex::Regex;

use crate::is_plain;
use crate::transfer::REPORTS;
use base::digest::sha256;

const LONGEST_PROJECT: usize = 100;
const LONGEST_PATH: usize = 512;
const LONGEST_SEGMENT: usize = 255;
const MOST_SEGMENTS: usize = 8;
const FORBIDDEN: &[char] = if cfg!(windows) { &['\\', '\0', ':'] } else { &['\\', '\0'] };

fn is_word(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || punctuation.contains(c))
}

pub fn is_project(name: &str) -> bool {
    name.len() <= LONGEST_PROJECT
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        // Windows drops a last dot.
        && !name.ends_with('.')
        && is_word(name, "._-")
}

pub fn is_run_id(id: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^\d{8}T\d{6}Z_[a-z0-9]{1,7}_[a-z0-9-]{0,24}_[a-z0-9]{4}$")
            .expect("the pattern is fixed")
    });
    SHAPE.is_match(id)
}

/// Whether a run may have a file there: one of its reports, its patch, or one under an eval's slug.
pub fn is_file_path(path: &str) -> bool {
    let Some((slug, _)) = path.split_once('/') else {
        return REPORTS.contains(&path) || path == "worktree.patch";
    };
    let is_name = |segment: &str| {
        (1..=LONGEST_SEGMENT).contains(&segment.len())
            && !segment.trim_end_matches(['.', ' ']).is_empty()
            && !segment.contains(FORBIDDEN)
    };
    path.len() <= LONGEST_PATH
        && is_word(slug, "_-")
        && path.split('/').count() <= MOST_SEGMENTS
        && path.split('/').all(is_name)
        && is_plain(path)
}

/// `acme.web.packages.api`, for that folder of `git@host:acme/web.git`. The host is left out,
/// since two clones may reach it by different names.
pub fn project_of_repository(remote: &str, folder: &str) -> String {
    let path = match remote.split_once("://") {
        Some((_, rest)) => rest.split_once('/').map_or(rest, |(_, path)| path),
        None => remote.split_once(':').map_or(remote, |(_, path)| path),
    };
    project_of(&format!("{}/{folder}", path.trim_end_matches('/').trim_end_matches(".git")))
}

/// A path as a project's name. What cannot be spelt in one is told apart by a hash.
pub fn project_of(path: &str) -> String {
    let path = path.to_lowercase();
    let segments: Vec<&str> = path.split(['/', '\\']).filter(|it| !it.is_empty()).collect();
    let name = segments.join(".");
    if is_project(&name) {
        return name;
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut readable: String = words.flat_map(|word| [word, "-"]).collect();
    readable.truncate(LONGEST_PROJECT - 8);
    readable + &sha256(&name)[..8]
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_clone_of_a_repository_names_one_project() {
        for remote in [
            "git@git.test:Acme/web.git",
            "ssh://git.test:2222/acme/web.git",
            "https://git.test/acme/web",
            "https://git.test/acme/web.git/",
        ] {
            assert_eq!(project_of_repository(remote, ""), "acme.web");
            assert_eq!(project_of_repository(remote, "apps/api/"), "acme.web.apps.api");
        }
        assert!(project_of("My Evals").starts_with("my-evals-"));
        assert_ne!(project_of("評価"), project_of("試験"));
    }

    #[test]
    fn a_run_has_only_its_own_kinds_of_file() {
        for path in ["summary.md", "worktree.patch", "a-1f_/c/1/artifacts/Home: 評価.png"] {
            assert_eq!(is_file_path(path), !(cfg!(windows) && path.contains(':')), "{path}");
        }
        let outside = ["", "/etc/a", "../a", "a/../../b", "a//b", "a/./b", "a/", "a\\..\\b/c"];
        for path in outside.into_iter().chain(["journal.jsonl", "journal.jsonl/a", "C:/a", "a/.. "])
        {
            assert!(!is_file_path(path), "{path}");
        }
    }

    fn stays_inside(name: &str) -> bool {
        let is_normal = |part| matches!(part, Component::Normal(_));
        !name.contains(['\\', '\0'])
            && Path::new(name).components().all(is_normal)
            && Path::new(name).components().count() == name.split('/').count()
    }

    proptest! {
        #[test]
        fn no_accepted_path_leads_out(
            paths in prop::collection::vec(r"(a|b1|/|/|\.|\.\.|\\|:|\x00| |é){0,8}", 100),
        ) {
            for path in paths {
                prop_assert!(!is_file_path(&path) || stays_inside(&path), "{path:?}");
                prop_assert!(!is_project(&path) || (stays_inside(&path) && !path.contains('/')));
            }
        }

        #[test]
        fn any_artifact_of_any_eval_is_accepted(key in "\\PC{0,90}", name in r"[^/\\:\x00]{0,40}x") {
            let slug = crate::slug(&key);
            let path = format!("{slug}/{slug}/1/artifacts/{name}");
            prop_assert!(is_file_path(&path));
        }

        #[test]
        fn an_id_with_anything_added_to_it_is_refused(at in 0..=31usize, extra in r"[/\\.\n A-Z]") {
            let mut id = "20270102T084924Z_4f2a9c1_ci_e85z".to_owned();
            prop_assert!(is_run_id(&id));
            id.insert_str(at + 1, &extra);
            prop_assert!(!is_run_id(&id));
        }

        #[test]
        fn any_remote_gives_a_project(remote in "\\PC{0,150}", folder in "\\PC{0,20}") {
            prop_assert!(is_project(&project_of_repository(&remote, &folder)));
        }
    }
}
