//! The engines that a plan's sandboxes need, and how many attempts they have room for.

use std::collections::HashSet;

use base::errors::Problem;
use plan::Plan;
use record::report;
use sandbox::{Capacity, Sandboxes, distinct_backends};

pub fn room_without_an_engine() -> usize {
    Capacity::of_host().workers.max(1)
}

/// Checks every engine and cluster that the plan uses, and goes by the smallest.
pub async fn room_for_workers(plan: &Plan, sandboxes: &Sandboxes) -> Result<usize, Problem> {
    let (mut rooms, mut warned) = (Vec::new(), HashSet::new());
    for spec in distinct_backends(plan.cells().map(|cell| &cell.sandbox)) {
        let mut capacity = sandboxes.check(spec).await?;
        capacity.warnings.retain(|warning| warned.insert(warning.clone()));
        report::warn(&capacity.warnings);
        rooms.push(capacity.workers);
    }
    let room = rooms.into_iter().min().unwrap_or_else(room_without_an_engine).max(1);
    #[cfg(unix)]
    check_open_files(plan.concurrency.unwrap_or(room).min(plan.attempts()) as u64)?;
    Ok(room)
}

/// A gateway that ran out of descriptors would fail an agent's requests, and the agent be blamed.
#[cfg(unix)]
fn check_open_files(workers: u64) -> Result<(), Problem> {
    use rustix::process::{Resource, getrlimit};
    const FOR_THE_RUN: u64 = 64;
    const FOR_AN_ATTEMPT: u64 = 8;

    let needed = FOR_THE_RUN + FOR_AN_ATTEMPT * workers;
    // Node has already raised its limit as far as it may.
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed => Err(Problem::new(format!(
            "a concurrency of {workers} needs about {needed} open files, and the limit is {limit}. \
             Raise the hard limit (`ulimit -Hn`), or pass --concurrency {}.",
            (limit.saturating_sub(FOR_THE_RUN) / FOR_AN_ATTEMPT).max(1)
        ))),
        _ => Ok(()),
    }
}
