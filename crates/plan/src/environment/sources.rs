//! Where a workspace, a skill or a plugin comes from, when that is not a folder on the host.

use std::fmt;
use std::path::Path;

use url::Url;

use super::tree::inner_path;
use base::errors::{Problem, problem};
use base::host_files::{PRIVATE, relative_to};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Remote {
    Git(Repo),
    /// What `npm pack` takes.
    Npm(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Repo {
    /// What `git fetch` takes.
    pub url: String,
    pub reference: Option<String>,
    /// The name of the host variable that holds a token.
    pub token: Option<String>,
}

/// A directory of a remote.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub remote: Remote,
    pub path: Option<String>,
}

impl Source {
    /// The error starts with the key at fault. A relative `repo` is under `root`.
    pub fn git(
        repo: &str,
        mut reference: Option<String>,
        mut path: Option<String>,
        token: Option<String>,
        root: &Path,
    ) -> Result<Self, Problem> {
        let (url, in_url) = locate(repo.trim(), root).map_err(|why| problem!("repo: {why}"))?;
        if let Some((url_reference, url_path)) = in_url {
            if reference.is_some() || (path.is_some() && !url_path.is_empty()) {
                return Err("repo: a /tree/ URL already names the ref and the path. \
                            Use the repository's own URL with `ref` and `path`."
                    .into());
            }
            reference = Some(url_reference);
            path = path.or(Some(url_path).filter(|path| !path.is_empty()));
        }
        let is_odd = |name: &&String| {
            name.is_empty() || name.starts_with(['-', '+']) || name.contains([':', ' ', '*', '\n'])
        };
        if let Some(name) = reference.as_ref().filter(is_odd) {
            return Err(problem!("ref: \"{name}\" is not a commit, tag or branch."));
        }
        if let Some(name) = &token {
            check_token(name, &url)?;
        }
        Self::new(Remote::Git(Repo { url, reference, token }), path)
    }

    pub fn npm(spec: &str, path: Option<String>) -> Result<Self, Problem> {
        let spec = spec.trim();
        if spec.is_empty() || spec.starts_with('-') {
            return Err(problem!("spec: \"{spec}\" is not a package. Use 'name@1.2.3'."));
        }
        Self::new(Remote::Npm(spec.to_owned()), path)
    }

    fn new(remote: Remote, path: Option<String>) -> Result<Self, Problem> {
        let path = path.as_deref().map(inner_path).transpose();
        Ok(Self { remote, path: path.map_err(|why| problem!("path: {why}"))? })
    }

    /// Says so if the next run could get other files.
    pub fn moves(&self) -> Option<String> {
        let fix = match &self.remote {
            Remote::Git(repo) if !repo.reference.as_deref().is_some_and(is_fixed_ref) => {
                "Pin it to a commit or a version tag"
            }
            Remote::Npm(spec) if !spec.rsplit_once('@').is_some_and(|(_, at)| is_version(at)) => {
                "Pin it to an exact version"
            }
            _ => return None,
        };
        Some(format!("{} can change between runs. {fix}.", self.remote))
    }

    /// The patterns of what it must not pass on. `npm pack` takes a folder's keys along, while all
    /// that a commit holds is tracked.
    pub fn private(&self) -> &'static [&'static str] {
        match self.remote {
            Remote::Git(_) => &[],
            Remote::Npm(_) => &PRIVATE,
        }
    }

    /// The name of its directory, else of the repository or package.
    pub fn name(&self) -> String {
        let whole = match &self.remote {
            Remote::Git(repo) => repo.url.trim_end_matches('/').trim_end_matches(".git"),
            Remote::Npm(spec) => spec,
        };
        let path = self.path.as_deref().filter(|path| !path.is_empty()).unwrap_or(whole);
        let last = path.rsplit(['/', '\\', ':']).find(|name| !name.is_empty()).unwrap_or(path);
        last.split('@').next().unwrap_or(last).to_owned()
    }

    /// The same on every machine that has the project.
    pub fn label(&self, root: &Path) -> String {
        let remote = match &self.remote {
            Remote::Git(repo) => {
                let url = relative_to(root, Path::new(&repo.url));
                let url = if url.is_empty() { ".".into() } else { url };
                Remote::Git(Repo { url, ..repo.clone() })
            }
            npm => npm.clone(),
        };
        match &self.path {
            Some(path) => format!("{remote} ({path})"),
            None => remote.to_string(),
        }
    }
}

impl Remote {
    /// Whether fetching it reads the user's own disk.
    pub fn is_on_host(&self) -> bool {
        match self {
            Self::Git(repo) => repo.url.starts_with("file:") || Path::new(&repo.url).is_absolute(),
            Self::Npm(spec) => {
                let name =
                    spec.strip_prefix('@').map_or(spec.clone(), |it| it.replacen('/', "", 1));
                name.contains([':', '/', '\\'])
                    || name.starts_with('.')
                    || name.contains("@.")
                    || [".tgz", ".tar", ".gz"].iter().any(|suffix| name.ends_with(suffix))
            }
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Git(Repo { url, reference: Some(name), .. }) => write!(f, "{url}#{name}"),
            Self::Git(repo) => f.write_str(&repo.url),
            Self::Npm(spec) => write!(f, "npm:{spec}"),
        }
    }
}

/// The URL for git, and the ref and path that a GitHub `/tree/` URL holds.
fn locate(repo: &str, root: &Path) -> Result<(String, Option<(String, String)>), Problem> {
    if let Some(name) = repo.strip_prefix("github:") {
        return Ok((github(name)?, None));
    }
    if !repo.contains("://") {
        let is_scp = repo.split_once(':').is_some_and(|(user_and_host, _)| {
            user_and_host.contains('@') && !user_and_host.contains('/') && !repo.starts_with('-')
        });
        let dir = root.join(repo);
        return match is_scp {
            true => Ok((repo.to_owned(), None)),
            false if dir.exists() && !repo.is_empty() => Ok((dir.to_string_lossy().into(), None)),
            false => Err(problem!(
                "{} does not exist. Use a URL, 'github:owner/repo' or a repository's folder.",
                dir.display()
            )),
        };
    }
    // The text is never echoed here: it may hold a password.
    let url = Url::parse(repo).map_err(|error| problem!("is not a valid URL ({error})."))?;
    if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) {
        return Err("has credentials in its URL, which the record would keep. \
                    Remove them, and name a host variable in `token` or use git's own credentials."
            .into());
    }
    if !["https", "http", "ssh", "file"].contains(&url.scheme()) {
        return Err(problem!("{}:// is not supported. Use https, ssh or file.", url.scheme()));
    }
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    match path.trim_matches('/').splitn(5, '/').collect::<Vec<_>>()[..] {
        [owner, name, "tree", reference, ref path @ ..] if url.host_str() == Some("github.com") => {
            Ok((github(&format!("{owner}/{name}"))?, Some((reference.into(), path.concat()))))
        }
        _ => Ok((repo.to_owned(), None)),
    }
}

fn github(name: &str) -> Result<String, Problem> {
    let is_name = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match name.trim_end_matches(".git").split_once('/') {
        Some((owner, repo)) if is_name(owner) && is_name(repo) => {
            Ok(format!("https://github.com/{owner}/{repo}.git"))
        }
        _ => Err(problem!("\"{name}\" is not 'owner/repo'. A branch or commit goes in `ref`.")),
    }
}

fn check_token(name: &str, url: &str) -> Result<(), Problem> {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && !base::secrets::looks_like_key(name);
    if !is_name {
        Err("token: must be the name of a host variable, such as 'GITHUB_TOKEN', not its value."
            .into())
    } else if !url.starts_with("http") {
        Err("token: works only with an HTTP(S) repository. Remove it.".into())
    } else {
        Ok(())
    }
}

fn is_fixed_ref(name: &str) -> bool {
    let is_commit = name.len() >= 7 && name.chars().all(|c| c.is_ascii_hexdigit());
    is_commit || is_version(name.trim_start_matches("refs/tags/"))
}

/// `1.2.3` or `v1.2.3-rc.1`, but no range.
fn is_version(text: &str) -> bool {
    let release = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    release.split('.').count() == 3 && release.split('.').all(|part| part.parse::<u64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn git(repo: &str, reference: Option<&str>) -> Result<Source, Problem> {
        Source::git(repo, reference.map(Into::into), None, None, Path::new("/no/such/root"))
    }

    #[test]
    fn reads_every_way_to_name_a_repository() {
        for (written, label) in [
            ("github:acme/app", "https://github.com/acme/app.git"),
            ("https://github.com/acme/app/tree/v1", "https://github.com/acme/app.git#v1"),
            (
                "https://github.com/acme/app/tree/v1/a%20b/c/",
                "https://github.com/acme/app.git#v1 (a b/c)",
            ),
            ("https://git.test/acme/app/tree/v1", "https://git.test/acme/app/tree/v1"),
            ("git@git.test:acme/app.git", "git@git.test:acme/app.git"),
            ("ssh://git@git.test/app", "ssh://git@git.test/app"),
            ("file:///srv/app", "file:///srv/app"),
        ] {
            assert_eq!(git(written, None).unwrap().label(Path::new("/root")), label);
        }
    }

    #[test]
    fn refuses_credentials_without_repeating_them() {
        for repo in ["https://me:hunter2@git.test/a", "https://hunter2@git.test/a"] {
            let why = git(repo, None).unwrap_err().message;
            assert!(why.contains("credentials") && !why.contains("hunter2"), "{why}");
        }
    }

    #[test]
    fn refuses_what_git_would_take_as_an_option_or_a_command() {
        for repo in ["--upload-pack=x@y:z", "ext::sh -c x", "ftp://git.test/a", "github:a", ""] {
            assert!(git(repo, None).is_err(), "{repo}");
        }
        assert!(git("github:a/b", Some("--all")).is_err());
    }

    #[test]
    fn only_commits_and_versions_stay_put() {
        let moves = |name| git("github:a/b", name).unwrap().moves().is_some();
        assert_eq!([None, Some("main"), Some("v1")].map(moves), [true; 3]);
        assert_eq!([Some("0a1b2c3"), Some("v1.2.3")].map(moves), [false; 2]);
        let moves = |spec| Source::npm(spec, None).unwrap().moves().is_some();
        assert_eq!(["a", "@s/a", "a@^1.0.0", "@s/a@1.0.0"].map(moves), [true, true, true, false]);
    }

    proptest! {
        #[test]
        fn an_accepted_url_is_never_an_option(repo in "(-|https://|github:|git@)?\\PC{0,12}") {
            if let Ok(Source { remote: Remote::Git(repo), .. }) = git(&repo, None) {
                prop_assert!(!repo.url.starts_with('-'));
            }
        }
    }
}
