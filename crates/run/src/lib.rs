//! The scheduler and the life of an attempt.
//!
//! `scheduler` owns the run and starts attempts. Each try of one is a `live::Live`, which the
//! eval's body drives through `dispatch`. Whatever happens goes to the `journal`, the only place
//! that redacts, records and prints.

mod agenda;
mod attempt;
mod boot;
pub mod calls;
mod clock;
mod commands;
mod contexts;
pub mod dispatch;
mod estimate;
mod header;
mod health;
pub mod host;
pub mod journal;
mod kit;
mod known_names;
mod live;
pub mod output;
mod ports;
mod questions;
mod queue;
mod redaction;
pub mod replay;
mod scheduler;
mod services;
mod shown_diff;
mod signals;
mod snapshot;
mod suspension;
pub mod team;
pub mod terminal;
mod turns;
mod variables;
mod votes;
pub mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

pub use self::agenda::Agenda;
use self::calls::HostCall;
use self::clock::Clock;
pub use self::contexts::{Contexts, planned_evals};
pub use self::estimate::estimate;
pub use self::header::{RunInfo, describe};
use self::host::Host;
use self::journal::Journal;
pub use self::kit::{bare_recipe, recipe};
use self::replay::Replay;
pub use self::scheduler::{Ending, schedule};
pub use self::signals::Signals;
use self::suspension::Suspensions;
use crate::team::lease::Leases;
use agents::model::Meter;
use base::host_env::HostEnv;
use base::secrets::Redactor;
use gateway::Network;
use plan::{Cell, Plan, PlannedEval};
use record::Slot;
use sandbox::Sandboxes;

/// What the attempts of a run have in common.
pub struct Shared {
    pub plan: Arc<Plan>,
    pub agenda: Agenda,
    pub env: HostEnv,
    pub host: Host,
    pub journal: Journal,
    pub redactor: Arc<Redactor>,
    pub network: Arc<Network>,
    pub sandboxes: Arc<Sandboxes>,
    pub meter: Arc<Meter>,
    pub replay: Option<Replay>,
    pub leases: Leases,
    pub concurrency: usize,
    pub asks_questions: bool,
    pub suspensions: Arc<Suspensions>,
    /// Cancelled when running attempts must stop.
    pub interrupted: CancellationToken,
    /// Cancelled when JavaScript is no longer waited for.
    pub abandoned: CancellationToken,
}

impl Shared {
    fn eval(&self, slot: Slot) -> &PlannedEval {
        &self.plan.evals[slot.eval]
    }

    fn cell(&self, slot: Slot) -> &Arc<Cell> {
        &self.eval(slot).cells[slot.cell]
    }

    /// A timeout that does not count the time for which the runner is suspended.
    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let clock = Clock::start(self.suspensions.clone());
        tokio::select! {
            biased;
            done = work => Some(done),
            () = clock.reaches(limit) => None,
        }
    }

    /// `None` once JavaScript has been abandoned.
    async fn ask<T: DeserializeOwned>(&self, call: HostCall) -> Option<Result<T, String>> {
        self.abandoned.run_until_cancelled(self.host.call(call)).await
    }
}
