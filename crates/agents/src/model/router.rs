//! Model routers: the config's `gateway` list, which has nothing to do with the egress gateway.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Provider, providers};
use base::errors::{Problem, problem};
use base::shape;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "harness.ts")]
pub enum RouterKind {
    Direct,
    Vercel,
    Openrouter,
}

impl RouterKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Vercel => "vercel",
            Self::Openrouter => "openrouter",
        }
    }

    /// What this router calls the model `id` of `provider`. Routers name a model by its maker,
    /// so they cannot stand in for a provider that only hosts other people's.
    pub fn model_name(self, provider: &str, id: &str) -> Option<String> {
        let maker = match (self, provider) {
            _ if self == Self::Direct || provider == self.name() => return Some(id.into()),
            (Self::Openrouter, "xai") => "x-ai",
            (Self::Openrouter, "zai") => "z-ai",
            (Self::Openrouter, "mistral") => "mistralai",
            (
                _,
                "anthropic" | "openai" | "google" | "xai" | "deepseek" | "mistral" | "moonshotai"
                | "zai",
            ) => provider,
            _ => return None,
        };
        Some(format!("{maker}/{id}"))
    }

    /// Who is called in place of the model's own provider.
    pub fn provider(self) -> Option<Provider> {
        match self {
            Self::Direct => None,
            Self::Vercel => Some(providers::VERCEL),
            Self::Openrouter => Some(providers::OPENROUTER),
        }
    }
}

/// What `direct()`, `vercel()` and `openrouter()` return.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ts_rs::TS)]
#[serde(deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct Router {
    pub kind: RouterKind,
    /// Lets OpenRouter move a call to another provider of the same model. Off by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallbacks: Option<bool>,
}

/// A router, or its name.
#[derive(Serialize, ts_rs::TS)]
#[serde(untagged)]
#[ts(export_to = "harness.ts")]
pub enum RouterChoice {
    Descriptor(Router),
    Name(RouterKind),
}

impl Router {
    pub const DIRECT: Self = Self { kind: RouterKind::Direct, fallbacks: None };

    /// Reads a descriptor or a name. Errors start with `gateway`.
    pub fn parse(value: &Value) -> Result<Self, Vec<Problem>> {
        if value.get("kind").unwrap_or(value) == "vertex" {
            let fix = "Use direct(), vercel() or openrouter().";
            return Err(vec![problem!("gateway: vertex() is not supported. {fix}")]);
        }
        let router = match value {
            Value::String(_) => {
                shape::read("gateway", value).map(|kind| Self { kind, fallbacks: None })
            }
            _ => shape::read::<Self>("gateway", value),
        }
        .map_err(|error| vec![error])?;
        if router.fallbacks.is_some() && router.kind != RouterKind::Openrouter {
            return Err(vec!["gateway.fallbacks: only openrouter() has it. Remove it.".into()]);
        }
        Ok(router)
    }
}
