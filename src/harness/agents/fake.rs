//! The fake harness: a stand-in agent that needs no program, model or key.

use crate::harness::adapter::Adapter;

pub static ADAPTER: Adapter = Adapter {
    kind: "fake",
    factory: "fakeHarness",
    sse: true,
    plugin_parts: &["agents", "commands", "hooks", "rules"],
    tools: &["write", "web_search", "web_fetch"],
    ..Adapter::BASE
};
