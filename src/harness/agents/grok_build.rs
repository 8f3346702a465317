//! Grok Build, over ACP.

use crate::harness::adapter::{Adapter, Layout, bare};
use crate::model::{RouterKind, providers};

pub static ADAPTER: Adapter = Adapter {
    kind: "grok-build",
    factory: "grokBuild",
    example: "grok-4.6",
    provider: |model| bare(model, providers::XAI),
    routers: &[RouterKind::Vercel, RouterKind::Openrouter],
    layout: Layout::skills("~/.grok/skills", ".grok/skills"),
    sse: true,
    plugin_parts: &["agents", "commands", "hooks"],
    lacks_steps: &["fetch"],
    remote_web_tools: &["search"],
    ..Adapter::BASE
};
