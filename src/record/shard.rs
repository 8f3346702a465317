//! A share of a plan's attempts, for one job of a CI matrix.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::Slot;
use crate::plan::Plan;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, TS)]
#[ts(export_to = "run.ts")]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub of: u32,
}

impl Shard {
    /// Deals the attempts out in the plan's order, so shares are even and the same on any machine.
    /// A compare's arms stay together, as do the attempts of a `bestOf`.
    pub fn slots(self, plan: &Plan) -> HashSet<Slot> {
        let (mut hands, mut slots) = (HashMap::new(), HashSet::new());
        for (eval, planned) in plan.evals.iter().enumerate() {
            for (cell, arm) in planned.cells.iter().enumerate() {
                for n in 1..=arm.runs {
                    let together = (eval, arm.control.as_ref().unwrap_or(&arm.key));
                    let next = hands.len() as u32;
                    let hand = hands.entry((together, (!arm.best_of).then_some(n))).or_insert(next);
                    if *hand % self.of + 1 == self.index {
                        slots.insert(Slot { eval, cell, n });
                    }
                }
            }
        }
        slots
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(index, of): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, of: of.trim().parse().ok()? })
        };
        (text.split_once('/').and_then(read))
            .filter(|shard| (1..=shard.of).contains(&shard.index))
            .ok_or("write it as 2/3, with the first number from 1 to the second")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_one_of_its_count() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, of: 3 }));
        for text in ["0/3", "4/3", "1/0", "3", "a/b", "-1/2", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
