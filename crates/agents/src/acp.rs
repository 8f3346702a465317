//! Drives an agent over the Agent Client Protocol: one process and one session for an attempt.

use std::io;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    InitializeRequest, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome,
};
use agent_client_protocol::{
    Agent, Client, Error, Lines, UntypedMessage, on_receive_notification, on_receive_request,
};
use async_trait::async_trait;
use futures_util::StreamExt;
use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::McpServer;
use super::calls::Edit;
use super::launch::AcpDialect;
use super::log::{Log, Voice, list, text};
use super::process::Program;
use super::session::{Ending, Halt, Session, Site};
use crate::model::tools::Role;
use base::errors::InfraError;
use base::transcript::EditKind;

pub struct AcpSession {
    name: String,
    program: Program,
    connection: ConnectionTo<Agent>,
    /// Untyped, because agents put a tool's own name in fields that the schema drops.
    updates: mpsc::Receiver<Value>,
    id: Value,
    prompt_meta: Option<Value>,
    _driver: AbortOnDropHandle<Result<(), Error>>,
}

impl AcpSession {
    pub async fn start(
        site: &Site,
        argv: &[String],
        dialect: &AcpDialect,
    ) -> Result<Self, InfraError> {
        let name = argv[0].rsplit('/').next().unwrap_or_default().to_owned();
        let (mut program, lines) = Program::spawn(&site.sandbox, site.command(argv.into())).await?;
        let stdin = program.process.stdin.take().expect("a command with no input has a stdin");
        let outgoing = futures_util::sink::unfold(stdin, async |mut stdin, line: String| {
            stdin.write_all((line + "\n").as_bytes()).await?;
            io::Result::Ok(stdin)
        });
        let (sender, updates) = mpsc::channel(4096);
        let (connected, connection) = oneshot::channel();
        let asked = sender.clone();
        let client = Client
            .v1()
            .on_receive_notification(
                async move |message: UntypedMessage, _| {
                    if message.method() == "session/update" {
                        sender.send(message.into_parts().1["update"].take()).await.ok();
                    }
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    // Some agents announce a call only by asking about it.
                    asked.send(json!(request.tool_call)).await.ok();
                    responder.respond(allow(&request))
                },
                on_receive_request!(),
            )
            .connect_with(
                Lines::new(outgoing, lines.map(Ok)),
                async |connection: ConnectionTo<Agent>| {
                    connected.send(connection.clone()).ok();
                    connection.incoming_closed().await;
                    Ok(())
                },
            );
        let _driver = AbortOnDropHandle::new(tokio::spawn(client));
        let Ok(connection) = connection.await else {
            return Err(InfraError::permanent(format!("{name} {}", program.last_words().await?)));
        };
        let prompt_meta = dialect.prompt_meta.clone();
        let mut session =
            Self { name, program, connection, updates, id: Value::Null, prompt_meta, _driver };
        match open(&session.connection, site.sandbox.workspace(), dialect).await {
            Ok(id) => Ok(Self { id, ..session }),
            Err(error) => Err(InfraError::permanent(session.explain(error).await?)
                .context("cannot open a session")),
        }
    }

    async fn explain(&mut self, error: Error) -> Result<String, InfraError> {
        let exited =
            tokio::time::timeout(std::time::Duration::from_millis(500), self.program.last_words());
        if let Ok(last_words) = exited.await {
            return Ok(format!("{} {}", self.name, last_words?));
        }
        let detail = error.data.map(|data| match data.get("message").unwrap_or(&data) {
            Value::String(text) => format!(": {text}"),
            other => format!(": {other}"),
        });
        Ok(error.message + &detail.unwrap_or_default())
    }
}

async fn request(
    connection: &ConnectionTo<Agent>,
    method: &str,
    params: Value,
) -> Result<Value, Error> {
    connection.send_request(UntypedMessage::new(method, params)?).block_task().await
}

fn with_meta(mut params: Value, meta: &Option<Value>) -> Value {
    if let Some(meta) = meta {
        params["_meta"] = meta.clone();
    }
    params
}

/// Gives the session's id.
async fn open(
    connection: &ConnectionTo<Agent>,
    cwd: &str,
    dialect: &AcpDialect,
) -> Result<Value, Error> {
    connection.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task().await?;
    let servers: Vec<Value> = dialect.mcp.iter().map(server_json).collect();
    let session = request(
        connection,
        "session/new",
        with_meta(json!({ "cwd": cwd, "mcpServers": servers }), &dialect.session_meta),
    )
    .await?;
    let id = &session["sessionId"];
    if let Some(mode) = dialect.mode {
        request(connection, "session/set_mode", json!({ "sessionId": id, "modeId": mode })).await?;
    }
    if let Some(model) = &dialect.model {
        if let Some(option) =
            list(&session["configOptions"]).find(|option| option["category"] == "model")
        {
            let choice = json!({ "sessionId": id, "configId": option["id"], "value": model });
            request(connection, "session/set_config_option", choice).await?;
        } else if session["models"].is_object() {
            request(connection, "session/set_model", json!({ "sessionId": id, "modelId": model }))
                .await?;
        }
    }
    Ok(id.clone())
}

fn server_json((name, server): (&String, &McpServer)) -> Value {
    let pairs = |values: &IndexMap<String, String>| -> Value {
        values.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
    };
    let mut entry = server.standard_json();
    entry["name"] = name.as_str().into();
    match server {
        McpServer::Stdio { command, args, env } => {
            entry = json!({ "name": name, "command": command, "args": args, "env": pairs(env) });
        }
        McpServer::Http { headers, .. } | McpServer::Sse { headers, .. } => {
            entry["headers"] = pairs(headers)
        }
    }
    entry
}

/// The sandbox is the boundary, so whatever is asked is allowed.
fn allow(request: &RequestPermissionRequest) -> RequestPermissionResponse {
    let of_kind = |kind| request.options.iter().find(|option| option.kind == kind);
    let option =
        of_kind(PermissionOptionKind::AllowOnce).or(of_kind(PermissionOptionKind::AllowAlways));
    RequestPermissionResponse::new(option.map_or(RequestPermissionOutcome::Cancelled, |option| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
    }))
}

#[async_trait]
impl Session for AcpSession {
    async fn turn(
        &mut self,
        prompt: &str,
        log: &mut Log,
        halt: &Halt,
    ) -> Result<Ending, InfraError> {
        let params =
            json!({ "sessionId": self.id, "prompt": [{ "type": "text", "text": prompt }] });
        let params = with_meta(params, &self.prompt_meta);
        let connection = self.connection.clone();
        let updates = &mut self.updates;
        let mut exchange = Box::pin(async {
            let mut response = std::pin::pin!(request(&connection, "session/prompt", params));
            loop {
                tokio::select! {
                    biased;
                    Some(update) = updates.recv() => log.read_event(&update, read),
                    response = &mut response => break response,
                }
            }
        });
        let response = tokio::select! {
            response = &mut exchange => response,
            grace = halt.wait() => {
                let cancel = UntypedMessage::new("session/cancel", json!({ "sessionId": self.id }));
                cancel.and_then(|cancel| connection.send_notification(cancel)).ok();
                tokio::time::timeout(grace, &mut exchange).await.ok();
                self.program.process.kill().await;
                return Ok(Ending::Halted);
            }
        };
        drop(exchange);
        while let Ok(update) = self.updates.try_recv() {
            log.read_event(&update, read);
        }
        match response {
            Ok(response) => log.read_event(&response, read_response),
            Err(error) => log.error = Some(self.explain(error).await?),
        }
        Ok(Ending::ByItself)
    }
}

fn read_response(response: &Value, log: &mut Log) {
    let reason = text(&response["stopReason"]);
    if reason != "end_turn" {
        log.error = Some(format!("the agent stopped early: {reason}"));
    }
    log.own_usage(&response["usage"], ["cachedReadTokens", "cachedWriteTokens", "thoughtTokens"]);
}

fn read(update: &Value, log: &mut Log) {
    match text(&update["sessionUpdate"]) {
        "agent_message_chunk" => log.stream(Voice::Text, text(&update["content"]["text"])),
        "agent_thought_chunk" => log.stream(Voice::Reasoning, text(&update["content"]["text"])),
        "usage_update" if update["cost"]["currency"] == "USD" => {
            log.usd = update["cost"]["amount"].as_f64()
        }
        "tool_call" | "tool_call_update" | "" => read_call(update, log),
        _ => {}
    }
}

fn read_call(update: &Value, log: &mut Log) {
    let Some(id) = update["toolCallId"].as_str() else { return };
    let record = log.call(id);
    let kind = update["kind"].as_str().unwrap_or("other");
    if let Some(name) = own_name(update) {
        (record.call.native, record.unnamed) = (name.into(), false);
    } else if record.call.native.is_empty() {
        let is_name = |title: &&str| {
            !title.is_empty() && title.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        let title = update["title"]
            .as_str()
            .filter(is_name)
            .filter(|title| kind != "execute" || Role::of(title).is_some());
        (record.call.native, record.unnamed) = (title.unwrap_or(kind).into(), title.is_none());
    }
    match kind {
        "execute" if record.unnamed => record.role = Some(Role::Shell),
        "fetch" => record.role = Some(Role::Fetch),
        _ => {}
    }
    if update["rawInput"].is_object() {
        record.call.input = update["rawInput"].clone();
    }
    // Grok Build makes every MCP call through one tool.
    if let ("use_tool", Some(tool)) =
        (&*record.call.native, update["rawInput"]["tool_name"].as_str())
    {
        (record.mcp, record.call.input) =
            (Some(tool.into()), update["rawInput"]["tool_input"].clone());
    }
    let diffs: Vec<Edit> =
        list(&update["content"]).filter(|part| part["type"] == "diff").map(edit).collect();
    if !diffs.is_empty() {
        record.edits = diffs;
    }
    if let status @ ("completed" | "failed") = text(&update["status"]) {
        let blocks: Vec<Value> =
            list(&update["content"]).filter_map(|part| part.get("content").cloned()).collect();
        let raw = update.pointer("/rawOutput/output/OkayOutput").unwrap_or(&update["rawOutput"]);
        let output = if blocks.is_empty() { raw.clone() } else { blocks.into() };
        let exit_code = update["rawOutput"]["exit_code"].as_i64().unwrap_or(0);
        record.end(status == "completed" && exit_code == 0, &output);
    }
}

/// The protocol has had a field for this only lately, so agents made places of their own.
fn own_name(update: &Value) -> Option<&str> {
    let places = [
        "/name",
        "/_meta/toolName",
        "/_meta/x.ai~1tool/name",
        "/_meta/goose/toolCall/toolName",
        "/_meta/claudeCode/toolName",
    ];
    places.iter().find_map(|place| update.pointer(place)?.as_str())
}

fn edit(diff: &Value) -> Edit {
    let old = text(&diff["oldText"]);
    let kind = if old.is_empty() { EditKind::Create } else { EditKind::Modify };
    Edit::between(text(&diff["path"]), kind, old, text(&diff["newText"]))
}
