//! What the record keeps of an environment's contents: names and hashes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::contents::{Contents, FileSource};
use super::skills::Skills;
use base::digest::{self, sha256};
use base::inputs::{Hash, Summary};

/// Hashes each host file once, however many environments and evals name it.
#[derive(Default)]
pub struct FileHashes(HashMap<PathBuf, Option<String>>);

impl FileHashes {
    /// Blocks. `None` if the file cannot be read.
    pub fn of(&mut self, path: &Path) -> Option<String> {
        self.0.entry(path.to_owned()).or_insert_with(|| hash_file(path).ok()).clone()
    }

    fn of_source(&mut self, source: &FileSource) -> String {
        match source {
            FileSource::Text(bytes) => sha256(bytes),
            // The attempts that need a file which has gone report it.
            FileSource::Host(path) => self.of(path).unwrap_or_default(),
        }
    }
}

fn hash_file(path: &Path) -> std::io::Result<String> {
    Ok(digest::copy(std::fs::File::open(path)?, std::io::sink())?.1)
}

impl Contents {
    /// Blocks while it reads the host files.
    pub fn summary(&self, hashes: &mut FileHashes) -> Summary {
        let merged = &self.0;
        let skills = merged.skills.iter().flat_map(|entry| match entry {
            Skills::Read(skills) => skills.iter().map(|skill| skill.name.clone()).collect(),
            Skills::Remote(remote) => vec![remote.source.label(&merged.root)],
        });
        let plugins = merged.plugins.iter().map(|entry| entry.known_parts().name);
        let files = (merged.files.iter())
            .map(|(path, source)| Hash { path: path.clone(), sha256: hashes.of_source(source) });
        Summary {
            skills: skills.collect::<IndexSet<_>>().into_iter().collect(),
            plugins: plugins.collect::<IndexSet<_>>().into_iter().collect(),
            files: files.collect(),
            rules: merged.rules.as_ref().map(|rules| hashes.of_source(rules)),
            workspace: self.workspace(),
        }
    }
}
