//! MCP servers: how agents are told of them, and the little that reeval says to them itself.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::log::{list, text};
use super::process::{Lines, Program};
use super::session::Site;
use crate::errors::InfraError;

const ANSWER_TIME: Duration = Duration::from_secs(60);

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
    pub(super) fn with_network_of(&self, site: &Site) -> Self {
        let mut server = self.clone();
        if let Self::Stdio { env, .. } = &mut server {
            let is_network = |name: &str| {
                ["PROXY", "CERT", "_CA"].iter().any(|part| name.to_uppercase().contains(part))
            };
            for name in site.sandbox.base_env().keys().filter(|name| is_network(name)) {
                if let Some(value) = site.env.get(name) {
                    env.entry(name.clone()).or_insert_with(|| value.clone());
                }
            }
        }
        server
    }
}

/// A stdio server that has answered `initialize`.
pub(super) struct Client {
    name: String,
    program: Program,
    lines: Lines,
    requests: u64,
    pub startup: Duration,
}

impl Client {
    /// Gives nothing for a remote server.
    pub async fn start(
        site: &Site,
        name: &str,
        server: &McpServer,
    ) -> Result<Option<Self>, InfraError> {
        let McpServer::Stdio { command, args, env } = server else { return Ok(None) };
        let mut command = site.command(std::iter::once(command).chain(args).cloned().collect());
        command.env.extend(env.clone());
        let began = Instant::now();
        let spawned = Program::spawn(&site.sandbox, command).await;
        let (program, lines) =
            spawned.map_err(|error| error.context(format!("MCP server \"{name}\"")))?;
        let mut client =
            Self { name: name.into(), program, lines, requests: 0, startup: Duration::ZERO };
        let about = json!({ "name": "reeval", "version": env!("CARGO_PKG_VERSION") });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about });
        client.request("initialize", hello).await?;
        client.startup = began.elapsed();
        client.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        Ok(Some(client))
    }

    /// Empty if it lists none, or more than a page of them.
    pub async fn tools(&mut self) -> Vec<String> {
        let listing =
            tokio::time::timeout(Duration::from_secs(5), self.request("tools/list", json!({})));
        let result = listing.await.ok().and_then(Result::ok).unwrap_or_default()["result"].take();
        let names = list(&result["tools"]).map(|tool| text(&tool["name"]).to_owned());
        names.filter(|_| result["nextCursor"].is_null()).collect()
    }

    /// The whole response, which holds a `result` or an `error`.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value, InfraError> {
        self.requests += 1;
        let id = self.requests;
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })).await;
        let answer = async {
            while let Some(line) = self.lines.next().await {
                let message: Value = serde_json::from_str(&line).unwrap_or_default();
                if message["id"] == id && message.get("method").is_none() {
                    return Ok(Ok(message));
                }
            }
            self.program.last_words().await.map(Err)
        };
        let why = match tokio::time::timeout(ANSWER_TIME, answer).await {
            Ok(answer) => match answer? {
                Ok(message) => return Ok(message),
                Err(last_words) => format!("did not answer `{method}`: it {last_words}"),
            },
            Err(_) => format!("did not answer `{method}` within 60s"),
        };
        Err(InfraError::permanent(format!("MCP server \"{}\" {why}", self.name)))
    }

    /// A server that has gone is noticed when its answer does not come.
    async fn send(&mut self, message: Value) {
        if let Some(stdin) = &mut self.program.process.stdin {
            stdin.write_all(format!("{message}\n").as_bytes()).await.ok();
        }
    }

    /// Ends it as the protocol asks, so that it leaves no lock or port to the agent's own copy.
    pub async fn close(mut self) {
        self.program.process.stdin = None;
        tokio::time::timeout(Duration::from_millis(300), self.program.process.wait()).await.ok();
        self.program.process.kill().await;
    }
}
