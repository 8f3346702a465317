//! The ways to call a judge or another model from the host, and the keys that each takes.

use serde::Serialize;
use ts_rs::TS;

use super::planner::Planner;
use agents::model::{Router, RouterKind};

/// Its models give a score and no words.
pub const SCORING_PROVIDER: &str = "typesafe-ai";
/// Each with the variables of its key and of its address.
const PROVIDERS: [(&str, &str, &str); 4] = [
    ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("google", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_GENERATIVE_AI_BASE_URL"),
    ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    (SCORING_PROVIDER, "TYPESAFE_AI_API_KEY", "TYPESAFE_AI_BASE_URL"),
];
const UNLISTED: [Router; 2] =
    [Router::DIRECT, Router { kind: RouterKind::Vercel, fallbacks: None }];

#[derive(Debug, Clone, Serialize, TS)]
#[ts(export_to = "planned.ts")]
pub struct Route {
    pub router: Router,
    /// The only provider that it serves. Null if it serves them all.
    pub provider: Option<&'static str>,
    /// The first of these variables that is set holds its key.
    pub keys: Vec<&'static str>,
    /// The variable that holds another address for it, if one is set for these calls.
    pub address: Option<&'static str>,
}

/// In order of preference.
pub fn routes(planner: &Planner) -> Vec<Route> {
    let route = |router, provider, keys: &[&'static str], address: &'static str| {
        let address = Some(address).filter(|address| planner.is_meant_for(address, keys));
        Route { router, provider, keys: keys.to_vec(), address }
    };
    let of = |&router: &Router| match (router.kind, router.kind.provider()) {
        (RouterKind::Vercel, Some(own)) => vec![route(router, None, own.keys, "AI_GATEWAY_ORIGIN")],
        (_, Some(own)) => vec![route(router, None, own.keys, "OPENROUTER_ORIGIN")],
        (_, None) => {
            PROVIDERS.map(|(name, key, address)| route(router, Some(name), &[key], address)).into()
        }
    };
    planner.config.routers.as_deref().unwrap_or(&UNLISTED).iter().flat_map(of).collect()
}

pub fn provider(model: &str) -> Option<&str> {
    let (provider, id) = model.split_once('/')?;
    let is_whole = !provider.is_empty() && !id.is_empty() && !model.contains(char::is_whitespace);
    is_whole.then_some(provider)
}

/// The variables of which one must be set to call `model`. An error if no route serves it.
pub fn keys(model: &str, pinned: Option<&str>, routes: &[Route]) -> Result<Vec<String>, String> {
    // It has been refused already.
    let Some(provider) = provider(model) else { return Ok(vec![]) };
    let is_allowed = |route: &&Route| pinned.is_none_or(|name| name == route.router.kind.name());
    let mut allowed = routes.iter().filter(is_allowed).peekable();
    if let (Some(name), None) = (pinned, allowed.peek()) {
        return Err(format!("{model} is pinned to {name}(). Add it to the config's `gateway`."));
    }
    let serving = allowed.filter(|route| route.provider.is_none_or(|only| only == provider));
    let keys: Vec<String> = serving.flat_map(|route| &route.keys).map(|&key| key.into()).collect();
    if keys.is_empty() {
        return Err(format!(
            "direct() cannot serve {model}. Use the gateway vercel() or openrouter()."
        ));
    }
    Ok(keys)
}
