//! Reads a namespace's NetworkPolicies. They add up, so one rule anywhere opens a pod.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::status::Metadata;

#[derive(Deserialize)]
pub struct Policy {
    metadata: Metadata,
    spec: Rules,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    pod_selector: LabelSelector,
    policy_types: Vec<String>,
    ingress: Vec<IgnoredAny>,
    egress: Vec<IgnoredAny>,
}

/// Why the policies, even if enforced, would not shut off a pod that has these labels.
pub fn gap(policies: &[Policy], labels: &BTreeMap<String, String>) -> Option<String> {
    let selects = |policy: &&Policy| {
        Selector::try_from(policy.spec.pod_selector.clone()).is_ok_and(|it| it.matches(labels))
    };
    ["Egress", "Ingress"].into_iter().find_map(|way| {
        let governs = |policy: &&Policy| policy.spec.policy_types.iter().any(|kind| kind == way);
        let governing: Vec<&Policy> = policies.iter().filter(selects).filter(governs).collect();
        let rules = |it: &Rules| if way == "Egress" { it.egress.len() } else { it.ingress.len() };
        let traffic = way.to_lowercase();
        match governing.iter().find(|policy| rules(&policy.spec) > 0) {
            Some(open) => {
                Some(format!("the NetworkPolicy {} allows them some {traffic}", open.metadata.name))
            }
            None => {
                governing.is_empty().then(|| format!("no NetworkPolicy denies their {traffic}"))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn gap_in(specs: &[Value]) -> Option<String> {
        let policy = |spec| json!({ "metadata": { "name": "p" }, "spec": spec });
        let policies: Vec<Policy> =
            specs.iter().map(|spec| serde_json::from_value(policy(spec)).unwrap()).collect();
        gap(&policies, &[("net".to_owned(), "none".to_owned())].into())
    }

    #[test]
    fn both_ways_must_be_denied_and_no_policy_may_open_either() {
        let ours = json!({ "matchLabels": { "net": "none" } });
        let deny = json!({ "podSelector": ours, "policyTypes": ["Ingress", "Egress"] });
        let dns = |pods| json!({ "podSelector": pods, "policyTypes": ["Egress"], "egress": [{}] });
        let others = json!({ "matchExpressions": [{ "key": "net", "operator": "NotIn", "values": ["none"] }] });

        assert_eq!(gap_in(&[deny.clone(), dns(others)]), None);
        assert_eq!(gap_in(&[]).unwrap(), "no NetworkPolicy denies their egress");
        let half = json!({ "podSelector": {}, "policyTypes": ["Egress"] });
        assert_eq!(gap_in(&[half]).unwrap(), "no NetworkPolicy denies their ingress");
        let opened = gap_in(&[deny, dns(json!({}))]);
        assert_eq!(opened.unwrap(), "the NetworkPolicy p allows them some egress");
    }
}
