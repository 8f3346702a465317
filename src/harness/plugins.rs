//! Hands a plugin's parts to an agent that cannot load its folder.

use serde_json::Value;

use super::session::Site;
use super::{Layout, Plugin};
use crate::errors::InfraError;
use crate::model::Folders;

/// One of a plugin's agents or commands.
#[derive(Debug, Clone, PartialEq)]
pub struct PluginPrompt {
    pub is_agent: bool,
    pub plugin: String,
    pub name: String,
    pub description: String,
    pub body: String,
}

/// Copies the plugins' skills to where the agent looks, and reads their agents and commands.
pub async fn unpack(
    site: &Site,
    folders: &Folders,
    layout: Layout,
    plugins: &[Plugin],
) -> Result<Vec<PluginPrompt>, InfraError> {
    const SCRIPT: &str = r#"set -e; cd "$1"
        for skill in skills/*/; do
            if [ -f "${skill}SKILL.md" ]; then mkdir -p "$2"; cp -R "${skill%/}" "$2"; fi
        done
        for file in agents/*.md commands/*.md commands/*/*.md; do
            if [ -f "$file" ]; then printf '%s\0' "$file"; cat "$file"; printf '\0'; fi
        done"#;
    let mut prompts = Vec::new();
    for plugin in plugins {
        let (root, skills) = (folders.absolute(&plugin.root), folders.absolute(layout.home_skills));
        let argv = ["/bin/sh", "-c", SCRIPT, "sh", &root, &skills].map(String::from);
        let printed =
            site.must(argv.into(), &format!("cannot load the plugin \"{}\"", plugin.name)).await?;
        let fields: Vec<&str> = printed.split('\0').collect();
        prompts.extend(fields.chunks_exact(2).map(|file| {
            PluginPrompt::parse(
                &plugin.name,
                file[0],
                &file[1].replace("${CLAUDE_PLUGIN_ROOT}", &root),
            )
        }));
    }
    Ok(prompts)
}

impl PluginPrompt {
    /// Keeps only what every agent understands: the rest of the front matter is Claude Code's own.
    fn parse(plugin: &str, path: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let parts = text.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
        let (front, body) = parts.unwrap_or(("", &text));
        let front: Value = serde_norway::from_str(front).unwrap_or_default();
        let file = path.rsplit('/').next().unwrap_or(path).trim_end_matches(".md");
        let is_agent = path.starts_with("agents/");
        let name = front["name"].as_str().filter(|_| is_agent).unwrap_or(file);
        let description = front["description"].as_str().unwrap_or(name).into();
        Self {
            is_agent,
            plugin: plugin.into(),
            name: name.into(),
            description,
            body: body.trim().into(),
        }
    }

    /// The arguments, if `prompt` calls this command as `/name` or `/plugin:name`.
    pub fn called_by<'a>(&self, prompt: &'a str) -> Option<&'a str> {
        let call = prompt.strip_prefix('/').filter(|_| !self.is_agent)?;
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        let name = name.strip_prefix(&format!("{}:", self.plugin)).unwrap_or(name);
        (name == self.name).then_some(arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_file_as_people_save_it() {
        let saved = "\u{feff}---\r\nname: other\r\ndescription: \"Ships: it\"\r\n---\r\nShip $ARGUMENTS\r\n";
        let command = PluginPrompt::parse("p", "commands/ship.md", saved);
        assert_eq!(
            (&*command.name, &*command.description, &*command.body),
            ("ship", "Ships: it", "Ship $ARGUMENTS")
        );
        assert_eq!(
            ["/ship a b", "/p:ship", "/shipping"].map(|it| command.called_by(it)),
            [Some("a b"), Some(""), None]
        );
        assert_eq!(PluginPrompt::parse("p", "agents/a.md", saved).name, "other");
        assert_eq!(PluginPrompt::parse("p", "agents/a.md", "Only text").body, "Only text");
    }
}
