//! Reads a pod's spec as the cluster admitted it, since a webhook may have added to it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::manifest::{CONTAINER, INIT_CONTAINER};

/// These hold no socket, token or shared disk. Clusters use them to hand out their CA.
const INERT_VOLUMES: [&str; 3] = ["configMap", "downwardAPI", "emptyDir"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admitted {
    containers: Vec<Named>,
    init_containers: Vec<Named>,
    volumes: Vec<Named>,
    host_network: bool,
    #[serde(rename = "hostPID")]
    host_pid: bool,
    #[serde(rename = "hostIPC")]
    host_ipc: bool,
    share_process_namespace: bool,
}

#[derive(Clone, Deserialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    keys: BTreeMap<String, IgnoredAny>,
}

impl Admitted {
    /// Why the pod is no longer a sandbox. Removing its network closes none of these ways out.
    pub fn breach(&self) -> Option<String> {
        let shared = [
            ("hostNetwork", self.host_network),
            ("hostPID", self.host_pid),
            ("hostIPC", self.host_ipc),
            ("shareProcessNamespace", self.share_process_namespace),
        ];
        let shared = shared.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key.into());
        let containers = (self.containers.iter().chain(&self.init_containers))
            .filter(|container| ![CONTAINER, INIT_CONTAINER].contains(&&*container.name))
            .map(|container| format!("the container {}", container.name));
        let volumes = (self.volumes.iter())
            .filter(|volume| !INERT_VOLUMES.iter().any(|kind| volume.keys.contains_key(*kind)))
            .map(|volume| format!("the volume {}", volume.name));
        let added: Vec<String> = shared.chain(containers).chain(volumes).collect();
        (!added.is_empty()).then(|| {
            format!(
                "the cluster adds {} to a sandbox's pod, which could be a way past the gateway. \
                 Exempt the namespace from the admission webhook or policy that does so.",
                added.join(" and ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn breach(spec: Value) -> Option<String> {
        serde_json::from_value::<Admitted>(spec).unwrap().breach()
    }

    #[test]
    fn only_an_inert_volume_may_be_added() {
        let ours = json!({
            "containers": [{ "name": CONTAINER }],
            "initContainers": [{ "name": INIT_CONTAINER }],
            "volumes": [{ "name": "ca", "configMap": {} }],
        });
        assert_eq!(breach(ours), None);
        for (spec, named) in [
            (json!({ "containers": [{ "name": "proxy" }] }), "the container proxy"),
            (json!({ "initContainers": [{ "name": "proxy" }] }), "the container proxy"),
            (json!({ "volumes": [{ "name": "apm", "hostPath": {} }] }), "the volume apm"),
            (json!({ "volumes": [{ "name": "token", "projected": {} }] }), "the volume token"),
            (json!({ "hostNetwork": true }), "hostNetwork"),
            (json!({ "hostPID": true, "hostIPC": true }), "hostPID and hostIPC"),
            (json!({ "shareProcessNamespace": true }), "shareProcessNamespace"),
        ] {
            assert!(breach(spec).unwrap().starts_with(&format!("the cluster adds {named} to")));
        }
    }
}
