//! The scheduler and the life of an attempt.

pub mod calls;
pub mod host;
