//! Sandboxes: each driver starts the guest and returns its stream.

mod client;
pub mod diff;
mod docker;
pub mod dockerfile;
pub mod fake;
mod install;
mod kubernetes;
mod lease;
pub mod local;
pub mod options;
pub mod published;
mod recipe;
mod reference;
mod retry;
mod sandboxes;
pub mod search_path;
mod spec;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use client::*;
pub use install::{AgentInstall, Part, PartsFor, Platform};
pub use kubernetes::{ClusterInfo, KubernetesSpec};
pub use recipe::{ImageState, ImageStatus, LayerStep, Recipe};
pub use sandboxes::{Capacity, Prepared, Sandboxes, Settings, StartOptions};
pub use spec::{
    Base, DockerSpec, EngineKind, FakeSpec, InstallStep, LocalSpec, SandboxSpec, distinct_engines,
};

/// Where an image has the guest and the agent.
const GUEST_PATH: &str = "/reeval/guest";
const AGENT_DIR: &str = "/reeval/agent";

/// Takes a build's progress, a line at a time.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Blocks.
fn file_digest(path: &Path) -> io::Result<String> {
    let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
    let file = std::fs::File::open(path).map_err(named)?;
    Ok(base::digest::copy(file, io::sink()).map_err(named)?.1)
}

/// The end of a program's output, where it says what went wrong.
pub fn last_lines(output: &[u8]) -> String {
    let end = String::from_utf8_lossy(&output[output.len().saturating_sub(4096)..]);
    let lines: Vec<&str> = end.trim().lines().collect();
    lines[lines.len().saturating_sub(20)..].join("\n")
}

/// A short form of `name` that is safe in a file name and in an image's tag.
fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let slug: String = slug.trim_start_matches(['.', '-']).chars().take(48).collect();
    if slug.is_empty() { "x".into() } else { slug.to_ascii_lowercase() }
}
