//! Reads a pod's status: how far it has come, or why it will come no further.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

use super::admitted::Admitted;
use super::manifest::CONTAINER;
use base::errors::{InfraCause, InfraError};
use sandbox::{GUEST_PATH, last_lines};

/// What a registry says when asking again will not help.
const FINAL_PULL_ERRORS: [&str; 8] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "no match for platform",
    "unauthorized",
    "denied",
    "403 forbidden",
    "no basic auth credentials",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Stage {
    /// The scheduler has not yet looked at it.
    #[default]
    New,
    /// A queue outside the scheduler holds it back.
    Gated(String),
    /// Some node could take it, if other pods left.
    Crowded(String),
    /// No present node could.
    Unplaceable(String),
    /// It has a node.
    Starting,
    Running(Running),
    /// Its init container was not allowed to remove the network.
    Uncut(String),
    /// It ended, and the cluster knows no cause.
    Exited(String),
    Over(InfraError),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Running {
    /// One for each of the cluster's families, as are its node's.
    pub addresses: BTreeSet<IpAddr>,
    pub node: BTreeSet<IpAddr>,
    /// As the node's runtime names it, which is mostly `<repository>@<digest>`.
    pub image_id: String,
}

/// The few fields that are read, of the thousands that a pod has.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodView {
    pub metadata: Metadata,
    pub spec: Admitted,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(flatten)]
    why: Why,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Address>,
    /// Before Kubernetes 1.30 there is no list.
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<Address>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Why {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(flatten)]
    why: Why,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    #[serde(rename = "imageID")]
    image_id: String,
    state: State,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Why>,
    running: Option<Why>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    #[serde(flatten)]
    why: Why,
}

impl std::fmt::Display for Why {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.message.trim() {
            "" => f.write_str(&self.reason),
            message => write!(f, "{}: {}", self.reason, last_lines(message.as_bytes())),
        }
    }
}

impl Stage {
    pub fn deleted(name: &str) -> Self {
        Self::Over(InfraError::transient(format!("pod {name} was deleted")))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Uncut(_) | Self::Exited(_) | Self::Over(_))
    }
}

impl PodView {
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub fn stage(&self) -> Stage {
        if let Some(why) = self.spec.breach() {
            return Stage::Over(InfraError::permanent(why));
        }
        let (name, status) = (&self.metadata.name, &self.status);
        let condition = |kind: &str, value: &str| {
            let found = status.conditions.iter().find(|c| c.r#type == kind && c.status == value);
            found.map(|condition| &condition.why)
        };
        let own = Some(&status.why).filter(|why| !why.reason.is_empty() && self.has_ended());
        if let Some(why) = own.or(condition("DisruptionTarget", "True")) {
            let ended = format!("the cluster ended pod {name} ({why})");
            // The kubelet's words for a pod that wrote more than its own limit allows.
            let signs = ["exceeds the total limit", "exceeded its local ephemeral storage limit"];
            return Stage::Over(match signs.iter().any(|sign| why.message.contains(sign)) {
                true => InfraError::of_contents(ended),
                false => InfraError::transient(ended),
            });
        }
        if self.metadata.deletion_timestamp.is_some() {
            return Stage::deleted(name);
        }
        let mut containers =
            status.init_container_statuses.iter().chain(&status.container_statuses);
        if let Some(trouble) = containers.find_map(|container| container.trouble(name)) {
            return trouble;
        }
        if self.has_ended() {
            return Stage::Exited(format!("pod {name} ended"));
        }
        let mut containers = status.container_statuses.iter();
        if let Some(main) = containers.find(|c| c.name == CONTAINER && c.state.running.is_some()) {
            let node = status.host_ips.iter().map(|it| &it.ip).chain([&status.host_ip]);
            return Stage::Running(Running {
                addresses: status.pod_ips.iter().filter_map(|it| it.ip.parse().ok()).collect(),
                node: node.filter_map(|ip| ip.parse().ok()).collect(),
                image_id: main.image_id.clone(),
            });
        }
        match condition("PodScheduled", "False") {
            Some(why) if why.reason == "SchedulingGated" => Stage::Gated(why.message.clone()),
            Some(why) if why.reason != "Unschedulable" || is_crowded(&why.message) => {
                Stage::Crowded(why.message.clone())
            }
            Some(why) => Stage::Unplaceable(why.message.clone()),
            None if condition("PodScheduled", "True").is_some() => Stage::Starting,
            None => Stage::New,
        }
    }
}

/// The scheduler weighs preemption only on the nodes that would do if they were emptier.
fn is_crowded(message: &str) -> bool {
    let weighed = message.split_once("preemption: 0/").map_or(message, |(_, weighed)| weighed);
    let signs = ["No preemption victims", "Insufficient", "Too many pods"];
    signs.iter().any(|sign| weighed.contains(sign))
}

impl Container {
    fn trouble(&self, pod: &str) -> Option<Stage> {
        if let Some(why) = &self.state.waiting {
            return self.stuck(why).map(Stage::Over);
        }
        let Terminated { exit_code, why } = self.state.terminated.as_ref()?;
        let is_main = self.name == CONTAINER;
        Some(match (&*why.reason, exit_code) {
            ("OOMKilled", _) => Stage::Over(InfraError {
                message: format!(
                    "the sandbox ran out of memory, and the kernel ended pod {pod}. Raise \
                     kubernetes({{ memory }})."
                ),
                cause: InfraCause::OutOfMemory,
            }),
            (_, 0) if !is_main => return None,
            _ if why.message.contains("exec format error") => {
                Stage::Over(InfraError::permanent(format!(
                    "the image {} is for another processor than its node's. Set a nodeSelector \
                     for 'kubernetes.io/arch'.",
                    self.image
                )))
            }
            ("StartError" | "ContainerCannotRun", _) => Stage::Over(self.cannot_start(why)),
            (_, 1) if why.message.starts_with("reeval guest: cannot") && !is_main => {
                Stage::Uncut(why.message.trim().trim_start_matches("reeval guest: ").into())
            }
            _ => Stage::Exited(format!("pod {pod} ended with code {exit_code} ({why})")),
        })
    }

    fn stuck(&self, why: &Why) -> Option<InfraError> {
        let pulling = || format!("the cluster cannot pull {} ({why})", self.image);
        let said = why.message.to_lowercase();
        Some(match &*why.reason {
            // The node's own limit, which it waits out.
            "ErrImagePull" | "ImagePullBackOff" if said.contains("pull qps exceeded") => {
                return None;
            }
            "ErrImagePull" | "ImagePullBackOff"
                if FINAL_PULL_ERRORS.iter().any(|sign| said.contains(sign)) =>
            {
                InfraError::permanent(format!(
                    "{}. Publish it with `reeval image build --push`, and name its login in \
                     imagePullSecrets.",
                    pulling()
                ))
            }
            "ErrImagePull" | "ImagePullBackOff" => InfraError::transient(pulling()),
            "InvalidImageName" | "ErrImageNeverPull" => InfraError::permanent(pulling()),
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
                self.cannot_start(why)
            }
            _ => return None,
        })
    }

    fn cannot_start(&self, why: &Why) -> InfraError {
        let missing = ["no such file", "not found"].iter().any(|sign| why.message.contains(sign));
        if missing && why.message.contains(GUEST_PATH) {
            return InfraError::permanent(format!(
                "the image {} has no {GUEST_PATH}, so reeval did not build it. Make it the base \
                 (REEVAL_BASE_IMAGE) of `reeval image build --push <repository>`, and name that \
                 repository in `image`.",
                self.image
            ));
        }
        InfraError::transient(format!("the node cannot start the container ({why})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn stage(status: Value) -> Stage {
        let pod = json!({ "metadata": { "name": "p" }, "status": status });
        serde_json::from_value::<PodView>(pod).unwrap().stage()
    }

    fn container(list: &str, name: &str, state: Value) -> Stage {
        stage(json!({ list: [{ "name": name, "image": "a.test/b:1", "state": state }] }))
    }

    fn error(stage: Stage) -> InfraError {
        let Stage::Over(error) = stage else { panic!("{stage:?}") };
        error
    }

    const TRANSIENT: InfraCause = InfraCause::Transient { retry_after: None };

    #[test]
    fn a_full_cluster_is_told_from_one_that_can_never_take_the_pod() {
        let waiting = |reason: &str, message: &str| {
            let condition = json!({
                "type": "PodScheduled", "status": "False", "reason": reason, "message": message,
            });
            stage(json!({ "phase": "Pending", "conditions": [condition] }))
        };
        let short = "0/1 nodes are available: 1 Insufficient cpu.";
        let weighed =
            |verdict| format!("{short} preemption: 0/1 nodes are available: 1 {verdict}.");
        let full = weighed("No preemption victims found for incoming pod");
        assert_eq!(waiting("Unschedulable", &full), Stage::Crowded(full.clone()));
        assert_eq!(waiting("Unschedulable", short), Stage::Crowded(short.into()));
        let small = weighed("Preemption is not helpful for scheduling");
        assert_eq!(waiting("Unschedulable", &small), Stage::Unplaceable(small.clone()));
        assert_eq!(waiting("SchedulingGated", "held"), Stage::Gated("held".into()));
        assert_eq!(stage(json!({ "phase": "Pending" })), Stage::New);
    }

    #[test]
    fn a_running_pod_has_the_addresses_of_both_families() {
        let Stage::Running(running) = stage(json!({
            "podIPs": [{ "ip": "192.0.2.2" }, { "ip": "2001:db8::2" }],
            "hostIP": "192.0.2.1",
            "hostIPs": [{ "ip": "192.0.2.1" }, { "ip": "2001:db8::1" }],
            "containerStatuses": [{ "name": CONTAINER, "state": { "running": {} } }],
        })) else {
            panic!("it is not running")
        };
        assert_eq!(format!("{:?}", running.addresses), "{192.0.2.2, 2001:db8::2}");
        assert_eq!(format!("{:?}", running.node), "{192.0.2.1, 2001:db8::1}");
    }

    #[test]
    fn only_a_registrys_refusal_is_final() {
        let pull = |message: &str| {
            let state = json!({ "waiting": { "reason": "ErrImagePull", "message": message } });
            container("containerStatuses", CONTAINER, state)
        };
        assert_eq!(error(pull("a.test/b:1: not found")).cause, InfraCause::Permanent);
        assert_eq!(error(pull("401 Unauthorized")).cause, InfraCause::Permanent);
        assert_eq!(error(pull("dial tcp: i/o timeout")).cause, TRANSIENT);
        assert_eq!(error(pull("429 Too Many Requests")).cause, TRANSIENT);
        assert!(!pull("pull QPS exceeded").has_ended());
    }

    #[test]
    fn the_clusters_cause_comes_before_the_containers_exit() {
        let killed = json!([{ "name": CONTAINER, "state": { "terminated": { "exitCode": 137 } } }]);
        let evicted = error(stage(json!({
            "phase": "Failed", "reason": "Evicted", "message": "The node was low on memory.",
            "containerStatuses": killed,
        })));
        assert_eq!(
            evicted.message,
            "the cluster ended pod p (Evicted: The node was low on memory.)"
        );
        assert_eq!(evicted.cause, TRANSIENT);
        let over_its_limit = error(stage(json!({
            "phase": "Failed", "reason": "Evicted",
            "message": "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.",
        })));
        assert_eq!(over_its_limit.cause, InfraCause::SandboxContents);
        let unexplained = stage(json!({ "phase": "Failed", "containerStatuses": killed }));
        assert!(matches!(unexplained, Stage::Exited(_)));
    }

    #[test]
    fn a_container_that_was_killed_whole_for_memory_is_not_retried() {
        let state = json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } });
        let killed = error(container("containerStatuses", CONTAINER, state));
        assert_eq!(killed.cause, InfraCause::OutOfMemory);
    }

    #[test]
    fn an_init_container_that_may_not_remove_the_network_says_so() {
        let init = |code: i32, message: &str| {
            let state = json!({ "terminated": { "exitCode": code, "message": message } });
            container("initContainerStatuses", "remove-network", state)
        };
        let refused = init(1, "reeval guest: cannot take down eth0: not permitted\n");
        assert_eq!(refused, Stage::Uncut("cannot take down eth0: not permitted".into()));
        assert!(matches!(init(137, ""), Stage::Exited(_)));
        assert!(!init(0, "").has_ended());
    }
}
