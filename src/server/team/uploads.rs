//! The runs that members upload.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;

use super::{ApiError, Team};
use crate::server::Remote;

pub const TABLES: &str = "";

#[derive(Default)]
pub struct Uploads {}

pub fn routes(_team: &Arc<Team>) -> Router {
    Router::new()
}

pub fn runs(_team: &Team, _project: &str) -> Result<HashMap<String, Remote>, ApiError> {
    Ok(HashMap::new())
}
