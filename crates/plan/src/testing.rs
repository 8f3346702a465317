//! Plans of suites that are written as the SDK would send them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Callbacks, Handle, Plan, Request};
use base::errors::Problem;
use base::host_env::HostEnv;
use sandbox::Providers;

struct NoFunctions;

impl Callbacks for NoFunctions {
    fn call(&self, _: Handle, _: Vec<Value>) -> Result<Value, String> {
        unreachable!("these suites have no functions")
    }

    fn read_env_files(
        &self,
        _: &[PathBuf],
    ) -> Result<Vec<Option<BTreeMap<String, String>>>, String> {
        Ok(Vec::new())
    }
}

/// `evals` has each eval's options by its name, and a body's handle is its place there. The harness
/// and the sandbox are fakes, and `{ "$environment": n }` is `base`, `x` or `y`.
pub fn plan_of(
    root: &Path,
    config: Value,
    evals: &Value,
    request: &Request,
    env: &HostEnv,
) -> Result<Plan, Vec<Problem>> {
    let mut whole = json!({ "harness": { "kind": "fake" }, "sandbox": { "kind": "fake" } });
    whole.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
    let file = "evals/a.eval.ts";
    let items = (evals.as_object().unwrap().iter().enumerate())
        .map(|(body, (name, options))| json!({ "name": name, "options": options, "body": body }));
    let environments = ["base", "x", "y"].map(
        |name| json!({ "name": name, "layers": [{ "name": name, "file": file, "spec": {} }] }),
    );
    let suite = json!({
        "root": root,
        "configFile": "reeval.config.ts",
        "config": whole,
        "files": [{ "path": file, "items": Vec::from_iter(items) }],
        "environments": environments,
    });
    let providers = Providers::default().with("fake", sandbox::fake::read);
    crate::plan(&serde_json::from_value(suite).unwrap(), request, env, &providers, &NoFunctions)
}
