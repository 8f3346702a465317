//! Reads a plugin in Claude Code's layout, and finds one in a marketplace.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::declared::{PluginOptions, PluginOrigin, PluginPart, keep_to, read_built, required};
use super::markdown::Markdown;
use super::portable::{Role, mend_scripts, plugin_file};
use super::skills::DEFAULT_EXCLUDE;
use super::sources::Source;
use super::tree::{Node, Tree, inner_path, normalise};
use agents as harness;
use base::errors::{Problem, problem};
use base::host_files::{exclusions, relative_to};
use base::shape;

const MANIFEST: &str = ".claude-plugin/plugin.json";
pub const MARKETPLACE: &str = ".claude-plugin/marketplace.json";

/// Frontmatter that changes nothing about how an agent or a command runs.
const LABELS: [&str; 4] = ["name", "description", "argument-hint", "color"];

/// Each part, the path that holds it, and the manifest's key for it.
const PARTS: [(PluginPart, &str, &str); 6] = [
    (PluginPart::Skills, "skills/", "skills"),
    (PluginPart::Agents, "agents/", "agents"),
    (PluginPart::Commands, "commands/", "commands"),
    (PluginPart::Hooks, "hooks/hooks.json", "hooks"),
    (PluginPart::Mcp, ".mcp.json", "mcpServers"),
    (PluginPart::Rules, "rules/", "rules"),
];

#[derive(Debug, Clone)]
pub struct Plugin {
    pub name: String,
    pub parts: Vec<PluginPart>,
    /// Without the parts that `only` left out, and as every agent loads them.
    pub files: Tree,
    /// Of those files as they were saved.
    pub sha256: String,
    pub servers: Vec<(String, Server)>,
    pub build: Build,
    /// The frontmatter keys by which its agents and commands say how they run, such as `tools`.
    prompt_settings: IndexSet<String>,
}

/// An entry of `.mcp.json`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub r#type: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub url: Option<String>,
    pub headers: IndexMap<String, String>,
}

#[derive(Debug, Clone, Default)]
pub struct Build {
    pub commands: Vec<String>,
    /// Relative to the plugin.
    pub cwd: String,
}

/// One entry of an environment's `plugins`.
#[derive(Debug, Clone)]
pub enum Plugins {
    Read(Plugin),
    Remote(RemotePlugin),
}

#[derive(Debug, Clone)]
pub struct RemotePlugin {
    pub source: Source,
    /// Set if the source is a marketplace that lists the plugin under this name.
    pub listed_as: Option<String>,
    pub selection: PluginSelection,
}

#[derive(Debug, Clone)]
pub struct PluginSelection {
    origin: String,
    only: Option<Vec<PluginPart>>,
    build: Build,
}

impl Plugins {
    pub fn read(field: &str, value: &Value, root: &Path) -> Result<Self, Problem> {
        let usage = "plugin.local(path), plugin.git(repo), plugin.npm(spec) or \
                     plugin.marketplace('name@source')";
        let options: PluginOptions = read_built(field, value, "plugin", usage)?;
        let allowed: &[&str] = match options.source {
            PluginOrigin::Local => &["path", "only", "build"],
            PluginOrigin::Git => &["repo", "ref", "path", "only", "build"],
            PluginOrigin::Npm => &["spec", "path", "only", "build"],
            PluginOrigin::Marketplace => &["id", "ref", "only", "build"],
        };
        keep_to(field, value, allowed)?;
        if options.only.as_ref().is_some_and(Vec::is_empty) {
            return Err(problem!("{field}.only: is empty. Name a part, or remove it."));
        }
        let build = options.build.map(|it| Build::read(&format!("{field}.build"), &it));
        let build = build.transpose()?.unwrap_or_default();
        let mut selection = PluginSelection { origin: String::new(), only: options.only, build };
        let mut listed_as = None;
        let source = match options.source {
            PluginOrigin::Local => {
                let dir = root.join(required(field, "path", options.path)?);
                selection.origin = relative_to(root, &dir);
                return selection
                    .on_host(&dir)
                    .map(Self::Read)
                    .map_err(|why| problem!("{field}: {why}"));
            }
            PluginOrigin::Git => {
                let repo = required(field, "repo", options.repo)?;
                Source::git(&repo, options.r#ref, options.path, None, root)
            }
            PluginOrigin::Npm => Source::npm(&required(field, "spec", options.spec)?, options.path),
            PluginOrigin::Marketplace => {
                let id = required(field, "id", options.id)?;
                let Some((name, place)) = id.split_once('@').filter(|(name, _)| is_name(name))
                else {
                    return Err(problem!(
                        "{field}: write 'name@source', where the source is a git URL, \
                         'github:owner/repo' or 'npm:<package>'."
                    ));
                };
                listed_as = Some(name.to_owned());
                match place.strip_prefix("npm:") {
                    Some(_) if options.r#ref.is_some() => {
                        Err("ref: is for a git source. Put the version in 'npm:name@1.2.3'.".into())
                    }
                    Some(spec) => Source::npm(spec, None),
                    None => Source::git(place, options.r#ref, None, None, root),
                }
            }
        }
        .map_err(|why| problem!("{field}.{why}"))?;
        selection.origin = match &listed_as {
            Some(name) => format!("{name}@{}", source.label(root)),
            None => source.label(root),
        };
        Ok(Self::Remote(RemotePlugin { source, listed_as, selection }))
    }

    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Read(_) => None,
            Self::Remote(remote) => Some(&remote.source),
        }
    }

    /// Everything that decides which files it gives.
    pub fn identity(&self) -> Value {
        match self {
            Self::Read(it) => json!([it.sha256, it.build.commands, it.build.cwd]),
            Self::Remote(RemotePlugin { selection, .. }) => {
                json!([
                    selection.origin,
                    selection.only,
                    selection.build.commands,
                    selection.build.cwd
                ])
            }
        }
    }

    pub fn known_parts(&self) -> harness::Plugin {
        match self {
            Self::Read(plugin) => described(&plugin.name, &plugin.parts),
            Self::Remote(RemotePlugin { selection, .. }) => {
                described(&selection.origin, selection.only.as_deref().unwrap_or_default())
            }
        }
    }

    /// Names the settings that its agents and commands have or, until it is fetched, may have.
    pub fn prompt_settings(&self) -> Option<String> {
        let (settings, plugin) = match self {
            Self::Read(plugin) if plugin.prompt_settings.is_empty() => return None,
            Self::Read(plugin) => {
                let keys = plugin.prompt_settings.iter().map(|key| format!("`{key}`"));
                (Vec::from_iter(keys).join(", "), &plugin.name)
            }
            Self::Remote(RemotePlugin { selection, .. }) => {
                let is_prompt =
                    |part: &PluginPart| matches!(part, PluginPart::Agents | PluginPart::Commands);
                if selection.only.as_ref().is_some_and(|only| !only.iter().any(is_prompt)) {
                    return None;
                }
                ("any `tools`, `model` and the like".into(), &selection.origin)
            }
        };
        Some(format!("{settings} in the agents and commands of the plugin \"{plugin}\""))
    }

    pub fn has_build(&self) -> bool {
        let (Self::Read(Plugin { build, .. })
        | Self::Remote(RemotePlugin { selection: PluginSelection { build, .. }, .. })) = self;
        !build.commands.is_empty()
    }
}

/// A plugin as a harness is told of it.
pub fn described(name: &str, parts: &[PluginPart]) -> harness::Plugin {
    harness::Plugin {
        name: name.to_owned(),
        root: format!("~/.reeval/plugins/{name}"),
        parts: parts.iter().map(|part| format!("{part:?}").to_lowercase()).collect(),
    }
}

impl Build {
    fn read(field: &str, value: &Value) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Long {
            run: Value,
            #[serde(default)]
            cwd: String,
        }
        let Long { run, cwd } = match value {
            Value::Object(_) => shape::read(field, value)?,
            short => Long { run: short.clone(), cwd: String::new() },
        };
        let list = if run.is_string() { json!([run]) } else { run };
        let commands: Vec<String> = shape::read(field, &list)?;
        if commands.is_empty() || commands.iter().any(|command| command.trim().is_empty()) {
            return Err(problem!("{field}: is empty. Give a command, or remove it."));
        }
        Ok(Self { commands, cwd: inner_path(&cwd).map_err(|why| problem!("{field}.cwd: {why}"))? })
    }
}

impl PluginSelection {
    fn on_host(&self, dir: &Path) -> Result<Plugin, Problem> {
        if !dir.join(MANIFEST).is_file() {
            return Err(self.no_manifest());
        }
        // A build installs its own packages, for the sandbox's platform.
        let packages = match self.build.commands.is_empty() {
            true => "/node_modules/reeval",
            false => "node_modules/",
        };
        let excluded = exclusions(DEFAULT_EXCLUDE.into_iter().chain([packages]))?;
        self.load(Tree::from_dir(dir, &excluded)?)
    }

    fn no_manifest(&self) -> Problem {
        problem!("{} has no {MANIFEST}. Point at the plugin's own folder.", self.origin)
    }

    /// `files` is the plugin's own directory.
    pub fn load(&self, files: Tree) -> Result<Plugin, Problem> {
        let manifest = json_file(&files, MANIFEST).ok_or_else(|| self.no_manifest())?;
        let plugin = manifest.and_then(|manifest| self.narrow(files, manifest));
        plugin.map_err(|why| problem!("the plugin {}: {why}", self.origin))
    }

    fn narrow(&self, mut files: Tree, mut manifest: Map<String, Value>) -> Result<Plugin, Problem> {
        let name = manifest.get("name").and_then(Value::as_str).filter(|name| is_name(name));
        let name = name
            .ok_or(problem!(
                "{MANIFEST} needs a `name` made of a-z, 0-9 and `._-`, like \"my-plugin\"."
            ))?
            .to_owned();
        let mut parts = Vec::new();
        for (part, place, key) in PARTS {
            let holds = |path: &String| match place.ends_with('/') {
                true => path.starts_with(place),
                false => path == place,
            };
            if self.only.as_ref().is_some_and(|only| !only.contains(&part)) {
                files.0.retain(|path, _| !holds(path));
                if manifest.shift_remove(key).is_some() {
                    files.0.insert(MANIFEST.into(), Node::text(json!(manifest).to_string()));
                }
            } else if files.0.keys().any(holds) || manifest.contains_key(key) {
                parts.push(part);
            }
        }
        let listed = manifest.get("mcpServers").cloned().unwrap_or_default();
        let listed = listed.as_array().cloned().unwrap_or_else(|| vec![listed]);
        let mut servers = Vec::new();
        let own = files.0.contains_key(".mcp.json").then(|| json!(".mcp.json"));
        for entry in own.into_iter().chain(listed) {
            servers.extend(read_servers(&files, entry)?);
        }
        // The agent is told of the servers with the environment's own, and must not start them twice.
        files.0.remove(".mcp.json");
        if manifest.shift_remove("mcpServers").is_some() {
            files.0.insert(MANIFEST.into(), Node::text(json!(manifest).to_string()));
        }
        let sha256 = files.sha256();
        let mut prompt_settings = IndexSet::new();
        for (path, role) in parsed_files(&files, &manifest) {
            let Some(text) = files.text(&path) else { continue };
            let folder = path.rsplit('/').nth(1).unwrap_or(&name);
            let text = text.and_then(|text| plugin_file(role, text, folder));
            let text = text.map_err(|why| problem!("{path} {why}"))?;
            if matches!(role, Role::Prompt) {
                let fields = Markdown::new(&text).fields().unwrap_or_default();
                let keys = fields.keys().filter_map(|key| key.as_str());
                prompt_settings.extend(keys.filter(|key| !LABELS.contains(key)).map(str::to_owned));
            }
            files.rewrite(&path, text);
        }
        mend_scripts(&mut files);
        Ok(Plugin {
            name,
            parts,
            files,
            sha256,
            servers,
            build: self.build.clone(),
            prompt_settings,
        })
    }
}

/// The files that an agent parses, in each part's own place and in those that the manifest adds.
fn parsed_files(files: &Tree, manifest: &Map<String, Value>) -> Vec<(String, Role)> {
    let mut parsed = vec![(MANIFEST.to_owned(), Role::Json)];
    for (part, own, key) in PARTS {
        let more = manifest
            .get(key)
            .map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), |list| list));
        for place in more.iter().filter_map(Value::as_str).chain([own]).filter_map(normalise) {
            let role = |path: &String| {
                let inside = Path::new(path).strip_prefix(&place).ok()?;
                match part {
                    PluginPart::Skills => (inside.ends_with("SKILL.md")
                        && inside.iter().count() <= 2)
                        .then_some(Role::Skill),
                    PluginPart::Hooks | PluginPart::Mcp => (*path == place).then_some(Role::Json),
                    _ => path.ends_with(".md").then_some(Role::Prompt),
                }
            };
            parsed.extend(files.0.keys().filter_map(|path| Some((path.clone(), role(path)?))));
        }
    }
    parsed
}

/// `entry` is a map of servers, or the path of a file that holds one.
fn read_servers(files: &Tree, entry: Value) -> Result<Vec<(String, Server)>, Problem> {
    let mut servers: Map<String, Value> = match entry {
        Value::Object(servers) => servers,
        Value::String(path) => (normalise(&path).and_then(|path| json_file(files, &path))).ok_or(
            problem!("{MANIFEST} names {path} in `mcpServers`, and there is no such file."),
        )??,
        _ => return Ok(Vec::new()),
    };
    let servers = servers.shift_remove("mcpServers").unwrap_or(Value::Object(servers));
    let servers: IndexMap<String, Server> = shape::read("mcpServers", &servers)?;
    match servers.iter().find(|(_, server)| server.command.is_none() && server.url.is_none()) {
        Some((name, _)) => Err(problem!("the MCP server \"{name}\" needs a `command` or a `url`.")),
        None => Ok(servers.into_iter().collect()),
    }
}

/// A marketplace's entry for one plugin.
pub struct Listing {
    /// The plugin's directory in the marketplace, or in another remote.
    pub source: Source,
    entry: Map<String, Value>,
}

impl Listing {
    /// `files` is the directory of `marketplace`.
    pub fn find(name: &str, marketplace: &Source, files: &Tree) -> Result<Self, Problem> {
        let place = &marketplace.remote;
        let index =
            json_file(files, MARKETPLACE).ok_or(problem!("{place} has no {MARKETPLACE}."))?;
        let index = Value::from(index?);
        let entries = || index["plugins"].as_array().into_iter().flatten();
        let Some(entry) = entries().find(|entry| entry["name"] == name) else {
            let names = entries().filter_map(|entry| entry["name"].as_str());
            return Err(problem!("{place} lists no \"{name}\". {}", shape::suggest(name, names)));
        };
        let from = &entry["source"];
        let text = |key: &str| from[key].as_str().map(str::to_owned);
        let git = |repo: String| {
            Source::git(&repo, text("sha").or(text("ref")), text("path"), None, Path::new(""))
        };
        let source = match (from.as_str(), from["source"].as_str()) {
            (Some(path), _) => {
                let base = index["metadata"]["pluginRoot"].as_str();
                let base = base.filter(|_| !path.starts_with('.')).unwrap_or_default();
                let top = marketplace.path.as_deref().unwrap_or_default();
                inner_path(&format!("./{top}/{base}/{path}"))
                    .map(|path| Source { remote: place.clone(), path: Some(path) })
            }
            (_, Some("github")) => git(format!("github:{}", text("repo").unwrap_or_default())),
            (_, Some("url" | "git-subdir")) => match text("url").unwrap_or_default() {
                short if !short.contains(':') && !short.starts_with('/') => {
                    git(format!("github:{short}"))
                }
                url => git(url),
            },
            (_, Some("npm")) => {
                let version = text("version").unwrap_or_else(|| "latest".into());
                Source::npm(&format!("{}@{version}", text("package").unwrap_or_default()), None)
            }
            _ => {
                Err("its `source` is not a path, or of the kind github, url, git-subdir or npm."
                    .into())
            }
        }
        .map_err(|why| problem!("{place} lists \"{name}\" wrongly: {why}"))?;
        if source.remote.is_on_host() && !place.is_on_host() {
            return Err(problem!("{place} points \"{name}\" at this machine's own files."));
        }
        Ok(Self { source, entry: entry.as_object().cloned().unwrap_or_default() })
    }

    /// The entry stands in for a manifest that the plugin lacks.
    pub fn complete(mut self, mut files: Tree) -> Tree {
        self.entry
            .retain(|key, _| !["source", "strict", "category", "tags"].contains(&key.as_str()));
        files.0.entry(MANIFEST.into()).or_insert_with(|| Node::text(json!(self.entry).to_string()));
        files
    }
}

fn json_file(files: &Tree, path: &str) -> Option<Result<Map<String, Value>, Problem>> {
    let parse = |text| {
        serde_json::from_str(text).map_err(|error| problem!("is not a valid JSON object: {error}."))
    };
    Some(files.text(path)?.and_then(parse).map_err(|why| problem!("{path} {why}")))
}

/// It becomes a folder's name.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(only: Option<Vec<PluginPart>>, files: Tree) -> Result<Plugin, Problem> {
        PluginSelection { origin: "p".into(), only, build: Build::default() }.load(files)
    }

    #[test]
    fn only_drops_a_part_from_the_files_and_from_the_manifest() {
        let files = Tree::from([
            (MANIFEST, r#"{ "name": "p", "mcpServers": { "a": { "command": "x" } } }"#),
            (".mcp.json", r#"{ "mcpServers": { "b": { "url": "https://b.test" } } }"#),
            ("skills/s/SKILL.md", "---\ndescription: d\n---"),
            ("commands/c.md", ""),
        ]);
        let whole = load(None, files.clone()).unwrap();
        assert_eq!(whole.parts, [PluginPart::Skills, PluginPart::Commands, PluginPart::Mcp]);
        assert_eq!(whole.servers.len(), 2);
        let narrow = load(Some(vec![PluginPart::Skills]), files).unwrap();
        assert_eq!(narrow.files.0.keys().collect::<Vec<_>>(), [MANIFEST, "skills/s/SKILL.md"]);
        assert_eq!(narrow.files.text(MANIFEST).unwrap().unwrap(), r#"{"name":"p"}"#);
        assert!(narrow.servers.is_empty());
    }

    #[test]
    fn what_agents_parse_loses_its_mark_or_is_refused() {
        let manifest = r#"{ "name": "p", "commands": "./more", "hooks": ["./extra.json"] }"#;
        let parsed = [
            (MANIFEST, manifest),
            ("skills/s/SKILL.md", "---\nname: s\ndescription: d\n---\n"),
            ("more/deep/c.md", "---\ndescription: d\n---\n"),
            ("agents/a.md", "a"),
            ("hooks/hooks.json", "{}"),
            ("extra.json", "{}"),
        ];
        let mut saved =
            Tree::from([("skills/s/assets/SKILL.md", "\u{feff}"), ("a.md", "\u{feff}")]);
        let mut expected = saved.clone();
        expected.0.extend(Tree::from(parsed).0);
        saved.0.extend(
            parsed.map(|(path, text)| (path.into(), Node::text(format!("\u{feff}{text}")))),
        );
        let plugin = load(None, saved.clone()).unwrap();
        assert_eq!((plugin.files, plugin.sha256), (expected, saved.sha256()));

        for (path, text, why) in [
            ("hooks/hooks.json", "{,}", "hooks/hooks.json is not a valid JSON object"),
            ("commands/c.md", "a\0", "commands/c.md is not UTF-8"),
            ("skills/s/SKILL.md", "", "skills/s/SKILL.md has no `description`"),
            (MANIFEST, r#"{ "name": "p", "mcpServers": "./gone.json" }"#, "names ./gone.json"),
        ] {
            let error =
                load(None, [(MANIFEST, manifest), (path, text)].into()).unwrap_err().message;
            assert!(error.contains(why), "{error}");
        }
    }

    #[test]
    fn a_name_cannot_leave_the_plugins_folder() {
        let why = load(None, [(MANIFEST, r#"{ "name": "../.ssh" }"#)].into()).unwrap_err().message;
        assert!(why.contains("needs a `name`"), "{why}");
    }

    #[test]
    fn a_remote_marketplace_cannot_point_at_the_host() {
        let marketplace = Source::git("github:a/b", None, None, None, Path::new("/")).unwrap();
        let find = |source: Value| {
            let index = json!({ "plugins": [{ "name": "p", "source": source }] }).to_string();
            let listing = Listing::find("p", &marketplace, &[(MARKETPLACE, &*index)].into());
            listing.map(|listing| listing.source.label(Path::new("/root")))
        };
        assert_eq!(find(json!("./x/p")).unwrap(), "https://github.com/a/b.git (x/p)");
        let package = json!({ "source": "npm", "package": "@s/p", "version": "1.0.0" });
        assert_eq!(find(package).unwrap(), "npm:@s/p@1.0.0");
        assert!(find(json!("../p")).is_err());
        assert!(find(json!({ "source": "url", "url": "file:///srv/p" })).is_err());
        assert!(
            find(json!({ "source": "npm", "package": "p", "version": "file:/srv/p" })).is_err()
        );
    }
}
