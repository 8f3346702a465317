//! A run against its baseline, cell by cell. `compare` and `--fail-on regressed` both use it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::regression::{self, Shift, ShiftVerdict};
use super::{Attempt, Cell, Count, Eval, Gate, Outcome, Run};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, TS)]
#[serde(default)]
#[ts(export_to = "run.ts")]
pub struct Comparison {
    /// The first run that was consulted. A cell that it lacks may have an older one.
    pub base: Option<String>,
    pub head: String,
    /// What differs in the cells that were compared, and so may be the cause.
    pub changes: Vec<String>,
    /// Over the gated cells that were compared. Null if there are none.
    pub suite: Option<Shift>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, TS)]
#[serde(default, rename_all = "camelCase")]
#[ts(export_to = "run.ts")]
pub struct Row {
    pub eval: String,
    pub cell: String,
    pub status: RowStatus,
    /// Whether a regression here counts. A control's, or an observed eval's, does not.
    pub gated: bool,
    /// The cell's own outcome in the head.
    pub outcome: Option<Outcome>,
    pub base_run: Option<String>,
    pub base: Option<Count>,
    pub head: Option<Count>,
    /// Null unless the two can be compared.
    pub shift: Option<Shift>,
    pub changes: Vec<String>,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    TS,
)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "run.ts")]
pub enum RowStatus {
    Regressed,
    Fixed,
    /// The eval's source or its judge differs, so the two measure different things.
    #[serde(rename = "changed (not comparable)")]
    Changed,
    /// A side has too few scored attempts.
    #[serde(rename = "infra error")]
    InfraError,
    #[default]
    New,
    /// The head does not have the cell, or never ran it.
    Removed,
    Same,
}

/// The sandbox is no part of it, since a changed image changes the sandbox's id.
type Identity<'a> = (&'a str, &'a str, &'a str);

struct Arm<'a> {
    run: &'a Run,
    eval: &'a Eval,
    cell: &'a Cell,
    attempts: Vec<&'a Attempt>,
}

impl Comparison {
    /// Each cell gets the first of `bases` that it can be compared with. They are read only as needed.
    pub fn of(head: &Run, bases: impl IntoIterator<Item = Run>) -> Self {
        let arms = arms(head);
        let places: HashMap<Identity, usize> = arms.iter().map(Arm::identity).zip(0..).collect();
        let mut rows: Vec<Row> = arms.iter().map(Arm::as_head).collect();
        let mut comparison = Self { head: head.run_id.clone(), ..Self::default() };
        let mut removed = Vec::new();
        for base in bases {
            for before in self::arms(&base) {
                match places.get(&before.identity()) {
                    Some(at) => rows[*at].consider(&before, &arms[*at]),
                    None if comparison.base.is_none() => removed.push(before.as_removed()),
                    None => {}
                }
            }
            comparison.base.get_or_insert(base.run_id);
            let is_open =
                |(row, arm): (&Row, &Arm)| row.status != RowStatus::Same && arm.has_score();
            if !rows.iter().zip(&arms).any(is_open) {
                break;
            }
        }
        comparison.rows = [rows, removed].concat();
        comparison.test();
        comparison
    }

    fn test(&mut self) {
        for gated in [true, false] {
            let rows =
                self.rows.iter_mut().filter(|it| it.status == RowStatus::Same && it.gated == gated);
            let (rows, cells): (Vec<&mut Row>, Vec<_>) =
                rows.filter_map(|row| row.base.zip(row.head).map(|sides| (row, sides))).unzip();
            if gated && !cells.is_empty() {
                self.suite = Some(regression::of_suite(&cells));
            }
            for (row, shift) in rows.into_iter().zip(regression::of_cells(&cells)) {
                row.status = match shift.verdict {
                    ShiftVerdict::Regressed => RowStatus::Regressed,
                    ShiftVerdict::Improved => RowStatus::Fixed,
                    ShiftVerdict::Unchanged => RowStatus::Same,
                };
                row.shift = Some(shift);
            }
        }
        let compared = self.rows.iter().filter(|row| row.shift.is_some());
        let changes: IndexSet<&String> = compared.flat_map(|row| &row.changes).collect();
        self.changes = changes.into_iter().cloned().collect();
    }

    /// Counts the gated cells that regressed, and the suite if it did as a whole.
    pub fn regressions(&self) -> usize {
        self.suite.iter().filter(|suite| suite.verdict == ShiftVerdict::Regressed).count()
            + self.rows.iter().filter(|row| row.gated && row.status == RowStatus::Regressed).count()
    }

    pub fn has_regressed(&self) -> bool {
        self.regressions() > 0
    }

    /// Whether a cell fails its gate and has no baseline to say that it did so before.
    pub fn has_new_failure(&self) -> bool {
        let is_unknown = |row: &&Row| row.shift.is_none();
        self.rows.iter().filter(is_unknown).any(|it| it.gated && it.outcome == Some(Outcome::Fail))
    }
}

impl Row {
    /// A base that can be compared replaces one that cannot; otherwise the first stays.
    fn consider(&mut self, before: &Arm, now: &Arm) {
        let (old, new) = (&before.cell.fingerprint_parts, &now.cell.fingerprint_parts);
        let measures =
            [("eval source", old.sources != new.sources), ("judge", old.judge != new.judge)];
        let differing: Vec<String> =
            measures.iter().filter(|it| it.1).map(|it| it.0.into()).collect();
        let status = match differing.is_empty() {
            _ if !now.has_score() => RowStatus::InfraError,
            false => RowStatus::Changed,
            true if before.has_score() => RowStatus::Same,
            true => RowStatus::InfraError,
        };
        if self.base_run.is_none() || (status == RowStatus::Same && self.status != status) {
            self.changes = if status == RowStatus::Same { changes(before, now) } else { differing };
            (self.status, self.base) = (status, Some(before.cell.count()));
            self.base_run = Some(before.run.run_id.clone());
        }
    }
}

/// The cells that ran.
fn arms(run: &Run) -> Vec<Arm<'_>> {
    let arms = run.evals.iter().flat_map(|eval| {
        eval.arms().map(move |(cell, attempts)| Arm { run, eval, cell, attempts })
    });
    arms.filter(|arm| arm.cell.count().counted + arm.cell.infra_error > 0).collect()
}

impl<'a> Arm<'a> {
    fn identity(&self) -> Identity<'a> {
        (&self.eval.id, &self.cell.harness, &self.cell.environment)
    }

    fn has_score(&self) -> bool {
        self.cell.count().counted > 0
    }

    fn row(&self, status: RowStatus) -> Row {
        let gated = self.cell.gate != Gate::None || self.cell.min_lift.is_some();
        Row {
            eval: self.eval.id.clone(),
            cell: self.cell.key.clone(),
            status,
            gated,
            ..Row::default()
        }
    }

    fn as_head(&self) -> Row {
        let row = self.row(if self.has_score() { RowStatus::New } else { RowStatus::InfraError });
        Row { head: Some(self.cell.count()), outcome: Some(self.cell.outcome), ..row }
    }

    fn as_removed(&self) -> Row {
        let (base, base_run) = (Some(self.cell.count()), Some(self.run.run_id.clone()));
        Row { base, base_run, ..self.row(RowStatus::Removed) }
    }

    /// What the agent was given, each with something that changes when it does.
    fn inputs(&self) -> BTreeMap<String, String> {
        let context = self.attempts.iter().map(|it| &it.context).find(|it| !it.is_empty());
        let mut inputs: BTreeMap<_, _> =
            context.into_iter().flatten().map(|it| (it.path.clone(), it.sha256.clone())).collect();
        if let Some(environment) =
            self.run.environments.iter().find(|it| it.name == self.cell.environment)
        {
            let files =
                environment.contents.files.iter().map(|it| [&*it.path, &*it.sha256].concat());
            inputs.insert("files".into(), crate::digest::sha256(files.collect::<String>()));
            inputs.insert("setup".into(), environment.setup.join("\n"));
            inputs.extend(environment.contents.rules.clone().map(|rules| ("rules".into(), rules)));
        }
        inputs
    }

    fn models(&self) -> Option<String> {
        let turns = self.attempts.iter().flat_map(|attempt| &attempt.turns);
        let models: BTreeSet<&str> = turns.filter_map(|turn| turn.model.as_deref()).collect();
        (!models.is_empty()).then(|| Vec::from_iter(models).join(" and "))
    }
}

fn changes(before: &Arm, now: &Arm) -> Vec<String> {
    let (old, new) = (&before.cell.fingerprint_parts, &now.cell.fingerprint_parts);
    let mut changes = Vec::new();
    if (&old.environment, &old.context) != (&new.environment, &new.context) {
        let (old, new) = (before.inputs(), now.inputs());
        let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        changes.extend(names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned());
        if changes.is_empty() {
            changes.push("environment".into());
        }
    }
    if old.image != new.image || before.cell.sandbox != now.cell.sandbox {
        changes.push("image".into());
    }
    let versions =
        [old.agent_cli.clone().zip(new.agent_cli.clone()), before.models().zip(now.models())];
    let versions = versions.into_iter().flatten().filter(|(old, new)| old != new);
    changes.extend(versions.map(|(old, new)| format!("{old} → {new}")));
    changes
}

#[cfg(test)]
mod tests {
    use super::RowStatus::*;
    use super::*;
    use crate::record::testing::{arm, compared, eval, run};

    /// Each eval is `<name>:<results>`. A `'` after the name stands for an edit to its source.
    fn suite(evals: &str) -> Run {
        run(evals.split(' ').map(|spec| {
            let (name, results) = spec.split_once(':').unwrap();
            let mut eval = eval(name.trim_end_matches('\''), [arm("c", Gate::All, results)]);
            eval.cells[0].fingerprint_parts.sources = name.into();
            eval
        }))
    }

    fn statuses(head: &str, bases: &[&str]) -> Vec<RowStatus> {
        let comparison = Comparison::of(&suite(head), bases.iter().map(|base| suite(base)));
        comparison.rows.iter().map(|row| row.status).collect()
    }

    #[test]
    fn each_status_has_its_cause() {
        let statuses = statuses("a:f b:p c':f d:i e:p g:pf h:f", &["a:p b:f c:p d:p f:p g:pp h:i"]);
        assert_eq!(
            statuses,
            [Regressed, Fixed, Changed, InfraError, New, Same, InfraError, Removed]
        );
    }

    #[test]
    fn an_infra_error_is_never_a_regression() {
        for head in ["a:iiiii", "a:piiii", "a:ccccc"] {
            assert!(!Comparison::of(&suite(head), [suite("a:ppppp")]).has_regressed(), "{head}");
        }
    }

    #[test]
    fn a_failure_is_new_unless_a_scored_baseline_had_it() {
        let is_new = |head, base| Comparison::of(&suite(head), [suite(base)]).has_new_failure();
        assert_eq!(
            ["b:f", "a':f", "a:i", "a:f"].map(|it| is_new("a:f", it)),
            [true, true, true, false]
        );
        assert!(!is_new("a:i", "a:p"));
    }

    #[test]
    fn a_cell_looks_further_back_only_if_it_must() {
        let statuses = statuses("a:f b:f c:f", &["a:f b:i", "a:p b:p c:p z:p"]);
        assert_eq!(statuses, [Same, Regressed, Regressed]);
        let never_read = std::iter::repeat_with(|| unreachable!());
        Comparison::of(&suite("a:p"), [suite("a:p")].into_iter().chain(never_read));
    }

    #[test]
    fn small_falls_add_up_and_a_control_does_not_count() {
        let all = |results| {
            ('a'..'i').map(|name| format!("{name}:{results}")).collect::<Vec<_>>().join(" ")
        };
        let comparison = Comparison::of(&suite(&all("ppf")), [suite(&all("ppp"))]);
        assert!(comparison.has_regressed() && comparison.rows.iter().all(|row| row.status == Same));
        let [head, base] = ["ff", "pp"].map(|control| run([compared("e", control, "pp")]));
        assert!(!Comparison::of(&head, [base]).has_regressed());
    }
}
