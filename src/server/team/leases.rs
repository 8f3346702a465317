//! Leases on the team's credentials.

use std::sync::Arc;

use axum::Router;

use super::Team;

pub const TABLES: &str = "";

pub fn routes(_team: &Arc<Team>) -> Router {
    Router::new()
}

pub fn usual_hosts(_name: &str) -> Vec<String> {
    Vec::new()
}
