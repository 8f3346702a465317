//! Checks the files that agents parse, and gives them the one form that every agent loads.

use serde_norway::{Mapping, Value};

use super::markdown::{Markdown, text_of};
use super::tree::{Node, Tree};
use base::errors::{Problem, problem};
use base::host_files::utf8_text;

/// Codex and Grok Build pass over a skill with a longer one.
const LONGEST_NAME: usize = 64;

pub struct SkillFile {
    pub name: String,
    pub text: String,
}

/// Each error is the end of a sentence that names the file.
impl SkillFile {
    /// `folder` names a skill that does not name itself.
    pub fn read(text: &str, folder: &str) -> Result<Self, Problem> {
        let markdown = Markdown::new(text);
        if !markdown.has_frontmatter() {
            return Err("has no frontmatter. Start it with a `description:` line between two \
                        `---` lines."
                .into());
        }
        let skill = Self::new(&markdown, markdown.fields()?, folder)?;
        check_name(&skill.name).map_err(|why| problem!("needs another `name`: {why}"))?;
        Ok(skill)
    }

    /// A plugin is often someone else's, and written for Claude Code, which asks for less.
    fn of_plugin(text: &str, folder: &str) -> Result<Self, Problem> {
        let mut markdown = Markdown::new(text);
        markdown.quote_loose_values();
        let mut fields = markdown.fields()?;
        if text_of(&fields, "description").is_none() {
            let mut lines = markdown.body.lines().map(|line| line.trim_start_matches('#').trim());
            fields.insert(
                "description".into(),
                lines.find(|it| !it.is_empty()).unwrap_or_default().into(),
            );
        }
        Self::new(&markdown, fields, folder)
    }

    fn new(markdown: &Markdown, mut fields: Mapping, folder: &str) -> Result<Self, Problem> {
        let description = text_of(&fields, "description")
            .ok_or("has no `description` in its frontmatter. Add one, as text.")?;
        let name = text_of(&fields, "name").unwrap_or_else(|| folder.to_owned());
        check_length(&name).map_err(|why| problem!("needs another `name`: {why}"))?;
        if !matches!(fields.get("metadata"), None | Some(Value::Null | Value::Mapping(_))) {
            return Err("has a `metadata` that is not a map, so Codex would not load it. Give \
                        it keys, or remove it."
                .into());
        }
        fields.insert("name".into(), name.clone().into());
        fields.insert("description".into(), description.into());
        Ok(Self { name, text: markdown.with_fields(&fields) })
    }
}

pub fn check_name(name: &str) -> Result<(), Problem> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    match name.split('-').all(is_word) {
        true => check_length(name),
        false => Err(problem!("\"{name}\" is not kebab-case, like \"release-notes\".")),
    }
}

fn check_length(name: &str) -> Result<(), Problem> {
    match name.chars().count() <= LONGEST_NAME {
        true => Ok(()),
        false => Err(problem!("\"{name}\" is over {LONGEST_NAME} characters. Shorten it.")),
    }
}

/// What an agent makes of one of a plugin's files.
#[derive(Clone, Copy)]
pub enum Role {
    Skill,
    /// An agent, a command or a rule.
    Prompt,
    Json,
}

/// `folder` is the name of the one that holds the file.
pub fn plugin_file(role: Role, text: &str, folder: &str) -> Result<String, Problem> {
    match role {
        Role::Skill => SkillFile::of_plugin(text, folder).map(|skill| skill.text),
        Role::Prompt => {
            let mut markdown = Markdown::new(text);
            markdown.quote_loose_values();
            let fields = markdown.fields()?;
            Ok(if markdown.has_frontmatter() {
                markdown.with_fields(&fields)
            } else {
                markdown.body
            })
        }
        Role::Json => match serde_json::from_str::<serde_json::Map<_, _>>(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(error) => Err(problem!("is not a valid JSON object: {error}.")),
        },
    }
}

/// Linux cannot start a script whose `#!` line was saved as on Windows.
pub fn mend_scripts(files: &mut Tree) {
    for node in files.0.values_mut() {
        let Node::File { bytes, .. } = node else { continue };
        let is_marked = bytes.starts_with("\u{feff}#!".as_bytes());
        if !is_marked && !bytes.starts_with(b"#!") {
            continue;
        }
        match utf8_text(bytes) {
            Ok(text)
                if is_marked || text.split('\n').next().is_some_and(|it| it.ends_with('\r')) =>
            {
                *bytes = text.replace("\r\n", "\n").into();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "---\nname: a\ndescription: Helps. # why\n---\nBody\n";

    #[test]
    fn a_skill_is_rewritten_only_as_far_as_some_agent_needs() {
        let written =
            |name, description| format!("---\nname: {name}\ndescription: {description}\n---\n");
        for (saved, placed) in [
            (PLAIN.into(), PLAIN.into()),
            (PLAIN.replace('\n', "\r\n"), PLAIN.into()),
            (PLAIN.replace('\n', "\r"), PLAIN.into()),
            (format!("\n\n{}", PLAIN.replace("---", "--- ")), PLAIN.into()),
            (written("2048", "1"), written("\"2048\"", "\"1\"")),
            (written("a", "b --- c"), written("\"a\"", "\"b -\\u002d- c\"")),
            ("---\n  name: a\n  description: b\n---".into(), written("\"a\"", "\"b\"")),
            ("---\nname:\ndescription: b\n---".into(), written("\"folder\"", "\"b\"")),
        ] {
            assert_eq!(SkillFile::read(&saved, "folder").unwrap().text, placed, "{saved}");
        }
    }

    #[test]
    fn a_skill_that_some_agent_would_pass_over_is_refused() {
        for (yaml, why) in [
            ("", "no `description`"),
            ("description: [a]", "no `description`"),
            (
                "description: use when: asked",
                "not valid YAML: mapping values are not allowed in this context at line 2",
            ),
            ("description: a\nlicense: a\nlicense: b", "duplicate entry"),
            ("description: a\nmetadata: text", "`metadata` that is not a map"),
            ("description: a\nname: ../x", "not kebab-case"),
            (&format!("description: a\nname: {}", "a".repeat(65)), "over 64 characters"),
        ] {
            let error = SkillFile::read(&format!("---\n{yaml}\n---\n"), "a").err().unwrap().message;
            assert!(error.contains(why), "{error}");
        }
        assert!(
            SkillFile::read("---\ndescription: a\n", "a")
                .err()
                .unwrap()
                .message
                .contains("no frontmatter")
        );
    }

    #[test]
    fn a_plugins_files_are_read_as_claude_code_reads_them() {
        let loose = "---\nname: a\ndescription: use when: asked\nargument-hint: [a] [b]\n---\n";
        let quoted =
            "---\nname: a\ndescription: \"use when: asked\"\nargument-hint: \"[a] [b]\"\n---\n";
        assert_eq!(plugin_file(Role::Skill, loose, "a").unwrap(), quoted);
        assert_eq!(plugin_file(Role::Prompt, loose, "a").unwrap(), quoted);
        assert_eq!(plugin_file(Role::Prompt, "Go.\r\n", "a").unwrap(), "Go.\n");
        assert_eq!(
            plugin_file(Role::Skill, "\n# Knots\n", "a").unwrap(),
            "---\ndescription: \"Knots\"\nname: \"a\"\n---\n\n# Knots\n"
        );
    }

    #[test]
    fn only_a_script_that_could_not_start_is_changed() {
        let others =
            [("data", "a\r\n"), ("mixed", "#!/bin/sh\necho '\r\n'"), ("packed", "#!a\r\n\0")];
        let mut files = Tree::from([("a", "#!/bin/sh\r\nb\r\n"), ("b", "\u{feff}#!/bin/sh\n")]);
        let mut expected = Tree::from([("a", "#!/bin/sh\nb\n"), ("b", "#!/bin/sh\n")]);
        files.0.extend(Tree::from(others).0);
        expected.0.extend(Tree::from(others).0);
        mend_scripts(&mut files);
        assert_eq!(files, expected);
    }
}
