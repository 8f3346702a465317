//! The checks on a whole plan: its size, and the keys and secrets that it needs.

use indexmap::IndexSet;

use super::models;
use super::planned::{Plan, Var};
use super::planner::Planner;
use crate::errors::Problem;
use crate::host_env::HostEnv;
use crate::secrets::is_secret_name;

/// No record or queue is meant for more, and a slip in `runs` should not fill the memory.
const MOST_ATTEMPTS: usize = 1_000_000;

pub fn check(plan: &Plan, planner: &Planner) {
    let model_keys = model_keys(plan, planner);
    let attempts = plan.attempts();
    if attempts > MOST_ATTEMPTS {
        planner.refusals.add(Problem::new(format!(
            "the plan has {attempts} attempts, and the limit is {MOST_ATTEMPTS}. Lower `runs`."
        )));
    }
    // A dry run marks a plan that is over its budget, and needs no keys.
    if planner.request.dry_run || !planner.refusals.is_empty() {
        return;
    }
    if let Some(budget) = plan.budget.attempts.filter(|budget| attempts > budget.get())
        && !planner.request.force
    {
        planner.config_site().at("budget.attempts").reject(format_args!(
            "the plan has {attempts} attempts, over the budget of {budget}. Narrow it with a \
             filter or a profile, or pass --force."
        ));
    }
    check_credentials(plan, model_keys, planner);
}

/// For each model of a judge or a question, the variables of which one must be set.
fn model_keys(plan: &Plan, planner: &Planner) -> Vec<Vec<&'static str>> {
    let judges = plan.cells().map(|cell| &cell.sdk_options.judge);
    let judges = judges.filter_map(|j| Some((j.model.as_ref()?.as_str()?, j.gateway.as_deref())));
    let questions = plan.evals.iter().flat_map(|eval| &eval.questions);
    let questions = questions.filter_map(|question| Some((question.model.as_str()?, None)));
    let keys = |(model, pinned)| {
        let keys = models::keys(model, pinned, planner.config.routers.as_deref());
        keys.map_err(|why| planner.config_site().at("gateway").reject(why)).ok()
    };
    judges.chain(questions).collect::<IndexSet<_>>().into_iter().filter_map(keys).collect()
}

fn check_credentials(plan: &Plan, model_keys: Vec<Vec<&str>>, planner: &Planner) {
    let env = planner.env;
    let mut needed: IndexSet<Vec<String>> = IndexSet::new();
    let harnesses = plan.cells().map(|cell| &cell.harness);
    let calling = harnesses.filter(|harness| !harness.is_scripted() && !planner.request.replay);
    needed.extend(calling.map(|harness| harness.credential_names()));
    needed.extend(model_keys.iter().map(|keys| keys.iter().map(ToString::to_string).collect()));

    let mut missing = IndexSet::new();
    for names in needed.iter().filter(|names| !names.is_empty()) {
        match names.iter().find_map(|name| Some((name, env.get(name)?))) {
            None => drop(missing.insert(names[0].as_str())),
            Some((name, key)) if key.contains(char::is_whitespace) => {
                planner.refusals.add(Problem::new(format!(
                    "{name} has a space or a line break in it, which no key has. Copy it again."
                )));
            }
            Some(_) => {}
        }
    }
    let required = plan.cells().flat_map(|cell| cell.secrets()).filter(|secret| !secret.optional);
    missing.extend(required.filter(|s| s.value(env).is_none()).map(|secret| secret.from.as_str()));
    let tokens = plan.cells().flat_map(|cell| cell.environment.contents.token_names());
    missing.extend(tokens.filter(|name| env.get(name).is_none()));
    if !missing.is_empty() {
        let them = if missing.len() == 1 { "it" } else { "them" };
        planner.refusals.add(Problem::new(format!(
            "Missing credentials: {}. Set {them} in your shell, or in .env.local beside the config.",
            Vec::from_iter(missing).join(", ")
        )));
    }
}

pub fn secret_values(plan: &Plan, env: &HostEnv) -> Vec<String> {
    let mut values: IndexSet<&str> = IndexSet::new();
    for cell in plan.cells() {
        values.extend(cell.secrets().filter_map(|secret| secret.value(env)));
        values.extend(cell.harness.credential_names().iter().filter_map(|name| env.get(name)));
        let tokens = cell.environment.contents.token_names();
        values.extend(tokens.into_iter().filter_map(|name| env.get(name)));
        values.extend(cell.vars.iter().filter_map(|(name, var)| match var {
            Var::Inherited(value) if is_secret_name(name) => Some(value.as_str()),
            _ => None,
        }));
    }
    values.into_iter().map(Into::into).collect()
}
