//! Masks keys in what reeval prints and stores.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::needles::{Found, Needles, STRETCH};
use super::restore::Originals;
use super::suspects::{
    Password, is_ordinary_text, is_secret_name, is_setting, looks_like_key, passwords_in,
    shaped_like_keys,
};
use crate::host_env::HostEnv;

pub const REDACTED: &str = "[REDACTED]";

/// Of a value that the run uses. One that only happens to be set must have a [`STRETCH`].
const SHORTEST: usize = 4;

/// Finds the declared secrets, the host's secret-like variables, and keys of known shapes.
#[derive(Default)]
pub struct Redactor {
    /// Masked wherever they are.
    values: BTreeSet<String>,
    /// Masked in their URL, even those that are too plain to be masked anywhere else.
    passwords: BTreeSet<Password>,
    needles: OnceLock<Needles>,
    pub(super) originals: Originals,
}

impl Redactor {
    pub fn new(declared: impl IntoIterator<Item = String>, env: &HostEnv) -> Self {
        let mut redactor = Self { originals: Originals::new(env), ..Self::default() };
        for value in declared {
            let value = value.trim();
            redactor.values.extend((value.len() >= SHORTEST).then(|| value.to_owned()));
            redactor.add_passwords(value);
        }
        for (name, value) in env.iter() {
            if is_secret_name(name) && !name.starts_with("GIT_CONFIG_KEY_") {
                redactor.suspect(value, STRETCH);
            }
            passwords_in(value).iter().for_each(|it| redactor.suspect_password(it, STRETCH));
        }
        redactor
    }

    /// A provider's key. A local model's may be any word.
    pub fn add_key(&mut self, value: &str) {
        self.suspect(value, SHORTEST);
    }

    /// A variable whose real value an agent is given.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if is_secret_name(name) && !name.starts_with("GIT_CONFIG_KEY_") {
            self.suspect(value, SHORTEST);
        }
        self.add_passwords(value);
        self.originals.add(name, value.trim());
    }

    fn add_passwords(&mut self, value: &str) {
        for password in passwords_in(value) {
            self.suspect_password(&password, SHORTEST);
            self.passwords.insert(password);
        }
        self.needles.take();
    }

    fn suspect_password(&mut self, password: &Password, shortest: usize) {
        self.suspect(&password.text, shortest);
        self.suspect(&percent_decode_str(&password.text).decode_utf8_lossy(), shortest);
    }

    fn suspect(&mut self, value: &str, shortest: usize) {
        let value = value.trim();
        if value.len() >= shortest && !is_setting(value) {
            self.values.insert(value.to_owned());
            self.needles.take();
        }
    }

    /// What must be masked, in order. No two of the ranges touch.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let shaped = shaped_like_keys(text).map(|range| Found { range, is_whole: true });
        let mut all: Vec<Found> = shaped.collect();
        if !self.values.is_empty() || !self.passwords.is_empty() {
            let needles = self.needles.get_or_init(|| Needles::new(&self.values, &self.passwords));
            // Merged as they come, since a long key has a stretch for each of its bytes.
            for mut found in needles.find(text) {
                if !all.last_mut().is_some_and(|last| absorb(&mut found, last)) {
                    all.push(found);
                }
            }
        }
        all.sort_unstable_by_key(|found| found.range.start);
        all.dedup_by(absorb);
        // The secret `test-provider-key` must not take the word `provider` with it.
        let is_chance = |found: &Found| {
            !found.is_whole
                && str::from_utf8(&text[found.range.clone()]).is_ok_and(is_ordinary_text)
        };
        all.into_iter().filter(|found| !is_chance(found)).map(|found| found.range).collect()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    pub fn bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let secrets = self.find(text);
        if secrets.is_empty() {
            return Cow::Borrowed(text);
        }
        let mut masked = Vec::with_capacity(text.len());
        let mut passed = 0;
        for secret in secrets {
            masked.extend_from_slice(&text[passed..secret.start]);
            masked.extend_from_slice(REDACTED.as_bytes());
            passed = secret.end;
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
}

/// Whether `masked` can be `text` under some run's secrets.
pub fn could_be_masked(masked: &str, text: &str) -> bool {
    let parts: Vec<&str> = masked.split(REDACTED).collect();
    let [first, between @ .., last] = &parts[..] else { return masked == text };
    let rest = text.strip_prefix(*first).and_then(|rest| rest.strip_suffix(*last));
    let pass =
        |rest| between.iter().try_fold(rest, |rest, part| Some(str::split_once(rest, *part)?.1));
    rest.and_then(pass).is_some()
}

/// Widens `earlier` over `next`, if that starts in it or at its end.
fn absorb(next: &mut Found, earlier: &mut Found) -> bool {
    let touches = (earlier.range.start..=earlier.range.end).contains(&next.range.start);
    if touches {
        earlier.range.end = earlier.range.end.max(next.range.end);
        earlier.is_whole |= next.is_whole;
    }
    touches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::Encoding;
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
    fn masks_any_long_stretch_that_is_no_word() {
        let random = "Vq3xLk9Zt7Wm2Rb8";
        let redactor = Redactor::new([random, KEY].map(Into::into), &HostEnv::default());
        for start in 0..=random.len() - STRETCH {
            assert_eq!(redactor.text(&random[start..start + STRETCH]), REDACTED);
        }
        for text in [&random[..STRETCH - 1], "the environment", "src/environment.ts"] {
            assert_eq!(redactor.text(text), text);
        }
        assert_eq!(redactor.text("environment+4K"), REDACTED);
    }

    #[test]
    fn an_ordinary_word_is_masked_only_if_it_is_declared() {
        const TEXT: &str = "image: postgres:16, at http://localhost:8080, with 4096 characters";
        let variables = [
            ("POSTGRES_PASSWORD", "postgres"),
            ("DB_PASSWORD", "postgres123"),
            ("JWT_SECRET", "a-secret-of-32-characters-or-more"),
            ("KEYCLOAK_URL", "http://localhost:8080"),
            ("MAX_TOKENS", "4096"),
            ("DATABASE_URL", "postgres://postgres:postgres@localhost/postgres"),
        ];
        let env = HostEnv::from_iter(variables);
        let mut redactor = Redactor::new([], &env);
        variables.iter().for_each(|(name, value)| redactor.add_variable(name, value));
        redactor.add_key("image");
        assert_eq!(redactor.text(TEXT), TEXT);
        let declared = Redactor::new(["postgres".to_owned()], &env);
        assert_eq!(declared.text(TEXT), TEXT.replace("postgres", REDACTED));
    }

    #[test]
    fn the_password_of_a_url_is_masked_in_every_form() {
        let (written, password) = ("Xk2%2F9fLq%408w", "Xk2/9fLq@8w");
        let url = format!("postgres://app:{written}@db.test/shop");
        let redactor = Redactor::new([], &HostEnv::from_iter([("DATABASE_URL", &url)]));
        assert_eq!(redactor.text(&url), "postgres://app:[REDACTED]@db.test/shop");
        for encoding in Encoding::all() {
            for form in [written, password] {
                assert_eq!(redactor.text(&encoding.encode(form)), REDACTED, "{encoding:?}");
            }
        }
    }

    #[test]
    fn a_plain_password_is_masked_in_the_url_that_an_agent_is_given() {
        for password in ["sunshine", "pw1"] {
            let url = format!("postgres://admin:{password}@db.test/{password}");
            let mut redactor = Redactor::new([], &HostEnv::from_iter([("DATABASE_URL", &url)]));
            assert_eq!(redactor.text(&url), url);
            redactor.add_variable("DATABASE_URL", &url);
            assert_eq!(redactor.text(&url), url.replacen(password, REDACTED, 1));
            for encoding in Encoding::all() {
                assert!(redactor.text(&encoding.encode(&url)).contains(REDACTED), "{encoding:?}");
            }
        }
    }

    #[test]
    fn masked_text_fits_only_what_it_could_have_been() {
        let table = [
            ("use it", "use it", true),
            ("use it", "use it now", false),
            ("use [REDACTED] in [REDACTED].", "use postgres in a1b2.", true),
            ("use [REDACTED] in [REDACTED].", "use postgres on a1b2.", false),
            ("a[REDACTED]a", "a", false),
        ];
        for (masked, text, fits) in table {
            assert_eq!(could_be_masked(masked, text), fits, "{masked} {text}");
        }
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
