//! What an environment's `files`, `workspace`, `rules`, `skills` and `plugins` mean: how they are
//! merged and checked, fetched on the host, and placed in a sandbox.

mod contents;
mod declared;
mod fetch;
mod fetched;
mod plugins;
mod provisioner;
mod skills;
mod sources;
mod summary;
mod tree;

pub use contents::Contents;
pub use fetched::Fetched;
pub use provisioner::Provisioner;
pub use summary::{FileHashes, Hash, Summary};
pub use tree::relative_to;
