//! The keys and secrets that a plan needs from the host.

use indexmap::IndexSet;
use serde::Serialize;

use super::models;
use super::planned::{Plan, Var};
use super::planner::Planner;
use crate::host_env::HostEnv;
use crate::secrets::is_secret_name;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Credential {
    pub user: CredentialUser,
    /// One of these variables must be set. The first that is set is used.
    pub names: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialUser {
    Harness,
    Secret,
    Judge,
    Question,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CredentialFault {
    Missing,
    /// The variable that has some.
    Whitespace(String),
}

impl Credential {
    pub fn fault(&self, env: &HostEnv) -> Option<CredentialFault> {
        match self.names.iter().find_map(|name| Some((name, env.get(name)?))) {
            None => Some(CredentialFault::Missing),
            // A secret may be a passphrase or a PEM block, but no provider's key has a space.
            Some((name, key))
                if self.user != CredentialUser::Secret && key.contains(char::is_whitespace) =>
            {
                Some(CredentialFault::Whitespace(name.clone()))
            }
            Some(_) => None,
        }
    }
}

/// Also refuses each judge or question whose model no gateway serves.
pub fn needed(plan: &Plan, planner: &Planner) -> Vec<Credential> {
    let mut needed = IndexSet::new();
    let mut models = IndexSet::new();
    for cell in plan.cells() {
        if !cell.harness.is_scripted() && !planner.request.replay {
            needed.insert((CredentialUser::Harness, cell.harness.credential_names()));
        }
        let required = cell.secrets().filter(|secret| !secret.optional).map(|secret| &*secret.from);
        for name in required.chain(cell.environment.contents.token_names()) {
            needed.insert((CredentialUser::Secret, vec![name.to_owned()]));
        }
        let judge = &cell.sdk_options.judge;
        let model = judge.model.as_ref().and_then(|model| model.as_str());
        models.extend(model.map(|name| (CredentialUser::Judge, name, judge.gateway.as_deref())));
    }
    for question in plan.evals.iter().flat_map(|eval| &eval.questions) {
        models.extend(question.model.as_str().map(|name| (CredentialUser::Question, name, None)));
    }
    for (user, model, pinned) in models {
        match models::keys(model, pinned, planner.config.routers.as_deref()) {
            Ok(names) => drop(needed.insert((user, names.into_iter().map(Into::into).collect()))),
            Err(why) => planner.config_site().at("gateway").reject(why),
        }
    }
    let needed = needed.into_iter().filter(|(_, names)| !names.is_empty());
    needed.map(|(user, names)| Credential { user, names }).collect()
}

/// Every value that must be redacted.
pub fn secret_values(plan: &Plan, env: &HostEnv) -> Vec<String> {
    let names = plan.credentials.iter().flat_map(|credential| &credential.names);
    let mut values: IndexSet<&str> = names.filter_map(|name| env.get(name)).collect();
    for cell in plan.cells() {
        values.extend(cell.secrets().filter_map(|secret| secret.value(env)));
        values.extend(cell.vars.iter().filter_map(|(name, var)| match var {
            Var::Inherited(value) if is_secret_name(name) => Some(value.as_str()),
            _ => None,
        }));
    }
    values.into_iter().map(Into::into).collect()
}
