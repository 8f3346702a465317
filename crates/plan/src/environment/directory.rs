//! What `directory()` returns.

use std::path::PathBuf;
use std::sync::LazyLock;

use ignore::gitignore::Gitignore;
use regex::Regex;

use base::errors::{Problem, problem};
use base::host_files::{GitIndex, Walked, exclusions, named};

/// Extended globs and ranges, which would otherwise be taken as plain text.
static NOT_A_GLOB: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[?*+@!]\(|\{\w+\.\.\w+\}").expect("the pattern is valid"));

pub struct Directory {
    pub root: PathBuf,
    /// The path as it was written.
    pub label: String,
    pub glob: Vec<String>,
    pub ignores: Vec<String>,
}

#[derive(Debug)]
pub struct Listed {
    /// From the root, with forward slashes.
    pub files: Vec<String>,
    /// For the plan: what was asked for and is not among them.
    pub warnings: Vec<String>,
}

impl Directory {
    /// Blocks.
    pub fn list(&self) -> Result<Listed, Problem> {
        let Self { root, label, .. } = self;
        if !root.is_dir() {
            return Err(problem!("there is no directory at {}", root.display()));
        }
        let globs = OrderedGlobs::new(&self.glob).map_err(|why| problem!("glob: {why}"))?;
        let ignores = exclusions(self.ignores.iter().map(String::as_str))?;
        let Walked { mut files, mut excluded, mut private } = Walked::read(root, &ignores)?;
        let git = GitIndex::of(root);
        files.retain(|path| globs.selects(path));
        private.retain(|path| globs.selects(path));
        excluded.retain(|path| {
            let inside = git.files_at(&root.join(path));
            inside.iter().any(|file| globs.selects(&format!("{path}{file}")))
        });
        let tracked = named(&excluded).map(|paths| {
            format!(
                "directory('{label}') leaves out what git tracks at {paths}. Pass \
                 defaultIgnores: false to keep it, or exclude it in `glob`."
            )
        });
        let private = named(&private).map(|paths| {
            format!(
                "directory('{label}') leaves out what may hold keys: {paths}. Name a file with \
                 file() to pass it on, or exclude it in `glob`."
            )
        });
        let warnings: Vec<String> = tracked.into_iter().chain(private).collect();
        if files.is_empty() {
            let none = format!(
                "no file in {} matches. Check `glob` and `defaultIgnores`.",
                root.display()
            );
            return Err(Problem::new([vec![none], warnings].concat().join(" ")));
        }
        Ok(Listed { files, warnings })
    }
}

/// Each pattern with whether it includes. Unlike git's, a later one reaches into an excluded folder.
struct OrderedGlobs(Vec<(Gitignore, bool)>);

impl OrderedGlobs {
    fn new(patterns: &[String]) -> Result<Self, Problem> {
        let rule = |pattern: &String| {
            if NOT_A_GLOB.is_match(pattern) {
                return Err(problem!(
                    "\"{pattern}\" is not a pattern of a .gitignore. Use {{a,b}}, or several patterns."
                ));
            }
            let excluded = pattern.strip_prefix('!');
            let glob = excluded.unwrap_or(pattern);
            let glob = match glob.strip_prefix('.') {
                Some(anchored) if anchored.starts_with('/') => anchored.to_owned(),
                _ if glob.starts_with(['#', '!']) => format!("\\{glob}"),
                _ => glob.to_owned(),
            };
            // Real names hold brackets, as `app/[id]` does.
            let literal = glob.replace("\\[", "[").replace('[', "\\[");
            Ok((exclusions([&*glob, &literal])?, excluded.is_none()))
        };
        patterns.iter().map(rule).collect::<Result<_, _>>().map(Self)
    }

    /// The last match wins. Files start included only if no pattern includes.
    fn selects(&self, path: &str) -> bool {
        let (name, is_dir) = (path.trim_end_matches('/'), path.ends_with('/'));
        let matches = |glob: &Gitignore| glob.matched_path_or_any_parents(name, is_dir).is_ignore();
        match self.0.iter().rfind(|(glob, _)| matches(glob)) {
            Some((_, includes)) => *includes,
            None => self.0.iter().all(|(_, includes)| !includes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base::host_files::testing::{folder, track};

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    #[test]
    fn the_last_pattern_that_matches_a_file_or_its_folder_decides() {
        let paths = words("#a a.js a.ts app/[id]/p.ts app/(shop)/p.js app/i/p.js lib/a.js");
        for (globs, expected) in [
            ("*.js !app", "a.js lib/a.js"),
            ("./*.{js,ts}", "a.js a.ts"),
            ("!app/ app/i", "app/i/p.js"),
            ("!*.js !app/**", "#a a.ts"),
            ("app/[id]/ !*.js", "app/[id]/p.ts"),
            ("app/(shop) #a", "#a app/(shop)/p.js"),
            ("a.js/", ""),
        ] {
            let ordered = OrderedGlobs::new(&words(globs)).unwrap();
            let selected = paths.iter().filter(|path| ordered.selects(path));
            assert_eq!(selected.cloned().collect::<Vec<_>>(), words(expected), "{globs}");
        }
        assert!(OrderedGlobs::new(&words("*.@(js|ts)")).is_err());
    }

    #[test]
    fn tracked_and_private_files_that_were_asked_for_are_named() {
        let names =
            ["a.js", ".env.local", "src/dist/b.js", "src/coverage/c.js", "x.pyc", "dist/d.js"];
        let dir = folder(&names.map(|name| (name, "")));
        track(dir.path(), &["src", "x.pyc"]);
        let list = |glob| {
            let (root, label) = (dir.path().into(), "./app".into());
            Directory { root, label, glob: words(glob), ignores: words("dist/ coverage/ *.pyc") }
                .list()
        };
        let Listed { files, warnings } = list("").unwrap();
        assert_eq!(files, ["a.js"]);
        assert!(
            warnings[0].contains("tracks at src/coverage/, src/dist/, x.pyc. "),
            "{warnings:?}"
        );
        assert!(warnings[1].contains("keys: .env.local. "), "{warnings:?}");
        assert!(list("*.js").unwrap().warnings[0].contains("at src/coverage/, src/dist/. "));
        assert_eq!(list("!src !*.pyc !.env*").unwrap().warnings, [""; 0]);
        assert!(list(".env.local").unwrap_err().message.contains("Name a file with file()"));
    }
}
