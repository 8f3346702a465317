//! Reads what users wrote into typed options, with messages that name the field and a fix.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::errors::{Problem, problem};

/// Deserialises `value`, which the user set as `field`. The error reads `<field>.<path>: <what>`.
pub fn read<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let what = reword(&error.into_inner().to_string());
        Problem::new(match (field, path.as_str()) {
            ("", ".") => what,
            (place, ".") | ("", place) => format!("{place}: {what}"),
            _ if path.starts_with('[') => format!("{field}{path}: {what}"),
            _ => format!("{field}.{path}: {what}"),
        })
    })
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= name.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// `Did you mean "x"?` when a candidate is near, else the whole list.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    match nearest(name, candidates.iter().copied()) {
        Some(candidate) => format!("Did you mean \"{candidate}\"?"),
        None if candidates.is_empty() => "Remove it.".into(),
        None => format!("Use one of: {}.", candidates.join(", ")),
    }
}

/// A value as a message shows it.
pub fn shown(value: &Value) -> String {
    const LONGEST: usize = 60;
    let text = in_users_words(&value.to_string());
    match text.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// Puts what the user wrote in place of the markers that stand for it in the suite.
pub fn in_users_words(message: &str) -> String {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        let as_value =
            r#"\{[^{}]*"\$handle":[0-9]+,"type":"([a-z]+)"\}|\{"\$environment":[0-9]+\}"#;
        let as_key = r#"(\.\$[a-z]+)?: unknown key "\$(?:handle|environment)".*"#;
        Regex::new(&format!("{as_value}|({as_key})")).expect("the pattern is valid")
    });
    if !message.contains("\"$") {
        return message.to_owned();
    }
    let words = |found: &Captures| match found.get(1).map(|kind| kind.as_str()) {
        Some("object") => "a class instance".into(),
        Some("number") => "a number that is not finite".into(),
        Some(kind) => format!("a {kind}"),
        None if found.get(2).is_some() => {
            ": got a function, an instance or NaN, expected data".into()
        }
        None => "an environment".into(),
    };
    MARKER.replace_all(message, words).into_owned()
}

pub fn wrong(value: &Value, expected: &str) -> Problem {
    problem!("got {}, expected {expected}", shown(value))
}

/// Serde speaks of Rust's types; the user wrote JavaScript.
fn reword(message: &str) -> String {
    for (prefix, noun) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some(rest) = message.strip_prefix(prefix) {
            let mut quoted = rest.split('`').step_by(2).filter(|name| !name.is_empty());
            let name = quoted.next().unwrap_or_default();
            return format!("unknown {noun} \"{name}\". {}", suggest(name, quoted));
        }
    }
    const WORDS: [(&str, &str); 9] = [
        ("invalid type: ", "got "),
        ("invalid value: ", "got "),
        ("got map", "got an object"),
        ("got sequence", "got a list"),
        ("got unit value", "got null"),
        ("floating point", "number"),
        ("expected a sequence", "expected a list"),
        ("expected a map", "expected an object"),
        ("missing field", "missing key"),
    ];
    let message = WORDS.iter().fold(message.to_owned(), |text, (from, to)| text.replace(from, to));
    let Some((got, expected)) = message.rsplit_once(", expected ") else { return message };
    let expected = match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "f64" => "a number",
        _ if expected.starts_with("a nonzero") => "a whole number, 1 or more",
        _ if expected.starts_with("struct ") => "an object",
        _ => expected,
    };
    format!("{got}, expected {expected}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Limits {
        memory: Option<String>,
        pids: Option<std::num::NonZeroU32>,
    }

    #[test]
    fn reads_valid_options() {
        let limits: Limits = read("sandbox", &json!({ "memory": "1g" })).unwrap();
        assert_eq!((limits.memory.as_deref(), limits.pids), (Some("1g"), None));
    }

    #[test]
    fn errors_name_the_field_and_a_fix() {
        let error = |value| read::<Limits>("sandbox", &value).unwrap_err().message;
        assert_eq!(
            error(json!({ "memroy": "1g" })),
            "sandbox.memroy: unknown key \"memroy\". Did you mean \"memory\"?"
        );
        assert_eq!(
            error(json!({ "pids": 0 })),
            "sandbox.pids: got integer `0`, expected a whole number, 1 or more"
        );
        assert_eq!(error(json!("x")), "sandbox: got string \"x\", expected an object");
    }
}
