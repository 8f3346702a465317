//! The record of a run: its format, how it is scored, and how it is written and found again.

mod attempt;
mod clip;
mod compare;
mod debug;
mod estimate;
mod families;
mod header;
mod history;
mod iso;
mod journal;
mod origin;
mod paths;
mod recorder;
mod remarks;
mod schema;
mod score;
mod stats;
mod store;
#[cfg(test)]
pub mod testing;

pub use attempt::*;
pub use clip::clip;
pub use compare::FEWEST_FOR_EFFECT;
pub use estimate::estimate;
pub use origin::Origin;
pub use paths::SUMMARY;
pub use recorder::{Recorder, RunInfo, Saved};
pub use remarks::{Remark, remarks};
pub use schema::*;
pub use store::{Listed, Store, Stored};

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
