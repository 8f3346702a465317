//! What this machine offers: Node, a container engine, namespaces.

use std::sync::Arc;

use super::check::Check;
use sandbox::{KubernetesSpec, SandboxSpec, Sandboxes, distinct_engines, local};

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
    wanted: &[Arc<SandboxSpec>],
    checks: &mut Vec<Check>,
) -> Vec<Arc<SandboxSpec>> {
    let mut answered = Vec::new();
    let wanted = distinct_engines(wanted.iter().filter(|spec| spec.has_image()));
    for &spec in &wanted {
        if let SandboxSpec::Kubernetes(options) = &**spec {
            answered.extend(cluster(sandboxes, options, checks).await.then(|| spec.clone()));
            continue;
        }
        let capacity = match sandboxes.check(spec).await {
            Ok(capacity) => capacity,
            Err(problem) => {
                checks.push(failure("docker", &problem.message));
                continue;
            }
        };
        let mut check = Check::ok(
            "docker",
            format!(
                "{} at {}, with {} and {} GB",
                capacity.version.unwrap_or_default(),
                capacity.endpoint.as_deref().unwrap_or_default(),
                base::units::counted(capacity.cpus, "CPU"),
                capacity.memory_bytes >> 30,
            ),
        );
        check.endpoint = capacity.endpoint;
        checks.push(check);
        let fix = "use an engine that can set limits, or keep --concurrency low";
        checks.extend(capacity.warnings.iter().map(|warning| Check::warn("docker", warning, fix)));
        answered.push(spec.clone());
    }
    if wanted.is_empty() {
        checks.push(Check::skip("docker", "no eval runs in a container"));
    }
    answered
}

/// Says whether it answered.
async fn cluster(sandboxes: &Sandboxes, spec: &KubernetesSpec, checks: &mut Vec<Check>) -> bool {
    const ID: &str = "kubernetes";
    let (cluster, can_isolate) = match sandboxes.cluster_info(spec).await {
        Ok(found) => found,
        Err(problem) => {
            checks.push(failure(ID, &problem.message));
            return false;
        }
    };
    let (version, server, namespace) = (cluster.version, cluster.server, cluster.namespace);
    let takes = format!("Kubernetes {version} at {server} takes pods in namespace {namespace}");
    checks.push(Check::ok(ID, takes));
    checks.push(match (cluster.uncut, can_isolate) {
        (None, _) => Check::ok(ID, "each may remove its network before the agent starts"),
        (Some(why), Ok(())) => Check::warn(
            ID,
            format!("they cannot remove their network ({why}), and so rely on a NetworkPolicy"),
            "test it with --smoke, or label the namespace \
             pod-security.kubernetes.io/enforce=privileged",
        ),
        (Some(_), Err(error)) => failure(ID, &error.message),
    });
    true
}

/// `message` says what was tried, and ends with a line on what to do.
fn failure(id: &'static str, message: &str) -> Check {
    let (what, fix) = message.rsplit_once('\n').unwrap_or((message, "start it"));
    Check::fail(id, what, fix)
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
