//! How long a plan will take, going by earlier runs.

use std::time::Duration;

use plan::{Cell, Plan};
use record::Durations;

/// With one attempt at a time. Blocks.
pub fn estimate(plan: &Plan) -> Duration {
    let known = Durations::read(&plan.store());
    let cells = plan.evals.iter().flat_map(|eval| eval.cells.iter().map(move |cell| (eval, cell)));
    let millis = cells.map(|(eval, cell)| {
        let one = known.typical(cell.harness.id(), &eval.id).unwrap_or_else(|| first_guess(cell));
        one * f64::from(cell.runs)
    });
    Duration::from_millis(millis.sum::<f64>() as u64)
}

fn first_guess(cell: &Cell) -> f64 {
    let in_container = cell.sandbox.capabilities().has_image();
    match cell.harness.is_fake() {
        true if !in_container => 1e3,
        true => 30e3,
        false if cell.harness.is_scripted() => 30e3,
        false => 180e3,
    }
}
