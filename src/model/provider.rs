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
    use super::{Provider, Wire};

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
    const NAMED: [Provider; 15] = [
        ANTHROPIC,
        OPENAI,
        GOOGLE,
        OPENROUTER,
        VERCEL,
        XAI,
        chat("cerebras", &["CEREBRAS_API_KEY"], "api.cerebras.ai", "/v1"),
        chat("deepinfra", &["DEEPINFRA_API_KEY"], "api.deepinfra.com", "/v1/openai"),
        chat("deepseek", &["DEEPSEEK_API_KEY"], "api.deepseek.com", ""),
        chat("fireworks-ai", &["FIREWORKS_API_KEY"], "api.fireworks.ai", "/inference/v1"),
        chat("groq", &["GROQ_API_KEY"], "api.groq.com", "/openai/v1"),
        chat("mistral", &["MISTRAL_API_KEY"], "api.mistral.ai", "/v1"),
        chat("moonshotai", &["MOONSHOT_API_KEY"], "api.moonshot.ai", "/v1"),
        chat("togetherai", &["TOGETHER_API_KEY"], "api.together.xyz", "/v1"),
        chat("zai", &["ZHIPU_API_KEY"], "api.z.ai", "/api/paas/v4"),
    ];

    /// The provider of `provider/model`.
    pub fn of_prefixed(model: &str) -> Result<Provider, String> {
        let Some((name, _)) = model.split_once('/') else {
            return Err(format!("it needs a provider, as in \"anthropic/{model}\"."));
        };
        NAMED.into_iter().find(|provider| provider.name == name).ok_or_else(|| {
            let fix = crate::shape::suggest(name, NAMED.map(|provider| provider.name));
            format!("reeval cannot broker a key for the provider \"{name}\". {fix}")
        })
    }

    /// A bare id is one of Google's.
    pub fn google_or_prefixed(model: &str) -> Result<Provider, String> {
        if model.contains('/') { of_prefixed(model) } else { Ok(GOOGLE) }
    }
}
