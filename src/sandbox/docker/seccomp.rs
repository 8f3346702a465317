//! The system call filter for an agent that confines its own commands with namespaces.
//!
//! An engine takes a whole profile or none, so its default cannot be extended. `syscalls.txt`
//! lists what Docker's default allows a process without capabilities.

use serde_json::{Value, json};

const FOR_NAMESPACES: [&str; 5] = ["clone", "unshare", "mount", "umount2", "pivot_root"];
const ENOSYS: u32 = 38;
const AF_ALG: u32 = 38;
const AF_VSOCK: u32 = 40;
/// Linux, 32-bit, an old `uname`, both, and the query.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x20000, 0x20008, u32::MAX];

fn ordinary_calls() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("syscalls.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace)
}

pub fn nested_sandbox_profile() -> Value {
    let allow_if = |name: &str, op: &str, value: u32| {
        let first_argument = json!({ "index": 0, "op": op, "value": value });
        json!({ "names": [name], "action": "SCMP_ACT_ALLOW", "args": [first_argument] })
    };
    let names: Vec<&str> = ordinary_calls().chain(FOR_NAMESPACES).collect();
    let mut rules = vec![
        json!({ "names": names, "action": "SCMP_ACT_ALLOW" }),
        // The C library falls back to `clone` only on this error.
        json!({ "names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS }),
        // A vsock reaches the hypervisor from any network namespace.
        allow_if("socket", "SCMP_CMP_LT", AF_ALG),
        allow_if("socket", "SCMP_CMP_EQ", AF_ALG + 1),
        allow_if("socket", "SCMP_CMP_GT", AF_VSOCK),
    ];
    rules.extend(PERSONALITIES.map(|value| allow_if("personality", "SCMP_CMP_EQ", value)));
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_leaves_out_what_the_default_refuses_or_narrows() {
        let refused = ["bpf", "io_uring_setup", "keyctl", "setns", "userfaultfd", "socketcall"];
        let narrowed = ["socket", "personality", "clone3"];
        for name in refused.into_iter().chain(narrowed).chain(FOR_NAMESPACES) {
            assert!(ordinary_calls().all(|call| call != name), "{name}");
        }
        assert!(ordinary_calls().any(|call| call == "execve"));
    }
}
