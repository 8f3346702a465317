//! The `permissions` option: a block for each agent that can confine itself.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use base::shape;

/// Only the running agent's block applies. With no block, the agent has every permission.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct Permissions {
    pub claude_code: Option<ClaudeCodePermissions>,
    pub opencode: Option<OpenCodePermissions>,
    pub codex: Option<CodexPermissions>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct ClaudeCodePermissions {
    /// Patterns such as `Bash(git *)`. Other calls that need approval are refused.
    pub allowed_tools: Option<Vec<String>>,
    pub permission_mode: Option<PermissionMode>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "harness.ts")]
pub enum PermissionMode {
    Default,
    Auto,
    AcceptEdits,
    DontAsk,
    Plan,
    BypassPermissions,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "harness.ts")]
pub struct OpenCodePermissions {
    /// For each tool, an action or patterns with actions. The last pattern that matches wins.
    #[serde(default)]
    #[ts(
        optional,
        type = "Record<string, 'allow' | 'ask' | 'deny' | Record<string, 'allow' | 'ask' | 'deny'>>"
    )]
    pub permission: IndexMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct CodexPermissions {
    /// `workspace-write` by default.
    pub sandbox: Option<CodexSandbox>,
    /// Under `workspace-write`, lets commands use the network. Off by default.
    pub network_access: Option<bool>,
    /// More paths that commands may write to. `~` is allowed.
    pub writable_roots: Option<Vec<String>>,
    pub prefix_rules: Option<Vec<PrefixRule>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "kebab-case")]
#[ts(export_to = "harness.ts")]
pub enum CodexSandbox {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    DangerFullAccess,
}

/// Decides whether commands that start with `pattern` may run outside Codex's sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct PrefixRule {
    /// Command tokens. A nested list gives alternatives.
    #[ts(type = "(string | string[])[]")]
    pub pattern: Vec<Token>,
    /// `allow` by default.
    pub decision: Option<Decision>,
    pub justification: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a command token, or a list of alternatives")]
pub enum Token {
    One(String),
    AnyOf(Vec<String>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "harness.ts", rename = "PrefixDecision")]
pub enum Decision {
    #[default]
    Allow,
    Prompt,
    Forbidden,
}

impl Permissions {
    /// Errors start with `permissions`.
    pub fn parse(value: &Value) -> Result<Self, Vec<String>> {
        let permissions: Self = shape::read("permissions", value).map_err(|error| vec![error])?;
        let opencode = permissions.opencode.iter().flat_map(|block| &block.permission);
        let errors: Vec<String> = opencode
            .filter_map(|(tool, rule)| check_opencode_rule(tool, rule).err())
            .chain(permissions.codex.iter().flat_map(CodexPermissions::errors))
            .collect();
        if errors.is_empty() { Ok(permissions) } else { Err(errors) }
    }

    /// Each field that is set here replaces the same field of `lower`. OpenCode's go by tool.
    pub fn over(&self, lower: &Self) -> Self {
        fn merge<T: Clone>(upper: &Option<T>, lower: &Option<T>, both: fn(T, T) -> T) -> Option<T> {
            upper.iter().chain(lower).cloned().reduce(both)
        }
        Self {
            claude_code: merge(&self.claude_code, &lower.claude_code, |upper, lower| {
                ClaudeCodePermissions {
                    allowed_tools: upper.allowed_tools.or(lower.allowed_tools),
                    permission_mode: upper.permission_mode.or(lower.permission_mode),
                }
            }),
            opencode: merge(&self.opencode, &lower.opencode, |upper, mut lower| {
                // OpenCode takes the last rule that matches, so the upper ones go last.
                lower.permission.retain(|tool, _| !upper.permission.contains_key(tool));
                lower.permission.extend(upper.permission);
                lower
            }),
            codex: merge(&self.codex, &lower.codex, |upper, lower| CodexPermissions {
                sandbox: upper.sandbox.or(lower.sandbox),
                network_access: upper.network_access.or(lower.network_access),
                writable_roots: upper.writable_roots.or(lower.writable_roots),
                prefix_rules: upper.prefix_rules.or(lower.prefix_rules),
            }),
        }
    }
}

fn check_opencode_rule(tool: &str, rule: &Value) -> Result<(), String> {
    let field = format!("permissions.opencode.permission.{tool}");
    if tool != tool.to_lowercase() {
        let fix = tool.to_lowercase();
        return Err(format!("{field}: OpenCode's tool names are lower case. Write \"{fix}\"."));
    }
    if rule == "deny" && ["bash", "edit", "write", "read"].contains(&tool) {
        return Err(format!("{field}: a bare 'deny' can hang OpenCode. Write {{ '*': 'deny' }}."));
    }
    match rule {
        Value::String(_) => shape::read::<Action>(&field, rule).map(drop),
        _ => shape::read::<IndexMap<String, Action>>(&field, rule).map(drop),
    }
}

impl CodexPermissions {
    fn errors(&self) -> impl Iterator<Item = String> {
        let rules = self.prefix_rules.iter().flatten().enumerate();
        let has_roots = self.writable_roots.as_ref().is_some_and(|roots| !roots.is_empty());
        let overruled = match (self.sandbox, self.network_access) {
            (Some(CodexSandbox::ReadOnly), Some(true))
            | (Some(CodexSandbox::DangerFullAccess), Some(false)) => Some("networkAccess"),
            (Some(CodexSandbox::ReadOnly), _) if has_roots => Some("writableRoots"),
            _ => None,
        };
        let overruled = overruled.map(|field| {
            format!(
                "permissions.codex.{field}: it has no effect with this sandbox. Remove it, or use \
                 sandbox: 'workspace-write'."
            )
        });
        rules
            .filter(|(_, rule)| {
                rule.pattern.is_empty() || rule.pattern.contains(&Token::AnyOf(Vec::new()))
            })
            .map(|(index, _)| {
                format!(
                    "permissions.codex.prefixRules[{index}].pattern: an empty list matches nothing. \
                     Name the command's first tokens, such as ['git', ['push', 'pull']]."
                )
            })
            .chain(overruled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_upper_level_replaces_field_by_field() {
        let parse = |value| Permissions::parse(&value).unwrap();
        let lower = parse(json!({
            "codex": { "networkAccess": true, "writableRoots": ["/a"] },
            "opencode": { "permission": { "bash": "ask", "*": "ask" } },
        }));
        let upper = parse(json!({
            "codex": { "writableRoots": ["/b"] },
            "opencode": { "permission": { "bash": "allow" } },
        }));
        let merged = upper.over(&lower);
        let codex = merged.codex.unwrap();
        assert_eq!(
            (codex.network_access, codex.writable_roots),
            (Some(true), Some(vec!["/b".into()]))
        );
        assert_eq!(
            json!(merged.opencode).to_string(),
            r#"{"permission":{"*":"ask","bash":"allow"}}"#
        );
        assert_eq!(merged.claude_code, None);
    }

    #[test]
    fn refusals_name_the_field_and_a_fix() {
        let opencode = |rules| json!({ "opencode": { "permission": rules } });
        for (value, expected) in [
            (json!({ "claude_code": {} }), "Did you mean \"claudeCode\"?"),
            (json!({ "codex": { "sandbox": "readonly" } }), "Did you mean \"read-only\"?"),
            (json!({ "codex": { "prefixRules": [{ "pattern": [] }] } }), "prefixRules[0].pattern"),
            (
                json!({ "codex": { "sandbox": "danger-full-access", "networkAccess": false } }),
                "networkAccess: it has no effect",
            ),
            (
                json!({ "codex": { "sandbox": "read-only", "writableRoots": ["/a"] } }),
                "writableRoots: it has no effect",
            ),
            (opencode(json!({ "bash": "deny" })), "Write { '*': 'deny' }."),
            (opencode(json!({ "Bash": "ask" })), "Write \"bash\"."),
            (opencode(json!({ "bash": { "gh *": "alow" } })), "Did you mean \"allow\"?"),
        ] {
            let errors = Permissions::parse(&value).unwrap_err();
            assert!(errors[0].contains(expected), "{errors:?}");
        }
    }
}
