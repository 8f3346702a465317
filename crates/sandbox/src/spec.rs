//! What the sandbox factories mean, read from the user's data.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::KubernetesSpec;
use super::local::{self, OpenedPaths};
use super::options::{
    DockerOptions, FakeSandboxOptions, InstallOption, LocalOptions, Size, capability,
};
use super::reference::Reference;
use base::units::Span;
use base::{digest, shape};

pub(super) const FIELD: &str = "sandbox";
const DEFAULT_MEMORY: u64 = 4 << 30;
/// Engines refuse less.
const LEAST_MEMORY: u64 = 6 << 20;
const LEAST_CPUS: f64 = 0.01;
const DEFAULT_INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum SandboxSpec {
    Docker(DockerSpec),
    Kubernetes(KubernetesSpec),
    Local(LocalSpec),
    Fake(FakeSpec),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DockerSpec {
    pub id: String,
    pub engine: EngineKind,
    pub base: Base,
    pub install: Vec<InstallStep>,
    pub max_concurrent: Option<usize>,
    /// In bytes.
    pub memory: u64,
    /// In bytes, on top of `memory`.
    pub swap: u64,
    pub cpus: f64,
    pub pids: u32,
    pub root: bool,
    /// In upper case, without `CAP_`.
    pub capabilities: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EngineKind {
    #[default]
    Docker,
    Podman,
}

/// What an image is built on.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Base {
    /// `REEVAL_BASE_IMAGE`, else Node's own image.
    Default,
    /// Taken as it is.
    Image(String),
    /// Given Node and git if it lacks them.
    From(String),
    Dockerfile(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InstallStep {
    pub run: String,
    pub timeout: Span,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalSpec {
    pub id: String,
    pub max_concurrent: Option<usize>,
    #[serde(flatten)]
    pub opened: OpenedPaths,
}

impl Default for LocalSpec {
    fn default() -> Self {
        Self { id: "local".into(), max_concurrent: None, opened: OpenedPaths::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FakeSpec {
    pub id: String,
    /// The folder in which each attempt's temporary one is made.
    pub dir: Option<PathBuf>,
    pub max_concurrent: Option<usize>,
}

impl Default for SandboxSpec {
    /// `docker()`.
    fn default() -> Self {
        let spec = DockerSpec::new(EngineKind::Docker, DockerOptions::default(), Path::new(""));
        Self::Docker(spec.expect("the defaults are valid"))
    }
}

impl SandboxSpec {
    /// `local()`, which `--local` puts in place of every sandbox.
    pub fn local() -> Self {
        Self::Local(LocalSpec::default())
    }

    /// Reads a factory's data. Each error starts with the field, `sandbox` or `sandbox.<key>`.
    pub fn parse(value: &Value, base_dir: &Path) -> Result<Self, Vec<String>> {
        const USE: &str = "Use docker(), podman(), kubernetes() or local() from 'reeval/sandbox'.";
        let refuse = |what: String| Err(vec![format!("{FIELD}: {what}")]);
        let mut options = match value {
            Value::Object(options) if options.contains_key("$handle") => {
                return refuse(format!("got a function or an instance, not a sandbox. {USE}"));
            }
            Value::Object(options) => options.clone(),
            Value::Array(_) => {
                return refuse("got a list, expected one sandbox. Use `compare` for more.".into());
            }
            other => return refuse(format!("{other} is not a sandbox. {USE}")),
        };
        match options.shift_remove("kind").as_ref().and_then(Value::as_str) {
            Some("docker") => {
                let engine = options.shift_remove("engine");
                let engine = engine.map(|engine| shape::read("sandbox.engine", &engine));
                let engine = engine.transpose().map_err(|error| vec![error])?.unwrap_or_default();
                DockerSpec::new(engine, read_options(options)?, base_dir).map(Self::Docker)
            }
            Some("local") => {
                let LocalOptions { id, max_concurrent, read, write } = read_options(options)?;
                let (read, write) = (read.unwrap_or_default(), write.unwrap_or_default());
                Ok(Self::Local(LocalSpec {
                    id: id.map_or("local".into(), |id| id.0),
                    opened: OpenedPaths { read, write }.relative_to(base_dir),
                    max_concurrent: max_concurrent.map(NonZeroUsize::get),
                }))
            }
            Some("fake") => {
                let FakeSandboxOptions { id, dir, max_concurrent } = read_options(options)?;
                Ok(Self::Fake(FakeSpec {
                    id: id.map_or("fake".into(), |id| id.0),
                    dir: dir.map(|dir| base_dir.join(dir)),
                    max_concurrent: max_concurrent.map(NonZeroUsize::get),
                }))
            }
            Some("kubernetes") => KubernetesSpec::new(read_options(options)?).map(Self::Kubernetes),
            Some(kind) => {
                let fix = shape::suggest(kind, ["docker", "kubernetes", "local", "fake"]);
                refuse(format!("unknown kind \"{kind}\". {fix}"))
            }
            None => refuse(format!("this object is not a sandbox. {USE}")),
        }
    }

    pub fn id(&self) -> &str {
        match self {
            Self::Docker(spec) => &spec.id,
            Self::Kubernetes(spec) => &spec.id,
            Self::Local(spec) => &spec.id,
            Self::Fake(spec) => &spec.id,
        }
    }

    pub fn engine(&self) -> &'static str {
        match self {
            Self::Docker(spec) => spec.engine.name(),
            Self::Kubernetes(_) => "kubernetes",
            Self::Local(_) => "local",
            Self::Fake(_) => "fake",
        }
    }

    pub fn has_image(&self) -> bool {
        matches!(self, Self::Docker(_) | Self::Kubernetes(_))
    }

    /// In bytes.
    pub fn memory(&self) -> Option<u64> {
        match self {
            Self::Docker(spec) => Some(spec.memory),
            Self::Kubernetes(spec) => Some(spec.memory),
            Self::Local(_) | Self::Fake(_) => None,
        }
    }

    pub fn max_concurrent(&self) -> Option<usize> {
        match self {
            Self::Docker(spec) => spec.max_concurrent,
            Self::Kubernetes(spec) => spec.max_concurrent,
            Self::Local(spec) => spec.max_concurrent,
            Self::Fake(spec) => spec.max_concurrent,
        }
    }

    /// What the plan and the record say about privileges beyond the default.
    pub fn warnings(&self) -> Vec<String> {
        if let Self::Local(_) = self {
            return Vec::from_iter(local::unavailable().map(|cause| {
                format!(
                    "the local sandbox has no namespaces here ({cause}), so nothing is hidden: \
                     the agent can read and change all that you can, the evals included"
                )
            }));
        }
        let Self::Docker(DockerSpec { id, root, capabilities, .. }) = self else { return vec![] };
        let mut warnings = Vec::new();
        if *root {
            warnings.push(format!("sandbox {id} runs the agent as root (root: true)"));
        }
        if !capabilities.is_empty() {
            let names = capabilities.join(", ");
            warnings.push(format!("sandbox {id} gives the agent the capabilities {names}"));
        }
        warnings
    }

    /// Why `'deny-all'` or an allowlist would not hold here, if it would not.
    pub fn cannot_enforce_egress(&self) -> Option<String> {
        match self {
            Self::Docker(_) | Self::Kubernetes(_) => None,
            Self::Local(_) => local::unavailable(),
            Self::Fake(_) => Some("the fake sandbox runs commands on the host".into()),
        }
    }
}

/// One sandbox for each engine, and each `kubernetes()`, since a cluster may refuse any of them.
pub fn distinct_engines<'a>(
    all: impl IntoIterator<Item = &'a Arc<SandboxSpec>>,
) -> Vec<&'a Arc<SandboxSpec>> {
    let mut distinct: Vec<&Arc<SandboxSpec>> = Vec::new();
    for spec in all {
        let is_same = |known: &&Arc<SandboxSpec>| match **spec {
            SandboxSpec::Kubernetes(_) => *known == spec,
            _ => known.engine() == spec.engine(),
        };
        if !distinct.iter().any(is_same) {
            distinct.push(spec);
        }
    }
    distinct
}

/// Reads each key alone first, so that one mistake does not hide the next.
fn read_options<T: serde::de::DeserializeOwned>(
    options: serde_json::Map<String, Value>,
) -> Result<T, Vec<String>> {
    let alone = |(key, value): (&String, &Value)| serde_json::json!({ key: value });
    let errors = options.iter().filter_map(|entry| shape::read::<T>(FIELD, &alone(entry)).err());
    let errors: Vec<String> = errors.collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    shape::read(FIELD, &Value::Object(options)).map_err(|error| vec![error])
}

impl EngineKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

impl DockerSpec {
    fn new(engine: EngineKind, options: DockerOptions, dir: &Path) -> Result<Self, Vec<String>> {
        let mut errors = Vec::new();
        let base = Base::new(&options, dir).unwrap_or_else(|error| {
            errors.push(error);
            Base::Default
        });
        let install: Vec<_> = options.install.into_iter().flatten().map(Into::into).collect();
        if options.dockerfile.is_some() && !install.is_empty() {
            errors.push(format!(
                "{FIELD}: `install` cannot be used with `dockerfile`. Make each step a RUN line."
            ));
        }
        let (cpus, memory) = cpus_and_memory(options.cpus, options.memory, &mut errors);
        let mut capabilities = Vec::new();
        for (index, name) in options.capabilities.iter().flatten().enumerate() {
            match capability(name) {
                Ok(name) => capabilities.push(name),
                Err(error) => errors.push(format!("{FIELD}.capabilities[{index}]: {error}")),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        Ok(Self {
            id: options.id.map_or_else(|| default_id(engine, &base, &install), |id| id.0),
            engine,
            base,
            install,
            max_concurrent: options.max_concurrent.map(NonZeroUsize::get),
            memory,
            swap: options.swap.map_or(memory, |Size(bytes)| bytes),
            cpus,
            pids: options.pids.map_or(1024, NonZeroU32::get),
            root: options.root.unwrap_or(false),
            capabilities,
        })
    }
}

pub(super) fn cpus_and_memory(
    cpus: Option<f64>,
    memory: Option<Size>,
    errors: &mut Vec<String>,
) -> (f64, u64) {
    let memory = memory.map_or(DEFAULT_MEMORY, |Size(bytes)| bytes);
    if memory < LEAST_MEMORY {
        errors.push(format!(
            "{FIELD}.memory: {memory} bytes is under the least, '6m'. Give a unit, as in '4g'."
        ));
    }
    let cpus = cpus.unwrap_or(2.0);
    if cpus < LEAST_CPUS {
        errors.push(format!("{FIELD}.cpus: got {cpus}, expected {LEAST_CPUS} or more"));
    }
    (cpus, memory)
}

fn default_id(engine: EngineKind, base: &Base, install: &[InstallStep]) -> String {
    let mut id = engine.name().to_owned();
    if let Some(name) = base.name() {
        id = format!("{id}:{name}");
    }
    if !install.is_empty() {
        let commands: Vec<&str> = install.iter().map(|step| step.run.as_str()).collect();
        id = format!("{id}+{}", &digest::sha256(commands.join("\0"))[..8]);
    }
    id
}

impl Base {
    fn new(options: &DockerOptions, dir: &Path) -> Result<Self, String> {
        let reference = |key: &str, name: &str| match Reference::parse(name) {
            Ok(_) => Ok(name.to_owned()),
            Err(error) => Err(format!("{FIELD}.{key}: {error}")),
        };
        match (&options.image, &options.from, &options.dockerfile) {
            (None, None, None) => Ok(Self::Default),
            (Some(name), None, None) => reference("image", name).map(Self::Image),
            (None, Some(name), None) => reference("from", name).map(Self::From),
            (None, None, Some(path)) => {
                let path = dir.join(path);
                let file = if path.is_dir() { path.join("Dockerfile") } else { path };
                if !file.is_file() {
                    return Err(format!(
                        "{FIELD}.dockerfile: there is no file {}. Name a Dockerfile or its folder.",
                        file.display()
                    ));
                }
                Ok(Self::Dockerfile(file.components().collect()))
            }
            _ => Err(format!(
                "{FIELD}: `image`, `from` and `dockerfile` each give the base image. Keep one."
            )),
        }
    }

    /// The image's name, or that of the Dockerfile's folder unless the file has one of its own.
    pub(super) fn name(&self) -> Option<String> {
        match self {
            Self::Default => None,
            Self::Image(name) | Self::From(name) => Some(name.clone()),
            Self::Dockerfile(file) => {
                let own = file.file_name()?.to_string_lossy();
                let own = own.trim_start_matches("Dockerfile").trim_end_matches("Dockerfile");
                Some(match own.trim_matches('.') {
                    "" => file.parent()?.file_name()?.to_string_lossy().into_owned(),
                    own => own.to_owned(),
                })
            }
        }
    }
}

impl From<InstallOption> for InstallStep {
    fn from(InstallOption { run, timeout }: InstallOption) -> Self {
        Self { run, timeout: timeout.unwrap_or(Span(DEFAULT_INSTALL_TIMEOUT)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn parse(value: Value) -> Result<SandboxSpec, Vec<String>> {
        SandboxSpec::parse(&value, Path::new("/nowhere"))
    }

    #[test]
    fn docker_has_the_documented_defaults() {
        let Ok(SandboxSpec::Docker(spec)) = parse(json!({ "kind": "docker" })) else { panic!() };
        assert_eq!((spec.memory, spec.swap, spec.cpus, spec.pids), (4 << 30, 4 << 30, 2.0, 1024));
        assert_eq!(SandboxSpec::Docker(spec), SandboxSpec::default());
    }

    #[test]
    fn ids_name_the_engine_the_base_and_the_install() {
        let id = |value| parse(value).unwrap().id().to_owned();
        assert_eq!(id(json!({ "kind": "docker", "engine": "podman" })), "podman");
        assert_eq!(id(json!({ "kind": "docker", "from": "python:3.12" })), "docker:python:3.12");
        assert_eq!(id(json!({ "kind": "docker", "id": "big", "image": "a" })), "big");
        let plain = id(json!({ "kind": "docker", "install": ["make"] }));
        assert_eq!(plain.len(), "docker+".len() + 8);
        assert_eq!(plain, id(json!({ "kind": "docker", "install": [{ "run": "make" }] })));
        assert_ne!(plain, id(json!({ "kind": "docker", "install": ["make all"] })));
    }

    #[test]
    fn a_dockerfile_is_named_by_its_folder_or_its_own_name() {
        let name = |path: &str| Base::Dockerfile(path.into()).name().unwrap();
        let paths = ["/p/rust/Dockerfile", "/p/go.Dockerfile", "/p/Dockerfile.web"];
        assert_eq!(paths.map(name), ["rust", "go", "web"]);
    }

    #[test]
    fn every_mistake_is_reported_with_its_field() {
        let errors = parse(json!({ "kind": "docker", "memroy": "1g", "pids": 0, "swap": "lots" }))
            .unwrap_err();
        let fields: Vec<_> = errors.iter().map(|error| error.split(':').next().unwrap()).collect();
        assert_eq!(fields, ["sandbox.memroy", "sandbox.pids", "sandbox.swap"]);

        for (options, expected) in [
            (json!({ "image": "a", "from": "b" }), "Keep one"),
            (json!({ "image": "Ubuntu 22" }), "sandbox.image: \"Ubuntu 22\" is not an image"),
            (json!({ "dockerfile": "x" }), "there is no file"),
            (json!({ "dockerfile": "x", "install": ["a"] }), "Make each step a RUN line"),
            (json!({ "install": [{ "rn": "a" }] }), "Did you mean \"run\"?"),
            (json!({ "install": [" "] }), "sandbox.install[0]: the command is empty"),
            (json!({ "memory": 512 }), "Give a unit"),
            (json!({ "cpus": 0 }), "sandbox.cpus"),
            (json!({ "id": "a b" }), "sandbox.id"),
            (json!({ "engine": "podmn" }), "Did you mean \"podman\"?"),
            (json!({ "capabilities": ["NET_RAWW"] }), "Did you mean \"NET_RAW\"?"),
            (json!({ "kind": "kubernetes" }), "sandbox.image: kubernetes() needs one"),
        ] {
            let mut value = json!({ "kind": "docker" });
            value.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
            let errors = parse(value).unwrap_err().join("\n");
            assert!(errors.contains(expected), "{errors}");
        }
    }

    #[test]
    fn extra_privileges_warn() {
        let spec = json!({ "kind": "docker", "root": true, "capabilities": ["cap_net_raw"] });
        let warnings = parse(spec).unwrap().warnings();
        assert!(warnings[0].contains("as root") && warnings[1].ends_with(" NET_RAW"));
        assert!(SandboxSpec::default().warnings().is_empty());
    }
}
