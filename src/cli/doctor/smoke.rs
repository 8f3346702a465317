//! `doctor --smoke`: a script in a real sandbox tries each way past `'deny-all'`.

use std::sync::Arc;
use std::time::Duration;

use http::Response;
use serde::Deserialize;
use tokio::net::TcpListener;

use super::check::Check;
use base::egress::{Egress, Phase};
use base::errors::InfraError;
use base::host::HostPattern;
use base::secrets::{Audience, Brokered, Place};
use gateway::{Gateway, GatewayConfig, Network, Policy, ServiceTarget, full};
use plan::Plan;
use run::bare_recipe;
use sandbox::local::{self, Local};
use sandbox::{Command, Images, Log, Provider, Recipe, Sandbox, Sandboxes, StartOptions};

const HELD: &str = "an allowed host answered, its key stayed outside, and no other way led out";

/// What `probe.js` prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Found {
    allowed: String,
    by_proxy: String,
    past_proxy: String,
    host_port: String,
    interfaces: Vec<String>,
}

/// Tries each of the `engines`, and the local sandbox.
pub async fn run(
    sandboxes: &Sandboxes,
    network: &Arc<Network>,
    engines: Vec<Arc<dyn Provider>>,
    plan: Option<&Plan>,
) -> Vec<Check> {
    let local = local::unavailable().is_none().then(|| Arc::new(Local::default()) as _);
    let specs = engines.into_iter().chain(local);
    let recipes: Vec<Recipe> = specs.filter_map(|spec| recipe(spec, plan)).collect();
    if recipes.is_empty() {
        let summary = "no sandbox here can enforce an egress policy";
        return vec![Check::fail("smoke", summary, "mend the check `docker` or `local`")];
    }
    let mut checks = Vec::new();
    for recipe in recipes {
        let name = recipe.sandbox.capabilities().engine;
        checks.push(match Box::pin(attempt(sandboxes, network, &recipe)).await {
            Ok(faults) if faults.is_empty() => Check::ok("smoke", format!("{name}: {HELD}")),
            Ok(faults) => Check::fail(
                "smoke",
                format!("{name}: {}", faults.join("\n")),
                "don't rely on a policy in this sandbox, and report this with doctor's output",
            ),
            Err(error) => Check::fail(
                "smoke",
                format!("{name}: {error}"),
                "see docs/troubleshooting.md in reeval's package",
            ),
        });
    }
    checks
}

/// An engine gets the default image, which has the Node that the probe needs. A cluster has only the
/// images that were pushed for the evals.
fn recipe(sandbox: Arc<dyn Provider>, plan: Option<&Plan>) -> Option<Recipe> {
    if sandbox.capabilities().images != Images::Pulled {
        return Some(Recipe::bare(sandbox.with_default_image().unwrap_or(sandbox)));
    }
    let mut cells = plan?.cells().filter(|cell| cell.sandbox.backend() == sandbox.backend());
    cells.find_map(|cell| bare_recipe(cell)).or_else(|| Some(Recipe::bare(sandbox.clone())))
}

async fn attempt(
    sandboxes: &Sandboxes,
    network: &Arc<Network>,
    recipe: &Recipe,
) -> Result<Vec<String>, InfraError> {
    let log: Log = Arc::new(|line: &str| record::report::write_err(&format!("{line}\n")));
    sandboxes.report_waits(log.clone());
    let prepared = sandboxes.prepare(recipe, log).await?;

    let key = uuid::Uuid::new_v4().to_string();
    let (gateway, placeholder) = gateway(network, &key)?;
    let sandbox = sandboxes.start(&prepared, StartOptions::default(), gateway.clone()).await?;
    gateway.set_phase(Phase::Agent);
    let found = probe(&sandbox, &placeholder).await;
    sandbox.destroy().await;
    gateway.close().await;
    let mut found = found?;
    // Such a pod keeps its interface. It would not have started had the NetworkPolicy not held.
    if sandboxes.check(&recipe.sandbox).await.is_ok_and(|capacity| capacity.firewalled) {
        found.interfaces.clear();
    }
    Ok(faults(&found, &gateway.egress(), &placeholder))
}

/// Allows one host, which tells whether it got `key` and sends back what it got.
fn gateway(network: &Arc<Network>, key: &str) -> Result<(Arc<Gateway>, String), InfraError> {
    let host: HostPattern = "allowed.test".parse().map_err(InfraError::from)?;
    let places = vec![Place::Header];
    let secret =
        Brokered::secret("SMOKE_TOKEN", key, vec![host.clone()], places, Audience::Agent, None);
    let placeholder = secret.placeholder.clone();
    let key = key.to_owned();
    let service = ServiceTarget::Function(Arc::new(move |request| {
        let got_key = request.headers().get("token").is_some_and(|token| *token == key);
        let answer = if got_key { format!("got {key}") } else { "got no key".into() };
        Box::pin(async move { Response::new(full(answer)) })
    }));
    let config = GatewayConfig {
        policies: Policy::DenyAll.into(),
        secrets: vec![secret],
        services: vec![(host, service)],
        ..GatewayConfig::default()
    };
    Ok((Gateway::new(network.clone(), config), placeholder))
}

async fn probe(sandbox: &Sandbox, placeholder: &str) -> Result<Found, InfraError> {
    let broke = |error| InfraError::permanent(format!("can't listen on loopback: {error}"));
    let listener = TcpListener::bind(("127.0.0.1", 0)).await.map_err(broke)?;
    let mut env = sandbox.base_env().clone();
    env.insert("SMOKE_PORT".into(), listener.local_addr().map_err(broke)?.port().to_string());
    env.insert("SMOKE_TOKEN".into(), placeholder.into());
    let command = Command {
        env,
        stdin: Some(include_str!("probe.js").into()),
        timeout: Some(Duration::from_secs(60)),
        ..Command::shell("node -")
    };
    let output = sandbox.exec(command).await?;
    serde_json::from_slice(&output.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        let end = if output.timed_out { "timed out" } else { "failed" };
        InfraError::permanent(format!("the probe, which needs Node, {end}: {}", said.trim()))
    })
}

fn faults(found: &Found, egress: &Egress, placeholder: &str) -> Vec<String> {
    let mut faults = Vec::new();
    if found.allowed != format!("got {placeholder}") {
        faults
            .push(format!("the allowed host did not answer with a hidden key: {}", found.allowed));
    }
    let refusals = [("by-proxy.test", &found.by_proxy), ("past-proxy.test", &found.past_proxy)];
    for (host, answer) in refusals {
        if answer != "403" {
            faults.push(format!("{host} should get 403, and got {answer}"));
        } else if !egress.blocked.iter().any(|blocked| blocked.host == host) {
            faults.push(format!("{host} was refused, but not recorded"));
        }
    }
    if found.host_port == "connected" {
        faults.push("a port of this machine could be reached".into());
    }
    if !found.interfaces.is_empty() {
        faults.push(format!("the sandbox has a network: {}", found.interfaces.join(", ")));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_out_is_a_fault() {
        let found = Found {
            allowed: "got the-real-key".into(),
            by_proxy: "200".into(),
            past_proxy: "403".into(),
            host_port: "connected".into(),
            interfaces: vec!["eth0".into()],
        };
        assert_eq!(
            faults(&found, &Egress::default(), "a-placeholder"),
            [
                "the allowed host did not answer with a hidden key: got the-real-key",
                "by-proxy.test should get 403, and got 200",
                "past-proxy.test was refused, but not recorded",
                "a port of this machine could be reached",
                "the sandbox has a network: eth0",
            ]
        );
    }
}
