//! pi: a Node program, run once a turn.

use crate::harness::adapter::{Adapter, Layout};
use crate::model::providers;

pub static ADAPTER: Adapter = Adapter {
    kind: "pi",
    factory: "pi",
    example: "gemini-3.8-flash",
    efforts: Some(&["off", "minimal", "low", "medium", "high", "xhigh", "max"]),
    provider: providers::google_or_prefixed,
    layout: Layout::skills("~/.pi/agent/skills", ".pi/skills"),
    plugin_parts: &["commands"],
    lacks_steps: &["search", "fetch"],
    ..Adapter::BASE
};
