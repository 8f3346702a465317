//! The model's side of an attempt: who serves it, what it costs, and the stand-ins for it.

mod meter;
mod provider;
mod router;
mod script;
mod tape;
mod usage;

pub use meter::{Meter, OverLimit, Price, Prices};
pub use provider::{Provider, Wire, providers};
pub use router::{Router, RouterKind};
pub use script::{Script, Step, check_paths};
pub use tape::Tape;
pub use usage::Usage;
