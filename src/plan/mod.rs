//! The planner: a suite in, a plan or all of its refusals out.

pub mod handback;
pub mod options;
pub mod suite;
pub mod values;

pub use handback::{Question, SdkOptions};
pub use suite::{Handle, Suite};
