//! Codex: one native program, run once a turn.

use crate::harness::adapter::{Adapter, bare};
use crate::model::{RouterKind, providers};

pub static ADAPTER: Adapter = Adapter {
    kind: "codex",
    factory: "codex",
    example: "gpt-5.6-luna",
    efforts: Some(&["low", "medium", "high", "xhigh", "max", "ultra"]),
    provider: |model| bare(model, providers::OPENAI),
    routers: &[RouterKind::Vercel, RouterKind::Openrouter],
    remote_web_tools: &["search", "fetch"],
    ..Adapter::BASE
};
