//! Markdown with frontmatter: read as people save it, and written so that every agent reads it.

use serde_norway::{Mapping, Value};

use base::errors::{Problem, problem};

pub struct Markdown {
    /// With line feeds. `None` if there is no frontmatter.
    yaml: Option<String>,
    pub body: String,
}

impl Markdown {
    pub fn new(text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let is_fence = |line: &&str| line.trim_end() == "---";
        let mut lines = text.trim_start().split_inclusive('\n');
        if !lines.next().is_some_and(|it| is_fence(&it)) || !lines.clone().any(|it| is_fence(&it)) {
            return Self { yaml: None, body: text };
        }
        let yaml = lines.by_ref().take_while(|line| !is_fence(line)).collect();
        Self { yaml: Some(yaml), body: lines.collect() }
    }

    pub fn has_frontmatter(&self) -> bool {
        self.yaml.is_some()
    }

    /// The error is the end of a sentence that names the file.
    pub fn fields(&self) -> Result<Mapping, Problem> {
        // The empty line stands for the fence, so that an error has the file's line number.
        let yaml = format!("\n{}", self.yaml.as_deref().unwrap_or_default());
        let fields = serde_norway::from_str::<Option<Mapping>>(&yaml).map_err(|error| {
            problem!(
                "has frontmatter that is not valid YAML: {error}. Quote a value that holds \": \"."
            )
        });
        Ok(fields?.unwrap_or_default())
    }

    /// Claude Code takes a line such as `argument-hint: [a] [b]` as text, so its plugins have them.
    pub fn quote_loose_values(&mut self) {
        let Some(yaml) = self.yaml.as_ref().filter(|_| self.fields().is_err()) else { return };
        let quoted = yaml.lines().map(|line| match line.split_once(": ") {
            Some((key, value))
                if !key.contains(char::is_whitespace)
                    && serde_norway::from_str::<Mapping>(line).is_err() =>
            {
                format!("{key}: {}\n", serde_json::json!(value.trim()))
            }
            _ => format!("{line}\n"),
        });
        self.yaml = Some(quoted.collect());
    }

    /// The file with these fields. Its own frontmatter is kept if every agent reads it so.
    pub fn with_fields(&self, fields: &Mapping) -> String {
        // Claude Code ends the frontmatter at any `---`, and Grok Build reads no indented key.
        let is_plain = |yaml: &&String| {
            let first = yaml.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
            !yaml.contains("---") && first.is_some_and(|line| line.starts_with(char::is_alphabetic))
        };
        let own =
            self.yaml.as_ref().filter(is_plain).filter(|_| self.fields().as_ref() == Ok(fields));
        let yaml = own.cloned().unwrap_or_else(|| fields.iter().map(line).collect());
        format!("---\n{yaml}---\n{}", self.body)
    }
}

/// JSON is YAML that fits on one line.
fn line((key, value): (&Value, &Value)) -> String {
    let json = |value| serde_json::to_string(value).unwrap_or_default();
    let is_word = |key: &&str| key.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
    let key = key.as_str().filter(is_word).map_or_else(|| json(key), str::to_owned);
    format!("{key}: {}\n", json(value).replace("--", "-\\u002d"))
}

/// A field as text, though YAML may read it as a number.
pub fn text_of(fields: &Mapping, key: &str) -> Option<String> {
    match fields.get(key)? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(value) => Some(value.to_string()),
        _ => None,
    }
    .filter(|text| !text.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn what_is_written_reads_back_between_its_only_fences(
            value in "([ -~\né]|-{3,7}){0,12}",
            body in "([a\n]|---){0,6}",
        ) {
            let fields = Mapping::from_iter([("description".into(), value.into())]);
            let written = Markdown::new(&format!("\n--- \r\n---\r\n{body}")).with_fields(&fields);
            let read = Markdown::new(&written);
            prop_assert_eq!(read.fields().unwrap(), fields);
            prop_assert!(!read.yaml.unwrap().contains("---"));
            prop_assert_eq!(read.body, body);
        }
    }
}
