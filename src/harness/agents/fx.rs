//! fx, over ACP.

use crate::harness::adapter::{Adapter, Layout};
use crate::model::{Provider, RouterKind, Wire, providers};

pub static ADAPTER: Adapter = Adapter {
    kind: "fx",
    factory: "fx",
    example: "openai/gpt-4.1",
    efforts: Some(&[]),
    provider: |model| match model.contains('/') {
        true => Ok(Provider { wire: None, ..providers::VERCEL }),
        false => Ok(providers::OPENAI.speaking(Wire::Chat)),
    },
    routers: &[RouterKind::Vercel],
    layout: Layout::skills("~/.fx/skills", ".fx/skills"),
    sse: true,
    web_tools_optional: false,
    ..Adapter::BASE
};
