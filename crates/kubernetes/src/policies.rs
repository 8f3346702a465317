//! Reads a namespace's NetworkPolicies. They add up, so one rule anywhere opens a pod.

use std::collections::BTreeMap;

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
    pod_selector: Selector,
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

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

/// Another one makes the policies unreadable, which refuses the pod.
#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    fn matches(&self, labels: &Labels) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let is_listed = labels.get(key).is_some_and(|value| values.contains(value));
            match operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => labels.contains_key(key),
                Operator::DoesNotExist => !labels.contains_key(key),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

fn governing<'a>(policies: &'a [Policy], labels: &Labels, way: &str) -> Vec<&'a Policy> {
    let governs = |Policy { spec, .. }: &&Policy| {
        spec.policy_types.iter().any(|kind| kind == way) && spec.pod_selector.matches(labels)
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
    use proptest::prelude::*;
    use serde_json::{Value, json};

    proptest! {
        #[test]
        fn a_selector_needs_all_that_it_says(
            labels in prop::collection::btree_map("[abc]", "[xy]", 0..3),
            key in "[abc]",
            value in "[xy]",
        ) {
            let selects = |selector| Selector::deserialize(selector).unwrap().matches(&labels);
            let requires = |operator: &str, values: &[&str]| {
                let requirement = json!({ "key": key, "operator": operator, "values": values });
                selects(json!({ "matchLabels": labels, "matchExpressions": [requirement] }))
            };
            let is_set = labels.iter().any(|pair| pair == (&key, &value));
            prop_assert_eq!(selects(json!({ "matchLabels": { &key: value } })), is_set);
            prop_assert_eq!(requires("In", &[&value, "z"]), is_set);
            prop_assert_eq!(requires("NotIn", &[&value, "z"]), !is_set);
            prop_assert_eq!(requires("Exists", &[]), requires("In", &["x", "y"]));
            prop_assert_eq!(requires("DoesNotExist", &[]), requires("NotIn", &["x", "y"]));
        }
    }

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
