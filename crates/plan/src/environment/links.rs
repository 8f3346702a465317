//! Follows the links of a fetched tree, inside that tree alone.

use super::tree::{Node, Tree, normalise};
use base::errors::{Problem, problem};

/// As many as Linux follows in one path.
pub const MOST_HOPS: usize = 40;
/// Links to folders of links multiply.
const MOST_COPIES: usize = 500_000;

/// Where `path` leads, with no link in it. `None` if it leaves the tree or goes round in a circle.
pub fn resolve(tree: &Tree, path: &str) -> Option<String> {
    let mut ahead: Vec<&str> = path.rsplit('/').collect();
    let (mut real, mut hops) = (String::new(), 0);
    while let Some(name) = ahead.pop() {
        let next = normalise(&format!("{real}/{name}"))?;
        match tree.0.get(&next) {
            Some(Node::Link { target }) if target.starts_with('/') || hops == MOST_HOPS => {
                return None;
            }
            Some(Node::Link { target }) => {
                hops += 1;
                ahead.extend(target.rsplit('/'));
            }
            _ => real = next,
        }
    }
    Some(real)
}

/// What lies under `dir`. A link that leads out of it becomes a copy, and one that cannot is refused.
pub fn cut_out(tree: &Tree, dir: &str) -> Result<Tree, Problem> {
    if dir.is_empty() {
        return Ok(tree.clone());
    }
    let mut copy = Copier { tree, keeps_inner: true, made: Tree::default(), broken: Vec::new() };
    if let Some(real) = resolve(tree, dir) {
        copy.folder(&[&real], "")?;
    }
    match copy.broken.first() {
        Some(link) => Err(problem!(
            "the link {link} leaves \"{dir}\" for nothing that can be copied from the repository. \
             Remove the link, or take the whole repository."
        )),
        None => Ok(copy.made),
    }
}

/// With copies in place of the links that lead somewhere, so that any subtree stands alone.
pub fn followed(tree: &Tree) -> Result<Tree, Problem> {
    let mut copy = Copier { tree, keeps_inner: false, made: Tree::default(), broken: Vec::new() };
    copy.folder(&[""], "")?;
    Ok(copy.made)
}

struct Copier<'a> {
    tree: &'a Tree,
    keeps_inner: bool,
    made: Tree,
    /// The relative links that lead to nothing, or to a folder around them. They stay as they are.
    broken: Vec<String>,
}

impl Copier<'_> {
    /// Copies the last of `folders`, which links in the others led to, with `prefix` before each name.
    fn folder(&mut self, folders: &[&str], prefix: &str) -> Result<(), Problem> {
        let dir = folders.last().copied().unwrap_or_default();
        if self.made.0.len() > self.tree.0.len() + MOST_COPIES {
            return Err(problem!("its links make over {MOST_COPIES} files."));
        }
        for (name, mut node) in self.tree.subtree(dir).0 {
            let is_followed = matches!(&node, Node::Link { target } if !(target.starts_with('/')
                || self.keeps_inner && normalise(&format!("{name}/../{target}")).is_some()));
            if is_followed {
                let path = normalise(&format!("{dir}/{name}")).unwrap_or_default();
                let is_around = |real: &str| {
                    folders
                        .iter()
                        .chain([&&*path])
                        .any(|it| std::path::Path::new(it).starts_with(real))
                };
                match resolve(self.tree, &path) {
                    Some(real) if self.tree.0.contains_key(&real) => {
                        node = self.tree.0[&real].clone()
                    }
                    Some(real) if self.tree.under(&real).next().is_some() && !is_around(&real) => {
                        self.folder(&[folders, &[&real]].concat(), &format!("{prefix}{name}/"))?;
                        continue;
                    }
                    _ => self.broken.push(path),
                }
            }
            self.made.0.insert(format!("{prefix}{name}"), node);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn with_links<S: ToString>(mut tree: Tree, links: &[(S, S)]) -> Tree {
        let link = |(path, to): &(S, S)| (path.to_string(), Node::Link { target: to.to_string() });
        tree.0.extend(links.iter().map(link));
        tree
    }

    #[test]
    fn only_links_that_stay_inside_are_followed() {
        let kept = [("up", "../x"), ("abs", "/LICENSE"), ("loop", "loop"), ("top", ".")];
        let links = [("s/a", "../alias"), ("alias", "real"), ("real/l", "../LICENSE")];
        let files = Tree::from([("real/SKILL.md", "s"), ("LICENSE", "l")]);
        let tree = followed(&with_links(with_links(files, &links), &kept)).unwrap();
        assert_eq!(tree.subtree("s"), Tree::from([("a/SKILL.md", "s"), ("a/l", "l")]));
        assert_eq!(with_links(tree.clone(), &kept), tree);
    }

    #[test]
    fn a_folder_keeps_its_inner_links_and_gets_copies_for_the_rest() {
        let files = || Tree::from([("pkg/a", "a"), ("base.json", "b"), ("lib/c", "c")]);
        let links = [
            ("pkg/inner", "a"),
            ("pkg/python", "/usr/bin/python"),
            ("pkg/base.json", "../base.json"),
            ("pkg/lib", "../lib"),
            ("lib/d", "../base.json"),
            ("alias", "pkg"),
        ];
        let copies = Tree::from([("a", "a"), ("base.json", "b"), ("lib/c", "c"), ("lib/d", "b")]);
        let expected = with_links(copies, &[("inner", "a"), ("python", "/usr/bin/python")]);
        for dir in ["pkg", "alias"] {
            assert_eq!(cut_out(&with_links(files(), &links), dir).unwrap(), expected);
        }
        for target in ["../gone", "../../outside", ".."] {
            let why =
                cut_out(&with_links(files(), &[("pkg/x", target)]), "pkg").unwrap_err().message;
            assert!(why.starts_with("the link pkg/x leaves \"pkg\""), "{why}");
        }
    }

    proptest! {
        #[test]
        fn no_relative_link_leaves_a_folder_that_was_cut_out(
            links in prop::collection::vec(("[ab]/[xy]", "(\\.\\./){0,2}[abxf](/[xyf])?"), 0..4),
        ) {
            let tree = with_links(Tree::from([("a/f", "1"), ("b/f", "2"), ("f", "3")]), &links);
            for (path, node) in cut_out(&tree, "a").unwrap_or_default().0 {
                if let Node::Link { target } = node {
                    let inside = normalise(&format!("{path}/../{target}"));
                    prop_assert!(inside.is_some());
                }
            }
        }
    }
}
