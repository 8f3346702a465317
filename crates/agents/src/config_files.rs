//! The files that reeval writes for an agent, and how they join those that the environment has.

use futures_util::future::try_join_all;
use serde_json::Value;

use base::errors::{InfraError, Problem, problem};
use sandbox::{FileEntry, Sandbox};

pub struct ConfigFile {
    /// Under `~/`.
    pub path: String,
    pub content: Content,
}

pub enum Content {
    Text(String),
    /// In the format of the path's extension. A key that is null is not set.
    Settings(Value),
}

pub async fn place(sandbox: &Sandbox, files: Vec<ConfigFile>) -> Result<(), InfraError> {
    let joined = files.into_iter().map(async |file| {
        let existing = sandbox.read_file(&file.path).await?;
        let existing = existing.as_deref().map(String::from_utf8_lossy);
        let text = file.joined_with(existing.as_deref()).map_err(|why| {
            InfraError::permanent(format!("the environment's {} {why}", file.path))
        })?;
        Ok::<_, InfraError>(FileEntry::new(file.path, text))
    });
    Ok(sandbox.write_files(try_join_all(joined.collect::<Vec<_>>()).await?, true).await?)
}

impl ConfigFile {
    /// An error ends a sentence about the existing file.
    fn joined_with(&self, existing: Option<&str>) -> Result<String, Problem> {
        let existing = existing.map(|text| text.trim_start_matches('\u{feff}'));
        let existing = existing.filter(|text| !text.trim().is_empty());
        let own = match &self.content {
            Content::Settings(own) => own,
            Content::Text(text) if existing.is_none_or(|it| it == text) => return Ok(text.clone()),
            Content::Text(_) => return Err("is a file that reeval writes. Remove it.".into()),
        };
        let format = self.path.rsplit('.').next().unwrap_or_default();
        let mut settings = match (existing, format) {
            (None, _) => Ok(Value::Null),
            (Some(text), "toml") => toml::from_str(text).map_err(|error| error.to_string()),
            (Some(text), "yaml") => serde_norway::from_str(text).map_err(|error| error.to_string()),
            (Some(text), _) => serde_json::from_str(text).map_err(|error| error.to_string()),
        }
        .map_err(|error| problem!("cannot be read: {error}"))?;
        merge(&mut settings, own, "")?;
        match format {
            "toml" => {
                toml::to_string(&settings).map_err(|error| problem!("cannot be kept: {error}"))
            }
            // JSON is YAML too.
            _ => Ok(settings.to_string()),
        }
    }
}

/// Adds `own` to `settings`, which are at `key`. Both may set a key only to the same value.
fn merge(settings: &mut Value, own: &Value, key: &str) -> Result<(), Problem> {
    if settings.is_null() && own.is_object() {
        *settings = Value::Object(Default::default());
    }
    match (settings, own) {
        (Value::Object(settings), Value::Object(own)) => {
            for (name, value) in own.iter().filter(|(_, value)| !value.is_null()) {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                merge(settings.entry(name).or_insert(Value::Null), value, &key)?;
            }
        }
        (unset @ Value::Null, _) => *unset = own.clone(),
        (same, _) if same == own => {}
        _ if key.is_empty() => return Err("does not hold a table of settings.".into()),
        _ => {
            return Err(problem!(
                "sets `{key}`, which reeval sets from the eval's options. Remove that key."
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    fn joined(path: &str, existing: &str) -> Result<String, Problem> {
        let own = json!({ "model": "m", "effort": null, "servers": { "a": { "url": "u" } } });
        ConfigFile { path: path.into(), content: Content::Settings(own) }
            .joined_with(Some(existing))
    }

    #[test]
    fn the_environments_keys_are_kept_in_every_format() {
        let expected = json!({
            "effort": "low", "model": "m", "servers": { "b": { "url": "v" }, "a": { "url": "u" } },
        });
        let toml = "\u{feff}effort = 'low'\nmodel = 'm'\n[servers.b]\nurl = 'v'";
        assert_eq!(toml::from_str::<Value>(&joined("a.toml", toml).unwrap()).unwrap(), expected);
        for (path, existing) in [
            ("a.yaml", "effort: low\nservers:\n  b:\n    url: v"),
            ("a.json", r#"{ "effort": "low", "servers": { "b": { "url": "v" } } }"#),
        ] {
            let text = joined(path, existing).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected, "{path}");
        }
    }

    #[test]
    fn what_cannot_be_kept_is_refused() {
        for (path, existing, expected) in [
            ("a.toml", "model = 'other'", "sets `model`"),
            ("a.toml", "[servers.a]\nurl = 'v'", "sets `servers.a.url`"),
            ("a.toml", "servers = 1", "sets `servers`"),
            ("a.toml", "model =", "cannot be read"),
            ("a.json", "[]", "does not hold a table"),
        ] {
            let why = joined(path, existing).unwrap_err().message;
            assert!(why.starts_with(expected), "{existing}: {why}");
        }
        let text = ConfigFile { path: "a.md".into(), content: Content::Text("own".into()) };
        assert_eq!(text.joined_with(Some("own")), Ok("own".into()));
        assert!(text.joined_with(Some("other")).is_err());
    }

    proptest! {
        #[test]
        fn a_merge_loses_no_value_of_either_side(
            sides in prop::array::uniform2(prop::collection::btree_map(("[ab]", "[abc]"), 0u8..2, 0..4)),
        ) {
            let [mut theirs, own] = sides.clone().map(|side| {
                let mut table = json!({});
                side.into_iter().for_each(|((outer, inner), value)| table[outer][inner] = value.into());
                table
            });
            let clash = sides[0].iter().any(|(key, value)| sides[1].get(key).is_some_and(|it| it != value));
            prop_assert_eq!(merge(&mut theirs, &own, "").is_err(), clash);
            for ((outer, inner), value) in sides.iter().flatten().filter(|_| !clash) {
                prop_assert_eq!(&theirs[outer][inner], &json!(value));
            }
        }
    }
}
