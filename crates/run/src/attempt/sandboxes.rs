//! An attempt's sandboxes, by name. Each starts, with the cell's environment, when first needed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;

use super::Context;
use super::commands::kept_of;
use crate::inputs::has_cached_setup;
use base::errors::InfraError;
use base::units;
use gateway::{Policy, Recording};
use plan::{Cell, SetupStep};
use sandbox::{Command, Egress, Sandbox, StartOptions, last_lines};

/// The agent's.
pub const MAIN: &str = "main";

pub fn recording(cell: &Cell) -> Recording {
    match cell.sandbox.capabilities().egress {
        Egress::Unobserved { .. } => Recording::None,
        _ if keeps_network(cell) => Recording::Partial,
        _ => Recording::Full,
    }
}

fn keeps_network(cell: &Cell) -> bool {
    match cell.sandbox.capabilities().egress {
        Egress::Enforced => matches!(cell.policies.agent, Policy::AllowAll),
        _ => !cell.policies.is_restricted(),
    }
}

type Ready = Result<Arc<Sandbox>, InfraError>;

#[derive(Default)]
pub struct NamedSandboxes {
    ready: Mutex<HashMap<String, Arc<OnceCell<Ready>>>>,
    /// Each is here as soon as there is something to destroy.
    started: watch::Sender<Vec<(String, Arc<Sandbox>)>>,
}

impl NamedSandboxes {
    /// Concurrent calls share one start, which ends with `last_step`. The timeout does not count it.
    pub async fn ready<F: Future<Output = Result<(), InfraError>>>(
        &self,
        cx: &Context,
        name: &str,
        last_step: impl FnOnce(Arc<Sandbox>) -> F,
    ) -> Ready {
        let start = || async {
            let sandbox = self.start(cx, name).await?;
            last_step(sandbox.clone()).await.map(|()| sandbox)
        };
        let timed = || async {
            let (_paused, began) = (cx.clock.pause(), Instant::now());
            // Unboxed, it would be part of every call's future, and overflow the stack.
            let ready = Box::pin(start()).await;
            let took = began.elapsed();
            cx.results.lock().attempt.timings.setup_ms += units::millis(took);
            ready.inspect(|_| cx.log.step(format!("sandbox ready {}", units::duration(took))))
        };
        let ready = self.ready.lock().entry(name.to_owned()).or_default().clone();
        ready.get_or_init(timed).await.clone()
    }

    /// `None` unless it has started.
    pub fn get(&self, name: &str) -> Option<Arc<Sandbox>> {
        self.started.borrow().iter().find(|(own, _)| own == name).map(|(_, it)| it.clone())
    }

    pub fn started(&self) -> Vec<Arc<Sandbox>> {
        self.started.borrow().iter().map(|(_, sandbox)| sandbox.clone()).collect()
    }

    /// Runs `watch` on each sandbox from its start, and gives the first result.
    pub async fn watch_each<F: Future>(&self, watch: impl Fn(Arc<Sandbox>) -> F) -> F::Output {
        let (mut starts, mut watching) = (self.started.subscribe(), FuturesUnordered::new());
        loop {
            let known = watching.len();
            watching.extend(self.started().into_iter().skip(known).map(&watch));
            tokio::select! {
                Some(result) = watching.next() => return result,
                _ = starts.changed() => {}
            }
        }
    }

    async fn start(&self, cx: &Context, name: &str) -> Result<Arc<Sandbox>, InfraError> {
        let Context { run, cell, inputs, .. } = cx;
        cx.log.doing("starting the sandbox");
        let options = StartOptions {
            keep_network: keeps_network(cell),
            hidden: run.plan.env_files.clone(),
            nested_sandbox: cell.harness.needs_nested_sandbox(&cell.permissions),
            // A provider's outage can double the timeout.
            longest: cell.timeout * 2
                + cell.environment.setup.iter().map(|step| step.timeout).sum::<Duration>(),
        };
        let sandbox =
            Arc::new(run.sandboxes.start(&inputs.prepared, options, cx.gateway.clone()).await?);
        self.started.send_modify(|started| started.push((name.to_owned(), sandbox.clone())));
        cx.log.detail(
            "container",
            format!("{} started · egress {}", cell.sandbox.id(), cell.policies),
        );
        let names = &cx.variables.names;
        for (phase, names) in [("env", &names.vars), ("broker", &names.brokered)] {
            if !names.is_empty() {
                cx.log.detail(phase, names.join(", "));
            }
        }

        inputs.fetched.place(&cell.harness.layout(), &sandbox, !has_cached_setup(cell)).await?;
        for step in cell.environment.setup.iter().filter(|step| !step.cache) {
            set_up(cx, &sandbox, step).await?;
        }
        sandbox.snapshot(inputs.fetched.project_paths()).await?;
        Ok(sandbox)
    }
}

async fn set_up(cx: &Context, sandbox: &Sandbox, step: &SetupStep) -> Result<(), InfraError> {
    cx.log.doing(format!("setup: {}", step.run));
    cx.results.lock().setup_log.extend(format!("$ {}\n", step.run).bytes());
    let command = Command {
        env: cx.variables.for_setup(sandbox.base_env()),
        cwd: step.cwd.clone(),
        timeout: Some(step.timeout),
        ..Command::shell(&step.run)
    };
    let output = sandbox.exec(command).await?;
    let printed = kept_of(cx, &output).concat();
    cx.results.lock().setup_log.extend(&printed);
    cx.log.detail("env", format!("setup $ {}  exit {}", step.run, output.exit_code));
    let Some(why) = output.failure(step.timeout) else { return Ok(()) };
    let message = format!("the setup step `{}` {why}\n{}", step.run, last_lines(&printed));
    Err(InfraError::permanent(message.trim_end()))
}
