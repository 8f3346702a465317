//! A directory's files, held in memory.
//!
//! Fetched archives are never unpacked on the host, so a link or a path in one can reach nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    File { bytes: Bytes, executable: bool },
    Link { target: String },
}

impl Node {
    pub fn text(text: impl Into<String>) -> Self {
        Self::File { bytes: text.into().into(), executable: false }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let executable = is_executable(&path.metadata()?);
        Ok(Self::File { bytes: std::fs::read(path)?.into(), executable })
    }
}

/// By relative path, with forward slashes. Directories are implied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<String, Node>);

impl Tree {
    /// Follows links, and does not enter what `excluded` matches.
    pub fn from_dir(dir: &Path, excluded: &Gitignore) -> Result<Self, String> {
        let (base, excluded) = (dir.to_owned(), excluded.clone());
        let mut walk = WalkBuilder::new(dir);
        walk.standard_filters(false).follow_links(true).filter_entry(move |entry| {
            let path = entry.path().strip_prefix(&base).unwrap_or(entry.path());
            !excluded.matched(path, entry.file_type().is_some_and(|it| it.is_dir())).is_ignore()
        });
        let mut tree = Self::default();
        for entry in walk.build() {
            let entry = entry.map_err(|error| format!("can't read {error}"))?;
            if entry.file_type().is_some_and(|it| it.is_file()) {
                let node = Node::read(entry.path())
                    .map_err(|error| format!("can't read {}: {error}", entry.path().display()))?;
                tree.0.insert(relative_to(dir, entry.path()), node);
            }
        }
        Ok(tree)
    }

    /// Leaves out the first `strip` segments of each path.
    pub fn from_tar(archive: impl Read, strip: usize) -> io::Result<Self> {
        let mut tree = Self::default();
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let path = normalise(&name)
                .ok_or_else(|| io::Error::other(format!("the path {name} leaves the archive")))?;
            let Some(path) = path.splitn(strip + 1, '/').nth(strip) else { continue };
            let kind = entry.header().entry_type();
            let node = if kind.is_symlink() {
                let target = entry.link_name_bytes().unwrap_or_default();
                Node::Link { target: String::from_utf8_lossy(&target).into_owned() }
            } else if kind.is_file() {
                let executable = entry.header().mode()? & 0o100 != 0;
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Node::File { bytes: bytes.into(), executable }
            } else {
                continue;
            };
            tree.0.insert(path.to_owned(), node);
        }
        Ok(tree)
    }

    /// What lies under `dir`, which is `""` for the root.
    pub fn subtree(&self, dir: &str) -> Self {
        let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let under = self
            .0
            .range(prefix.clone()..)
            .map_while(|(path, node)| Some((path.strip_prefix(&prefix)?.to_owned(), node.clone())));
        Self(under.collect())
    }

    /// The names of the directories at the top.
    pub fn directories(&self) -> BTreeSet<&str> {
        self.0.keys().filter_map(|path| Some(path.split_once('/')?.0)).collect()
    }

    /// A file's text, without a byte order mark.
    pub fn text(&self, path: &str) -> Option<String> {
        let Node::File { bytes, .. } = self.0.get(path)? else { return None };
        Some(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned())
    }

    pub fn without(mut self, excluded: &Gitignore) -> Self {
        self.0.retain(|path, _| !excluded.matched_path_or_any_parents(path, false).is_ignore());
        self
    }

    /// Puts copies in place of the links that stay inside, so that any subtree stands alone.
    pub fn with_links_followed(&self) -> Self {
        let mut followed = self.clone();
        for (path, node) in &self.0 {
            let Node::Link { target } = node else { continue };
            let inside = normalise(&format!("{path}/../{target}"));
            let Some(target) = inside.filter(|_| !target.starts_with('/')) else { continue };
            if let Some(file @ Node::File { .. }) = self.0.get(&target) {
                followed.0.insert(path.clone(), file.clone());
            }
            for (name, node) in self.subtree(&target).0 {
                followed.0.remove(path);
                followed.0.insert(format!("{path}/{name}"), node);
            }
        }
        followed
    }

    pub fn sha256(&self) -> String {
        let mut hasher = Sha256::new();
        for (path, node) in &self.0 {
            let (kind, bytes) = match node {
                Node::File { bytes, executable } => (u8::from(*executable), &bytes[..]),
                Node::Link { target } => (2, target.as_bytes()),
            };
            hasher.update(format!("{path}\0{kind} {}\0", bytes.len()));
            hasher.update(bytes);
        }
        hex::encode(hasher.finalize())
    }
}

/// Globs anchored as in a `.gitignore`.
pub fn exclusions<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(".");
    for glob in globs {
        builder.add_line(None, glob).map_err(|error| error.to_string())?;
    }
    builder.build().map_err(|error| error.to_string())
}

/// Resolves `.` and `..`. `None` if the path climbs out.
pub fn normalise(path: &str) -> Option<String> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()?),
            name => segments.push(name),
        }
    }
    Some(segments.join("/"))
}

/// Checks a path that the user wrote, which must stay inside its directory.
pub fn inner_path(path: &str) -> Result<String, String> {
    let has_drive = path.as_bytes().get(1) == Some(&b':') && path.get(2..3) == Some("/");
    let fault = if path.contains('\\') {
        "has a backslash. Use forward slashes"
    } else if path.starts_with('/') || has_drive {
        "is absolute. Use a relative path"
    } else if path.split('/').any(|segment| segment == "..") {
        "has \"..\". Use a path that stays inside"
    } else if path.contains('\0') {
        "has a NUL character. Remove it"
    } else {
        return Ok(normalise(path).unwrap_or_default());
    };
    Err(format!("\"{path}\" {fault}."))
}

/// With forward slashes, so that it is the same on every machine. Absolute if outside `root`.
pub fn relative_to(root: &Path, path: &Path) -> String {
    let path = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
    if cfg!(windows) { path.replace('\\', "/") } else { path.into_owned() }
}

#[cfg(unix)]
pub fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o100 != 0
}

#[cfg(not(unix))]
pub fn is_executable(_: &Metadata) -> bool {
    false
}

#[cfg(test)]
impl<const N: usize> From<[(&str, &str); N]> for Tree {
    fn from(files: [(&str, &str); N]) -> Self {
        Self(files.into_iter().map(|(path, text)| (path.to_owned(), Node::text(text))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_subtree_leaves_out_siblings_that_share_its_prefix() {
        let tree = Tree::from([("a-b/x", "1"), ("a/x", "2"), ("ab/x", "3")]);
        assert_eq!(tree.subtree("a"), Tree::from([("x", "2")]));
        assert_eq!(tree.subtree(""), tree);
    }

    #[test]
    fn only_links_that_stay_inside_are_followed() {
        let mut tree = Tree::from([("real/SKILL.md", "s"), ("LICENSE", "l")]);
        let links =
            [("s/a", "../real"), ("s/l", "../LICENSE"), ("up", "../x"), ("abs", "/LICENSE")];
        tree.0.extend(links.map(|(path, to)| (path.into(), Node::Link { target: to.into() })));
        let followed = tree.with_links_followed();
        assert_eq!(followed.subtree("s"), Tree::from([("a/SKILL.md", "s"), ("l", "l")]));
        assert_eq!((&followed.0["up"], &followed.0["abs"]), (&tree.0["up"], &tree.0["abs"]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_accepted_path_stays_inside(path in "([a.]{0,2}[/\\\\]?){0,5}") {
            if let Ok(inner) = inner_path(&path) {
                prop_assert!(!inner.contains('\\'));
                prop_assert!(inner.is_empty() || inner.split('/').all(|it| !["", ".", ".."].contains(&it)));
            }
        }
    }
}
