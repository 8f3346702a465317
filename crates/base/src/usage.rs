//! Token counts, in one form for every provider.

use serde::{Deserialize, Serialize};

/// Tokens that model calls used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ts_rs::TS)]
#[cfg_attr(feature = "testing", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
#[ts(export_to = "transcript.ts", rename = "TokenUsage")]
pub struct Usage {
    /// Leaves out cached tokens.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Part of `output`. Null when the provider does not say.
    pub reasoning: Option<u64>,
}

impl Usage {
    /// Input tokens, cached ones included.
    pub fn all_input(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    /// What token caps count.
    pub fn total(&self) -> u64 {
        self.all_input().saturating_add(self.output)
    }

    /// The sum of what was reported, or nothing if nothing was: missing usage is never 0.
    pub fn sum(usages: impl IntoIterator<Item = Option<Usage>>) -> Option<Usage> {
        usages.into_iter().flatten().reduce(std::ops::Add::add)
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            reasoning: self
                .reasoning
                .into_iter()
                .chain(other.reasoning)
                .reduce(u64::saturating_add),
        }
    }
}
