//! The system calls left to an agent that confines its own commands with namespaces.
//!
//! A runtime's default filter cannot be extended, so `syscalls.txt` lists what Docker's allows a
//! process without capabilities.

const FOR_NAMESPACES: [&str; 5] = ["clone", "unshare", "mount", "umount2", "pivot_root"];
const AF_ALG: u32 = 38;
const AF_VSOCK: u32 = 40;
/// Linux, 32-bit, an old `uname`, both, and the query.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x20000, 0x20008, u32::MAX];

/// What a call's first argument must be.
#[derive(Debug, Clone, Copy)]
pub enum Argument {
    Below(u32),
    Is(u32),
    Above(u32),
}

fn ordinary() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("syscalls.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace)
}

/// The calls that may have any arguments.
pub fn allowed() -> impl Iterator<Item = &'static str> {
    ordinary().chain(FOR_NAMESPACES)
}

/// The calls that must match one of their entries.
pub fn narrowed() -> impl Iterator<Item = (&'static str, Argument)> {
    // A vsock reaches the hypervisor from any network namespace.
    let families = [Argument::Below(AF_ALG), Argument::Is(AF_ALG + 1), Argument::Above(AF_VSOCK)];
    let sockets = families.map(|family| ("socket", family));
    sockets.into_iter().chain(PERSONALITIES.map(|value| ("personality", Argument::Is(value))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_leaves_out_what_the_default_refuses_or_narrows() {
        let refused = ["bpf", "io_uring_setup", "keyctl", "setns", "userfaultfd", "socketcall"];
        let narrowed = ["socket", "personality", "clone3"];
        for name in refused.into_iter().chain(narrowed).chain(FOR_NAMESPACES) {
            assert!(ordinary().all(|call| call != name), "{name}");
        }
        assert!(ordinary().any(|call| call == "execve"));
    }
}
