//! A `minLift` that even a perfect variant would miss, for want of attempts.

use std::collections::HashMap;
use std::sync::Arc;

use super::planned::{Cell, PlannedEval};
use super::planner::Planner;
use super::site::Site;
use record::highest_lift_bound;

/// Refuses a bound that `runs` attempts at each of the eval's cases cannot reach.
pub fn check(eval: &PlannedEval, runs: u32, site: &Site) {
    let cases = eval.family.as_ref().map_or(1, |family| family.cases);
    let Some(bound) = eval.cells.iter().find_map(|cell| cell.min_lift) else { return };
    let reaches = |runs: usize| highest_lift_bound(cases * runs) >= bound;
    if reaches(runs as usize) {
        return;
    }
    let fix = match (1..=10_000).find(|runs| reaches(*runs)) {
        Some(enough) => format!("Set runs: {enough}, or lower it."),
        None => "Lower it.".into(),
    };
    site.at("compare.minLift").reject(format_args!(
        "{bound} is out of reach: with runs: {runs}, a perfect variant's lower bound is {:.3}. {fix}",
        highest_lift_bound(cases * runs as usize)
    ));
}

/// Takes the bound off the cells that a limit, `--runs` or a filter has left too few attempts.
pub fn waive_out_of_reach(evals: &mut [PlannedEval], planner: &Planner) {
    let pool = |eval: &PlannedEval| eval.family.as_ref().map_or(&eval.id, |it| &it.id).clone();
    let is_bound = |cell: &Cell| cell.min_lift.is_some();
    let mut attempts: HashMap<(String, String), usize> = HashMap::new();
    for eval in evals.iter() {
        for cell in eval.cells.iter().filter(|cell| is_bound(cell)) {
            *attempts.entry((pool(eval), cell.key.clone())).or_default() += cell.runs as usize;
        }
    }
    for eval in evals.iter_mut().filter(|eval| eval.compare.is_some()) {
        let (id, mut is_waived) = (pool(eval), false);
        for cell in eval.cells.iter_mut().filter(|cell| is_bound(cell)) {
            let attempts = attempts[&(id.clone(), cell.key.clone())];
            if let Some(bound) = cell.min_lift.filter(|it| highest_lift_bound(attempts) < *it) {
                Arc::make_mut(cell).min_lift = None;
                is_waived = true;
                planner.warn(format!(
                    "{id}: minLift is not applied, since no variant can reach {bound} with {} a side",
                    base::units::counted(attempts, "attempt")
                ));
            }
        }
        eval.notes.extend(is_waived.then(|| "minLift not applied".into()));
    }
}
