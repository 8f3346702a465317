//! The system call filter of a pod whose agent makes namespaces. A pod's spec cannot carry one.

use std::collections::BTreeMap;
use std::io;

use crate::syscalls::{Argument, allowed, narrowed};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};
use syscalls::Sysno;

/// Holds for this thread and all that descends from it.
pub fn install() -> io::Result<()> {
    let program = compile().map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn compile() -> Result<BpfProgram, BackendError> {
    // arm64 has its own name for one call, and lacks the oldest.
    let number = |name: &str| name.parse::<Sysno>().ok().map(|call| i64::from(call.id()));
    let numbers = allowed().chain(["fstatat"]).filter_map(number);
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = numbers.map(|call| (call, vec![])).collect();
    for (name, argument) in narrowed() {
        let (op, value) = match argument {
            Argument::Below(value) => (SeccompCmpOp::Lt, value),
            Argument::Is(value) => (SeccompCmpOp::Eq, value),
            Argument::Above(value) => (SeccompCmpOp::Gt, value),
        };
        let first = SeccompCondition::new(0, SeccompCmpArgLen::Dword, op, value.into())?;
        if let Some(call) = number(name) {
            rules.entry(call).or_default().push(SeccompRule::new(vec![first])?);
        }
    }
    // The C library falls back from `clone3` only on this error.
    let refuse = SeccompAction::Errno(libc::ENOSYS as u32);
    let arch = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, arch)?.try_into()
}
