//! Masks secrets in structured data without breaking its structure.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::record::AttemptFile;
use crate::secrets::Redactor;

/// Keys whose values are reeval's own words. A password that happens to be `pass` must not turn
/// an outcome into `[REDACTED]`.
const OWN_WORDS: [&str; 12] = [
    "cause",
    "kind",
    "outcome",
    "phase",
    "phases",
    "startedAt",
    "status",
    "ts",
    "type",
    "unreported",
    "verdict",
    "via",
];

/// Keys under which an author or an agent chose the keys as well.
const FREE_FORM: [&str; 4] = ["headers", "input", "observations", "output"];

/// A copy of one of the record's types with its text masked.
pub fn record<T: Serialize + DeserializeOwned>(redactor: &Redactor, data: &T) -> T {
    let mut value = serde_json::to_value(data).expect("the record's types are JSON");
    mask(redactor, &mut value);
    serde_json::from_value(value).expect("only free text is masked")
}

pub fn file(redactor: &Redactor, kind: &AttemptFile, content: Bytes) -> Bytes {
    match kind {
        // Pictures hold no text, and archives are masked as they are packed.
        AttemptFile::Artifact(_) => content,
        // These are masked file by file, since a binary hunk's encoding must stay as it is.
        AttemptFile::Diff | AttemptFile::ShownDiff => content,
        AttemptFile::Transcript | AttemptFile::JudgeInput | AttemptFile::Tape => {
            json_lines(redactor, &content, *kind == AttemptFile::Transcript)
        }
        _ => match redactor.bytes(&content) {
            Cow::Borrowed(_) => content,
            Cow::Owned(masked) => masked.into(),
        },
    }
}

fn json_lines(redactor: &Redactor, content: &[u8], has_own_words: bool) -> Bytes {
    let mut masked = Vec::with_capacity(content.len());
    for mut value in serde_json::Deserializer::from_slice(content).into_iter::<Value>().flatten() {
        if has_own_words {
            mask(redactor, &mut value)
        } else {
            redactor.json(&mut value)
        }
        masked.extend(value.to_string().bytes().chain(*b"\n"));
    }
    masked.into()
}

fn mask(redactor: &Redactor, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                if FREE_FORM.contains(&key.as_str()) {
                    redactor.json(field);
                } else if !OWN_WORDS.contains(&key.as_str()) {
                    mask(redactor, field);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(redactor, item)),
        Value::String(_) => redactor.json(value),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host_env::HostEnv;
    use crate::record::{Attempt, AttemptError, ErrorKind, Outcome};
    use serde_json::json;

    #[test]
    fn a_secret_that_spells_one_of_our_words_is_masked_only_in_free_text() {
        let redactor = Redactor::new(["fail".to_owned()], &HostEnv::default());
        let attempt = Attempt {
            outcome: Outcome::Fail,
            error: Some(AttemptError::new(ErrorKind::Assertion, "got fail")),
            observations: [("seen".to_owned(), json!({ "status": "fail" }))].into(),
            ..Attempt::default()
        };
        let masked = record(&redactor, &attempt);
        assert_eq!(masked.outcome, Outcome::Fail);
        assert_eq!(masked.error.unwrap().message, "got [REDACTED]");
        assert_eq!(masked.observations["seen"], json!({ "status": "[REDACTED]" }));
    }
}
