//! Which router, key and address serve a `provider/model`.

use serde::Serialize;

use super::options::provider;
use super::wire::Endpoint;
use crate::model::{Router, RouterKind};
use base::errors::{Problem, problem};
use base::host_env::HostEnv;

/// Its models give a score and no words.
pub const SCORING_PROVIDER: &str = "typesafe-ai";

/// Each with the variables of its key and of another address, and its usual address.
const PROVIDERS: [(&str, &str, &str, &str); 4] = [
    ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1"),
    (
        "google",
        "GOOGLE_GENERATIVE_AI_API_KEY",
        "GOOGLE_GENERATIVE_AI_BASE_URL",
        "https://generativelanguage.googleapis.com/v1beta",
    ),
    ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    (SCORING_PROVIDER, "TYPESAFE_AI_API_KEY", "TYPESAFE_AI_BASE_URL", "https://api.typesafe.ai/v1"),
];

#[derive(Debug, Clone, Serialize)]
pub struct Route {
    pub router: Router,
    /// The only provider that it serves. Null if it serves them all.
    pub provider: Option<&'static str>,
    /// The first of these variables that is set holds its key.
    pub keys: Vec<&'static str>,
    /// The variable that holds another address for it.
    pub address: Option<&'static str>,
    #[serde(skip)]
    usual_address: &'static str,
}

impl Route {
    pub fn all_of(router: Router) -> Vec<Self> {
        let route = |provider, keys: &[&'static str], address, usual_address| Self {
            router,
            provider,
            keys: keys.to_vec(),
            address: Some(address),
            usual_address,
        };
        match (router.kind, router.kind.provider()) {
            (RouterKind::Vercel, Some(own)) => {
                vec![route(None, own.keys, "AI_GATEWAY_ORIGIN", "https://ai-gateway.vercel.sh")]
            }
            (_, Some(own)) => {
                vec![route(None, own.keys, "OPENROUTER_ORIGIN", "https://openrouter.ai")]
            }
            (_, None) => PROVIDERS
                .map(|(name, key, address, usual)| route(Some(name), &[key], address, usual))
                .into(),
        }
    }

    pub fn key<'a>(&self, env: &'a HostEnv) -> Option<&'a str> {
        self.keys.iter().find_map(|name| env.get(name)).map(str::trim)
    }
}

/// The routes that could serve `model`, in order of preference. The first that has a key does.
pub fn serving<'a>(
    model: &str,
    pinned: Option<RouterKind>,
    routes: &'a [Route],
) -> Result<Vec<&'a Route>, Problem> {
    let is_allowed = |route: &&Route| pinned.is_none_or(|kind| kind == route.router.kind);
    let mut serving: Vec<&Route> = routes.iter().filter(is_allowed).collect();
    if let Some(name) = pinned.filter(|_| serving.is_empty()).map(RouterKind::name) {
        return Err(problem!("{model} is pinned to {name}(). Add it to the config's `gateway`."));
    }
    serving.retain(|route| route.provider.is_none() || route.provider == provider(model));
    if serving.is_empty() {
        return Err(problem!(
            "direct() cannot serve {model}. Use the gateway vercel() or openrouter()."
        ));
    }
    Ok(serving)
}

pub fn endpoint(
    model: &str,
    pinned: Option<RouterKind>,
    routes: &[Route],
    env: &HostEnv,
) -> Result<Endpoint, Problem> {
    let serving = serving(model, pinned, routes)?;
    let Some((route, key)) = serving.iter().find_map(|route| Some((route, route.key(env)?))) else {
        let keys: Vec<&str> = serving.iter().flat_map(|route| &route.keys).copied().collect();
        return Err(problem!("{model} needs a key. Set {}.", keys.join(" or ")));
    };
    let address = route.address.and_then(|name| env.get(name)).unwrap_or(route.usual_address);
    let base_url = address.trim_end_matches('/').into();
    Ok(Endpoint { router: route.router, api_key: key.into(), base_url })
}
