//! Additions to files that the user already has. Each keeps the file's own style.

use std::path::Path;

use ignore::gitignore::GitignoreBuilder;
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Value, json};

const BOM: char = '\u{feff}';

fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// What to append to a `.gitignore`: the lines whose work no line of it does yet.
pub fn gitignore_addition(text: &str) -> String {
    let mut rules = GitignoreBuilder::new("");
    for line in text.trim_start_matches(BOM).lines() {
        // Git also passes over a pattern that it can't read.
        let _ = rules.add_line(None, line);
    }
    let rules = rules.build().ok();
    let ignored = |path: &str| {
        let (name, is_dir) = (Path::new(path.trim_end_matches('/')), path.ends_with('/'));
        rules.as_ref().is_some_and(|rules| rules.matched(name, is_dir).is_ignore())
    };

    let wanted: [(&str, &[&str]); 3] = [
        ("node_modules/", &["node_modules/"]),
        (".reeval/", &[".reeval/"]),
        (".env*", &[".env", ".env.local"]),
    ];
    let end = line_ending(text);
    let lines: String = wanted
        .iter()
        .filter(|(_, paths)| !paths.iter().all(|path| ignored(path)))
        .flat_map(|(line, _)| [*line, end])
        .collect();
    let unfinished = !lines.is_empty() && !text.is_empty() && !text.ends_with('\n');
    if unfinished { format!("{end}{lines}") } else { lines }
}

/// A `package.json` with the script `eval` added, or `None` if it has one.
pub fn with_eval_script(text: &str) -> Result<Option<String>, String> {
    let body = text.trim_start_matches(BOM);
    let mut manifest: Map<String, Value> =
        serde_json::from_str(body).map_err(|error| format!("is not a JSON object: {error}"))?;
    let Value::Object(scripts) = manifest.entry("scripts").or_insert_with(|| json!({})) else {
        return Err("\"scripts\" must be an object".into());
    };
    if scripts.contains_key("eval") {
        return Ok(None);
    }
    scripts.insert("eval".into(), json!("reeval run"));

    let indent = body
        .lines()
        .map(|line| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()])
        .find(|indent| !indent.is_empty())
        .unwrap_or("  ");
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    manifest.serialize(&mut serializer).map_err(|error| error.to_string())?;
    let json = String::from_utf8_lossy(&serializer.into_inner()).into_owned() + "\n";
    let bom = &text[..text.len() - body.len()];
    Ok(Some(format!("{bom}{}", json.replace('\n', line_ending(text)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gitignore_gains_only_what_it_lacks() {
        assert_eq!(gitignore_addition(""), "node_modules/\n.reeval/\n.env*\n");
        assert_eq!(
            gitignore_addition("\u{feff}/node_modules\r\n.env"),
            "\r\n.reeval/\r\n.env*\r\n"
        );
        assert_eq!(gitignore_addition("node_modules\n.reeval\n.env\n*.local"), "");
        assert_eq!(gitignore_addition("node_modules\n.env*\n.reeval\n!.reeval\n"), ".reeval/\n");
    }

    #[test]
    fn a_manifest_keeps_its_order_and_style() {
        let before = "\u{feff}{\r\n\t\"z\": 1,\r\n\t\"scripts\": {},\r\n\t\"a\": \"é\\n\"\r\n}\r\n";
        let after = before.replace("{},", "{\r\n\t\t\"eval\": \"reeval run\"\r\n\t},");
        assert_eq!(with_eval_script(before), Ok(Some(after.clone())));
        assert_eq!(with_eval_script(&after), Ok(None));
    }

    #[test]
    fn a_manifest_of_the_wrong_shape_is_refused() {
        for text in ["", "[]", "{,}", r#"{"scripts":[]}"#] {
            assert!(with_eval_script(text).is_err(), "{text}");
        }
    }
}
