//! Short names for an eval's cells, made of what sets each apart.

use crate::{Eval, Role};

/// A label for each cell, from its harness id, environment and whether it is a compare's control.
/// It is empty if nothing varies.
pub fn labels(cells: &[(&str, &str, bool)]) -> Vec<String> {
    let many_harnesses = cells.iter().any(|cell| cell.0 != cells[0].0);
    let many_environments = cells.iter().any(|cell| cell.1 != cells[0].1);
    let label = |&(harness, environment, is_control): &(&str, &str, bool)| {
        let arm = if is_control { "control" } else { environment };
        let parts = [many_harnesses.then_some(harness), many_environments.then_some(arm)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    };
    cells.iter().map(label).collect()
}

pub fn cell_labels(eval: &Eval) -> Vec<String> {
    let cells = eval.cells.iter().map(|cell| {
        (&*cell.harness, &*cell.environment, eval.compare.is_some() && cell.role == Role::Control)
    });
    labels(&cells.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_says_only_what_varies() {
        assert_eq!(labels(&[("a", "-", false)]), [""]);
        assert_eq!(labels(&[("a", "-", false), ("b", "-", false)]), ["a", "b"]);
        assert_eq!(labels(&[("a", "x", true), ("a", "y", false)]), ["control", "y"]);
        assert_eq!(labels(&[("a", "x", true), ("b", "y", false)]), ["a · control", "b · y"]);
    }
}
