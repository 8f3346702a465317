//! Whether git could pick up what should stay on this machine.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::check::Check;
use plan::Plan;

/// The exit code of a git command that answers with it.
async fn git(root: &Path, args: &[&str], path: &Path) -> Option<i32> {
    let mut command = tokio::process::Command::new("git");
    command.current_dir(root).args(args).arg("--").arg(path);
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().await.ok()?.code()
}

/// `None` outside a repository, or without git.
async fn is_ignored(root: &Path, path: &Path) -> Option<bool> {
    match git(root, &["check-ignore", "--quiet", "--no-index"], path).await? {
        0 => Some(true),
        1 => Some(false),
        _ => None,
    }
}

pub async fn checks(root: &Path, plan: Option<&Plan>) -> Vec<Check> {
    let mut checks = vec![match is_ignored(root, Path::new(".reeval/runs")).await {
        Some(true) => Check::ok("gitignore", "git ignores .reeval/"),
        Some(false) => Check::warn(
            "gitignore",
            "git does not ignore .reeval/, which holds every run's transcripts",
            "add the line .reeval/ to .gitignore",
        ),
        None => Check::skip("gitignore", "this is not a git repository"),
    }];

    let in_root = [".env", ".env.local"].map(|name| root.join(name));
    let loaded = plan.iter().flat_map(|plan| plan.env_files.iter().cloned());
    let files: indexmap::IndexSet<PathBuf> =
        in_root.into_iter().filter(|file| file.is_file()).chain(loaded).collect();
    if files.is_empty() {
        checks.push(Check::skip("env-files", "there is no .env or .env.local"));
    }
    for file in &files {
        checks.push(env_file(root, file).await);
    }
    checks
}

async fn env_file(root: &Path, file: &Path) -> Check {
    let name = file.strip_prefix(root).unwrap_or(file).display();
    if git(root, &["--literal-pathspecs", "ls-files", "--error-unmatch"], file).await == Some(0) {
        let fix = format!("if it holds a key: git rm --cached {name}, and replace the key");
        return Check::warn("env-files", format!("git tracks {name}"), fix);
    }
    match is_ignored(root, file).await {
        Some(false) => Check::warn(
            "env-files",
            format!("git does not ignore {name}"),
            "add the line .env* to .gitignore",
        ),
        _ => Check::ok("env-files", format!("{name} is not in git")),
    }
}
