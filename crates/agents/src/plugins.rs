//! Hands a plugin's parts to an agent that cannot load its folder.

use serde_json::Value;

use super::log::list;
use super::session::Executor;
use super::{Layout, Plugin};
use crate::model::Folders;
use base::errors::InfraError;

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
    executor: &Executor,
    folders: &Folders,
    layout: Layout,
    plugins: &[Plugin],
) -> Result<Vec<PluginPrompt>, InfraError> {
    const SCRIPT: &str = r#"set -e; cd "$0"; skills=$1; shift
        while [ $# -gt 0 ]; do
            for path in "$2" "$2"/* "$2"/*/*; do
                case "$1:$path" in
                    skills:*/SKILL.md) if [ -f "$path" ]; then
                        folder=$(cd "${path%/*}" && pwd); placed="$skills/${folder##*/}/SKILL.md"
                        if [ -f "$placed" ] && [ "$(cat "$placed")" != "$(cat "$path")" ]; then
                            echo "another skill is named ${folder##*/}. Rename one." >&2; exit 1
                        fi
                        mkdir -p "$skills"; cp -R "$folder" "$skills"
                    fi ;;
                    agents:*.md | commands:*.md) if [ -f "$path" ]; then
                        printf '%s\0' "$1/$path"; cat "$path"; printf '\0'
                    fi ;;
                esac
            done
            shift 2
        done"#;
    let mut prompts = Vec::new();
    for plugin in plugins {
        let root = folders.absolute(&plugin.root);
        let manifest =
            executor.sandbox.read_file(&format!("{root}/.claude-plugin/plugin.json")).await?;
        let manifest = String::from_utf8_lossy(&manifest.unwrap_or_default()).into_owned();
        let manifest: Value =
            serde_json::from_str(manifest.trim_start_matches('\u{feff}')).unwrap_or_default();
        let skills = folders.absolute(layout.home_skills);
        let mut argv = Vec::from(["/bin/sh", "-c", SCRIPT, &root, &skills].map(String::from));
        for part in &plugin.parts {
            // A manifest may name more places for a part, beside the folder of that name.
            let more = list(&manifest[part]).chain([&manifest[part]]).filter_map(Value::as_str);
            argv.extend(
                more.chain([part.as_str()]).flat_map(|path| [part.clone(), format!("./{path}")]),
            );
        }
        let printed =
            executor.must(argv, &format!("cannot load the plugin \"{}\"", plugin.name)).await?;
        let fields: Vec<&str> = printed.split('\0').collect();
        prompts.extend(fields.chunks_exact(2).map(|file| {
            let text = file[1].replace("${CLAUDE_PLUGIN_ROOT}", &root);
            PluginPrompt::parse(&plugin.name, file[0], &text)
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
