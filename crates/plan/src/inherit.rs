//! What `inheritEnv` takes from the shell and the `.env` files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexSet;

use super::addresses::{self, Address};
use super::planner::Planner;
use super::values::InheritEnv;
use base::errors::Problem;
use base::host::HostPattern;
use base::host_env::HostEnv;

/// Weakest first.
const FILE_NAMES: [&str; 2] = [".env", ".env.local"];

/// These describe the host, and would break a sandbox or lead around its gateway.
const HOSTS_OWN: [&str; 24] = [
    "PATH",
    "HOME",
    "PWD",
    "OLDPWD",
    "SHELL",
    "USER",
    "LOGNAME",
    "TMPDIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "NODE_USE_ENV_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "SSH_AUTH_SOCK",
    "REEVAL_URL",
    "REEVAL_API_KEY",
];

fn is_hosts_own(name: &str) -> bool {
    name.starts_with("XDG_") || HOSTS_OWN.iter().any(|own| own.eq_ignore_ascii_case(name))
}

/// The host's variables as the evals of one folder see them.
pub struct Folder {
    pub vars: BTreeMap<String, String>,
    /// The names that some `.env` file has.
    in_files: HashSet<String>,
    /// Each variable with an address's name: the address, or why it is withheld.
    pub addresses: BTreeMap<String, Result<Address, &'static str>>,
}

impl Folder {
    /// `files` are weakest first. The filter comes last, so it cannot uncover a weaker value.
    fn new(env: &HostEnv, shell_names: &[String], files: &[&BTreeMap<String, String>]) -> Self {
        let mut vars: BTreeMap<String, String> =
            env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let mut in_files = HashSet::new();
        for (name, value) in files.iter().copied().flatten() {
            in_files.insert(name.clone());
            if !shell_names.contains(name) {
                vars.insert(name.clone(), value.clone());
            }
        }
        let addresses = vars
            .iter()
            .filter(|(name, _)| !is_hosts_own(name))
            .filter_map(|(name, value)| Some((name.clone(), addresses::classify(name, value)?)))
            .collect();
        Self { vars, in_files, addresses }
    }

    pub fn taken<'a>(&'a self, how: &'a InheritEnv) -> Vec<(&'a String, &'a String)> {
        let variable = |name: &String| self.vars.get_key_value(name);
        match how {
            InheritEnv::None => vec![],
            InheritEnv::All => self.vars.iter().filter(|(name, _)| !is_hosts_own(name)).collect(),
            InheritEnv::Names(names) => names.iter().filter_map(variable).collect(),
            InheritEnv::Addresses => {
                let plain = self.addresses.iter().filter(|(_, address)| address.is_ok());
                plain.filter_map(|(name, _)| variable(name)).collect()
            }
        }
    }

    /// The host that the variable `name` points at. `X_HOST` and `X_PORT` are read as a pair.
    pub fn host_of(&self, name: &str) -> Option<HostPattern> {
        let address = |name: &str| self.addresses.get(name)?.as_ref().ok();
        let ending = addresses::ending(name)?;
        let partner = |own: &str, other: &str| {
            let name = format!("{}{other}", &name[..name.len() - own.len()]);
            let found = self.addresses.iter().find(|(key, _)| key.eq_ignore_ascii_case(&name));
            found.filter(|_| ending == own).map(|(_, address)| address.as_ref())
        };
        let Address { host, port } = address(name)?;
        let host = match (host, partner("PORT", "HOST")) {
            (Some(host), _) => host,
            // The port of a host that is withheld is not a port of this machine.
            (None, Some(paired)) => paired.ok()?.host.as_ref()?,
            (None, None) => "localhost",
        };
        match port.or_else(|| partner("HOST", "PORT")?.ok()?.port) {
            Some(port) => format!("{host}:{port}").parse().ok(),
            None => host.parse().ok(),
        }
    }

    /// Shells are full of addresses that nobody meant for an eval, such as a CI system's own. So
    /// only this machine, or a name that the user wrote down, gets through a policy.
    pub fn opens(&self, name: &str, host: &HostPattern, how: &InheritEnv) -> bool {
        host.is_localhost() || self.in_files.contains(name) || matches!(how, InheritEnv::Names(_))
    }
}

/// Reads each folder's files once, and only when an eval there needs them.
#[derive(Default)]
pub struct EnvFiles {
    contents: HashMap<PathBuf, Vec<BTreeMap<String, String>>>,
    folders: HashMap<PathBuf, Rc<Folder>>,
    pub found: IndexSet<PathBuf>,
}

impl EnvFiles {
    pub fn beside(&mut self, eval_file: &str, planner: &Planner) -> Rc<Folder> {
        let Planner { suite, env, js, refusals, .. } = planner;
        let dir = suite.root.join(Path::new(eval_file).parent().unwrap_or(Path::new("")));
        if let Some(folder) = self.folders.get(&dir) {
            return folder.clone();
        }
        for dir in [&suite.root, &dir] {
            if !self.contents.contains_key(dir) {
                let paths = FILE_NAMES.map(|name| dir.join(name));
                let read = js.read_env_files(&paths).map_err(|why| refusals.add(Problem::new(why)));
                let read = read.into_iter().flatten().zip(paths);
                let (contents, found): (_, Vec<_>) =
                    read.filter_map(|(vars, path)| Some((vars?, path))).unzip();
                self.found.extend(found);
                self.contents.insert(dir.clone(), contents);
            }
        }
        let files: Vec<_> = self.contents[&suite.root].iter().chain(&self.contents[&dir]).collect();
        let folder = Rc::new(Folder::new(env, &suite.shell_names, &files));
        self.folders.insert(dir, folder.clone());
        folder
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_and_its_port_are_opened_as_a_pair() {
        let env = HostEnv::from_iter([
            ("PORT", "8080"),
            ("DB_HOST", "db.test"),
            ("DB_PORT", "5432"),
            ("WEB_HOST", "localhost"),
            ("HIDDEN_HOST", "u:p@h.test"),
            ("HIDDEN_PORT", "22"),
            ("API_URL", "https://a.test/v1"),
            ("DOCKER_HOST", "localhost:2375"),
        ]);
        let folder = Folder::new(&env, &[], &[]);
        let hosts: Vec<String> = env
            .iter()
            .filter_map(|(name, _)| Some(format!("{name} {}", folder.host_of(name)?)))
            .collect();
        assert_eq!(
            hosts,
            [
                "API_URL a.test",
                "DB_HOST db.test:5432",
                "DB_PORT db.test:5432",
                "PORT localhost:8080"
            ]
        );
    }
}
