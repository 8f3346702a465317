//! MCP servers: how agents are told of them, and how reeval checks that they work.

mod health;
mod protocol;
mod remote;
mod stdio;

use indexmap::IndexMap;
use serde_json::{Value, json};

pub(super) use self::health::Servers;
pub(super) use self::stdio::Client;
use super::session::Executor;
use base::errors::InfraError;

/// Values are final: placeholders are already in.
#[derive(Debug, Clone, PartialEq)]
pub enum McpServer {
    Stdio { command: String, args: Vec<String>, env: IndexMap<String, String> },
    Http { url: String, headers: IndexMap<String, String> },
    Sse { url: String, headers: IndexMap<String, String> },
}

impl McpServer {
    /// An entry of `.mcp.json`.
    pub(super) fn standard_json(&self) -> Value {
        match self {
            Self::Stdio { command, args, env } => {
                json!({ "type": "stdio", "command": command, "args": args, "env": env })
            }
            Self::Http { url, headers } => {
                json!({ "type": "http", "url": url, "headers": headers })
            }
            Self::Sse { url, headers } => json!({ "type": "sse", "url": url, "headers": headers }),
        }
    }

    /// Some agents give a server almost none of their variables, and it needs the way out.
    pub(super) fn with_network_of(&self, executor: &Executor) -> Self {
        let mut server = self.clone();
        if let Self::Stdio { env, .. } = &mut server {
            let is_network = |name: &str| {
                ["PROXY", "CERT", "_CA"].iter().any(|part| name.to_uppercase().contains(part))
            };
            for name in executor.sandbox.base_env().keys().filter(|name| is_network(name)) {
                if let Some(value) = executor.env.get(name) {
                    env.entry(name.clone()).or_insert_with(|| value.clone());
                }
            }
        }
        server
    }
}

/// Starts the sentence that `error` ends.
fn naming(server: &str, error: InfraError) -> InfraError {
    InfraError { message: format!("MCP server \"{server}\" {}", error.message), ..error }
}
