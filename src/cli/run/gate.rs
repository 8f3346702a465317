//! Finds what `run` and `merge` compare with, in the history and on the team server.

use crate::cli::Failure;
use base::errors::InfraError;
use base::host_env::HostEnv;
use record::{GateOptions, Gating, Store};
use run::team::{Head, RemoteProject};
use run::{output, team};

pub struct Gate {
    pub options: GateOptions,
    pub store: Store,
    pub team: Option<RemoteProject>,
    pub env: HostEnv,
}

impl Gate {
    /// A server that is away is no failure, since the run is still worth saving.
    pub async fn prepare(&self, head: &Head) -> Result<Gating, Failure> {
        let Self { options, env, .. } = self;
        let mut store = self.store.clone();
        if let Some(project) = &self.team {
            store = match team::with_baselines(store, project, options, head, env).await {
                Ok(store) => store,
                Err(error) => {
                    let why = format!("can't get the baseline from the team server: {error}.");
                    return match error.is_transient() {
                        true => Ok(self.lacking(&why)),
                        false => Err(InfraError::permanent(why).into()),
                    };
                }
            };
        }
        Ok(Gating::prepare(options, &store, head.commit(), env).await?)
    }

    /// Once the attempts have run, nothing may keep them from being saved.
    pub async fn prepare_again(&self, head: &Head) -> Gating {
        self.prepare(head).await.unwrap_or_else(|failure| {
            self.lacking(&failure.problems.iter().map(ToString::to_string).collect::<String>())
        })
    }

    fn lacking(&self, why: &str) -> Gating {
        Gating::lacking(&self.options, output::redactor().text(why).into_owned())
    }
}
