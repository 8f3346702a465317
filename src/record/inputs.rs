//! Whether a cell is still given what it was in a stored run.

use std::collections::HashMap;

use futures_util::future::join_all;

use super::{Cell, Eval, RunInfo, header};
use crate::digest::sha256;
use crate::environment::{Hash, Provisioner};
use crate::host_env::HostEnv;
use crate::plan::Plan;
use crate::secrets::Redactor;

/// What each cell's workspace, skills and plugins hold today, by its eval and its place there.
#[derive(Default)]
pub struct Contexts(HashMap<(usize, usize), String>);

impl Contexts {
    /// What cannot be fetched is left out, and the attempts that need it report why.
    pub async fn fetch(plan: &Plan, env: &HostEnv) -> Self {
        let provisioner = &Provisioner::new(plan.root.clone(), env.clone());
        let cells = plan.evals.iter().enumerate().flat_map(|(eval, planned)| {
            planned.cells.iter().enumerate().map(move |(cell, it)| async move {
                let fetched = provisioner.fetch(&it.environment.contents).await.ok()?;
                Some(((eval, cell), digest(&fetched.context())?))
            })
        });
        let cells: Vec<_> = cells.collect();
        Self(join_all(cells).await.into_iter().flatten().collect())
    }

    pub(super) fn fill_in(&self, evals: &mut [Eval]) {
        for (&(eval, cell), digest) in &self.0 {
            evals[eval].cells[cell].fingerprint_parts.context = Some(digest.clone());
        }
    }
}

pub(super) fn digest(context: &[Hash]) -> Option<String> {
    (!context.is_empty()).then(|| sha256(serde_json::json!(context).to_string()))
}

/// The plan's evals, as its record will describe them. Blocks.
pub fn planned_evals(plan: &Plan, contexts: Contexts, redactor: &Redactor) -> Vec<Eval> {
    header::describe(plan, &RunInfo { contexts, ..RunInfo::default() }, redactor).evals
}

impl Cell {
    /// The first input that differs, of those that are known before a run starts.
    pub(super) fn differs_from(&self, other: &Self) -> Option<&'static str> {
        let (own, theirs) = (&self.fingerprint_parts, &other.fingerprint_parts);
        let is_other_harness = own.agent_cli != theirs.agent_cli
            || known_to_differ(&self.harness_digest, &other.harness_digest);
        let parts = [
            ("the source", own.sources != theirs.sources),
            ("the harness", is_other_harness),
            ("the judge", own.judge != theirs.judge),
        ];
        let first = parts.into_iter().find_map(|(name, differs)| differs.then_some(name));
        first.or_else(|| self.task_differs_from(other))
    }

    /// The same, of only the inputs that a model's responses depend on.
    pub fn task_differs_from(&self, other: &Self) -> Option<&'static str> {
        let (own, theirs) = (&self.fingerprint_parts, &other.fingerprint_parts);
        let parts = [
            ("the harness", own.harness != theirs.harness),
            ("the environment", own.environment != theirs.environment),
            ("a skill, a plugin or the workspace", known_to_differ(&own.context, &theirs.context)),
        ];
        parts.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }
}

fn known_to_differ(a: &Option<String>, b: &Option<String>) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a != b)
}
