//! Cursor, through its SDK.

use crate::harness::adapter::{Adapter, Layout, bare};
use crate::model::Provider;

const CURSOR: Provider = Provider {
    name: "cursor",
    keys: &["CURSOR_API_KEY"],
    host: "api2.cursor.sh",
    base: "",
    wire: None,
};

pub static ADAPTER: Adapter = Adapter {
    kind: "cursor",
    factory: "cursor",
    example: "composer-2.5",
    provider: |model| bare(model, CURSOR),
    hosts: &["*.cursor.sh"],
    layout: Layout::skills("~/.agents/skills", ".cursor/skills"),
    sse: true,
    plugin_parts: &["agents", "commands", "hooks", "rules"],
    remote_web_tools: &["search", "fetch"],
    ..Adapter::BASE
};
