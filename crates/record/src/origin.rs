//! Who starts a run, where, and from which commit.

use std::path::Path;
use std::process::Stdio;

use jiff::Timestamp;
use rand::RngExt;

use super::paths::words;
use super::{Git, PullRequest, Runner};
use base::digest::sha256;
use base::host_env::HostEnv;

#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub run_id: String,
    pub started_at: Timestamp,
    pub author: String,
    pub git: Option<Git>,
    /// The changes to tracked files that are not committed.
    pub patch: Vec<u8>,
    pub runner: Runner,
}

impl Origin {
    pub async fn read(root: &Path, env: &HostEnv) -> Self {
        let started_at = Timestamp::now();
        let (user, tree) =
            tokio::join!(git_line(root, env, &["config", "user.name"]), read_tree(root, env));
        let (git, patch) = tree.map_or((None, Vec::new()), |(git, patch)| (Some(git), patch));
        let login = env.get("USER").or(env.get("USERNAME"));
        let names = [env.in_ci().then_some("ci"), user.as_deref(), login];
        let author =
            names.into_iter().flatten().map(|name| words(name, 24)).find(|it| !it.is_empty());
        let author = author.unwrap_or_else(|| "user".into());
        let run_id = run_id(started_at, git.as_ref(), &author);
        Self { run_id, started_at, author, git, patch, runner: runner(env) }
    }

    /// The URL of the repository that holds `root`, and the way from its top to `root`.
    pub async fn repository(root: &Path, env: &HostEnv) -> Option<(String, String)> {
        let (remote, folder) = tokio::join!(
            git_line(root, env, &["config", "remote.origin.url"]),
            git_line(root, env, &["rev-parse", "--show-prefix"]),
        );
        Some((without_credentials(remote?), folder.unwrap_or_default()))
    }
}

pub(super) fn run_id(time: Timestamp, git: Option<&Git>, author: &str) -> String {
    let commit = words(git.map_or("nogit", |git| &git.sha), 7);
    // The jobs of a CI matrix share the rest, and meet on one team server.
    let chance: String =
        (0..4).filter_map(|_| char::from_digit(rand::rng().random_range(0..36), 36)).collect();
    format!("{}_{commit}_{}_{chance}", time.strftime("%Y%m%dT%H%M%SZ"), words(author, 24))
}

/// `commit` and its ancestors, a line each and the nearest first, and whether the clone lacks some.
pub(super) async fn ancestry(root: &Path, commit: &str, env: &HostEnv) -> Option<(String, bool)> {
    let list = ["rev-list", "--max-count=20000", "--end-of-options", commit, "--"];
    let (commits, shallow) = tokio::join!(
        git_line(root, env, &list),
        git_line(root, env, &["rev-parse", "--is-shallow-repository"]),
    );
    Some((commits?, shallow? == "true"))
}

async fn read_tree(root: &Path, env: &HostEnv) -> Option<(Git, Vec<u8>)> {
    // Recorded runs are results, and leave the code as clean as it was.
    const CODE: [&str; 3] = ["--", ":/", ":(top,exclude,glob)**/.history/**"];
    root.ancestors().find(|dir| dir.join(".git").exists())?;
    let status = [&["status", "--porcelain", "--untracked-files=normal"][..], &CODE].concat();
    let (commit, head, status, remote) = tokio::join!(
        git_line(root, env, &["log", "-1", "--no-show-signature", "--format=%H %cI"]),
        git_line(root, env, &["rev-parse", "--is-shallow-repository", "--abbrev-ref", "HEAD"]),
        git_line(root, env, &status),
        git_line(root, env, &["config", "remote.origin.url"]),
    );
    let (sha, time) = commit.as_ref()?.split_once(' ')?;
    let (shallow, branch) = head.as_ref()?.split_once('\n')?;
    let diff =
        [&["diff", "--no-color", "--no-ext-diff", "--no-textconv", "HEAD"][..], &CODE].concat();
    let patch = match status {
        Some(_) => git(root, env, &diff).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let git = Git {
        sha: sha.to_owned(),
        branch: Some(branch.to_owned()).filter(|name| name != "HEAD"),
        dirty: status.is_some(),
        diff_hash: status.map(|status| sha256([status.as_bytes(), &patch].concat())),
        commit_time: time.parse().ok(),
        shallow: shallow == "true",
        remote: remote.map(without_credentials),
        ..Git::default()
    };
    Some((git, patch))
}

/// `None` if git is missing or fails: a run needs no repository.
async fn git(root: &Path, env: &HostEnv, args: &[&str]) -> Option<Vec<u8>> {
    let mut git = tokio::process::Command::new("git");
    git.arg("--no-optional-locks").args(args).current_dir(root).env_clear().envs(env.iter());
    let output = git.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
    output.status.success().then_some(output.stdout)
}

async fn git_line(root: &Path, env: &HostEnv, args: &[&str]) -> Option<String> {
    let output = git(root, env, args).await?;
    Some(String::from_utf8_lossy(&output).trim().to_owned()).filter(|text| !text.is_empty())
}

fn without_credentials(remote: String) -> String {
    let Ok(mut url) = url::Url::parse(&remote) else { return remote };
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.into()
}

fn runner(env: &HostEnv) -> Runner {
    let var = |name| env.get(name).map(str::to_owned);
    let pull_request = |number: Option<&str>, base| {
        let (number, base_ref) = (number.and_then(|it| it.parse().ok()), var(base));
        // Under `pull_request_target`, only the base says that it is one.
        (number.is_some() || base_ref.is_some()).then_some(PullRequest { number, base_ref })
    };
    let (provider, run_url, attempt, pr) = if env.get("GITHUB_ACTIONS").is_some() {
        let parts = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(var);
        let run_url = match parts {
            [Some(server), Some(repo), Some(id)] => {
                Some(format!("{server}/{repo}/actions/runs/{id}"))
            }
            _ => None,
        };
        let number = env.get("GITHUB_REF").and_then(|name| name.strip_prefix("refs/pull/"));
        let pr = pull_request(number.and_then(|rest| rest.split('/').next()), "GITHUB_BASE_REF");
        ("github", run_url, env.get("GITHUB_RUN_ATTEMPT").and_then(|it| it.parse().ok()), pr)
    } else if env.get("GITLAB_CI").is_some() {
        let number = env.get("CI_MERGE_REQUEST_IID");
        (
            "gitlab",
            var("CI_JOB_URL"),
            None,
            pull_request(number, "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"),
        )
    } else if env.in_ci() {
        ("unknown", None, None, None)
    } else {
        return Runner::Local { host_hash: sha256(host_name(env))[..12].to_owned() };
    };
    Runner::Ci { provider: provider.into(), run_url, attempt, pr }
}

#[cfg(unix)]
fn host_name(_: &HostEnv) -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_vec()
}

#[cfg(not(unix))]
fn host_name(env: &HostEnv) -> Vec<u8> {
    env.get("COMPUTERNAME").unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_remote_loses_its_credentials() {
        assert_eq!(without_credentials("https://x:t@git.test/a?k=v".into()), "https://git.test/a");
        assert_eq!(without_credentials("git@git.test:a/b".into()), "git@git.test:a/b");
    }

    #[test]
    fn a_github_run_links_to_its_job_and_pull_request() {
        let env = HostEnv::from_iter([
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_SERVER_URL", "https://git.test"),
            ("GITHUB_REPOSITORY", "a/b"),
            ("GITHUB_RUN_ID", "7"),
            ("GITHUB_RUN_ATTEMPT", "2"),
            ("GITHUB_REF", "refs/pull/12/merge"),
            ("GITHUB_BASE_REF", "main"),
        ]);
        let expected = json!({
            "kind": "ci", "provider": "github", "runUrl": "https://git.test/a/b/actions/runs/7",
            "attempt": 2, "pr": { "number": 12, "baseRef": "main" },
        });
        assert_eq!(json!(runner(&env)), expected);
    }

    #[test]
    fn a_base_marks_a_pull_request_whatever_the_ref() {
        let pr = |base| {
            let vars = [
                ("GITHUB_ACTIONS", "true"),
                ("GITHUB_REF", "refs/heads/main"),
                ("GITHUB_BASE_REF", base),
            ];
            json!(runner(&HostEnv::from_iter(vars)))["pr"].take()
        };
        assert_eq!(["main", ""].map(pr), [json!({ "baseRef": "main" }), json!(null)]);
    }
}
