//! Finds the skills in a source, and checks each one's `SKILL.md`.

use std::path::Path;

use ignore::gitignore::Gitignore;
use serde_json::{Value, json};

use super::contents::FileSource;
use super::declared::{Placement, SkillOptions, SkillOrigin, keep_to, read_built, required};
use super::links;
use super::portable::{SkillFile, check_name, mend_scripts};
use super::sources::Source;
use super::tree::{Node, Tree, inner_path};
use base::errors::{Problem, problem};
use base::host_files::{GitIndex, exclusions, relative_to};
use base::shape;

const MANIFEST: &str = "SKILL.md";

/// An eval beside its skill would show the agent the checks.
pub const DEFAULT_EXCLUDE: [&str; 3] = ["/evals/", ".history/", "*.eval.ts"];

#[derive(Debug, Clone)]
pub struct Skill {
    pub name: String,
    pub placement: Placement,
    /// As every agent loads them.
    pub files: Tree,
    /// Of the files as they were saved.
    pub sha256: String,
}

impl Skill {
    fn new(manifest: SkillFile, placement: Placement, mut files: Tree) -> Self {
        let sha256 = files.sha256();
        files.rewrite(MANIFEST, manifest.text);
        mend_scripts(&mut files);
        Self { name: manifest.name, placement, files, sha256 }
    }
}

#[derive(Debug, Clone)]
pub enum Skills {
    Read(Vec<Skill>),
    Remote(RemoteSkills),
}

#[derive(Debug, Clone)]
pub struct RemoteSkills {
    pub source: Source,
    /// A registry's repository keeps its skills at any depth.
    anywhere: bool,
    selection: Selection,
}

#[derive(Debug, Clone)]
struct Selection {
    origin: String,
    only: Option<Vec<String>>,
    exclude: Vec<String>,
    placement: Placement,
}

impl Skills {
    pub fn read(field: &str, value: &Value, root: &Path) -> Result<Self, Problem> {
        let usage = "skill.local(path), skill.git(repo), skill.npm(spec), skill.registry(id) or \
                     skill.inline({ … })";
        let options: SkillOptions = read_built(field, value, "skill", usage)?;
        let allowed: &[&str] = match options.source {
            SkillOrigin::Local => &["path", "only", "exclude", "placement"],
            SkillOrigin::Git => &["repo", "ref", "path", "only", "exclude", "placement"],
            SkillOrigin::Npm => &["spec", "path", "only", "exclude", "placement"],
            SkillOrigin::Registry => &["id", "version", "placement"],
            SkillOrigin::Inline => &["name", "description", "content", "files", "placement"],
        };
        keep_to(field, value, allowed)?;
        let mut selection = Selection {
            origin: String::new(),
            only: options.only.clone(),
            exclude: options.exclude.clone().unwrap_or(DEFAULT_EXCLUDE.map(Into::into).into()),
            placement: options.placement.unwrap_or_default(),
        };
        let excluded = selection.excluded(&[]).map_err(|why| problem!("{field}.exclude: {why}"))?;
        if selection.only.as_ref().is_some_and(Vec::is_empty) {
            return Err(problem!("{field}.only: is empty. Name a skill, or remove it."));
        }
        let source = match options.source {
            SkillOrigin::Inline => return Ok(Self::Read(vec![inline(field, options, root)?])),
            SkillOrigin::Local => {
                let dir = root.join(required(field, "path", options.path)?);
                selection.origin = relative_to(root, &dir);
                let skills = on_host(&dir, &excluded).and_then(|found| selection.pick(found, &[]));
                return skills.map(Self::Read).map_err(|why| problem!("{field}: {why}"));
            }
            SkillOrigin::Git => {
                let repo = required(field, "repo", options.repo)?;
                Source::git(&repo, options.r#ref, options.path, None, root)
            }
            SkillOrigin::Npm => {
                let path = options.path.unwrap_or_else(|| "skills".into());
                Source::npm(&required(field, "spec", options.spec)?, Some(path))
            }
            SkillOrigin::Registry => {
                let id = required(field, "id", options.id)?;
                let Some((repo, name)) = id.split_once('@').filter(|(_, name)| !name.is_empty())
                else {
                    return Err(problem!("{field}: \"{id}\" is not 'owner/repo@skill'."));
                };
                selection.only = Some(vec![name.to_owned()]);
                Source::git(&format!("github:{repo}"), options.version, None, None, root)
            }
        }
        .map_err(|why| problem!("{field}.{why}"))?;
        selection.origin = source.label(root);
        let anywhere = matches!(options.source, SkillOrigin::Registry);
        Ok(Self::Remote(RemoteSkills { source, anywhere, selection }))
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
            Self::Read(skills) => {
                skills.iter().map(|it| json!([it.name, it.placement, it.sha256])).collect()
            }
            Self::Remote(RemoteSkills { selection: it, .. }) => {
                json!([it.origin, it.only, it.exclude, it.placement])
            }
        }
    }
}

impl RemoteSkills {
    /// The directory that holds them. `committed` lacks the files of submodules.
    pub fn directory(&self, committed: &Tree) -> String {
        let is_named = |dir: &&str| {
            let name =
                read_manifest(dir.rsplit('/').next().unwrap_or(dir), &committed.subtree(dir));
            name.is_ok_and(|it| self.selection.only == Some(vec![it.name]))
        };
        match &self.source.path {
            Some(path) => path,
            None if self.anywhere => {
                skill_dirs(committed).into_iter().find(is_named).unwrap_or_default()
            }
            None if committed.0.contains_key(MANIFEST) => "",
            None if at_top(&committed.subtree("skills"), "").is_empty() => "",
            None => "skills",
        }
        .to_owned()
    }

    /// `fetched` is the repository or package, with all of `directory` in it.
    pub fn find(&self, fetched: &Tree) -> Result<Vec<Skill>, Problem> {
        let tree = links::followed(fetched)?;
        let name = self.source.name();
        let found = match &self.source.path {
            Some(path) => at_top(&tree.subtree(path), &name),
            None if self.anywhere => at_any_depth(&tree, &name),
            None if tree.0.contains_key(MANIFEST) => at_top(&tree, &name),
            None => Some(at_top(&tree.subtree("skills"), &name))
                .filter(|found| !found.is_empty())
                .unwrap_or_else(|| at_top(&tree, &name)),
        };
        self.selection.pick(found, self.source.private())
    }
}

/// A directory that holds a `SKILL.md`: its name and its files.
type Candidate = (String, Tree);

impl Selection {
    fn excluded(&self, private: &[&str]) -> Result<Gitignore, Problem> {
        let always = private.iter().copied().chain(["node_modules/"]);
        let kept = ["!/SKILL.md"];
        exclusions(always.chain(self.exclude.iter().map(String::as_str)).chain(kept))
    }

    fn pick(&self, found: Vec<Candidate>, private: &[&str]) -> Result<Vec<Skill>, Problem> {
        let origin = &self.origin;
        if found.is_empty() {
            return Err(problem!(
                "{origin} has no {MANIFEST}, and neither has any folder in it. \
                 Point at a skill's folder, or at the folder that holds the skills."
            ));
        }
        let excluded = self.excluded(private)?;
        let (mut skills, mut names) = (Vec::<Skill>::new(), Vec::new());
        for (dir, files) in found {
            let checked = read_manifest(&dir, &files);
            let name = checked.as_ref().map_or(&dir, |manifest| &manifest.name).clone();
            names.push(name.clone());
            // A fault in a skill that was not asked for is no reason to stop.
            if self.only.as_ref().is_some_and(|only| !only.contains(&name)) {
                continue;
            }
            let manifest = checked.map_err(|why| match origin.ends_with(&dir) {
                true => problem!("{origin}: {why}"),
                false => problem!("{dir} in {origin}: {why}"),
            })?;
            if skills.iter().all(|skill| skill.name != name) {
                skills.push(Skill::new(manifest, self.placement, files.without(&excluded)));
            } else if self.only.is_none() {
                return Err(problem!("{origin} has two skills named \"{name}\". Rename one."));
            }
        }
        match self.only.iter().flatten().find(|name| !names.contains(name)) {
            Some(name) => Err(problem!(
                "{origin} has no skill named \"{name}\". {}",
                shape::suggest(name, names.iter().map(String::as_str))
            )),
            None => Ok(skills),
        }
    }
}

fn at_top(tree: &Tree, own_name: &str) -> Vec<Candidate> {
    if tree.0.contains_key(MANIFEST) {
        return vec![(own_name.to_owned(), tree.clone())];
    }
    let dirs = tree.directories().into_iter();
    let skills = dirs.filter(|dir| tree.0.contains_key(&format!("{dir}/{MANIFEST}")));
    skills.map(|dir| (dir.to_owned(), tree.subtree(dir))).collect()
}

/// The shallowest come first.
fn skill_dirs(tree: &Tree) -> Vec<&str> {
    let mut dirs: Vec<&str> = (tree.0.keys())
        .filter_map(|path| if path == MANIFEST { Some("") } else { path.strip_suffix("/SKILL.md") })
        .collect();
    dirs.sort_by_key(|dir| dir.matches('/').count());
    dirs
}

fn at_any_depth(tree: &Tree, own_name: &str) -> Vec<Candidate> {
    let name = |dir: &str| dir.rsplit('/').find(|it| !it.is_empty()).unwrap_or(own_name).to_owned();
    skill_dirs(tree).into_iter().map(|dir| (name(dir), tree.subtree(dir))).collect()
}

fn on_host(dir: &Path, excluded: &Gitignore) -> Result<Vec<Candidate>, Problem> {
    let mut dirs = vec![dir.to_owned()];
    if !dir.join(MANIFEST).is_file() {
        let children = dir.read_dir().map_err(|error| {
            problem!("can't read the folder {}: {error}. Point at a skill's folder.", dir.display())
        })?;
        dirs = children.flatten().map(|child| child.path()).collect();
        dirs.retain(|child| child.join(MANIFEST).is_file());
        dirs.sort();
    }
    let name = |dir: &Path| dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    dirs.iter().map(|dir| Ok((name(dir), Tree::from_dir(dir, excluded)?))).collect()
}

fn inline(field: &str, options: SkillOptions, root: &Path) -> Result<Skill, Problem> {
    let name = required(field, "name", options.name)?;
    check_name(&name).map_err(|why| problem!("{field}.name: {why}"))?;
    // A JSON string is a YAML string, whatever it holds.
    let description = Value::from(required(field, "description", options.description)?);
    let content = required(field, "content", options.content)?;
    let (mut files, git) = (Tree::default(), GitIndex::default());
    for (path, value) in options.files.iter().flatten() {
        let field = format!("{field}.files[\"{path}\"]");
        let path = inner_path(path).map_err(|why| problem!("{field}: {why}"))?;
        if path.is_empty() || path == MANIFEST {
            return Err(problem!("{field}: use another name; `content` becomes {MANIFEST}."));
        }
        let node = match FileSource::read(&field, value, root)?.0 {
            FileSource::Text(bytes) => Node::File { bytes, executable: false },
            FileSource::Host(file) => {
                Node::read(&file, &git).map_err(|why| problem!("{field}: {why}"))?
            }
        };
        files.0.insert(path, node);
    }
    let manifest = format!("---\nname: {name}\ndescription: {description}\n---\n\n{content}\n");
    files.0.insert(MANIFEST.into(), Node::text(manifest));
    let manifest = read_manifest(&name, &files).map_err(|why| problem!("{field}: {why}"))?;
    Ok(Skill::new(manifest, options.placement.unwrap_or_default(), files))
}

fn read_manifest(dir: &str, files: &Tree) -> Result<SkillFile, Problem> {
    let text = files.text(MANIFEST).unwrap_or(Ok(""));
    text.and_then(|text| SkillFile::read(text, dir)).map_err(|why| problem!("{MANIFEST} {why}"))
}

#[cfg(test)]
mod tests {
    use super::super::markdown::{Markdown, text_of};
    use super::*;
    use proptest::prelude::*;

    const SKILL: &str = "---\ndescription: Helps.\n---\nBody";

    fn names(mut options: Value, tree: Tree) -> Result<Vec<String>, Problem> {
        options["kind"] = "skill".into();
        let Skills::Remote(remote) = Skills::read("skills[0]", &options, Path::new("/"))? else {
            panic!("not remote")
        };
        Ok(remote.find(&tree)?.into_iter().map(|skill| skill.name).collect())
    }

    #[test]
    fn a_repository_gives_its_root_else_its_skills_folder_else_its_children() {
        let git = || json!({ "source": "git", "repo": "github:acme/tools" });
        let all = [("SKILL.md", SKILL), ("skills/a/SKILL.md", SKILL), ("b/SKILL.md", SKILL)];
        assert_eq!(names(git(), all.into()).unwrap(), ["tools"]);
        assert_eq!(names(git(), [all[1], all[2]].into()).unwrap(), ["a"]);
        assert_eq!(names(git(), [all[2]].into()).unwrap(), ["b"]);
        assert!(
            names(git(), [("a/b/SKILL.md", SKILL)].into())
                .unwrap_err()
                .message
                .contains("no SKILL.md")
        );
    }

    #[test]
    fn a_registry_skill_is_found_at_any_depth_beside_broken_ones() {
        let registry = |id| json!({ "source": "registry", "id": id });
        let tree = || Tree::from([("x/y/pdf/SKILL.md", SKILL), ("bad/SKILL.md", "")]);
        assert_eq!(names(registry("acme/tools@pdf"), tree()).unwrap(), ["pdf"]);
        assert!(
            names(registry("acme/tools@pfd"), tree())
                .unwrap_err()
                .message
                .contains("mean \"pdf\"?")
        );
    }

    #[test]
    fn a_skill_is_placed_without_its_mark_and_known_by_what_was_saved() {
        let saved = Tree::from([(MANIFEST, "\u{feff}---\r\nname: a\r\ndescription: b\r\n---\r\n")]);
        let skill =
            Skill::new(read_manifest("", &saved).unwrap(), Placement::Harness, saved.clone());
        assert_eq!(skill.files, Tree::from([(MANIFEST, "---\nname: a\ndescription: b\n---\n")]));
        assert_eq!(skill.sha256, saved.sha256());

        let mut latin = saved;
        latin.rewrite(MANIFEST, &b"---\ndescription: Gr\xf6\xdfe\n---"[..]);
        assert!(
            read_manifest("a", &latin).err().unwrap().message.starts_with("SKILL.md is not UTF-8")
        );
    }

    proptest! {
        #[test]
        fn an_inline_description_reads_back(description in "x[ -~\né]{0,24}") {
            let options = json!({
                "kind": "skill", "source": "inline", "name": "a", "content": "c",
                "description": description,
            });
            let Ok(Skills::Read(skills)) = Skills::read("", &options, Path::new("/")) else {
                panic!("refused")
            };
            let fields = Markdown::new(skills[0].files.text(MANIFEST).unwrap().unwrap()).fields();
            prop_assert_eq!(text_of(&fields.unwrap(), "description"), Some(description));
        }
    }
}
