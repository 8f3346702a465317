//! Sandboxes: each driver starts the guest and returns its stream.

mod options;
mod reference;
mod spec;

pub use spec::{Base, DockerSpec, EngineKind, FakeSpec, InstallStep, LocalSpec, SandboxSpec};

mod client;
pub mod fake;
pub mod local;

pub use client::*;
