//! Masking that a replay can undo, although nothing that is stored gives a secret away.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::machine_key::MachineKey;
use super::suspects::{is_ordinary_word, passwords_in};
use super::{Encoding, REDACTED, Redactor};
use crate::host_env::HostEnv;

/// What one `[REDACTED]` stands for. It is kept apart from the text, so a model cannot forge one.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Masked {
    /// Its offset in the masked text.
    at: usize,
    /// The variable whose value it was, with `#<index>` for a password in that value.
    variable: Option<String>,
    /// The text itself, under the key of the machine that masked it.
    encrypted: Option<String>,
}

/// Where masked text can be had again.
#[derive(Default)]
pub(super) struct Originals {
    /// Only values that an agent is given anyway, so no replay can carry a brokered key inside.
    /// They are escaped for JSON, as a model's responses have them.
    variables: BTreeMap<String, String>,
    key: MachineKey,
}

impl Originals {
    pub fn new(env: &HostEnv) -> Self {
        Self { variables: BTreeMap::new(), key: MachineKey::in_cache(&env.cache_dir()) }
    }

    pub fn add(&mut self, name: &str, value: &str) {
        let passwords = passwords_in(value).into_iter().enumerate();
        let passwords = passwords.map(|(index, it)| (format!("{name}#{index}"), it.text));
        for (name, text) in passwords.chain([(name.to_owned(), value.to_owned())]) {
            self.variables.entry(name).or_insert_with(|| Encoding::Json.encode(&text));
        }
    }

    fn describe(&self, original: &str, at: usize) -> Masked {
        let variable = self.variables.iter().find(|(_, value)| *value == original);
        let variable = variable.map(|(name, _)| name.clone());
        Masked { at, variable, encrypted: self.key.encrypt(original) }
    }

    /// A variable's value is today's, as the replayed agent would find it. A word is taken as it
    /// was said, since it may only have been spelt like the secret.
    fn original(&self, masked: &Masked) -> Option<String> {
        let said = masked.encrypted.as_deref().and_then(|text| self.key.decrypt(text));
        let today = masked.variable.as_ref().and_then(|name| self.variables.get(name)).cloned();
        said.clone().filter(|text| is_ordinary_word(text)).or(today).or(said)
    }
}

/// Masks `text` in place. It blocks.
pub fn mask(redactor: &Redactor, text: &mut String) -> Vec<Masked> {
    let secrets = redactor.find(text.as_bytes());
    if secrets.is_empty() {
        return Vec::new();
    }
    let (whole, mut passed, mut list) = (std::mem::take(text), 0, Vec::new());
    for secret in secrets {
        text.push_str(&whole[passed..secret.start]);
        passed = secret.end;
        list.push(redactor.originals.describe(&whole[secret], text.len()));
        text.push_str(REDACTED);
    }
    text.push_str(&whole[passed..]);
    list
}

/// What a text holds that cannot be put back, and what to do.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotRestored {
    #[error("the value of {0}, which no agent of this run is given. Set it")]
    Variable(String),
    #[error("masked text that was edited. Run the eval with the model")]
    Edited,
    #[error("masked text that only the machine that ran it can restore. Replay it there")]
    OtherMachine,
    #[error("a secret that is not set in this run. Set the secrets as they were")]
    NoLongerSecret,
}

/// Undoes [`mask`].
pub fn restore(redactor: &Redactor, text: &mut String, list: &[Masked]) -> Result<(), NotRestored> {
    let missing = |masked: &Masked, otherwise| match &masked.variable {
        Some(name) => NotRestored::Variable(name.split('#').next().unwrap_or_default().into()),
        None => otherwise,
    };
    let (whole, mut passed, mut restored) = (std::mem::take(text), 0, Vec::new());
    for masked in list {
        let before =
            whole.get(passed..masked.at).filter(|_| whole[masked.at..].starts_with(REDACTED));
        text.push_str(before.ok_or(NotRestored::Edited)?);
        passed = masked.at + REDACTED.len();
        let original = redactor
            .originals
            .original(masked)
            .ok_or_else(|| missing(masked, NotRestored::OtherMachine))?;
        restored.push((masked, text.len()..text.len() + original.len()));
        text.push_str(&original);
    }
    text.push_str(&whole[passed..]);
    if restored.is_empty() {
        return Ok(());
    }
    // What this run would not mask again would leak into its record.
    let secrets = redactor.find(text.as_bytes());
    let bare = restored.into_iter().find(|(_, range)| {
        !is_ordinary_word(&text[range.clone()])
            && !secrets.iter().any(|secret| secret.start < range.end && range.start < secret.end)
    });
    bare.map_or(Ok(()), |(masked, _)| Err(missing(masked, NotRestored::NoLongerSecret)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const KEY: &str = "Vq3xLk9Zt7Wm2Rb8";

    /// A run on the machine with this cache, whose agent is given `TOKEN`.
    fn run(cache: &tempfile::TempDir, token: Option<&str>) -> Redactor {
        let env = HostEnv::from_iter([("REEVAL_CACHE_DIR", cache.path().to_str().unwrap())]);
        let mut redactor = Redactor::new(token.map(Into::into), &env);
        if let Some(value) = token {
            redactor.add_variable("TOKEN", value);
        }
        redactor
    }

    fn replayed(
        text: &str,
        recording: &Redactor,
        replaying: &Redactor,
    ) -> Result<String, NotRestored> {
        let mut text = text.to_owned();
        let list = mask(recording, &mut text);
        restore(replaying, &mut text, &list).map(|()| text)
    }

    #[test]
    fn text_comes_back_from_its_variable_or_on_its_machine_and_is_otherwise_refused() {
        let [here, there] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let shaped = format!("ghp_{}", "Ab3".repeat(12));
        let (shaped, rotated) = (shaped.as_str(), "Nw5yHd2Kp8Qs4Tc6");
        let table = [
            (KEY, KEY, &there, Some(KEY), Ok(KEY)),
            (KEY, KEY, &here, Some(rotated), Ok(rotated)),
            (KEY, KEY, &there, None, Err("the value of TOKEN")),
            (KEY, KEY, &here, None, Err("the value of TOKEN")),
            (KEY, &KEY[..10], &here, Some(KEY), Ok(&KEY[..10])),
            (KEY, &KEY[..10], &here, Some(rotated), Err("a secret that is not set")),
            (KEY, shaped, &here, None, Ok(shaped)),
            (KEY, shaped, &there, Some(KEY), Err("only the machine that ran it")),
            ("postgres", "postgres", &here, Some(rotated), Ok("postgres")),
            ("postgres", "postgres", &here, None, Ok("postgres")),
            ("postgres", "postgres", &there, Some("postgres"), Ok("postgres")),
        ];
        for (secret, said, machine, today, expected) in table {
            let result = replayed(said, &run(&here, Some(secret)), &run(machine, today));
            match (&result, expected) {
                (Ok(text), Ok(expected)) if text == expected => {}
                (Err(why), Err(expected)) if why.to_string().contains(expected) => {}
                _ => panic!("{said} under {today:?} gave {result:?}, expected {expected:?}"),
            }
        }
    }

    #[test]
    fn a_stored_name_cannot_fetch_a_key_that_the_agent_is_not_given() {
        let redactor = Redactor::new([KEY.to_owned()], &HostEnv::from_iter([("API_KEY", KEY)]));
        let forged = Masked { variable: Some("API_KEY".into()), ..Masked::default() };
        assert!(restore(&redactor, &mut REDACTED.into(), &[forged]).is_err());
    }

    proptest! {
        #[test]
        fn any_text_comes_back_exactly_and_is_stored_without_its_secret(
            text in "(Vq3xLk9Zt7Wm2Rb8|Vq3xLk9Zt|\\[REDACTED\\]|[ é\"a]){0,8}",
        ) {
            let cache = tempfile::tempdir().unwrap();
            let (redactor, mut masked) = (run(&cache, Some(KEY)), text.clone());
            let list = mask(&redactor, &mut masked);
            prop_assert!(!serde_json::json!([masked, list]).to_string().contains(&KEY[..8]));
            prop_assert_eq!(replayed(&text, &redactor, &redactor), Ok(text));
        }
    }
}
