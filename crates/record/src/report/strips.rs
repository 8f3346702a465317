//! `reeval history`: a strip of results for each eval, oldest first.

use indexmap::IndexMap;
use serde::Serialize;

use super::page::{Line, Page, Tone};
use super::words::StatusLabel;
use crate::{Outcome, Run, Status};
use base::units::counted;

#[derive(Default, Serialize)]
pub struct Strips {
    runs: Vec<Column>,
    evals: Vec<Strip>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    run_id: String,
    started_at: String,
    status: Status,
    local: bool,
    sha: Option<String>,
}

#[derive(Serialize)]
struct Strip {
    id: String,
    /// One for each run. Null where the run does not have the eval.
    results: Vec<Option<Mark>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Mark {
    outcome: Outcome,
    pass_rate: Option<f64>,
    fingerprint: String,
    /// Its fingerprint is not that of the last run in which it passed or failed.
    changed: bool,
}

impl Strips {
    /// `runs` come newest first, and each is dropped once it has been read.
    pub fn of(runs: impl Iterator<Item = Run>, filter: &str) -> Self {
        let mut columns = Vec::new();
        let mut evals: IndexMap<String, Vec<Option<Mark>>> = IndexMap::new();
        for run in runs {
            for eval in run.evals.into_iter().filter(|eval| eval.id.contains(filter)) {
                let is_unfinished = StatusLabel::of_eval(&eval) == StatusLabel::Cancelled;
                let outcome = if is_unfinished { Outcome::Skipped } else { eval.outcome };
                let marks = evals.entry(eval.id).or_default();
                marks.resize_with(columns.len(), || None);
                let (pass_rate, fingerprint) = (eval.pass_rate, eval.fingerprint);
                marks.push(Some(Mark { outcome, pass_rate, fingerprint, changed: false }));
            }
            columns.push(Column {
                run_id: run.run_id,
                started_at: format!("{:.3}", run.started_at),
                status: run.status,
                local: run.local,
                sha: run.git.map(|git| git.sha),
            });
        }
        let strip = |(id, mut results): (String, Vec<Option<Mark>>)| {
            results.resize_with(columns.len(), || None);
            results.reverse();
            // An eval that never got to start has no image yet, so its fingerprint says nothing.
            let scored = results
                .iter_mut()
                .flatten()
                .filter(|it| [Outcome::Pass, Outcome::Fail].contains(&it.outcome));
            let mut last = None;
            for mark in scored {
                mark.changed =
                    last.replace(mark.fingerprint.clone()).is_some_and(|it| it != mark.fingerprint);
            }
            Strip { id, results }
        };
        let evals = evals.into_iter().map(strip).collect();
        columns.reverse();
        Self { runs: columns, evals }
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn has_evals(&self) -> bool {
        !self.evals.is_empty()
    }

    pub fn text(&self, color: bool) -> String {
        let mut page = Page::new(color);
        let day = |run: Option<&Column>| {
            run.and_then(|it| it.started_at.get(..10)).unwrap_or_default().to_owned()
        };
        let (runs, from, to) =
            (counted(self.runs.len(), "run"), day(self.runs.first()), day(self.runs.last()));
        page.line(
            0,
            Line::new(Tone::Bold, "history  ")
                .then(Tone::Plain, format!("{runs}, oldest first · {from} to {to}")),
        );
        page.gap();
        for strip in &self.evals {
            let marks = strip.results.iter().fold(Line::default(), |line, mark| {
                let (tone, sign) = match mark.as_ref().map(|mark| mark.outcome) {
                    Some(Outcome::Pass) => (Tone::Good, "✓"),
                    Some(Outcome::Fail) => (Tone::Bad, "✗"),
                    Some(Outcome::InfraError) => (Tone::Warn, "!"),
                    Some(Outcome::EvalError) => (Tone::Bad, "?"),
                    Some(Outcome::Skipped) => (Tone::Dim, "↓"),
                    None => (Tone::Dim, "·"),
                };
                let changed = mark.as_ref().is_some_and(|mark| mark.changed);
                line.then(Tone::Accent, if changed { "¦" } else { " " }).then(tone, sign)
            });
            page.line(0, marks.and("  ", (&strip.id).into()));
        }
        page.gap();
        page.line(
            0,
            Line::new(
                Tone::Dim,
                "✓ pass  ✗ fail  ! infra error  ? eval error  ↓ skipped  · not run  ¦ its inputs changed",
            ),
        );
        page.finish()
    }
}
