//! What reeval knows of one agent program. Each file under `agents/` fills one in.

use crate::model::{Provider, RouterKind};

/// Where an agent looks for rules and skills. Paths are workspace-relative or start with `~/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub rules_file: &'static str,
    pub home_skills: &'static str,
    pub workspace_skills: &'static str,
}

impl Layout {
    /// The places that most agents share.
    pub const COMMON: Self = Self::skills("~/.agents/skills", ".agents/skills");

    pub(super) const fn skills(home: &'static str, workspace: &'static str) -> Self {
        Self { rules_file: "AGENTS.md", home_skills: home, workspace_skills: workspace }
    }
}

#[derive(Debug)]
pub(super) struct Adapter {
    pub kind: &'static str,
    /// The factory's name, for messages.
    pub factory: &'static str,
    /// A model in the form that the agent takes.
    pub example: &'static str,
    /// The values of `effort`. Absent when they depend on the model, empty when there are none.
    pub efforts: Option<&'static [&'static str]>,
    /// Who serves a model when no router does, or what is wrong with its name.
    pub provider: fn(&str) -> Result<Provider, String>,
    pub routers: &'static [RouterKind],
    /// Automatic hosts beside the provider's.
    pub hosts: &'static [&'static str],
    pub expected_blocks: &'static [&'static str],
    pub layout: Layout,
    pub sse: bool,
    /// The parts of a plugin that it loads beside skills and MCP servers.
    pub plugin_parts: &'static [&'static str],
    /// Its own names for its tools.
    pub tools: &'static [&'static str],
    /// Script steps that it has no tool for.
    pub lacks_steps: &'static [&'static str],
    /// Web tools that run at the provider, where no egress policy reaches.
    pub remote_web_tools: &'static [&'static str],
    /// Whether `webTools: false` can be honoured.
    pub web_tools_optional: bool,
}

impl Adapter {
    /// What an adapter has unless it says otherwise.
    pub const BASE: Self = Self {
        kind: "",
        factory: "",
        example: "",
        efforts: None,
        provider: |_| Err(String::new()),
        routers: &[],
        hosts: &[],
        expected_blocks: &[],
        layout: Layout::COMMON,
        sse: false,
        plugin_parts: &[],
        tools: &[],
        lacks_steps: &[],
        remote_web_tools: &[],
        web_tools_optional: true,
    };
}

/// For agents that have one provider, and so take a model's bare id.
pub(super) fn bare(model: &str, provider: Provider) -> Result<Provider, String> {
    match model.rsplit_once('/') {
        Some((_, id)) => Err(format!("it takes a bare id, with no provider. Write \"{id}\".")),
        None => Ok(provider),
    }
}
