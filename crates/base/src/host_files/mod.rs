//! The user's own files, on their way into a sandbox or an image: which go, and which are programs.

mod git_index;
mod private;
mod walk;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;

pub use git_index::{GitIndex, REPOSITORY_VARIABLES};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::errors::{Problem, problem};
pub use private::{PRIVATE, PrivateFiles, named};
pub use walk::Walked;

/// Globs anchored as in a `.gitignore`.
pub fn exclusions<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Gitignore, Problem> {
    let mut builder = GitignoreBuilder::new(".");
    for glob in globs {
        builder.add_line(None, glob).map_err(|error| problem!("{error}"))?;
    }
    builder.build().map_err(|error| problem!("{error}"))
}

/// With forward slashes, so that it is the same on every machine. Absolute if outside `root`.
pub fn relative_to(root: &Path, path: &Path) -> String {
    let path = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
    if cfg!(windows) { path.replace('\\', "/") } else { path.into_owned() }
}

/// Without a byte order mark. The error is the end of a sentence that names the file.
pub fn utf8_text(bytes: &[u8]) -> Result<&str, &'static str> {
    match std::str::from_utf8(bytes) {
        // UTF-16 with no mark is valid UTF-8.
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        _ => Err("is not UTF-8 text. Save it as UTF-8."),
    }
}

/// Blocks.
pub fn is_executable(path: &Path, git: &GitIndex) -> io::Result<bool> {
    match mode(&path.metadata()?) {
        Some(mode) => Ok(mode & 0o100 != 0),
        None => is_executable_without_mode(path, git),
    }
}

fn is_executable_without_mode(path: &Path, git: &GitIndex) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(2).read_to_end(&mut start)?;
    Ok(is_program(&start, git.mode(path)))
}

/// For a host that keeps no execute bit. `git_mode` is that of a file which git tracks.
fn is_program(start: &[u8], git_mode: Option<u32>) -> bool {
    start.starts_with(b"#!") || git_mode == Some(0o100_755)
}

#[cfg(unix)]
fn mode(metadata: &Metadata) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(metadata))
}

#[cfg(not(unix))]
fn mode(_: &Metadata) -> Option<u32> {
    None
}

#[cfg(any(test, feature = "testing"))]
pub mod testing {
    use std::path::Path;

    pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        dir
    }

    /// Makes `dir` a repository, and runs `git add` with these arguments.
    pub fn track(dir: &Path, arguments: &[&str]) {
        for arguments in [&["init", "--quiet"], &[&["add", "--force"], arguments].concat()[..]] {
            assert!(super::git_index::git(dir).args(arguments).status().unwrap().success());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::{folder, track};
    use super::*;

    #[test]
    fn without_modes_a_program_has_a_shebang_or_gits_bit() {
        for (start, git_mode, expected) in [
            ("#!", None, true),
            ("#!", Some(0o100_644), true),
            ("\x7fE", Some(0o100_755), true),
            ("# ", Some(0o100_644), false),
            ("", Some(0o120_000), false),
            ("#", None, false),
        ] {
            assert_eq!(is_program(start.as_bytes(), git_mode), expected, "{start} {git_mode:?}");
        }
    }

    #[test]
    fn without_modes_the_file_and_the_index_are_read() {
        let files = [("bin/tool", "binary"), ("run", "#!/bin/sh"), ("plain", "a"), ("empty", "")];
        let dir = folder(&files);
        track(dir.path(), &["--chmod=+x", "bin/tool"]);
        track(dir.path(), &["plain"]);
        let git = GitIndex::default();
        let found =
            files.map(|it| is_executable_without_mode(&dir.path().join(it.0), &git).unwrap());
        assert_eq!(found, [true, true, false, false]);
    }
}
