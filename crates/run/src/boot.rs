//! Brings up an attempt's sandbox, its environment and its agent, on first use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::kit::has_cached_setup;
use super::live::Live;
use base::egress::Phase;
use base::errors::InfraError;
use base::units;
use gateway::{Policy, Recording};
use plan::{Cell, SetupStep};
use sandbox::{Command, Egress, Sandbox, StartOptions, last_lines};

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

impl Live {
    /// Concurrent calls share one start, which the attempt's timeout does not count.
    pub async fn ready(&self) -> Result<Arc<Sandbox>, InfraError> {
        let boot = async || {
            let (_paused, began) = (self.clock.pause(), Instant::now());
            let booted = Box::pin(self.boot()).await;
            self.draft.lock().attempt.timings.setup_ms = units::millis(began.elapsed());
            booted.inspect(|_| {
                self.step(format!("sandbox ready {}", units::duration(began.elapsed())))
            })
        };
        self.booted.get_or_init(boot).await.clone()
    }

    async fn boot(&self) -> Result<Arc<Sandbox>, InfraError> {
        let Self { run, cell, kit, .. } = self;
        self.doing("starting the sandbox");
        let options = StartOptions {
            keep_network: keeps_network(cell),
            hidden: run.plan.env_files.clone(),
            nested_sandbox: cell.harness.needs_nested_sandbox(&cell.permissions),
            // A provider's outage can double the timeout.
            longest: cell.timeout * 2
                + cell.environment.setup.iter().map(|step| step.timeout).sum::<Duration>(),
        };
        let sandbox =
            Arc::new(run.sandboxes.start(&kit.prepared, options, self.gateway.clone()).await?);
        let _ = self.sandbox.set(sandbox.clone());
        self.detail(
            "container",
            format!("{} started · egress {}", cell.sandbox.id(), cell.policies),
        );
        let names = &self.variables.names;
        for (phase, names) in [("env", &names.vars), ("broker", &names.brokered)] {
            if !names.is_empty() {
                self.detail(phase, names.join(", "));
            }
        }

        kit.fetched.place(&cell.harness.layout(), &sandbox, !has_cached_setup(cell)).await?;
        for step in cell.environment.setup.iter().filter(|step| !step.cache) {
            self.set_up(&sandbox, step).await?;
        }
        sandbox.snapshot(kit.fetched.project_paths()).await?;
        self.gateway.set_phase(Phase::Agent);

        self.doing("starting the agent");
        let env = self.variables.for_agent(sandbox.base_env());
        self.agent.start(sandbox.clone(), &self.gateway, env).await?;
        self.detail("harness", format!("{} ready", cell.harness.id()));
        Ok(sandbox)
    }

    async fn set_up(&self, sandbox: &Sandbox, step: &SetupStep) -> Result<(), InfraError> {
        self.doing(format!("setup: {}", step.run));
        self.draft.lock().setup_log.extend(format!("$ {}\n", step.run).bytes());
        let command = Command {
            env: self.variables.for_setup(sandbox.base_env()),
            cwd: step.cwd.clone(),
            timeout: Some(step.timeout),
            ..Command::shell(&step.run)
        };
        let output = sandbox.exec(command).await?;
        let printed = self.kept_of(&output).concat();
        self.draft.lock().setup_log.extend(&printed);
        self.detail("env", format!("setup $ {}  exit {}", step.run, output.exit_code));
        let Some(why) = output.failure(step.timeout) else { return Ok(()) };
        let message = format!("the setup step `{}` {why}\n{}", step.run, last_lines(&printed));
        Err(InfraError::permanent(message.trim_end()))
    }
}
