//! The variables by which people send a provider's calls to another host.

use url::Url;

use super::Provider;
use crate::adapters;

/// Those that take `provider`'s calls elsewhere, in its own SDK or in one of the agents.
pub fn names(provider: Provider) -> Vec<String> {
    let irregular: &[&str] = match provider.name {
        "openai" => &["OPENAI_API_BASE"],
        "google" => &["GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI"],
        "vercel" => &["AI_GATEWAY_ORIGIN"],
        "openrouter" => &["OPENROUTER_ORIGIN"],
        _ => &[],
    };
    let regular = provider.keys.iter().filter_map(|key| key.strip_suffix("_API_KEY"));
    let regular = regular.map(|stem| format!("{stem}_BASE_URL"));
    let of_agents = adapters::known().flat_map(|adapter| adapter.redirects);
    let of_agents = of_agents.filter(|(name, _)| *name == provider.name).flat_map(|it| it.1);
    regular.chain(irregular.iter().chain(of_agents).map(ToString::to_string)).collect()
}

/// Whether `name` chooses a cloud for an agent, and so cannot be meant for the app under test.
pub fn is_cloud_switch(name: &str) -> bool {
    adapters::known().any(|adapter| adapter.cloud_switches.contains(&name))
}

/// False for a switch that is off, and for the provider's own address.
pub fn leads_elsewhere(provider: Provider, value: &str) -> bool {
    let value = value.trim().to_lowercase();
    let is_own = Url::parse(&value).is_ok_and(|url| url.host_str() == Some(provider.host));
    !is_own && !["", "0", "false", "no", "off"].contains(&value.as_str())
}
