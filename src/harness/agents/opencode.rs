//! OpenCode: one native program, run once a turn.

use crate::harness::adapter::{Adapter, Layout};
use crate::model::{RouterKind, providers};

pub static ADAPTER: Adapter = Adapter {
    kind: "opencode",
    factory: "opencode",
    example: "anthropic/claude-sonnet-5",
    provider: providers::of_prefixed,
    routers: &[RouterKind::Vercel, RouterKind::Openrouter],
    hosts: &["mcp.exa.ai"],
    layout: Layout::skills("~/.config/opencode/skills", ".opencode/skills"),
    plugin_parts: &["agents", "commands"],
    ..Adapter::BASE
};
