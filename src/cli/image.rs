//! `reeval image build`: makes the images that a run would need, without running anything.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::{Context, Failure, Outcome, exit};
use crate::environment::Provisioner;
use crate::errors::{InfraError, Problem};
use crate::gateway::Network;
use crate::host_env::HostEnv;
use crate::plan::{Plan, Request};
use crate::run::{self, output};
use crate::sandbox::{ImageState, Log, Recipe, Sandboxes};
use crate::{report, units};

const EXAMPLES: &str = "\
Examples:
  reeval image build              Build what is missing or stale
  reeval image build --dry-run    Say what would be built
  reeval image build --force      Run every install and cached step again";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build the images that are missing or stale
    #[command(after_help = EXAMPLES)]
    Build(Build),
}

#[derive(clap::Args)]
struct Build {
    /// Parts of an eval file's path, an eval's name or a cell's key
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// A profile from the config [default: REEVAL_PROFILE, else the config's defaultProfile]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Build even the images that are ready
    #[arg(long)]
    force: bool,
    /// Say what would be built, and build nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { command: Command::Build(args) }: Args, cx: &Context) -> Outcome {
    let project = cx.load("image build", args.profile.as_deref()).await?;
    let (profile, filters) = (args.profile.clone(), args.filters.clone());
    // An image holds no key, so none has to be set.
    let request = Request { profile, filters, dry_run: true, ..Default::default() };
    let plan = cx.plan(&project, &request).await?;
    let recipes = recipes(&plan, &project.env).await?;
    if recipes.is_empty() {
        say("These evals use no image.");
        return Ok(exit::OK);
    }
    let sandboxes =
        cx.sandboxes(&plan.root, &project.env, "image-build", Network::new(&project.env));
    for recipe in &recipes {
        sandboxes.check(&recipe.sandbox).await?;
    }
    let built = join_all(recipes.iter().map(|recipe| build(&args, &sandboxes, recipe))).await;
    sandboxes.drain().await;
    let errors = built.into_iter().filter_map(Result::err);
    let problems: Vec<Problem> = errors.map(|error| Problem::new(error.message)).collect();
    if problems.is_empty() { Ok(exit::OK) } else { Err(Failure { problems, code: exit::INFRA }) }
}

async fn recipes(plan: &Plan, env: &HostEnv) -> Result<Vec<Recipe>, InfraError> {
    let provisioner = Provisioner::new(plan.root.clone(), env.clone());
    let (mut cells, mut keys, mut recipes) = (HashSet::new(), HashSet::new(), Vec::new());
    for cell in plan.cells().filter(|cell| cell.sandbox.has_image()) {
        if !cells.insert(Arc::as_ptr(cell).addr()) {
            continue;
        }
        let recipe = match run::bare_recipe(cell) {
            Some(recipe) => recipe,
            None => run::recipe(cell, &*provisioner.fetch(&cell.environment.contents).await?),
        };
        recipes.extend(keys.insert(recipe.key()).then_some(recipe));
    }
    Ok(recipes)
}

async fn build(args: &Build, sandboxes: &Sandboxes, recipe: &Recipe) -> Result<(), InfraError> {
    let Some(status) = sandboxes.status(recipe).await else { return Ok(()) };
    let name = status.name;
    let ready = status.state == ImageState::Ready;
    if ready && args.force {
        say(&format!("{} {name}  will be rebuilt", ImageState::ToBuild.mark()));
    } else {
        say(&format!("{} {name}  {}", status.state.mark(), status.detail));
    }
    if args.dry_run {
        return Ok(());
    }
    let started = Instant::now();
    let log: Log = {
        let name = name.clone();
        Arc::new(move |line| say(&format!("  {name} | {line}")))
    };
    // A ready image is prepared too, which counts as a use and so keeps it.
    let prepared = match args.force {
        true => sandboxes.rebuild(recipe, log).await?,
        false => sandboxes.prepare(recipe, log).await?,
    };
    if let Some(image) = prepared.image().filter(|_| args.force || !ready) {
        let (mark, took) = (ImageState::Ready.mark(), units::duration(started.elapsed()));
        say(&format!("{mark} {name}  {}, built in {took}", image.reference));
    }
    Ok(())
}

fn say(line: &str) {
    super::print(&format!("{}\n", report::printable(&output::redactor().text(line))));
}
