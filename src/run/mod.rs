//! The scheduler and the life of an attempt.
