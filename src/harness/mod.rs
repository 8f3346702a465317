//! Agents: how each is described, installed and driven, and the transcript that they share.

mod adapter;
mod agent;
mod agents;
mod descriptor;
mod mcp;
mod options;
mod permissions;
mod refusals;
mod transcript;

pub use adapter::Layout;
pub use agent::{Agent, AgentOptions, AgentReport, Plugin, TurnReport};
pub use descriptor::Harness;
pub use mcp::McpServer;
pub use permissions::Permissions;
pub use transcript::{
    Call, EditKind, EventKind, McpStartup, TranscriptEvent, TurnStatus, Unreported,
};

pub use crate::model::{OverLimit, Router, RouterKind, Usage};
