//! Everything that people read: the plan, a run's progress, and its results.
//!
//! Results are drawn from the record alone, so `run`, `show` and `summary.md` agree.

mod arms;
mod attempt;
mod blocks;
mod comparison;
mod egress;
mod ending;
mod failures;
mod github;
mod json;
mod junit;
mod markdown;
mod options;
mod page;
mod plan;
mod progress;
mod reporter;
mod results;
mod streams;
mod strips;
mod tags;
mod words;

pub use arms::Effect;
pub use attempt::attempts_in_full;
pub use comparison::{comparison_markdown, comparison_text};
pub use egress::{Suggestion, Traffic};
pub use ending::Ending;
pub use junit::write_junit;
pub use markdown::markdown;
pub use options::{OutputOptions, has_color};
pub use page::{Line, Page, Tone, printable};
pub use plan::{ImageRow, PlanView, plan_json, plan_text};
pub use reporter::{Event, Reporter};
pub use results::overview;
pub use streams::{warn, write_err, write_out};
pub use strips::Strips;
pub use tags::cell_labels;
pub use words::Verdict;
