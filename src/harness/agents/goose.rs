//! Goose, over ACP.

use crate::harness::adapter::{Adapter, Layout};
use crate::model::{RouterKind, providers};

pub static ADAPTER: Adapter = Adapter {
    kind: "goose",
    factory: "goose",
    example: "gemini-3.8-flash",
    efforts: Some(&["off", "low", "medium", "high", "max"]),
    provider: providers::google_or_prefixed,
    routers: &[RouterKind::Vercel, RouterKind::Openrouter],
    expected_blocks: &["models.dev"],
    layout: Layout::skills("~/.config/goose/skills", ".goose/skills"),
    lacks_steps: &["search", "fetch"],
    ..Adapter::BASE
};
