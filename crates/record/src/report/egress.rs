//! `reeval egress`: the hosts that a run reached or was refused, and the allowlist that they imply.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::page::{Line, Page, Tone};
use crate::{Attempt, Eval, Outcome, Run};
use base::egress::{Egress, Phase};
use base::host::HostPattern;
use base::units;
use base::units::counted;

const NOT_RECORDED: &str = "not recorded: the fake sandbox has no gateway in its way";

/// A run's traffic, added up by eval.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic<'a> {
    run_id: &'a str,
    evals: Vec<EvalTraffic<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EvalTraffic<'a> {
    id: &'a str,
    /// Those that have an `egress` record.
    attempts: usize,
    policies: Vec<&'a Value>,
    recorded: bool,
    partial: bool,
    hosts: Vec<HostTraffic<'a>>,
    looked_up: BTreeSet<&'a str>,
}

#[derive(Default, Serialize)]
struct HostTraffic<'a> {
    result: HostOutcome,
    host: &'a str,
    port: u16,
    phases: BTreeSet<Phase>,
    connections: u64,
    sent: u64,
    received: u64,
    /// The attempt itself needs it, under any policy.
    automatic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum HostOutcome {
    #[default]
    Contacted,
    Blocked,
    Unresolved,
    ExpectedBlocked,
}

impl<'a> Traffic<'a> {
    pub fn of(run: &'a Run) -> Self {
        let evals = run.evals.iter().map(|eval| EvalTraffic::of(&eval.id, &eval.attempts));
        Self { run_id: &run.run_id, evals: evals.filter(|eval| eval.attempts > 0).collect() }
    }

    pub fn text(&self, color: bool) -> String {
        let mut page = Page::new(color);
        page.line(
            0,
            Line::new(Tone::Bold, "egress  ").then(Tone::Plain, format!("run {}", self.run_id)),
        );
        let (recorded, unrecorded): (Vec<_>, Vec<_>) =
            self.evals.iter().partition(|it| it.recorded);
        for eval in recorded {
            page.gap();
            let attempts = Line::new(Tone::Dim, counted(eval.attempts, "attempt"));
            page.line(0, Line::new(Tone::Bold, eval.id).and("  ", attempts));
            eval.draw(&mut page, 2);
        }
        if !unrecorded.is_empty() {
            page.gap();
            let evals = counted(unrecorded.len(), "eval");
            page.line(0, Line::new(Tone::Warn, format!("{evals} {NOT_RECORDED}")));
        }
        if self.evals.is_empty() {
            page.line(0, "No attempt ran.");
        }
        page.finish()
    }
}

impl<'a> EvalTraffic<'a> {
    pub fn of(id: &'a str, attempts: impl IntoIterator<Item = &'a Attempt>) -> Self {
        let records: Vec<&Egress> =
            attempts.into_iter().filter_map(|it| it.egress.as_ref()).collect();
        let (mut hosts, mut policies) = (BTreeMap::new(), Vec::new());
        for egress in &records {
            if !policies.contains(&&egress.policy) {
                policies.push(&egress.policy);
            }
            for entry in host_traffic(egress) {
                let HostTraffic { result, host, port, automatic, reason, .. } = entry;
                let empty =
                    HostTraffic { result, host, port, automatic, reason, ..Default::default() };
                let sum = hosts.entry((result, host, port, reason)).or_insert(empty);
                sum.connections += entry.connections;
                sum.sent += entry.sent;
                sum.received += entry.received;
                sum.automatic &= automatic;
                sum.phases.extend(entry.phases);
            }
        }
        Self {
            id,
            attempts: records.len(),
            policies,
            recorded: records.iter().any(|egress| egress.recorded),
            partial: records
                .iter()
                .any(|egress| egress.partial || egress.omitted.is_some() || !egress.recorded),
            hosts: hosts.into_values().collect(),
            looked_up: records.iter().flat_map(|it| &it.looked_up).map(String::as_str).collect(),
        }
    }

    pub fn draw(&self, page: &mut Page, indent: usize) {
        let policies = self.policies.iter().map(|policy| Line::from(policy_text(policy)));
        let mut rows = vec![vec![Line::new(Tone::Dim, "policy"), Line::list("; ", policies)]];
        rows.extend(self.hosts.iter().map(HostTraffic::row));
        rows.extend(
            self.looked_up.iter().map(|name| vec![Line::new(Tone::Dim, "looked up"), name.into()]),
        );
        page.table(indent, rows);
        if !self.recorded {
            page.line(indent, Line::new(Tone::Warn, NOT_RECORDED));
        } else if self.partial {
            page.line(
                indent,
                Line::new(Tone::Warn, "partial: some connections may be missing from the record"),
            );
        } else if self.hosts.is_empty() {
            page.line(indent, Line::new(Tone::Dim, "no connections"));
        }
    }
}

fn host_traffic(egress: &Egress) -> impl Iterator<Item = HostTraffic<'_>> {
    let automatic: Vec<HostPattern> =
        egress.automatic.iter().filter_map(|it| it.parse().ok()).collect();
    let contacted = egress.contacted.iter().map(move |entry| HostTraffic {
        result: HostOutcome::Contacted,
        host: &entry.host,
        port: entry.port,
        phases: entry.phases.clone(),
        connections: entry.connections.into(),
        sent: entry.sent,
        received: entry.received,
        automatic: automatic.iter().any(|pattern| pattern.matches(&entry.host, entry.port)),
        reason: None,
    });
    let refused = [
        (HostOutcome::Blocked, &egress.blocked),
        (HostOutcome::Unresolved, &egress.unresolved),
        (HostOutcome::ExpectedBlocked, &egress.expected_blocked),
    ];
    contacted.chain(refused.into_iter().flat_map(|(result, entries)| {
        entries.iter().map(move |entry| HostTraffic {
            result,
            host: &entry.host,
            port: entry.port,
            phases: entry.phases.clone(),
            connections: entry.connections.into(),
            reason: Some(&entry.reason),
            ..HostTraffic::default()
        })
    }))
}

impl HostTraffic<'_> {
    fn row(&self) -> Vec<Line> {
        let (tone, word) = match self.result {
            HostOutcome::Contacted => (Tone::Good, "contacted"),
            HostOutcome::Blocked => (Tone::Bad, "blocked"),
            HostOutcome::Unresolved => (Tone::Warn, "unresolved"),
            HostOutcome::ExpectedBlocked => (Tone::Dim, "expected block"),
        };
        let automatic = if self.automatic { " · automatic" } else { "" };
        let bytes =
            || format!("↑{} ↓{}{automatic}", units::bytes(self.sent), units::bytes(self.received));
        vec![
            Line::new(tone, word),
            endpoint(self.host, self.port).into(),
            phases(&self.phases).into(),
            Line::new(Tone::Dim, format!("×{}", self.connections)),
            Line::new(Tone::Dim, self.reason.map_or_else(bytes, Into::into)),
        ]
    }
}

fn policy_text(policy: &Value) -> String {
    match (policy, &policy["allow"]) {
        (Value::String(name), _) => name.clone(),
        (_, Value::Array(hosts)) => {
            format!(
                "allow {}",
                hosts.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
            )
        }
        (Value::Object(phases), _) => {
            let phases =
                phases.iter().map(|(phase, policy)| format!("{phase}: {}", policy_text(policy)));
            phases.collect::<Vec<_>>().join(" · ")
        }
        _ => "unknown".into(),
    }
}

pub(super) fn endpoint(host: &str, port: u16) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

pub(super) fn phases(phases: &BTreeSet<Phase>) -> String {
    phases.iter().map(Phase::to_string).collect::<Vec<_>>().join(", ")
}

/// The tightest allowlist under which the passing attempts would have reached all that they did.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion<'a> {
    run_id: &'a str,
    allow: BTreeSet<String>,
    /// The part of `allow` that only setup needed.
    setup_only: BTreeSet<String>,
    evals: Vec<EvalSuggestion<'a>>,
    /// Why the list may be too short.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct EvalSuggestion<'a> {
    id: &'a str,
    allow: BTreeSet<String>,
}

impl<'a> Suggestion<'a> {
    /// `None` if no passing attempt has a record of its traffic.
    pub fn of(run: &'a Run) -> Option<Self> {
        let mut suggestion = Self { run_id: &run.run_id, ..Self::default() };
        let (mut after_setup, mut uncovered, mut partial) =
            (BTreeSet::new(), Vec::new(), Vec::new());
        for eval in &run.evals {
            let passing = eval.attempts.iter().filter(|attempt| attempt.outcome == Outcome::Pass);
            let traffic = EvalTraffic::of(&eval.id, passing.filter(|it| is_recorded(it)));
            if traffic.attempts == 0 {
                uncovered
                    .extend(eval.attempts.iter().any(|it| it.egress.is_some()).then_some(eval));
                continue;
            }
            partial.extend(traffic.partial.then_some(eval));
            let needed = || {
                traffic
                    .hosts
                    .iter()
                    .filter(|it| it.result == HostOutcome::Contacted && !it.automatic)
            };
            let later = needed().filter(|it| it.phases.iter().any(|phase| *phase != Phase::Setup));
            after_setup.extend(later.map(pattern));
            suggestion.allow.extend(needed().map(pattern));
            suggestion
                .evals
                .push(EvalSuggestion { id: &eval.id, allow: needed().map(pattern).collect() });
        }
        suggestion.setup_only = &suggestion.allow - &after_setup;
        suggestion.warn_about(&uncovered, "no passing attempt has a record of its traffic");
        suggestion.warn_about(&partial, "a client that ignores the proxy could connect unrecorded");
        let cached = run.environments.iter().filter(|environment| environment.cached);
        suggestion.warnings.extend(cached.map(|environment| {
            format!("the list may lack what the cached steps of \"{}\" need, as they ran before any attempt", environment.name)
        }));
        (!suggestion.evals.is_empty()).then_some(suggestion)
    }

    fn warn_about(&mut self, evals: &[&Eval], why: &str) {
        if let [first, rest @ ..] = evals {
            let rest =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            self.warnings
                .push(format!("the list may lack hosts for \"{}\"{rest}: {why}", first.name));
        }
    }

    /// Source to paste. Tighter choices come first, as comments.
    pub fn text(&self, color: bool) -> String {
        let mut page = Page::new(color);
        let mut comment = |text: String| page.line(0, Line::new(Tone::Dim, format!("// {text}")));
        if self.evals.iter().any(|eval| eval.allow != self.allow) {
            self.evals
                .iter()
                .for_each(|eval| comment(format!("{} needs {}", eval.id, source(&eval.allow))));
        }
        if !self.setup_only.is_empty() {
            let (setup, agent) = (source(&self.allow), source(&(&self.allow - &self.setup_only)));
            comment(format!("Tighter, by phase: {{ setup: {setup}, agent: {agent} }}"));
        }
        page.line(0, format!("egress: {}", source(&self.allow)));
        page.finish()
    }
}

fn is_recorded(attempt: &Attempt) -> bool {
    attempt.egress.as_ref().is_some_and(|egress| egress.recorded)
}

/// A bare name covers the web's two ports; any other has to be spelt out.
fn pattern(traffic: &HostTraffic) -> String {
    let is_web = [80, 443].contains(&traffic.port) && traffic.host.parse::<HostPattern>().is_ok();
    if is_web { traffic.host.to_owned() } else { endpoint(traffic.host, traffic.port) }
}

fn source(hosts: &BTreeSet<String>) -> String {
    let quoted = hosts.iter().map(|host| format!("'{}'", host.escape_default()));
    match hosts.is_empty() {
        true => "'deny-all'".into(),
        false => format!("{{ allow: [{}] }}", quoted.collect::<Vec<_>>().join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Gate;
    use crate::testing::{arm, eval, run};
    use base::egress::{Blocked, Contacted};

    fn reaching(hosts: &[(&str, u16, Phase)]) -> Option<Egress> {
        let contacted = hosts.iter().map(|&(host, port, phase)| Contacted {
            host: host.into(),
            port,
            phases: [phase].into(),
            ..Contacted::default()
        });
        Some(Egress {
            recorded: true,
            automatic: vec!["*.model.test".into()],
            contacted: contacted.collect(),
            blocked: vec![Blocked { host: "blocked.test".into(), port: 443, ..Blocked::default() }],
            ..Egress::default()
        })
    }

    #[test]
    fn only_what_passing_attempts_reached_by_their_own_choice_is_suggested() {
        let mut eval = eval("e", [arm("c", Gate::All, "ppf")]);
        eval.attempts[0].egress =
            reaching(&[("a.test", 443, Phase::Agent), ("api.model.test", 443, Phase::Agent)]);
        eval.attempts[1].egress =
            reaching(&[("a.test", 80, Phase::Checks), ("db.test", 5432, Phase::Setup)]);
        eval.attempts[2].egress = reaching(&[("failed.test", 443, Phase::Agent)]);
        assert_eq!(
            Suggestion::of(&run([eval])).unwrap().text(false),
            "// Tighter, by phase: { setup: { allow: ['a.test', 'db.test:5432'] }, agent: { allow: ['a.test'] } }\n\
             egress: { allow: ['a.test', 'db.test:5432'] }\n"
        );
    }

    #[test]
    fn no_record_is_not_taken_for_no_traffic() {
        let mut eval = eval("e", [arm("c", Gate::All, "p")]);
        eval.attempts[0].egress = Some(Egress::default());
        assert!(Suggestion::of(&run([eval.clone()])).is_none());
        eval.attempts[0].egress = reaching(&[]);
        assert_eq!(Suggestion::of(&run([eval])).unwrap().text(false), "egress: 'deny-all'\n");
    }
}
