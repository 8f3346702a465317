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
