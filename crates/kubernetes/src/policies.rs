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
    ingress: Vec<Ingress>,
    egress: Vec<IgnoredAny>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Ingress {
    from: Vec<IgnoredAny>,
    ports: Vec<IgnoredAny>,
}

type Labels = BTreeMap<String, String>;

fn governing<'a>(policies: &'a [Policy], labels: &Labels, way: &str) -> Vec<&'a Policy> {
    let governs = |Policy { spec, .. }: &&Policy| {
        spec.policy_types.iter().any(|kind| kind == way)
            && Selector::try_from(spec.pod_selector.clone()).is_ok_and(|it| it.matches(labels))
    };
    policies.iter().filter(governs).collect()
}

/// The name of a policy by which a pod that has these labels may turn a caller away.
pub fn guard<'a>(policies: &'a [Policy], labels: &Labels) -> Option<&'a str> {
    let governing = governing(policies, labels, "Ingress");
    let mut rules = governing.iter().flat_map(|policy| &policy.spec.ingress);
    let is_open = rules.any(|rule| rule.from.is_empty() && rule.ports.is_empty());
    governing.into_iter().next().filter(|_| !is_open).map(|policy| &*policy.metadata.name)
}

/// Why the policies, even if enforced, would not shut off a pod that has these labels.
pub fn gap(policies: &[Policy], labels: &Labels) -> Option<String> {
    ["Egress", "Ingress"].into_iter().find_map(|way| {
        let governing = governing(policies, labels, way);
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

    fn policies(specs: &[Value]) -> Vec<Policy> {
        let policy = |spec| json!({ "metadata": { "name": "p" }, "spec": spec });
        specs.iter().map(|spec| serde_json::from_value(policy(spec)).unwrap()).collect()
    }

    fn gap_in(specs: &[Value]) -> Option<String> {
        gap(&policies(specs), &[("net".to_owned(), "none".to_owned())].into())
    }

    #[test]
    fn a_pod_is_unguarded_only_if_it_takes_every_caller() {
        let is_guarded = |specs: &[Value]| guard(&policies(specs), &Labels::new()).is_some();
        let takes = |rules: Value| json!({ "policyTypes": ["Ingress"], "ingress": rules });
        assert!(!is_guarded(&[]));
        assert!(!is_guarded(&[takes(json!([])), takes(json!([{}]))]));
        assert!(is_guarded(&[takes(json!([]))]));
        assert!(is_guarded(&[takes(json!([{ "from": [{ "podSelector": {} }] }]))]));
        assert!(is_guarded(&[takes(json!([{ "ports": [{ "port": 80 }] }]))]));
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
