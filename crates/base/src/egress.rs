//! What the gateway saw, in the form that records store and evals read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

/// When something happened. Checks run under the agent's policy.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS,
)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "egress.ts")]
pub enum Phase {
    #[default]
    Setup,
    Agent,
    Checks,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Setup => "setup",
            Self::Agent => "agent",
            Self::Checks => "checks",
        })
    }
}

/// An attempt's traffic.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
#[ts(export_to = "egress.ts")]
pub struct Egress {
    /// The `egress` option, as it is written.
    #[ts(type = "unknown")]
    pub policy: Value,
    /// The listed hosts, then the automatic ones. Null if no phase is restricted.
    pub allowed: Option<Vec<String>>,
    /// The hosts that the attempt itself needs, under any policy.
    pub automatic: Vec<String>,
    /// False where commands run with no gateway in their way.
    pub recorded: bool,
    /// Set where a client could also connect past the gateway.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[ts(as = "Option<bool>", optional)]
    pub partial: bool,
    pub contacted: Vec<Contacted>,
    pub blocked: Vec<Blocked>,
    /// Refused hosts that the agent's program always tries and nothing needs.
    pub expected_blocked: Vec<Blocked>,
    /// Allowed hosts that could not be resolved or reached.
    pub unresolved: Vec<Blocked>,
    /// Names that were looked up but never connected to.
    pub looked_up: Vec<String>,
    /// Those of them that the policy does not allow. A dial to an unlisted port leaves only this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[ts(as = "Option<_>", optional)]
    pub blocked_lookups: Vec<String>,
    /// How many refusals and look-ups came after their list was full.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub omitted: Option<u32>,
    /// How many requests came after the list of requests was full.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub omitted_requests: Option<u32>,
}

impl Egress {
    /// The one `-v` line that stands for every expected block.
    pub fn expected_blocks_line(&self) -> Option<String> {
        let describe =
            |entry: &Blocked| format!("{}:{} ×{}", entry.host, entry.port, entry.connections);
        let hosts: Vec<String> = self.expected_blocked.iter().map(describe).collect();
        (!hosts.is_empty())
            .then(|| format!("expected blocks, not logged per request: {}", hosts.join(", ")))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(default)]
#[ts(export_to = "egress.ts")]
pub struct Contacted {
    pub host: String,
    pub port: u16,
    pub connections: u32,
    /// Bytes from the sandbox, TLS included.
    #[ts(type = "number")]
    pub sent: u64,
    #[ts(type = "number")]
    pub received: u64,
    #[ts(as = "Vec<Phase>")]
    pub phases: BTreeSet<Phase>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(default)]
#[ts(export_to = "egress.ts")]
pub struct Blocked {
    pub host: String,
    pub port: u16,
    pub connections: u32,
    pub reason: String,
    #[ts(as = "Vec<Phase>")]
    pub phases: BTreeSet<Phase>,
}

/// How much of an exchange the gateway could read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "egress.ts")]
pub enum Via {
    #[default]
    Tunnel,
    Decrypted,
    Http,
}

/// One request or tunnel. It holds what the sandbox sent, so never a real key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(default)]
#[ts(export_to = "egress.ts")]
pub struct RequestLog {
    /// When it began, in ISO 8601.
    pub at: String,
    pub method: String,
    /// `host:port` for a tunnel.
    pub url: String,
    pub host: String,
    pub port: u16,
    pub via: Via,
    pub phase: Phase,
    /// By lower-case name, with credentials masked.
    #[ts(type = "Record<string, string>")]
    pub headers: BTreeMap<String, String>,
    pub allowed: bool,
    /// Why it was refused, or why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub status: Option<u16>,
    /// Bytes of the body, or of the whole tunnel.
    #[ts(type = "number")]
    pub sent: u64,
    #[ts(type = "number")]
    pub received: u64,
    /// Each secret that was swapped in, as `NAME (place)`.
    pub substituted: Vec<String>,
    #[ts(type = "number")]
    pub ms: u64,
    /// An expected block, which gets no line of its own.
    #[serde(skip)]
    pub expected: bool,
    /// Set if the user should hear of this without `-v`.
    #[serde(skip)]
    pub warning: Option<String>,
}

/// The `-v` line.
impl fmt::Display for RequestLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map_or("closed".into(), |status| status.to_string());
        let verdict = match (&self.reason, self.allowed) {
            (None, _) => "allowed".into(),
            (Some(reason), true) => format!("failed: {reason}"),
            (Some(reason), false) => format!("blocked: {reason}"),
        };
        let keys = match self.substituted.as_slice() {
            [] => "no key substituted".into(),
            names => format!("substituted {}", names.join(", ")),
        };
        let Self { method, url, ms, .. } = self;
        let (sent, received) = (crate::units::bytes(self.sent), crate::units::bytes(self.received));
        write!(f, "{method} {url} → {status} · {verdict} · ↑{sent} ↓{received} · {ms}ms · {keys}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verbose_line_tells_the_verdict() {
        let blocked = RequestLog {
            method: "CONNECT".into(),
            url: "b.test:443".into(),
            status: Some(403),
            reason: Some("b.test isn't in the allowlist".into()),
            ms: 2,
            ..Default::default()
        };
        assert_eq!(
            blocked.to_string(),
            "CONNECT b.test:443 → 403 · blocked: b.test isn't in the allowlist · ↑0 B ↓0 B · 2ms · \
             no key substituted"
        );
        let allowed = RequestLog {
            method: "POST".into(),
            url: "https://a.test/v1".into(),
            status: Some(200),
            allowed: true,
            sent: 2,
            received: 4200,
            substituted: vec!["KEY (x-api-key)".into()],
            ms: 76,
            ..Default::default()
        };
        assert_eq!(
            allowed.to_string(),
            "POST https://a.test/v1 → 200 · allowed · ↑2 B ↓4.1 KB · 76ms · substituted KEY (x-api-key)"
        );
    }
}
