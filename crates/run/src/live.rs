//! One try of an attempt, while it runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::calls::Token;
use super::clock::Clock;
use super::journal::Entry;
use super::kit::Kit;
use super::services::Exchanges;
use super::variables::{self, Variables};
use super::{Shared, boot};
use agents::{Agent, AgentOptions};
use base::errors::InfraError;
use base::transcript::TranscriptEvent;
use gateway::{Gateway, GatewayConfig};
use plan::Cell;
use record::{Attempt, AttemptFile, AttemptVerdict, Evidence, Slot};
use sandbox::diff::Diff;
use sandbox::{Process, Sandbox};

/// The SDK names an attempt by its token, with no other context to go by.
static RUNNING: Lazy<Mutex<HashMap<Token, Arc<Live>>>> = Lazy::new(Mutex::default);
static NEXT_TOKEN: AtomicU32 = AtomicU32::new(1);

/// The attempt's record so far.
#[derive(Default)]
pub struct Draft {
    pub attempt: Attempt,
    pub transcript: Vec<TranscriptEvent>,
    /// The latest.
    pub diff: Arc<Diff>,
    pub turn_diffs: Vec<Arc<Diff>>,
    pub setup_log: Vec<u8>,
    pub judge_inputs: Vec<serde_json::Value>,
    pub files: Vec<(AttemptFile, Bytes)>,
    /// A command has run since the last diff.
    pub workspace_touched: bool,
    /// The SHA-256 of each file that the body wrote since the last turn, by its path.
    pub written: std::collections::BTreeMap<String, String>,
}

pub struct Live {
    pub token: Token,
    pub slot: Slot,
    pub run: Arc<Shared>,
    pub cell: Arc<Cell>,
    pub kit: Kit,
    pub clock: Clock,
    pub variables: Variables,
    pub mcp_names: Vec<String>,
    pub gateway: Arc<Gateway>,
    pub agent: Agent,
    pub exchanges: Arc<Exchanges>,
    /// Set as soon as there is a sandbox to destroy.
    pub sandbox: SetOnce<Arc<Sandbox>>,
    /// Set once setup has run and the agent has started.
    pub booted: OnceCell<Result<Arc<Sandbox>, InfraError>>,
    /// Turns take turns.
    pub conversation: tokio::sync::Mutex<()>,
    pub background: Mutex<Vec<Arc<Process>>>,
    /// The body's calls that are under way.
    pub calls: TaskTracker,
    /// Cancelled when those calls must return.
    pub stop: CancellationToken,
    pub draft: Mutex<Draft>,
    evidence: Mutex<Vec<Evidence>>,
}

impl Live {
    /// Nothing is started until the body asks for it. The attempt can be found until it is retired.
    pub fn enter(run: Arc<Shared>, slot: Slot, kit: Kit) -> Result<Arc<Self>, InfraError> {
        let token = NEXT_TOKEN.fetch_add(1, Ordering::Relaxed);
        let cell = run.cell(slot).clone();
        let exchanges = Arc::new(Exchanges::new(&run, slot, token));
        let journal = run.journal.clone();
        let mut config = GatewayConfig {
            policies: (*cell.policies).clone(),
            automatic: [cell.automatic_hosts.clone(), kit.fetched.mcp_hosts()].concat(),
            services: exchanges.targets(&cell.environment.services),
            recording: boot::recording(&cell),
            log: Some(Arc::new(move |request| {
                journal.send(Entry::Request(slot, Box::new(request)))
            })),
            ..GatewayConfig::default()
        };
        let variables = Variables::resolve(&cell, &run.env, &mut config.secrets);
        let mut mcp = variables::mcp_servers(&cell, &run.env, &mut config.secrets);
        mcp.extend(kit.fetched.mcp_servers());
        let mcp_names = mcp.keys().cloned().collect();
        let options = AgentOptions {
            origin: serde_json::json!([cell.sandbox, cell.environment.digest, cell.vars])
                .to_string(),
            permissions: cell.permissions.clone(),
            web_tools: cell.web_tools,
            max_tokens: cell.max_tokens,
            mcp,
            plugins: kit.fetched.plugins(),
            skills: kit.fetched.skills(),
            meter: Some(run.meter.clone()),
            replay: match &run.replay {
                Some(replay) if !cell.harness.is_fake() => Some(replay.tape(slot, &run.redactor)?),
                _ => None,
            },
            lease: run.leases.of(&cell.harness),
        };
        // The planner has seen all of this but what was fetched.
        if let Some(refusal) = cell.harness.refusals(&options).into_iter().next() {
            return Err(InfraError::permanent(refusal));
        }
        let agent = Agent::new(cell.harness.clone(), options, &run.env, &mut config)?;
        let evidence = Vec::from_iter(cell.harness.is_fake().then_some(Evidence::FakeAgent));
        let live = Arc::new(Self {
            token,
            slot,
            gateway: Gateway::new(run.network.clone(), config),
            clock: Clock::start(run.suspensions.clone()),
            run,
            cell,
            kit,
            variables,
            mcp_names,
            agent,
            exchanges,
            sandbox: SetOnce::new(),
            booted: OnceCell::new(),
            conversation: tokio::sync::Mutex::default(),
            background: Mutex::default(),
            calls: TaskTracker::new(),
            stop: CancellationToken::new(),
            draft: Mutex::default(),
            evidence: Mutex::new(evidence),
        });
        RUNNING.lock().insert(token, live.clone());
        Ok(live)
    }

    pub fn find(token: Token) -> Option<Arc<Self>> {
        RUNNING.lock().get(&token).cloned()
    }

    pub fn all() -> Vec<Arc<Self>> {
        RUNNING.lock().values().cloned().collect()
    }

    pub fn retire(&self) {
        RUNNING.lock().remove(&self.token);
    }

    pub fn witness(&self, evidence: Evidence) {
        self.evidence.lock().push(evidence);
    }

    /// Ends the attempt whatever its body does. A reason that comes after its end is of no account.
    pub fn halt(&self, reason: Evidence) {
        let mut evidence = self.evidence.lock();
        if !self.stop.is_cancelled() {
            evidence.push(reason);
            self.stop.cancel();
        }
    }

    /// For a fault that may have been under way for a while, and so may explain a timeout.
    pub fn halt_for_outage(&self, error: InfraError) {
        self.halt(Evidence::Broke(error.clone()));
        self.witness(Evidence::HadBroken(error));
    }

    /// As the evidence stands.
    pub fn verdict(&self) -> AttemptVerdict {
        record::verdict(&self.evidence.lock())
    }

    pub fn step(&self, text: String) {
        self.run.journal.send(Entry::Step(self.slot, text));
    }

    pub fn doing(&self, text: impl Into<String>) {
        self.run.journal.send(Entry::Doing(self.slot, text.into()));
    }

    pub fn detail(&self, phase: &'static str, text: String) {
        self.run.journal.send(Entry::Detail(Some(self.slot), phase, text));
    }

    pub fn payload(&self, phase: &'static str, text: &str) {
        // Far more than is shown, so that a secret at the cut is still whole when it is masked.
        let text = &text[..text.floor_char_boundary(32 << 10)];
        if !text.is_empty() {
            self.run.journal.send(Entry::Payload(self.slot, phase, text.to_owned()));
        }
    }
}
