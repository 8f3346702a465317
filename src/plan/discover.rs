//! Finds the config, and the eval files that it includes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value;

use super::select::path_part;
use crate::errors::Problem;
use crate::shape;

const DEFAULT_INCLUDE: &str = "evals/**/*.eval.ts";
const SCRIPT_EXTENSIONS: [&str; 6] = ["ts", "mts", "cts", "js", "mjs", "cjs"];
const YAML_CONFIGS: [&str; 2] = ["reeval.yaml", "reeval.yml"];
const NO_YAML: &str = "YAML configs are not supported.";

/// The file that `--config` names, else the nearest config at or above `cwd`.
pub fn find_config(cwd: &Path, flag: Option<&Path>) -> Result<PathBuf, Problem> {
    let rewrite = format!("{NO_YAML} Write it as reeval.config.ts.");
    if let Some(flag) = flag {
        let named = flag.display().to_string();
        if flag.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            return Err(Problem::in_file(named, rewrite));
        }
        let path = cwd.join(flag);
        // The folder is the project root, so its path must have no `..` left in it.
        let in_real_folder = || Some(real_path(path.parent()?)?.join(path.file_name()?));
        return in_real_folder().filter(|path| path.is_file()).ok_or_else(|| {
            Problem::new(format!("--config: there is no file {named}. Name a config file."))
        });
    }
    for dir in cwd.ancestors() {
        let scripts = SCRIPT_EXTENSIONS.map(|extension| format!("reeval.config.{extension}"));
        let script = scripts.iter().find(|name| dir.join(name).is_file());
        match (script, YAML_CONFIGS.into_iter().find(|name| dir.join(name).is_file())) {
            (Some(script), None) => return Ok(dir.join(script)),
            (Some(script), Some(yaml)) => {
                let message = format!("{NO_YAML} Remove it, and keep {script} beside it.");
                return Err(Problem::in_file(yaml, message));
            }
            (None, Some(yaml)) => return Err(Problem::in_file(yaml, rewrite)),
            (None, None) => {}
        }
    }
    Err(Problem::new(format!(
        "no reeval.config.ts in {} or above it. Run `reeval init`, or pass --config.",
        cwd.display()
    )))
}

/// Node cannot import from the `\\?\` paths that `canonicalize` gives on Windows.
fn real_path(path: &Path) -> Option<PathBuf> {
    if cfg!(windows) { std::path::absolute(path).ok() } else { path.canonicalize().ok() }
}

/// The eval files to load, sorted and relative to `root`. Filters that match a path narrow them.
///
/// A problem with no file is the config's.
pub fn discover(
    root: &Path,
    config: &Value,
    filters: &[String],
) -> Result<Vec<String>, Vec<Problem>> {
    let globs = include(config).map_err(|message| vec![Problem::new(message)])?;
    let patterns = Patterns::new(&globs)?;
    let mut files = BTreeSet::new();
    for base in globs.iter().filter(|glob| !glob.starts_with('!')).map(|glob| base(glob)) {
        let start = root.join(base);
        let walk = ignore::WalkBuilder::new(&start)
            .standard_filters(false)
            .follow_links(true)
            .filter_entry(|entry| {
                let name = entry.file_name();
                name != "node_modules" && !name.as_encoded_bytes().starts_with(b".")
            })
            .build();
        for entry in walk.flatten().filter(|entry| entry.file_type().is_some_and(|t| t.is_file())) {
            let below = entry.path().strip_prefix(&start).unwrap_or(entry.path());
            let path = slashed(&Path::new(base).join(below));
            if patterns.include(&path) {
                files.insert(path);
            }
        }
    }
    if files.is_empty() {
        return Err(vec![Problem::new(format!(
            "include: no eval file matches {} in {}. Add one, or change `include` in the config.",
            globs.join(", "),
            root.display()
        ))]);
    }
    let parts: Vec<String> = filters.iter().map(|filter| path_part(filter, root)).collect();
    let is_chosen = |path: &String| parts.iter().any(|part| path.contains(part));
    if files.iter().any(is_chosen) {
        files.retain(is_chosen);
    }
    Ok(files.into_iter().collect())
}

pub fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

fn include(config: &Value) -> Result<Vec<String>, String> {
    let globs: Option<Vec<String>> = shape::read("include", &config["include"])?;
    let globs = globs.unwrap_or_else(|| vec![DEFAULT_INCLUDE.into()]);
    let without_dot = |glob: String| match glob.strip_prefix('!') {
        Some(rest) => format!("!{}", rest.trim_start_matches("./")),
        None => glob.trim_start_matches("./").to_owned(),
    };
    Ok(globs.into_iter().map(without_dot).collect())
}

/// Where runs are recorded: `history.dir`, else `.history` in the folder that the globs share.
pub fn history_dir(root: &Path, config: &Value) -> PathBuf {
    match config["history"]["dir"].as_str() {
        Some(dir) => root.join(dir),
        None => root.join(shared_folder(config)).join(".history"),
    }
}

fn shared_folder(config: &Value) -> PathBuf {
    let globs = include(config).unwrap_or_default();
    let bases =
        globs.iter().filter(|glob| !glob.starts_with('!')).map(|glob| Path::new(base(glob)));
    let shared = bases.reduce(|a, b| a.ancestors().find(|up| b.starts_with(up)).unwrap_or(a));
    shared.map(Path::to_owned).unwrap_or_default()
}

/// The folders of a glob that come before its first wildcard.
fn base(glob: &str) -> &str {
    let literal = &glob[..glob.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.len())];
    literal.rsplit_once('/').map_or("", |(folders, _)| folders)
}

struct Patterns {
    wanted: Vec<GlobMatcher>,
    unwanted: Vec<GlobMatcher>,
}

impl Patterns {
    fn new(globs: &[String]) -> Result<Self, Vec<Problem>> {
        let (mut wanted, mut unwanted, mut problems) = (vec![], vec![], vec![]);
        for (index, glob) in globs.iter().enumerate() {
            let (list, text) = match glob.strip_prefix('!') {
                Some(text) => (&mut unwanted, text),
                None => (&mut wanted, glob.as_str()),
            };
            // They would be taken for plain text, and the files that they mean left out unseen.
            if ["@(", "?(", "+(", "*(", "!("].iter().any(|start| glob.contains(start)) {
                problems.push(Problem::new(format!(
                    "include[{index}]: {glob:?} is an extended glob. Write its choices in braces, \
                     as in *.eval.{{ts,js}}."
                )));
                continue;
            }
            let mut builder = GlobBuilder::new(text.trim_end_matches('/'));
            match builder.literal_separator(true).empty_alternates(true).build() {
                Ok(glob) => list.push(glob.compile_matcher()),
                Err(error) => problems.push(Problem::new(format!(
                    "include[{index}]: {glob:?} is not a glob: {}.",
                    error.kind()
                ))),
            }
        }
        if problems.is_empty() { Ok(Self { wanted, unwanted }) } else { Err(problems) }
    }

    fn include(&self, path: &str) -> bool {
        let any = |globs: &[GlobMatcher], path: &Path| globs.iter().any(|glob| glob.is_match(path));
        let path = Path::new(path);
        any(&self.wanted, path) && !path.ancestors().any(|above| any(&self.unwanted, above))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn history_goes_in_the_folder_that_the_globs_share() {
        let shared = |include| shared_folder(&json!({ "include": include }));
        assert_eq!(shared(json!(null)), Path::new("evals"));
        assert_eq!(shared(json!(["./q/a/*.ts", "q/b/x.ts", "!z/**"])), Path::new("q"));
        assert_eq!(shared(json!(["a/*.ts", "b/*.ts"])), Path::new(""));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_a_glob_matches_is_under_its_base(
            glob in "(([ab]|\\*|\\*\\*|a\\*|\\{a,b\\})/){0,3}[ab*]",
            path in "([ab]/){0,3}[ab]",
        ) {
            if Patterns::new(std::slice::from_ref(&glob)).unwrap().include(&path) {
                prop_assert!(Path::new(&path).parent().unwrap().starts_with(base(&glob)));
            }
        }
    }
}
