//! Model providers: where each one is, which key it takes and what it speaks.

use super::Wire;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Provider {
    pub name: &'static str,
    /// Host variables that may hold the key. The first that is set is used.
    pub keys: &'static [&'static str],
    pub host: &'static str,
    /// The path that the protocol's endpoints are under.
    pub base: &'static str,
    /// Absent when the protocol is not public.
    pub wire: Option<Wire>,
}

impl Provider {
    pub const fn speaking(self, wire: Wire) -> Self {
        Self { wire: Some(wire), ..self }
    }

    pub fn base_url(&self) -> String {
        format!("https://{}{}", self.host, self.base)
    }
}

pub mod providers {
    use std::sync::LazyLock;

    use super::{Provider, Wire};
    use crate::shape;

    const fn chat(
        name: &'static str,
        keys: &'static [&'static str],
        host: &'static str,
        base: &'static str,
    ) -> Provider {
        Provider { name, keys, host, base, wire: Some(Wire::Chat) }
    }

    pub const ANTHROPIC: Provider =
        chat("anthropic", &["ANTHROPIC_API_KEY"], "api.anthropic.com", "/v1")
            .speaking(Wire::Messages);
    pub const OPENAI: Provider =
        chat("openai", &["OPENAI_API_KEY"], "api.openai.com", "/v1").speaking(Wire::Responses);
    pub const GOOGLE: Provider = Provider {
        name: "google",
        keys: &["GOOGLE_GENERATIVE_AI_API_KEY"],
        host: "generativelanguage.googleapis.com",
        base: "/v1beta",
        wire: Some(Wire::Gemini),
    };
    pub const XAI: Provider =
        chat("xai", &["XAI_API_KEY"], "api.x.ai", "/v1").speaking(Wire::Responses);
    pub const OPENROUTER: Provider =
        chat("openrouter", &["OPENROUTER_API_KEY"], "openrouter.ai", "/api/v1");
    pub const VERCEL: Provider =
        chat("vercel", &["AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"], "ai-gateway.vercel.sh", "/v1");

    /// Those that an agent with `provider/model` names can be pointed at.
    static NAMED: LazyLock<Vec<Provider>> = LazyLock::new(|| {
        let rows = include_str!("providers.txt").lines().filter(|line| !line.starts_with('#'));
        let listed = rows.map(|row| {
            let [name, key, wire, address] = row.split(' ').collect::<Vec<_>>()[..] else {
                unreachable!("a row has four columns")
            };
            let (host, base) = address.split_at(address.find('/').unwrap_or(address.len()));
            chat(name, vec![key].leak(), host, base).speaking(match wire {
                "messages" => Wire::Messages,
                "responses" => Wire::Responses,
                _ => Wire::Chat,
            })
        });
        [ANTHROPIC, OPENAI, GOOGLE, OPENROUTER, VERCEL, XAI].into_iter().chain(listed).collect()
    });

    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMED.iter().map(|provider| provider.name)
    }

    /// The provider of `provider/model`.
    pub fn of_prefixed(model: &str) -> Result<Provider, String> {
        let Some((name, _)) = model.split_once('/') else {
            return Err(format!("it needs a provider, as in \"anthropic/{model}\"."));
        };
        NAMED.iter().find(|provider| provider.name == name).copied().ok_or_else(|| {
            let fix = match shape::nearest(name, names()) {
                Some(near) => format!("Did you mean \"{near}\"?"),
                None => {
                    "Use one that takes an API key at a fixed address, such as openrouter.".into()
                }
            };
            format!("reeval cannot broker a key for the provider \"{name}\". {fix}")
        })
    }

    /// A bare id is one of Google's.
    pub fn google_or_prefixed(model: &str) -> Result<Provider, String> {
        if model.contains('/') { of_prefixed(model) } else { Ok(GOOGLE) }
    }

    #[test]
    fn every_provider_has_a_valid_host() {
        for provider in NAMED.iter() {
            assert!(provider.host.parse::<crate::gateway::HostPattern>().is_ok(), "{provider:?}");
        }
        assert_eq!(of_prefixed("groq/a/b").unwrap().base_url(), "https://api.groq.com/openai/v1");
    }
}
