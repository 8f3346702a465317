//! The team server: the studio of several projects, their uploads, and leases on the team's keys.
//!
//! No route decides who may ask. Every request passes `authentication` before it is routed.

mod anonymous;
mod authentication;
mod clock;
mod credentials;
mod database;
mod error;
mod folder;
pub mod keys;
pub mod leases;
mod listener;
mod projects;
mod revocation;
mod sessions;
mod sign_in;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod tls;
mod uploads;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use tokio_util::sync::CancellationToken;

use base::host_env::HostEnv;
pub use clock::Clock;
pub use credentials::{Credential, Vault};
pub use database::Database;
pub(crate) use error::ApiError;
pub use folder::Folder;
use gateway::GatewayConfig;
use gateway::lease::TeamKey;
pub use keys::Member;
pub use listener::serve;
pub use projects::Project;
use record::Store;
pub(crate) use revocation::Validity;
pub use tls::acceptor;

pub struct Team {
    pub db: Database,
    pub clock: Clock,
    pub vault: Vault,
    /// The variables that the server was started with.
    pub env: HostEnv,
    pub uploads: uploads::Uploads,
    /// Cancelled when the server is asked to stop.
    pub stopping: CancellationToken,
    folder: Folder,
    key_gateway: KeyGateway,
}

/// Given a key, a kind of agent, the key's value and its placeholder: a gateway that gives the value
/// only to the calls that such an agent needs. `None` if it has no use for the key.
pub type KeyGateway = fn(&TeamKey, &str, &str, &str) -> Option<GatewayConfig>;

impl Team {
    pub fn new(
        folder: Folder,
        db: Database,
        vault: Vault,
        env: HostEnv,
        key_gateway: KeyGateway,
    ) -> Arc<Self> {
        let (clock, uploads, stopping) = Default::default();
        Arc::new(Self { db, clock, vault, env, uploads, stopping, folder, key_gateway })
    }

    /// A project's runs. Its folder need not exist yet.
    pub fn store(&self, project: &str) -> Result<Store, ApiError> {
        projects::check_name(project)?;
        Ok(Store::new(self.folder.projects().join(project)))
    }

    /// Runs work on the database or on files, away from the threads that serve connections.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let team = self.clone();
        tokio::task::spawn_blocking(move || work(&team)).await.map_err(ApiError::internal)?
    }
}

/// How this server is reached.
pub struct Address {
    pub tls: bool,
    pub port: u16,
}

/// `page` is the folder of the studio's built page.
pub fn router(team: &Arc<Team>, page: PathBuf, address: Address) -> Router {
    authentication::around(routes(team, page), team, address)
}

fn routes(team: &Arc<Team>, page: PathBuf) -> Router {
    projects::routes(team, page).merge(uploads::routes(team)).merge(leases::routes(team))
}
