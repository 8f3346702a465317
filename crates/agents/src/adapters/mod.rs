//! One file an agent.

mod antigravity;
mod claude_code;
mod codex;
pub mod cursor;
pub mod custom;
pub mod fake;
mod fx;
mod goose;
mod grok_build;
mod opencode;
mod pi;

use super::adapter::Adapter;

static KNOWN: [&Adapter; 9] = [
    &cursor::ADAPTER,
    &claude_code::ADAPTER,
    &codex::ADAPTER,
    &antigravity::ADAPTER,
    &opencode::ADAPTER,
    &goose::ADAPTER,
    &pi::ADAPTER,
    &fx::ADAPTER,
    &grok_build::ADAPTER,
];

pub fn known() -> impl Iterator<Item = &'static Adapter> {
    KNOWN.into_iter()
}

pub fn find(kind: &str) -> Option<&'static Adapter> {
    known().find(|adapter| adapter.kind == kind)
}

pub fn kinds<'a>() -> impl Iterator<Item = &'a str> {
    known().map(|adapter| adapter.kind)
}
