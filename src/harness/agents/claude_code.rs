//! Claude Code: one native program, run once a turn.

use crate::harness::adapter::{Adapter, Layout, bare};
use crate::model::{Provider, RouterKind, providers};

const ANTHROPIC: Provider =
    Provider { keys: &["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"], ..providers::ANTHROPIC };

pub static ADAPTER: Adapter = Adapter {
    kind: "claude-code",
    factory: "claudeCode",
    example: "claude-sonnet-5",
    efforts: Some(&["low", "medium", "high", "xhigh", "max"]),
    provider: |model| bare(model, ANTHROPIC),
    routers: &[RouterKind::Vercel, RouterKind::Openrouter],
    hosts: &["*.anthropic.com"],
    layout: Layout {
        rules_file: "CLAUDE.md",
        ..Layout::skills("~/.claude/skills", ".claude/skills")
    },
    sse: true,
    plugin_parts: &["agents", "commands", "hooks"],
    remote_web_tools: &["search"],
    ..Adapter::BASE
};
