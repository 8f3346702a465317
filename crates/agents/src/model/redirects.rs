//! The variables by which people send a provider's calls to another host.

use url::Url;

use super::{Provider, providers};

/// Each sends Claude's calls to a cloud of the user's own.
pub const CLAUDE_CLOUDS: [&str; 7] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
];

/// Those that take `provider`'s calls elsewhere, in its own SDK or in one of the agents.
pub fn names(provider: Provider) -> Vec<String> {
    let irregular: &[&str] = match provider.name {
        "anthropic" => &CLAUDE_CLOUDS,
        "openai" => &["OPENAI_API_BASE", "OPENAI_HOST"],
        "google" => &["GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI"],
        "xai" => &["GROK_XAI_API_BASE_URL", "GROK_MODELS_BASE_URL"],
        "cursor" => &["CURSOR_BACKEND_URL", "CURSOR_API_BASE_URL"],
        "vercel" => &["AI_GATEWAY_ORIGIN", "FX_GATEWAY_BASE_URL", "FX_GATEWAY_CHAT_URL"],
        "openrouter" => &["OPENROUTER_ORIGIN"],
        _ => &[],
    };
    let regular = provider.keys.iter().filter_map(|key| key.strip_suffix("_API_KEY"));
    let regular = regular.map(|stem| format!("{stem}_BASE_URL"));
    let of_goose = (provider.name == providers::ANTHROPIC.name).then_some("ANTHROPIC_HOST");
    regular.chain(irregular.iter().copied().chain(of_goose).map(Into::into)).collect()
}

/// False for a switch that is off, and for the provider's own address.
pub fn leads_elsewhere(provider: Provider, value: &str) -> bool {
    let value = value.trim().to_lowercase();
    let is_own = Url::parse(&value).is_ok_and(|url| url.host_str() == Some(provider.host));
    !is_own && !["", "0", "false", "no", "off"].contains(&value.as_str())
}
