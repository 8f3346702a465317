//! What this machine offers: Node, a container engine, namespaces.

use std::sync::Arc;

use super::check::Check;
use sandbox::{Finding, Provider, Sandboxes, distinct_backends, local};

pub fn runtime(node_version: &str) -> Check {
    let mut numbers = node_version.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    // Those that can `require` an ES module, and print no warning when they do.
    if version >= (22, 13) || (version.0 == 20 && version.1 >= 19) {
        Check::ok("runtime", format!("Node {node_version}, reeval {}", env!("CARGO_PKG_VERSION")))
    } else {
        let fix = "install Node 22.13 or later, or Node 20.19";
        Check::fail("runtime", format!("Node {node_version} is too old"), fix)
    }
}

/// Checks each engine that `wanted` uses. Returns a sandbox of each engine that answered.
pub async fn engines(
    sandboxes: &Sandboxes,
    wanted: &[Arc<dyn Provider>],
    checks: &mut Vec<Check>,
) -> Vec<Arc<dyn Provider>> {
    let mut answered = Vec::new();
    let wanted = distinct_backends(wanted);
    for &sandbox in &wanted {
        let findings = sandbox.diagnose(&sandboxes.context).await;
        if findings.iter().any(|finding| matches!(finding, Finding::Good { .. })) {
            answered.push(sandbox.clone());
        }
        checks.extend(findings.into_iter().map(as_check));
    }
    if !wanted.iter().any(|sandbox| sandbox.capabilities().has_image()) {
        checks.push(Check::skip("docker", "no eval runs in a container"));
    }
    answered
}

fn as_check(finding: Finding) -> Check {
    match finding {
        Finding::Good { id, summary, endpoint } => {
            let mut check = Check::ok(id, summary);
            check.endpoint = endpoint;
            check
        }
        Finding::Warning { id, summary, fix } => Check::warn(id, summary, fix),
        Finding::Failure { id, message } => {
            let (what, fix) = message.rsplit_once('\n').unwrap_or((&message, "start it"));
            Check::fail(id, what, fix)
        }
    }
}

pub fn local() -> Check {
    match local::unavailable() {
        None => Check::ok("local", "--local can enforce every egress policy"),
        Some(cause) if cfg!(target_os = "linux") => Check::warn(
            "local",
            format!("--local can't enforce 'deny-all' or an allowlist: {cause}"),
            "allow unprivileged user namespaces, or run those evals in Docker",
        ),
        Some(cause) => Check::skip("local", format!("restricted policies need Docker: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::Report;
    use super::*;

    #[test]
    fn node_must_be_able_to_require_an_es_module() {
        let healthy = |version| Report::new(None, vec![runtime(version)], str::to_owned).healthy;
        assert_eq!(["20.19.0", "22.13.1", "26.0.0-rc.1"].map(healthy), [true; 3]);
        assert_eq!(["18.20.8", "20.18.3", "21.7.3", "22.12.0"].map(healthy), [false; 4]);
    }
}
