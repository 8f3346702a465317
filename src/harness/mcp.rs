//! MCP servers, as agents are told of them.

use indexmap::IndexMap;

/// Values are final: placeholders are already in.
#[derive(Debug, Clone, PartialEq)]
pub enum McpServer {
    Stdio { command: String, args: Vec<String>, env: IndexMap<String, String> },
    Http { url: String, headers: IndexMap<String, String> },
    Sse { url: String, headers: IndexMap<String, String> },
}
