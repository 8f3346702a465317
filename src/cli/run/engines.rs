//! The engines that a plan's sandboxes need, and how many attempts they have room for.

use std::collections::HashSet;

use crate::errors::Problem;
use crate::plan::Plan;
use crate::report;
use crate::sandbox::Sandboxes;

const MOST_WORKERS_BY_DEFAULT: usize = 8;

pub fn room_without_an_engine() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS_BY_DEFAULT)
}

/// Checks every engine that the plan uses. The smallest allows a worker for each CPU and GB.
pub async fn room_for_workers(plan: &Plan, sandboxes: &Sandboxes) -> Result<usize, Problem> {
    let (mut room, mut checked) = (MOST_WORKERS_BY_DEFAULT, HashSet::new());
    for cell in plan.cells() {
        if checked.insert(cell.sandbox.engine()) {
            let capacity = sandboxes.check(&cell.sandbox).await?;
            report::warn(&capacity.warnings);
            room = room.min(capacity.cpus).min((capacity.memory_bytes >> 30) as usize);
        }
    }
    Ok(room.max(1))
}
