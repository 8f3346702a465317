//! Where an engine may be listening, in the order in which to try.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::EngineKind;
use base::digest;
use base::host_env::HostEnv;

#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// What named it: `DOCKER_HOST`, `context "colima"`, `Docker Desktop`.
    pub source: String,
    /// An address like `unix:///var/run/docker.sock`, or why there is none.
    pub host: Result<String, String>,
    /// Holds `ca.pem`, `cert.pem` and `key.pem`.
    pub certificates: Option<PathBuf>,
}

/// An engine that a variable names is the only candidate: work must not go to another by accident.
/// Blocks, to read Docker's settings.
pub fn candidates(kind: EngineKind, env: &HostEnv) -> Vec<Candidate> {
    match kind {
        EngineKind::Docker => {
            let context = env.get("DOCKER_CONTEXT").and_then(|name| context(name, env));
            if let Some(named) = docker_host(env).or(context) {
                return vec![named];
            }
            let usual = docker_sockets(env).into_iter().chain(podman_sockets(env));
            distinct(active_context(env).into_iter().chain(usual))
        }
        EngineKind::Podman => match env.get("CONTAINER_HOST") {
            Some(host) => vec![Candidate::new("CONTAINER_HOST", host)],
            // `DOCKER_HOST` counts only if Podman turns out to be what answers there.
            None => distinct(docker_host(env).into_iter().chain(podman_sockets(env))),
        },
    }
}

/// The folder of Docker's `config.json`.
pub fn config_dir(env: &HostEnv) -> Option<PathBuf> {
    env.get("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(home(env)?.join(".docker")))
}

impl Candidate {
    fn new(source: &str, host: &str) -> Self {
        Self { source: source.into(), host: Ok(host.trim().into()), certificates: None }
    }
}

fn home(env: &HostEnv) -> Option<&Path> {
    env.get(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).map(Path::new)
}

fn docker_host(env: &HostEnv) -> Option<Candidate> {
    let certificates = env
        .get("DOCKER_TLS_VERIFY")
        .and_then(|_| env.get("DOCKER_CERT_PATH").map(PathBuf::from).or_else(|| config_dir(env)));
    Some(Candidate { certificates, ..Candidate::new("DOCKER_HOST", env.get("DOCKER_HOST")?) })
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(std::fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}')).ok()
}

fn active_context(env: &HostEnv) -> Option<Candidate> {
    if env.get("DOCKER_CONTEXT").is_some() {
        return None;
    }
    context(read_json(&config_dir(env)?.join("config.json"))?["currentContext"].as_str()?, env)
}

fn context(name: &str, env: &HostEnv) -> Option<Candidate> {
    if name.is_empty() || name == "default" {
        return None;
    }
    let (store, id) = (config_dir(env)?.join("contexts"), digest::sha256(name));
    let meta = read_json(&store.join("meta").join(&id).join("meta.json")).unwrap_or_default();
    let host = meta["Endpoints"]["docker"]["Host"].as_str().map(str::to_owned);
    Some(Candidate {
        source: format!("context \"{name}\""),
        host: host.ok_or("there is no such context; see `docker context ls`".into()),
        certificates: Some(store.join("tls").join(id).join("docker")).filter(|dir| dir.is_dir()),
    })
}

fn docker_sockets(env: &HostEnv) -> Vec<Candidate> {
    if cfg!(windows) {
        return vec![Candidate::new("Docker", "npipe:////./pipe/docker_engine")];
    }
    let (home, runtime) = (home(env), env.get("XDG_RUNTIME_DIR").map(Path::new));
    sockets([
        ("Docker", Some(Path::new("/")), "var/run/docker.sock"),
        ("rootless Docker", runtime, "docker.sock"),
        ("Docker Desktop", home, ".docker/run/docker.sock"),
        ("Docker Desktop", home, ".docker/desktop/docker.sock"),
        ("Colima", home, ".colima/default/docker.sock"),
        ("Colima", home, ".config/colima/default/docker.sock"),
        ("OrbStack", home, ".orbstack/run/docker.sock"),
        ("Rancher Desktop", home, ".rd/docker.sock"),
    ])
}

fn podman_sockets(env: &HostEnv) -> Vec<Candidate> {
    if cfg!(windows) {
        return vec![Candidate::new("Podman", "npipe:////./pipe/podman-machine-default")];
    }
    let machine = env.get("TMPDIR").filter(|_| cfg!(target_os = "macos")).map(Path::new);
    sockets([
        ("rootless Podman", env.get("XDG_RUNTIME_DIR").map(Path::new), "podman/podman.sock"),
        ("Podman", Some(Path::new("/")), "run/podman/podman.sock"),
        ("Podman machine", machine, "podman/podman-machine-default-api.sock"),
        ("Podman machine", home(env), ".local/share/containers/podman/machine/podman.sock"),
    ])
}

fn sockets<const N: usize>(places: [(&str, Option<&Path>, &str); N]) -> Vec<Candidate> {
    let candidate = |(source, dir, file): (&str, Option<&Path>, &str)| {
        Some(Candidate::new(source, &format!("unix://{}", dir?.join(file).display())))
    };
    places.into_iter().filter_map(candidate).collect()
}

fn distinct(candidates: impl Iterator<Item = Candidate>) -> Vec<Candidate> {
    let mut seen = std::collections::HashSet::new();
    candidates.filter(|candidate| seen.insert(candidate.host.clone())).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn sources(kind: EngineKind, vars: &[(&str, &str)]) -> Vec<String> {
        let found = candidates(kind, &vars.iter().copied().collect());
        found.into_iter().map(|candidate| candidate.source).collect()
    }

    /// A home whose active context is `colima`, at Colima's usual socket.
    fn home_with_context() -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        let meta = home.path().join(".docker/contexts/meta").join(digest::sha256("colima"));
        std::fs::create_dir_all(&meta).unwrap();
        let host = format!("unix://{}/.colima/default/docker.sock", home.path().display());
        let endpoints = serde_json::json!({ "Endpoints": { "docker": { "Host": host } } });
        std::fs::write(meta.join("meta.json"), endpoints.to_string()).unwrap();
        let config = "\u{feff}{\r\n\"currentContext\": \"colima\"}";
        std::fs::write(home.path().join(".docker/config.json"), config).unwrap();
        home
    }

    #[test]
    fn the_active_context_comes_before_the_usual_sockets() {
        let home = home_with_context();
        let vars = [("HOME", home.path().to_str().unwrap()), ("XDG_RUNTIME_DIR", "/run/user/7")];
        let found = sources(EngineKind::Docker, &vars);
        assert_eq!(found[..3], ["context \"colima\"", "Docker", "rootless Docker"]);
        assert_eq!(found.iter().filter(|source| *source == "Colima").count(), 1);
        assert!(found.contains(&"rootless Podman".into()));
    }

    #[test]
    fn an_engine_named_by_a_variable_is_the_only_one_tried() {
        let dir = home_with_context();
        let home = ("HOME", dir.path().to_str().unwrap());
        let (host, context) = (("DOCKER_HOST", "tcp://a.test:2375"), ("DOCKER_CONTEXT", "colima"));
        assert_eq!(sources(EngineKind::Docker, &[home, host, context]), ["DOCKER_HOST"]);
        assert_eq!(sources(EngineKind::Docker, &[home, context]), ["context \"colima\""]);
        let podman = ("CONTAINER_HOST", "unix:///p.sock");
        assert_eq!(sources(EngineKind::Podman, &[home, host, podman]), ["CONTAINER_HOST"]);
        let default = ("DOCKER_CONTEXT", "default");
        assert_eq!(sources(EngineKind::Docker, &[home, default, ("DOCKER_HOST", "")])[0], "Docker");
    }

    #[test]
    fn a_context_that_is_gone_is_named() {
        let env = [("HOME", "/nowhere"), ("DOCKER_CONTEXT", "gone")].into_iter().collect();
        let [candidate] = &candidates(EngineKind::Docker, &env)[..] else { panic!() };
        assert!(candidate.host.as_ref().unwrap_err().contains("no such context"));
    }
}
