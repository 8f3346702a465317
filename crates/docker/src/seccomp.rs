//! The engine's form of the filter for an agent that confines its own commands with namespaces.

use reeval_guest::syscalls::{self, Argument};
use serde_json::{Value, json};

const ENOSYS: u32 = 38;

pub fn nested_sandbox_profile() -> Value {
    let names: Vec<&str> = syscalls::allowed().collect();
    let mut rules = vec![
        json!({ "names": names, "action": "SCMP_ACT_ALLOW" }),
        // The C library falls back to `clone` only on this error.
        json!({ "names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS }),
    ];
    rules.extend(syscalls::narrowed().map(|(name, argument)| {
        let (op, value) = match argument {
            Argument::Below(value) => ("SCMP_CMP_LT", value),
            Argument::Is(value) => ("SCMP_CMP_EQ", value),
            Argument::Above(value) => ("SCMP_CMP_GT", value),
        };
        let first_argument = json!({ "index": 0, "op": op, "value": value });
        json!({ "names": [name], "action": "SCMP_ACT_ALLOW", "args": [first_argument] })
    }));
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules })
}
