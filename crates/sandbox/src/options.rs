//! What the options of every sandbox factory have in common.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use base::shape;

pub const FIELD: &str = "sandbox";
const DEFAULT_MEMORY: u64 = 4 << 30;
/// Engines refuse less.
const LEAST_MEMORY: u64 = 6 << 20;
const LEAST_CPUS: f64 = 0.01;

/// Reads each key alone first, so that one mistake does not hide the next.
pub fn read<T: serde::de::DeserializeOwned>(options: Map<String, Value>) -> Result<T, Vec<String>> {
    let alone = |(key, value): (&String, &Value)| serde_json::json!({ key: value });
    let errors = options.iter().filter_map(|entry| shape::read::<T>(FIELD, &alone(entry)).err());
    let errors: Vec<String> = errors.map(|error| error.message).collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    shape::read(FIELD, &Value::Object(options)).map_err(|error| vec![error.message])
}

/// For [`Provider::options`](crate::Provider::options): `kind`, then the fields of `spec`.
pub fn tagged(kind: &str, spec: &impl Serialize) -> Value {
    #[derive(Serialize)]
    struct Tagged<'a, T> {
        kind: &'a str,
        #[serde(flatten)]
        spec: T,
    }
    serde_json::json!(Tagged { kind, spec })
}

pub fn cpus_and_memory(
    cpus: Option<f64>,
    memory: Option<Size>,
    errors: &mut Vec<String>,
) -> (f64, u64) {
    let memory = memory.map_or(DEFAULT_MEMORY, |Size(bytes)| bytes);
    if memory < LEAST_MEMORY {
        errors.push(format!(
            "{FIELD}.memory: {memory} bytes is under the least, '6m'. Give a unit, as in '4g'."
        ));
    }
    let cpus = cpus.unwrap_or(2.0);
    if cpus < LEAST_CPUS {
        errors.push(format!("{FIELD}.cpus: got {cpus}, expected {LEAST_CPUS} or more"));
    }
    (cpus, memory)
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._:@+-=/[]".contains(c);
        if id.is_empty() || !id.chars().all(allowed) {
            return Err(format!("{id:?} is not an id. Use letters, digits and ._:@+-=/[]"));
        }
        Ok(Self(id))
    }
}

/// Bytes, written as a number or as Docker writes sizes.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub u64);

impl Size {
    /// Memory and swap are added up in a signed 64-bit field.
    const LARGEST: f64 = (1u64 << 60) as f64;

    fn parse(text: &str) -> Option<f64> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power = match unit {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        Some(number.trim().parse::<f64>().ok()? * 1024f64.powi(power))
    }
}

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = value.as_str().map_or(value.as_f64(), Self::parse);
        bytes
            .filter(|bytes| (0.0..=Self::LARGEST).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{value} is not a size. Use bytes or text like '512m' or '4g'."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn refuses_what_is_not_a_size() {
        for value in [json!(""), json!("g"), json!("-1g"), json!("4x"), json!(-1), json!(true)] {
            assert!(Size::try_from(value.clone()).is_err(), "{value}");
        }
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_unit_scales(
            count in 0u64..5000,
            power in 1usize..4,
            suffix in "( ?)(|b|B|iB)",
            upper: bool,
        ) {
            let unit = [["k", "K"], ["m", "M"], ["g", "G"]][power - 1][usize::from(upper)];
            let (space, suffix) = suffix.split_at(usize::from(suffix.starts_with(' ')));
            let size = Size::try_from(json!(format!("{count}{space}{unit}{suffix}")));
            prop_assert_eq!(size, Ok(Size(count << (10 * power))));
        }
    }
}
