//! Which of an agent's web tools are on.

use serde::{Serialize, Serializer};

use super::descriptor::patterns;
use super::{AgentOptions, Harness, McpServer};
use base::host::HostPattern;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WebTools {
    All,
    /// Only those whose requests the egress policy sees.
    WithinPolicy,
    Off,
}

/// As the option reads. Fingerprints hold this, and the policy that narrows it.
impl Serialize for WebTools {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(*self != Self::Off)
    }
}

impl Harness {
    /// `asked` is the option `webTools`.
    pub fn web_tools(&self, asked: Option<bool>, egress_is_restricted: bool) -> WebTools {
        let adapter = self.adapter();
        let mut steps = self.script.iter().flat_map(|script| script.steps());
        let is_scripted_to = steps.any(|step| adapter.remote_web_tools.contains(&step.key()));
        let can_narrow = adapter.web_tools_optional && !self.is_fake() && !is_scripted_to;
        match asked {
            Some(false) => WebTools::Off,
            None if egress_is_restricted && can_narrow => WebTools::WithinPolicy,
            _ => WebTools::All,
        }
    }

    /// Whether its `tool`, which is `search` or `fetch`, is on.
    pub(super) fn has_web_tool(&self, tool: &str, web_tools: WebTools) -> bool {
        match web_tools {
            WebTools::All => true,
            WebTools::WithinPolicy => !self.adapter().remote_web_tools.contains(&tool),
            WebTools::Off => false,
        }
    }

    /// The automatic host of its search while that is off, unless an MCP server is there.
    pub(super) fn closed_hosts(&self, options: &AgentOptions) -> Vec<HostPattern> {
        let has_server = |host: &str| {
            options.mcp.values().any(|server| match server {
                McpServer::Http { url, .. } | McpServer::Sse { url, .. } => url.contains(host),
                McpServer::Stdio { .. } => false,
            })
        };
        let is_off = !self.has_web_tool("search", options.web_tools);
        patterns(self.adapter().search_host.into_iter().filter(|host| is_off && !has_server(host)))
    }

    /// Its web tools that a provider runs, where no egress policy reaches. A script runs none.
    pub fn web_tools_beyond_policy(&self) -> Vec<&'static str> {
        if self.is_scripted() { Vec::new() } else { self.adapter().remote_web_tools.to_vec() }
    }

    /// What a plan says of its web tools under a restricted policy.
    pub fn remark_on_web_tools(&self, web_tools: WebTools) -> Option<String> {
        let (id, adapter) = (self.id(), self.adapter());
        let tools = match web_tools {
            WebTools::All => self.web_tools_beyond_policy(),
            WebTools::WithinPolicy => adapter.remote_web_tools.to_vec(),
            WebTools::Off => Vec::new(),
        };
        let tools = Some(tools.join(" and ")).filter(|tools| !tools.is_empty())?;
        Some(match web_tools {
            WebTools::WithinPolicy => {
                let subagents =
                    if adapter.subagents_keep_web_tools { " and its subagents" } else { "" };
                format!(
                    "{id} runs without its web {tools}{subagents}, which the egress policy cannot \
                     reach. Set webTools: true to turn that back on."
                )
            }
            _ => format!(
                "{id} {} its {tools} on its provider's side, beyond the egress policy. Check for \
                 it with expect(turn).not.toHaveSearched().",
                if adapter.web_tools_optional { "runs" } else { "may run" }
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_restricted_policy_turns_off_what_it_cannot_reach_unless_that_is_asked_for() {
        let claude = |script| json!({ "kind": "claude-code", "model": "m", "script": script });
        let real = |kind| json!({ "kind": kind, "model": "m" });
        let acp = json!({ "kind": "acp", "model": "m", "id": "a", "command": "a" });
        // The tools that are on, and a part of what the plan says.
        for (harness, asked, restricted, on, remark) in [
            (real("claude-code"), None, true, "fetch", "runs without its web search,"),
            (real("codex"), None, true, "", "runs without its web search and fetch,"),
            (real("cursor"), None, true, "", "search and fetch and its subagents"),
            (real("grok-build"), None, true, "fetch", "runs without"),
            (
                json!({ "kind": "opencode", "model": "openai/m" }),
                None,
                true,
                "fetch",
                "runs without",
            ),
            (real("codex"), Some(true), true, "search fetch", "beyond the egress policy"),
            (real("codex"), Some(false), true, "", ""),
            (real("pi"), None, false, "search fetch", ""),
            (claude(json!([[{ "search": "a" }]])), None, true, "search fetch", ""),
            (claude(json!([[{ "fetch": "a" }]])), None, true, "fetch", "runs without"),
            (acp, None, true, "search fetch", "may run its search"),
            (json!({ "kind": "fake", "layout": "codex" }), None, true, "search fetch", ""),
        ] {
            let harness = Harness::parse(&harness).unwrap();
            let web_tools = harness.web_tools(asked, restricted);
            let tools = ["search", "fetch"].into_iter();
            let tools: Vec<_> = tools.filter(|it| harness.has_web_tool(it, web_tools)).collect();
            let said = harness.remark_on_web_tools(web_tools).unwrap_or_default();
            assert_eq!(tools.join(" "), on, "{} {asked:?}", harness.id());
            assert!(said.contains(remark) && said.is_empty() == remark.is_empty(), "{said}");
            assert_eq!(json!(web_tools), json!(asked.unwrap_or(true)), "the fingerprint stands");
        }
    }
}
