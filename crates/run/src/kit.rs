//! What a cell's attempts start from: fetched sources and a prepared image, each made once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;

use super::Shared;
use super::journal::Entry;
use base::errors::InfraError;
use plan::environment::{Fetched, Provisioner};
use plan::{Cell, Var};
use sandbox::{LayerStep, Log, Prepared, Recipe};

#[derive(Clone)]
pub struct Kit {
    pub fetched: Arc<Fetched>,
    pub prepared: Arc<Prepared>,
    /// Holds what the run has fetched for its other cells.
    pub provisioner: Arc<Provisioner>,
}

/// By the address of the cell, which evals with the same options share.
pub struct Kits(HashMap<usize, Result<Kit, InfraError>>);

fn address(cell: &Arc<Cell>) -> usize {
    Arc::as_ptr(cell).addr()
}

impl Kits {
    pub async fn prepare(run: &Shared) -> Self {
        let provisioner = Arc::new(Provisioner::new(run.plan.root.clone(), run.env.clone()));
        let journal = run.journal.clone();
        run.sandboxes.report_waits(Arc::new(move |why| journal.send(Entry::Notice(why.into()))));
        let mut seen = HashSet::new();
        let cells = run.agenda.to_do.iter().map(|slot| run.cell(*slot));
        let cells = cells.filter(|cell| seen.insert(address(cell)));
        let kits = cells.map(async |cell| (address(cell), prepare(run, cell, &provisioner).await));
        let kits: Vec<_> = kits.collect();
        let kits = join_all(kits).await;
        let mut recorded = HashSet::new();
        let images = kits.iter().filter_map(|(_, kit)| kit.as_ref().ok()?.prepared.image());
        for image in images.filter(|image| recorded.insert(image.id.clone())) {
            run.journal.send(Entry::Image(Box::new(image)));
        }
        Self(kits.into_iter().collect())
    }

    pub fn of(&self, cell: &Arc<Cell>) -> &Result<Kit, InfraError> {
        &self.0[&address(cell)]
    }
}

async fn prepare(
    run: &Shared,
    cell: &Cell,
    provisioner: &Arc<Provisioner>,
) -> Result<Kit, InfraError> {
    let fetched = provisioner.fetch(&cell.environment.contents).await?;
    let journal = run.journal.clone();
    let log: Log =
        Arc::new(move |line| journal.send(Entry::Detail(None, "image", line.to_owned())));
    let recipe = recipe(cell, &fetched);
    let preparing = run.sandboxes.prepare(&recipe, log);
    Ok(Kit { fetched, prepared: preparing.await?, provisioner: provisioner.clone() })
}

/// The recipe of a cell that has nothing to build but its agent, which is known without fetching.
pub fn bare_recipe(cell: &Cell) -> Option<Recipe> {
    let environment = &cell.environment;
    let builds = environment.contents.has_builds() || has_cached_setup(cell);
    (!builds).then(|| with_steps(cell, Vec::new()))
}

pub fn recipe(cell: &Cell, fetched: &Fetched) -> Recipe {
    let policy = &cell.policies.setup;
    // What the host's shell holds differs between machines and may be private, so it stays out.
    let literals = cell.vars.iter().filter_map(|(name, var)| match var {
        Var::Literal(text) => Some((name.clone(), text.clone())),
        _ => None,
    });
    let cached = cell.environment.setup.iter().filter(|step| step.cache).enumerate();
    let cached = cached.map(|(index, step)| LayerStep {
        run: step.run.clone(),
        timeout: step.timeout,
        cwd: step.cwd.clone(),
        files: if index == 0 { fetched.project_files() } else { Vec::new() },
        env: literals.clone().collect(),
        root: false,
        policy: policy.clone(),
    });
    with_steps(cell, fetched.layer_steps(policy).into_iter().chain(cached).collect())
}

fn with_steps(cell: &Cell, steps: Vec<LayerStep>) -> Recipe {
    Recipe { sandbox: cell.sandbox.clone(), agent: cell.harness.install(), steps }
}

/// Then the workspace and `files` are in the image already, as those steps left them.
pub fn has_cached_setup(cell: &Cell) -> bool {
    cell.environment.setup.iter().any(|step| step.cache)
}
