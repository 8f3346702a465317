//! The plan, as a run starts and as `--dry-run` shows it.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use base::units;
use base::units::counted;
use plan::{Plan, PlannedEval};
use record::report::{Line, Page, Tone};

#[derive(Default)]
pub struct PlanView<'a> {
    /// Absent for a dry run.
    pub run_id: Option<&'a str>,
    pub concurrency: usize,
    /// With one attempt at a time.
    pub estimate: Duration,
    /// Adds a row for each eval.
    pub table: bool,
    pub images: &'a [ImageRow],
}

#[derive(Debug, Clone, Serialize)]
pub struct ImageRow {
    pub mark: char,
    pub name: String,
    pub detail: String,
}

impl PlanView<'_> {
    fn in_parallel(&self, plan: &Plan) -> Duration {
        self.estimate.div_f64(self.concurrency.min(plan.attempts()).max(1) as f64)
    }
}

pub fn plan_text(plan: &Plan, view: &PlanView) -> String {
    let mut page = Page::new(false);
    draw(&mut page, plan, view);
    page.finish()
}

pub fn plan_json(plan: &Plan, view: &PlanView) -> String {
    let mut json = json!(plan);
    json["concurrency"] = view.concurrency.into();
    json["cells"] = plan.cells().count().into();
    json["attempts"] = plan.attempts().into();
    json["estimateMs"] = units::millis(view.estimate).into();
    json["images"] = json!(view.images);
    format!("{json:#}\n")
}

pub(super) fn draw(page: &mut Page, plan: &Plan, view: &PlanView) {
    page.line(0, Line::new(Tone::Bold, "plan  ").then(Tone::Plain, size(plan, view)));
    if view.table {
        let head = ["eval", "harnesses", "variants", "runs", "attempts", "notes"];
        let head = head.map(|name| Line::new(Tone::Dim, name)).into();
        page.table(0, [head].into_iter().chain(plan.evals.iter().map(row)).collect());
    }
    let notes = (plan.warnings.iter().map(|text| (Tone::Warn, "warning: ", text)))
        .chain(plan.notes.iter().map(|text| (Tone::Dim, "hint: ", text)));
    for (tone, kind, text) in notes {
        let mut lines = text.lines();
        page.line(0, Line::new(tone, kind).then(Tone::Plain, lines.next().unwrap_or_default()));
        lines.for_each(|line| page.line(2, line));
    }
    if !view.images.is_empty() {
        page.line(0, format!("images  {}:", counted(view.images.len(), "sandbox image")));
        let row = |image: &ImageRow| {
            vec![format!("{} {}", image.mark, image.name).into(), (&image.detail).into()]
        };
        page.table(2, view.images.iter().map(row).collect());
    }
}

fn size(plan: &Plan, view: &PlanView) -> String {
    let (attempts, evals) = (plan.attempts(), counted(plan.evals.len(), "eval"));
    let skipped = plan.evals.iter().filter(|eval| eval.cells.is_empty()).count();
    let parts = [
        view.run_id.map(|id| format!("run {id}")),
        plan.profile
            .as_ref()
            .map(|profile| format!("profile {} ({})", profile.name, profile.reason)),
        Some(if skipped > 0 { format!("{evals} ({skipped} skipped)") } else { evals }),
        Some(counted(plan.cells().count(), "cell")),
        Some(counted(attempts, "attempt")),
        Some(format!(
            "~{} serial (~{} at concurrency {})",
            units::duration(view.estimate),
            units::duration(view.in_parallel(plan)),
            view.concurrency
        )),
        plan.budget.attempts.map(|most| {
            let mark = if attempts <= most.get() { '✓' } else { '✗' };
            format!("budget {} {mark}", counted(most.get(), "attempt"))
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn row(eval: &PlannedEval) -> Vec<Line> {
    let harnesses: HashSet<&str> = eval.cells.iter().map(|cell| cell.harness.id()).collect();
    let variants = eval.compare.as_ref().map(|it| match it.variants == it.declared_variants {
        true => it.variants.to_string(),
        false => format!("{} of {}", it.variants, it.declared_variants),
    });
    let runs = (eval.cells.first())
        .map(|cell| format!("{}{}", if cell.best_of { "best of " } else { "" }, cell.runs));
    let cells = [
        Some(eval.id.clone()),
        Some(harnesses.len().to_string()),
        variants,
        runs,
        Some(eval.cells.iter().map(|cell| u64::from(cell.runs)).sum::<u64>().to_string()),
        Some(eval.notes.join(" · ")),
    ];
    cells.map(|text| text.as_deref().unwrap_or("—").into()).into()
}
