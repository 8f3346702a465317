//! What is printed before and during a run: its plan and its progress.

mod plan_view;
mod progress;
mod reporter;
mod tags;

pub use plan_view::{ImageRow, PlanView, plan_json, plan_text};
pub use reporter::{Event, Reporter};
