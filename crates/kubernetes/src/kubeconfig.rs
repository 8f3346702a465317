//! Finds the cluster and the user, by a kubeconfig or from inside a pod.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use base::errors::Problem;
use base::host_env::HostEnv;
use base::shape;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Config {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: String,
    /// The runner is a pod of this cluster, so no proxy lies between them.
    pub inside: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: String,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<String>,
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exec: Option<Plugin>,
    pub r#as: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Vec<String>>>,
    auth_provider: Option<Value>,
}

/// A program that prints credentials.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub interactive_mode: Option<String>,
    pub provide_cluster_info: bool,
}

#[derive(Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
    namespace: String,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "cluster", alias = "user", alias = "context")]
    entry: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
    contexts: Option<Vec<Named<Context>>>,
}

/// Of two entries with one name, the first counts.
#[derive(Default)]
struct Merged {
    current_context: Option<String>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
    contexts: Vec<Named<Context>>,
}

/// The problem's last line says what to do. Blocks.
pub fn find(env: &HostEnv, context: Option<&str>) -> Result<Config, Problem> {
    let files = kubeconfigs(env);
    let present: Vec<&PathBuf> = files.iter().filter(|file| file.exists()).collect();
    let listed = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ");
    if present.is_empty() {
        return match env.get("KUBERNETES_SERVICE_HOST") {
            Some(host) if env.get("KUBECONFIG").is_none() => in_cluster(host, env, context),
            _ => Err(Problem::new(format!(
                "kubernetes() found no kubeconfig at {listed}\n\
                 Set KUBECONFIG to your cluster's, or use --local."
            ))),
        };
    }
    let refusal = |what: String| Problem::new(format!("the kubeconfig {listed} {what}"));
    let unusable =
        |why: &str| refusal(format!("cannot be used: {why}\nCheck it with `kubectl version`."));
    let mut merged = Merged::default();
    for file in present {
        merged.add(file).map_err(|why| unusable(&why))?;
    }
    let Merged { current_context, clusters, users, contexts } = merged;
    let names: Vec<String> = contexts.iter().map(|context| context.name.clone()).collect();
    if names.is_empty() {
        return Err(unusable("it has no context"));
    }
    let Some(name) = context.or(current_context.as_deref()) else {
        let fix = format!("Set kubernetes({{ context }}) to one of: {}.", names.join(", "));
        return Err(refusal(format!("has no current context\n{fix}")));
    };
    let Some(context) = named(contexts, name) else {
        let fix = shape::suggest(name, names.iter().map(String::as_str));
        return Err(refusal(format!("has no context {name:?}\n{fix}")));
    };
    let cluster = named(clusters, &context.cluster);
    let cluster =
        cluster.ok_or_else(|| unusable(&format!("it has no cluster {:?}", context.cluster)))?;
    let user = named(users, &context.user).unwrap_or_default();
    if user.auth_provider.is_some() {
        let fix = "Use a credential plugin (`exec`) in its place.";
        return Err(refusal(format!("has an `auth-provider`, which is not built in\n{fix}")));
    }
    let namespace = Some(context.namespace).filter(|name| !name.is_empty());
    Ok(Config { cluster, user, namespace: namespace.unwrap_or("default".into()), inside: false })
}

fn named<T>(all: Vec<Named<T>>, name: &str) -> Option<T> {
    all.into_iter().find(|it| it.name == name)?.entry
}

impl Merged {
    /// A relative path starts at the folder of the file that has it.
    fn add(&mut self, path: &Path) -> Result<(), String> {
        let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        // The parser's own message may quote the file, which holds credentials.
        let file: Option<File> = serde_norway::from_str(&text_of(&bytes)).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            format!("{} is not valid at line {line}", path.display())
        })?;
        let File { current_context, clusters, users, contexts } = file.unwrap_or_default();
        let folder = path.parent().unwrap_or(path);
        let resolve = |path: &mut Option<PathBuf>| {
            *path = path.take().filter(|path| *path != *"").map(|path| folder.join(path));
        };
        let (mut clusters, mut users) = (clusters.unwrap_or_default(), users.unwrap_or_default());
        for cluster in clusters.iter_mut().filter_map(|it| it.entry.as_mut()) {
            resolve(&mut cluster.certificate_authority);
        }
        for user in users.iter_mut().filter_map(|it| it.entry.as_mut()) {
            [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
                .into_iter()
                .for_each(resolve);
            // A bare name is looked up on the PATH.
            if let Some(plugin) = user.exec.as_mut().filter(|it| it.command.iter().count() > 1) {
                plugin.command = folder.join(&plugin.command);
            }
        }
        let current_context = current_context.filter(|name| !name.is_empty());
        self.current_context = self.current_context.take().or(current_context);
        self.clusters.extend(clusters);
        self.users.extend(users);
        self.contexts.extend(contexts.into_iter().flatten());
        Ok(())
    }
}

/// PowerShell saves a command's output as UTF-16.
fn text_of(bytes: &[u8]) -> String {
    let Some(wide) = bytes.strip_prefix(b"\xff\xfe") else {
        return String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').into();
    };
    let units = wide.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

fn kubeconfigs(env: &HostEnv) -> Vec<PathBuf> {
    match env.get("KUBECONFIG") {
        Some(list) => std::env::split_paths(list).filter(|file| *file != *"").collect(),
        None => Vec::from_iter(etcetera::home_dir().map(|home| home.join(".kube").join("config"))),
    }
}

fn in_cluster(host: &str, env: &HostEnv, context: Option<&str>) -> Result<Config, Problem> {
    if let Some(name) = context {
        return Err(Problem::new(format!(
            "this pod has no kubeconfig, and so no context {name:?}\n\
             Remove `context` to use the cluster that it runs in."
        )));
    }
    let file = |name| Path::new(SERVICE_ACCOUNT).join(name);
    let namespace = std::fs::read_to_string(file("namespace")).map_err(|error| {
        Problem::new(format!(
            "this pod has no credentials for its cluster: {error}\n\
             Give it a service account whose token is mounted."
        ))
    })?;
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    let server = match env.get("KUBERNETES_SERVICE_PORT") {
        None | Some("443") => format!("https://{host}"),
        Some(port) => format!("https://{host}:{port}"),
    };
    Ok(Config {
        cluster: Cluster {
            server,
            certificate_authority: Some(file("ca.crt")),
            ..Cluster::default()
        },
        user: User { token_file: Some(file("token")), ..User::default() },
        namespace: namespace.trim().into(),
        inside: true,
    })
}
