//! Variables that send a model's calls elsewhere. One that reeval cannot follow is refused, or the
//! prompts and the key would go to the vendor against the user's wish.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::planned::{Cell, Plan, Var};
use super::planner::Planner;
use agents::judging::Route;
use agents::model::{Provider, Router, RouterKind, providers, redirects};
use base::errors::Problem;

/// Strongest first, as the SDK loads them.
const FILE_NAMES: [&str; 2] = [".env.local", ".env"];

/// The variables of each of those files.
pub type RootFiles = Vec<Option<BTreeMap<String, String>>>;

impl Planner<'_> {
    /// The `.env` file that `name` has its value from, or `None` for the shell.
    fn file_of(&self, name: &str) -> Option<&'static str> {
        if self.suite.shell_names.iter().any(|it| it == name) {
            return None;
        }
        let files = self.root_files.get_or_init(|| {
            let paths = FILE_NAMES.map(|file| self.suite.root.join(file));
            self.js.read_env_files(&paths).unwrap_or_default()
        });
        let has_it = |vars: &&Option<BTreeMap<_, _>>| vars.iter().any(|it| it.contains_key(name));
        FILE_NAMES.into_iter().zip(files).find(|(_, vars)| has_it(vars)).map(|(file, _)| file)
    }

    /// Whether one of `keys` may be sent to the address in `name`. A project's `.env` may set an
    /// address for the app under test, so a file counts only if the key is in it too.
    pub fn is_meant_for(&self, name: &str, keys: &[impl AsRef<str>]) -> bool {
        let key = keys.iter().map(AsRef::as_ref).find(|key| self.env.get(key).is_some());
        let is_beside_key = |file| key.is_some_and(|key| self.file_of(key) == Some(file));
        self.env.get(name).is_some() && self.file_of(name).is_none_or(is_beside_key)
    }

    /// Refuses each variable that would take these calls away from `provider`.
    fn refuse_redirects(&self, caller: &str, provider: Provider) {
        let is_set = |name: &String| {
            self.env.get(name).is_some_and(|value| redirects::leads_elsewhere(provider, value))
        };
        for name in redirects::names(provider).into_iter().filter(is_set) {
            let (place, way_out) = match self.file_of(&name) {
                Some(file) => (file, format!("set {name} to nothing in the shell")),
                None => ("the shell", "unset it for this run".into()),
            };
            self.refusals.add(Problem::new(format!(
                "{name} is set in {place}, and reeval cannot send the calls of {caller} there. To \
                 send them and the key to {}, {way_out}.",
                provider.host
            )));
        }
    }

    fn check_agent(&self, cell: &Cell, is_new: bool) {
        let harness = &cell.harness;
        for provider in harness.providers() {
            if is_new {
                self.refuse_redirects(harness.id(), provider);
            }
            for name in redirects::names(provider) {
                let Some(Var::Literal(value)) = cell.vars.get(&name) else { continue };
                if !redirects::leads_elsewhere(provider, value) {
                    continue;
                }
                let (id, host) = (harness.id(), provider.host);
                if redirects::is_cloud_switch(&name) {
                    self.refusals.add(Problem::new(format!(
                        "env sets {name}, and reeval cannot send the calls of {id} there. To send \
                         them and the key to {host}, remove it."
                    )));
                } else {
                    self.warn(format!("{id} calls {host}, though `env` sets {name}"));
                }
            }
        }
    }

    /// The ways to call a model from the host, in order of preference.
    pub fn routes(&self) -> Vec<Route> {
        let unlisted = [Router::DIRECT, Router { kind: RouterKind::Vercel, fallbacks: None }];
        let routers = self.config.routers.as_deref().unwrap_or(&unlisted);
        let mut routes: Vec<Route> = routers.iter().copied().flat_map(Route::all_of).collect();
        for route in &mut routes {
            route.address = route.address.filter(|name| self.is_meant_for(name, &route.keys));
        }
        routes
    }

    /// A judge follows its route's own variable, and none of the others.
    pub fn check_route(&self, model: &str, route: &Route) {
        let provider = route.router.kind.provider().or_else(|| providers::of_prefixed(model).ok());
        if let Some(provider) = provider.filter(|_| route.address.is_none()) {
            self.refuse_redirects(model, provider);
        }
    }
}

pub fn check(plan: &Plan, planner: &Planner) {
    let mut seen = IndexSet::new();
    for cell in plan.cells().filter(|cell| !cell.harness.is_scripted() && !planner.request.replay) {
        let harness = (cell.harness.id(), cell.harness.credential_names());
        planner.check_agent(cell, seen.insert(harness));
    }
}
