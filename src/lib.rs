//! The addon and the command line. `docs/architecture.md` describes the crates beneath them.

pub mod addon;
mod cli;
