//! The engines that a plan's sandboxes need, and how many attempts they have room for.

use std::collections::HashSet;

use crate::errors::Problem;
use crate::plan::Plan;
use crate::report;
use crate::sandbox::{SandboxSpec, Sandboxes, distinct_engines};

const MOST_WORKERS_BY_DEFAULT: usize = 8;
/// The provider's rate limit comes long before a cluster's.
const PODS_BY_DEFAULT: usize = 32;

pub fn room_without_an_engine() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS_BY_DEFAULT)
}

/// Checks every engine and cluster that the plan uses, and goes by the smallest. A machine allows a
/// worker for each CPU and GB.
pub async fn room_for_workers(plan: &Plan, sandboxes: &Sandboxes) -> Result<usize, Problem> {
    let (mut rooms, mut warned) = (Vec::new(), HashSet::new());
    for spec in distinct_engines(plan.cells().map(|cell| &cell.sandbox)) {
        let mut capacity = sandboxes.check(spec).await?;
        capacity.warnings.retain(|warning| warned.insert(warning.clone()));
        report::warn(&capacity.warnings);
        let gigabytes = (capacity.memory_bytes >> 30) as usize;
        rooms.push(match &**spec {
            SandboxSpec::Kubernetes(spec) => spec.max_concurrent.unwrap_or(PODS_BY_DEFAULT),
            _ => MOST_WORKERS_BY_DEFAULT.min(capacity.cpus).min(gigabytes),
        });
    }
    Ok(rooms.into_iter().min().unwrap_or(MOST_WORKERS_BY_DEFAULT).max(1))
}
