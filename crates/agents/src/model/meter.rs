//! The run's token and USD budgets, counted over agents' and judges' calls.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use base::errors::{Problem, problem};
use base::usage::Usage;

/// USD per million tokens. Cached tokens cost as much as `input` unless they have a price.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "harness.ts", optional_fields)]
pub struct Price {
    #[ts(type = "number")]
    input: Dollars,
    #[ts(type = "number")]
    output: Dollars,
    #[ts(optional, as = "Option<f64>")]
    cache_read: Option<Dollars>,
    #[ts(optional, as = "Option<f64>")]
    cache_write: Option<Dollars>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
struct Dollars(f64);

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            amount if amount >= 0.0 => Ok(Self(amount)),
            amount => Err(D::Error::custom(format!("{amount} is not a price. Use 0 or more."))),
        }
    }
}

impl Price {
    fn of(&self, usage: Usage) -> f64 {
        let parts = [
            (usage.input, self.input),
            (usage.output, self.output),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
        ];
        parts.iter().map(|(tokens, price)| *tokens as f64 * price.0).sum::<f64>() / 1e6
    }
}

/// The config's `prices`, by model.
pub type Prices = BTreeMap<String, Price>;

/// The cap that stopped a turn, with its message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OverLimit {
    /// `maxTokens`: the attempt fails, as on a timeout.
    Attempt(String),
    /// `budget.tokens` or `budget.usd`: the run ends.
    Budget(String),
}

/// Shared by every attempt of a run.
#[derive(Debug, Default)]
pub struct Meter {
    max_tokens: Option<u64>,
    max_usd: Option<f64>,
    prices: Prices,
    spent: Mutex<(u64, f64)>,
    exhausted: OnceLock<String>,
    earlier_time: Duration,
}

impl Meter {
    pub fn new(tokens: Option<u64>, usd: Option<f64>, prices: Prices) -> Self {
        Self { max_tokens: tokens, max_usd: usd, prices, ..Self::default() }
    }

    /// For a run that is taken up again, having spent this much.
    pub fn after(self, tokens: u64, usd: f64, earlier_time: Duration) -> Self {
        self.add(tokens, usd);
        Self { earlier_time, ..self }
    }

    /// How long the run's earlier parts took.
    pub fn earlier_time(&self) -> Duration {
        self.earlier_time
    }

    /// Tokens, and dollars.
    pub fn spent(&self) -> (u64, f64) {
        *self.spent.lock()
    }

    /// Which budget was passed, and by how much.
    pub fn exhausted(&self) -> Option<&str> {
        self.exhausted.get().map(String::as_str)
    }

    /// The option that sets a cap, if one does.
    pub fn cap_name(&self) -> Option<&'static str> {
        self.max_tokens.map(|_| "budget.tokens").or(self.max_usd.map(|_| "budget.usd"))
    }

    /// Refuses `caller` if `budget.usd` is set and could not count its model.
    pub fn check_price(&self, caller: &str, model: &str) -> Result<(), Problem> {
        if self.max_usd.is_none() || self.price(model).is_some() {
            return Ok(());
        }
        Err(problem!(
            "budget.usd cannot be counted for {caller}. Add its price per million tokens: \
             prices: {{ '{model}': {{ input, output }} }}."
        ))
    }

    /// Counts one response, and returns its cost if it has a price. Agents call smaller models
    /// for side jobs; one with no price is charged as `harness_model` rather than as free.
    pub fn charge(&self, model: &str, harness_model: &str, usage: Usage) -> Option<f64> {
        let price = self.price(model).or_else(|| self.price(harness_model));
        let cost = price.map(|price| price.of(usage));
        self.add(usage.total(), cost.unwrap_or(0.0));
        cost
    }

    fn add(&self, tokens: u64, usd: f64) {
        let mut spent = self.spent.lock();
        *spent = (spent.0.saturating_add(tokens), spent.1 + usd);
        let (tokens, usd) = *spent;
        let reason = match (self.max_tokens, self.max_usd) {
            (Some(cap), _) if tokens >= cap => format!("budget.tokens reached: {tokens} of {cap}"),
            (_, Some(cap)) if usd >= cap => format!("budget.usd reached: ${usd:.4} of ${cap}"),
            _ => return,
        };
        self.exhausted.set(reason).ok();
    }

    /// `a/m` and `m` name the same model.
    fn price(&self, model: &str) -> Option<&Price> {
        let bare = |name: &'_ str| name.rsplit('/').next().map(str::to_owned);
        let same_name = || self.prices.iter().find(|(name, _)| bare(name) == bare(model));
        self.prices.get(model).or_else(|| same_name().map(|(_, price)| price))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const USAGE: Usage = Usage {
        input: 600_000,
        output: 100_000,
        cache_read: 300_000,
        cache_write: 0,
        reasoning: None,
    };

    #[test]
    fn tokens_count_cached_ones() {
        let meter = Meter::new(Some(1_500_000), None, BTreeMap::new());
        assert_eq!((meter.charge("m", "m", USAGE), meter.exhausted()), (None, None));
        meter.charge("m", "m", USAGE);
        assert_eq!(meter.exhausted(), Some("budget.tokens reached: 2000000 of 1500000"));
    }

    #[test]
    fn a_side_model_without_a_price_costs_as_much_as_the_harness_model() {
        let prices = json!({ "acme/big": { "input": 5, "output": 20, "cacheRead": 0 } });
        let meter = Meter::new(None, Some(8.0), serde_json::from_value(prices).unwrap());
        assert!(meter.check_price("", "small").is_err() && meter.check_price("", "big").is_ok());
        assert_eq!((meter.charge("big", "big", USAGE), meter.exhausted()), (Some(5.0), None));
        meter.charge("small", "big", USAGE);
        assert_eq!(meter.exhausted(), Some("budget.usd reached: $10.0000 of $8"));
    }
}
