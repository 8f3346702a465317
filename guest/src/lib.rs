//! What the host and the guest share: the wire protocol, and the few system calls that both make.

pub mod changes;
pub mod channel;
pub mod folder;
pub mod framing;
#[cfg(target_os = "linux")]
pub mod namespaces;
pub mod protocol;
pub mod roles;
pub mod syscalls;

/// Property tests try the same cases on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
