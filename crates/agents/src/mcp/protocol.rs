//! The little that reeval says to an MCP server itself, over any transport.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::log::{list, text};
use base::errors::InfraError;

pub const ANSWER_TIME: Duration = Duration::from_secs(60);
const METHOD_NOT_FOUND: i64 = -32601;

pub trait Peer {
    /// Sends a message, and gives the answer if it has an `id`. An error ends a sentence that
    /// names the server.
    async fn exchange(&mut self, message: Value) -> Result<Value, InfraError>;
}

pub struct Greeting {
    /// Until the answer to `initialize`.
    pub took: Duration,
    /// Empty if it lists none, or more than a page of them.
    pub tools: Vec<String>,
}

/// Does what an agent does before it offers a server's tools to its model.
pub async fn greet(peer: &mut impl Peer) -> Result<Greeting, InfraError> {
    let began = Instant::now();
    let about = json!({ "name": "reeval", "version": env!("CARGO_PKG_VERSION") });
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about });
    let welcome = result_of("initialize", peer.exchange(request(1, "initialize", hello)).await?)?;
    let took = began.elapsed();
    peer.exchange(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await?;
    if welcome["capabilities"].get("tools").is_none() {
        return Ok(Greeting { took, tools: Vec::new() });
    }
    let listed = match peer.exchange(request(2, "tools/list", json!({}))).await? {
        answer if answer["error"]["code"] == METHOD_NOT_FOUND => Value::Null,
        answer => result_of("tools/list", answer)?,
    };
    let names = list(&listed["tools"]).map(|tool| text(&tool["name"]).to_owned());
    Ok(Greeting { took, tools: names.filter(|_| listed["nextCursor"].is_null()).collect() })
}

pub fn request(id: u32, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// `message`, if it answers the request `id`.
pub fn answer_to(id: &Value, message: &str) -> Option<Value> {
    let message: Value = serde_json::from_str(message).ok()?;
    (message["id"] == *id && message.get("method").is_none()).then_some(message)
}

fn result_of(method: &str, mut answer: Value) -> Result<Value, InfraError> {
    match &answer["error"] {
        Value::Null => Ok(answer["result"].take()),
        error => {
            let said = error["message"].as_str().map_or_else(|| error.to_string(), Into::into);
            let said = &said[..said.floor_char_boundary(300)];
            Err(InfraError::permanent(format!("answered `{method}` with an error: {said}")))
        }
    }
}
