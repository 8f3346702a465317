//! What the record keeps of an environment's contents: names and hashes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use ts_rs::TS;

use super::contents::{Contents, FileSource};
use super::skills::Skills;
use crate::digest::sha256;

#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, TS,
)]
#[serde(default)]
#[ts(export_to = "run.ts")]
pub struct Hash {
    pub path: String,
    pub sha256: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, TS)]
#[serde(default)]
#[ts(export_to = "run.ts", rename = "ContentsSummary")]
pub struct Summary {
    /// The name of each local one, and the source of the others.
    pub skills: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[ts(as = "Option<_>", optional)]
    pub plugins: Vec<String>,
    pub files: Vec<Hash>,
    /// The SHA-256 of the rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub rules: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub workspace: Option<String>,
}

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
    use std::io::BufRead;
    let mut file = std::io::BufReader::with_capacity(1 << 16, std::fs::File::open(path)?);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    Ok(hex::encode(hasher.finalize()))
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
