//! The core of reeval. `docs/architecture.md` describes how the modules fit together.

pub mod addon;
pub mod cli;
pub mod diff;
pub mod digest;
pub mod environment;
pub mod errors;
pub mod gateway;
pub mod harness;
pub mod host_env;
pub mod host_files;
pub mod judging;
pub mod model;
pub mod plan;
pub mod record;
pub mod report;
pub mod run;
pub mod sandbox;
pub mod secrets;
pub mod server;
pub mod shape;
pub mod team;
pub mod units;

/// Property tests try the same cases on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
