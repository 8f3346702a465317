//! The record of a run: its format, how it is scored, and how it is written and found again.

mod attempt;
mod schema;

pub use attempt::*;
pub use schema::*;

/// One attempt of a plan.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Slot {
    /// An index into the plan's evals.
    pub eval: usize,
    /// An index into that eval's cells.
    pub cell: usize,
    /// From 1.
    pub n: u32,
}
