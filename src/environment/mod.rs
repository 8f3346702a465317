//! What an environment's `files`, `workspace`, `rules`, `skills` and `plugins` mean: how they are
//! merged and checked, fetched on the host, and placed in a sandbox.

mod contents;
mod declared;
mod plugins;
mod skills;
mod sources;
mod summary;
mod tree;

pub use contents::Contents;
pub use summary::{FileHashes, Hash, Summary};
