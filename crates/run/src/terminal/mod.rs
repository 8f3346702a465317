//! What is printed before and during a run: its plan and its progress.

mod listener;
mod plan_view;
mod progress;
mod reporter;
mod tags;

pub use listener::{Listener, Update};
pub use plan_view::{ImageRow, PlanView, plan_json, plan_text};
pub use reporter::Reporter;
