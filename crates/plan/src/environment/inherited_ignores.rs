//! Carries the `.gitignore` rules from above a directory into a workspace that starts there.

use globset::Glob;

use super::tree::{Node, Tree};

const FILE: &str = ".gitignore";

/// Puts the rules of the folders above `dir` before those of `workspace`, which is that directory.
pub fn inherit(repository: &Tree, dir: &str, workspace: &mut Tree) {
    let way: Vec<&str> = dir.split('/').filter(|name| !name.is_empty()).collect();
    let mut rules = Vec::new();
    for depth in 0..way.len() {
        let file = [&way[..depth], &[FILE]].concat().join("/");
        let text = String::from_utf8_lossy(repository.bytes(&file).unwrap_or_default());
        let lines = text.trim_start_matches('\u{feff}').lines();
        rules.extend(lines.flat_map(|line| rebased(line, &way[depth..])));
    }
    if !rules.is_empty() {
        let own = workspace.bytes(FILE).unwrap_or_default();
        let own = own.strip_prefix("\u{feff}".as_bytes()).unwrap_or(own);
        let bytes = [rules.join("\n").as_bytes(), b"\n", own].concat().into();
        workspace.0.insert(FILE.into(), Node::File { bytes, executable: false });
    }
}

/// The rules that say, at the end of `way`, what `line` says at its start.
fn rebased(line: &str, way: &[&str]) -> Vec<String> {
    if line.trim().is_empty() || line.starts_with('#') {
        return Vec::new();
    }
    let (sign, pattern) = line.strip_prefix('!').map_or(("", line), |rest| ("!", rest));
    let bare = pattern.trim_end().trim_end_matches('/');
    if !bare.contains('/') {
        return vec![line.to_owned()];
    }
    let ending = &pattern[bare.len()..];
    let segments: Vec<&str> = bare.trim_start_matches('/').split('/').collect();
    let mut rules: Vec<String> = (remainders(&segments, way).iter())
        .map(|rest| format!("{sign}/{}{ending}", rest.join("/")))
        .collect();
    rules.sort();
    rules.dedup();
    rules
}

/// What is left of `segments` once they have matched all of `way`, by each route.
fn remainders<'a>(segments: &'a [&'a str], way: &[&str]) -> Vec<&'a [&'a str]> {
    let matches = |glob, name| Glob::new(glob).is_ok_and(|it| it.compile_matcher().is_match(name));
    match (segments, way) {
        ([], _) => Vec::new(),
        (_, []) => vec![segments],
        (["**", rest @ ..], [_, further @ ..]) => {
            [remainders(segments, further), remainders(rest, way)].concat()
        }
        ([glob, rest @ ..], [name, further @ ..]) if matches(glob, name) => {
            remainders(rest, further)
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base::host_files::exclusions;
    use proptest::prelude::*;

    #[test]
    fn rules_from_above_come_first_and_start_at_the_workspace() {
        let repository = Tree::from([
            (FILE, "\u{feff}# all\r\nnode_modules/\r\n/dist\r\napps/*/out/\r\napps/api/x\r\n"),
            ("apps/.gitignore", "!web/keep.log\n"),
            ("apps/web/.gitignore", "own\n"),
        ]);
        let mut workspace = repository.subtree("apps/web");
        inherit(&repository, "apps/web", &mut workspace);
        assert_eq!(workspace, Tree::from([(FILE, "node_modules/\n/out/\n!/keep.log\nown\n")]));

        let mut whole = repository.clone();
        inherit(&repository, "", &mut whole);
        assert_eq!(whole, repository);
    }

    proptest! {
        #[test]
        fn a_rebased_rule_matches_the_same_paths(
            rule in "/?((a|b|\\*|\\*\\*)/){0,3}(a|b|\\*)/?",
            dir in "[ab](/[ab])?",
            path in "[ab](/[ab]){0,2}",
            is_dir: bool,
        ) {
            let rules = rebased(&rule, &dir.split('/').collect::<Vec<_>>());
            let above = exclusions([&*rule]).unwrap().matched(format!("{dir}/{path}"), is_dir).is_ignore();
            let below = exclusions(rules.iter().map(String::as_str)).unwrap().matched(&path, is_dir).is_ignore();
            prop_assert_eq!(above, below);
        }
    }
}
