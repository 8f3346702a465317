//! Masks keys in what reeval prints and stores.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use aho_corasick::AhoCorasick;
use once_cell::sync::{Lazy, OnceCell};
use regex::bytes::Regex;
use serde_json::Value;

use super::Encoding;
use crate::host_env::HostEnv;

pub const REDACTED: &str = "[REDACTED]";

const SHORTEST_DECLARED: usize = 4;
/// Any part of a key that is this long is masked, since logs cut and wrap what they quote.
const STRETCH: usize = 8;
/// No key of a known shape is shorter.
const SHORTEST_SHAPE: usize = 20;

static KEY_SHAPES: Lazy<Regex> = Lazy::new(|| {
    Regex::new(
        r"(?x-u)
          (?: \b | \\[nrt] ) (?<key>
              AIza[\w-]{35}
            | sk-[\w-]{20,}
            | [sr]k_live_[[:alnum:]]{20,}
            | xai-[[:alnum:]]{40,}
            | gh[pousr]_[[:alnum:]]{36,}
            | github_pat_\w{22,}
            | glpat-[\w-]{20,}
            | npm_[[:alnum:]]{36}
            | reeval_(?:key|lease)_[[:alnum:]]{40}
            | (?:AKIA|ASIA)[0-9A-Z]{16}\b
            | xox[abeprs]-[[:alnum:]-]{15,}
            | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}
          )
        | -----BEGIN[\ A-Z]*PRIVATE\ KEY[\ A-Z]*----- (?: -? [[:alnum:]\s+/=:,\\] ){16,}
          (?: -----END[\ A-Z]*----- )?",
    )
    .expect("the pattern is fixed")
});

/// Whether a variable or header of this name is likely to hold a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"].iter().any(|word| name.contains(word))
}

/// Whether the text holds something shaped like a well-known provider's key.
pub fn looks_like_key(text: &str) -> bool {
    shaped_like_keys(text.as_bytes()).next().is_some()
}

fn shaped_like_keys(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    (text.len() >= SHORTEST_SHAPE)
        .then(|| KEY_SHAPES.captures_iter(text))
        .into_iter()
        .flatten()
        .filter_map(|found| found.name("key").or_else(|| found.get(0)))
        // `sk-loading-spinner-wrapper` is a name, not a key.
        .filter(|key| key.as_bytes().iter().any(|b| b.is_ascii_digit() || b.is_ascii_uppercase()))
        .map(|key| key.range())
}

/// Finds the declared secrets, the host's secret-like variables, and keys of known shapes.
#[derive(Default)]
pub struct Redactor {
    values: BTreeSet<String>,
    stretches: OnceCell<AhoCorasick>,
}

impl Redactor {
    pub fn new(values: impl IntoIterator<Item = String>, env: &HostEnv) -> Self {
        let ambient = env
            .iter()
            .filter(|(name, value)| is_secret_name(name) && !is_setting(name, value.trim()))
            .map(|(_, value)| value.to_owned());
        let values = values
            .into_iter()
            .chain(ambient)
            .map(|value| value.trim().to_owned())
            .filter(|value| value.len() >= SHORTEST_DECLARED)
            .collect();
        Self { values, stretches: OnceCell::new() }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    pub fn bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut spans: Vec<Range<usize>> = shaped_like_keys(text).collect();
        if !self.values.is_empty() {
            for found in self.stretches().find_overlapping_iter(text) {
                match spans.last_mut() {
                    Some(last) if last.contains(&found.start()) => {
                        last.end = last.end.max(found.end())
                    }
                    _ => spans.push(found.range()),
                }
            }
        }
        if spans.is_empty() {
            return Cow::Borrowed(text);
        }
        spans.sort_unstable_by_key(|span| span.start);
        let mut masked = Vec::with_capacity(text.len());
        let mut passed = 0;
        for span in spans {
            if span.start > passed || masked.is_empty() {
                masked.extend_from_slice(&text[passed..span.start]);
                masked.extend_from_slice(REDACTED.as_bytes());
            }
            passed = passed.max(span.end);
        }
        masked.extend_from_slice(&text[passed..]);
        Cow::Owned(masked)
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.json(field));
                if fields.keys().any(|name| self.holds_whole_key(name)) {
                    let rename = |(name, field): (String, Value)| match self.holds_whole_key(&name)
                    {
                        true => (self.text(&name).into_owned(), field),
                        false => (name, field),
                    };
                    *fields = std::mem::take(fields).into_iter().map(rename).collect();
                }
            }
            _ => {}
        }
    }

    /// The test for a field's name: one that only shares a word with a key must stay readable.
    fn holds_whole_key(&self, name: &str) -> bool {
        looks_like_key(name)
            || self.values.iter().any(|value| value.len() > STRETCH && name.contains(value))
    }

    fn stretches(&self) -> &AhoCorasick {
        self.stretches.get_or_init(|| {
            let mut needles = BTreeSet::new();
            for value in &self.values {
                needles.insert(value.clone());
                // The gateway records host and header names in lower case.
                needles.extend((value.len() >= STRETCH).then(|| value.to_lowercase()));
                let parts = private_parts(value);
                for encoding in Encoding::all() {
                    let whole = encoding.encode(value);
                    match encoding {
                        Encoding::Base64 { .. } => needles.extend(stretches(&whole, STRETCH)),
                        Encoding::Hex | Encoding::UpperHex => {
                            needles.extend(stretches(&whole, 2 * STRETCH))
                        }
                        _ => needles.extend(
                            parts
                                .iter()
                                .flat_map(|part| stretches(&encoding.encode(part), STRETCH)),
                        ),
                    }
                    needles.extend((whole.len() >= STRETCH).then_some(whole));
                }
            }
            AhoCorasick::new(needles).expect("keys are far smaller than the automaton's limits")
        })
    }
}

/// All but the scheme and host of each URL: `localhost` in a connection string is no secret, and
/// masking it would take hosts out of the egress record.
fn private_parts(value: &str) -> Vec<&str> {
    static ORIGIN: Lazy<regex::Regex> = Lazy::new(|| {
        regex::Regex::new(r"[a-z][a-z0-9+]*://(?:(?<login>[!-.0-~]*)@)?[A-Za-z0-9.:-]+")
            .expect("the pattern is fixed")
    });
    if !value.contains("://") {
        return vec![value];
    }
    let logins = ORIGIN.captures_iter(value).filter_map(|origin| origin.name("login"));
    ORIGIN.split(value).chain(logins.map(|login| login.as_str())).collect()
}

fn stretches(text: &str, length: usize) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    // A multi-line secret's indentation and rules say nothing of it.
    let is_varied = |stretch: &&[char]| stretch.iter().any(|c| *c != stretch[0]);
    characters.windows(length).filter(is_varied).map(String::from_iter).collect()
}

/// `MAX_TOKENS=4096` or `SSH_KEY_FILE=/home/a/key`: masking these would only garble the output.
fn is_setting(name: &str, value: &str) -> bool {
    let path = Path::new(value);
    value.len() < STRETCH
        || name.starts_with("GIT_CONFIG_KEY_")
        || (path.is_absolute() && path.exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    const KEY: &str = "Zq8/environment+4Kd9\"wX27";

    fn redactor() -> Redactor {
        let folder = std::env::temp_dir().display().to_string();
        let env = [("ACME_TOKEN", "t0ps3cr3t!"), ("MAX_TOKENS", "4096"), ("KEY_DIR", &folder)];
        Redactor::new([KEY.to_owned(), "pin7".to_owned()], &env.into_iter().collect())
    }

    #[test]
    fn masks_declared_and_ambient_values_in_every_form() {
        let redactor = redactor();
        assert_eq!(redactor.text("pin7 t0ps3cr3t! 4096"), "[REDACTED] [REDACTED] 4096");
        for encoding in Encoding::all() {
            assert_eq!(redactor.text(&format!("<{}>", encoding.encode(KEY))), "<[REDACTED]>");
        }
    }

    #[test]
    fn masks_a_value_that_was_sent_as_a_host_name() {
        let redactor = Redactor::new(["Vq3xLk9Zt7Wm2Rb8".to_owned()], &HostEnv::default());
        assert_eq!(redactor.text("vq3xlk9zt7wm2rb8.b.test"), "[REDACTED].b.test");
    }

    #[test]
    fn masks_any_long_stretch() {
        let redactor = redactor();
        for start in 0..=KEY.len() - STRETCH {
            assert_eq!(redactor.text(&KEY[start..start + STRETCH]), REDACTED);
        }
        assert_eq!(redactor.text(&KEY[..STRETCH - 1]), &KEY[..STRETCH - 1]);
    }

    #[test]
    fn a_secret_url_does_not_take_its_host_with_it() {
        let url = "postgres://app:Xk29fLq8w@localhost:5432/shop";
        let redactor = Redactor::new([url.to_owned()], &HostEnv::default());
        assert_eq!(
            redactor.text(&format!("{url} Xk29fLq8w localhost:5432")),
            "[REDACTED] [REDACTED] localhost:5432"
        );
    }

    #[test]
    fn masks_known_shapes_but_not_their_lookalikes() {
        let random = "Ab3".repeat(13);
        let pem = format!("-----BEGIN {0}-----\n{random}\n-----END {0}-----", "EC PRIVATE KEY");
        for key in [format!("sk-ant-{random}"), format!("ghp_{random}"), pem] {
            assert!(looks_like_key(&key));
            assert_eq!(Redactor::default().text(&format!("\"\\n{key}\"")), "\"\\n[REDACTED]\"");
        }
        for text in ["sk-loading-spinner-wrapper-large", "task-0123456789-0123456789", "sk-test"] {
            assert!(!looks_like_key(text), "{text}");
        }
    }

    #[test]
    fn json_keeps_field_names_unless_they_hold_a_key() {
        let mut value = json!({ "environment": [KEY, 1], KEY: true });
        redactor().json(&mut value);
        assert_eq!(value, json!({ "environment": [REDACTED, 1], REDACTED: true }));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_goes_and_the_rest_stays(
            before in "[ -/é]{0,9}", value in "[a-zü]{4,12}", after in "[ -/é]{0,9}",
        ) {
            let redactor = Redactor::new([value.clone()], &HostEnv::default());
            let text = format!("{before}{value}{after}");
            prop_assert_eq!(redactor.text(&text), format!("{before}{REDACTED}{after}"));
        }
    }
}
