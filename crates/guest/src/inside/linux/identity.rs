//! Who commands run as, and what the guest keeps for itself.

use std::io;

use crate::protocol::{AGENT_ID, Container, Reply};
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::inside::{Cannot, system_files};

/// What a package manager needs of root.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID);

/// Where cgroup v2 and v1 count the processes that were killed for memory.
const MEMORY_EVENTS: [&str; 2] =
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

/// The default changes nothing, for a guest that is an ordinary process of the user's.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    /// The user and group to become, in a container.
    id: Option<u32>,
    capabilities: Option<CapabilitySet>,
}

#[derive(Clone, Copy, Default)]
pub struct Identities {
    agent: Identity,
    root: Identity,
    /// The capabilities that the guest keeps once it has booted.
    guest: Option<CapabilitySet>,
}

impl Identities {
    pub fn in_container(container: &Container) -> Reply<Self> {
        let held = thread::capabilities(None).cannot("read the guest's capabilities")?.permitted;
        let mut granted = if container.root { ROOT_CAPABILITIES } else { CapabilitySet::empty() };
        for name in &container.capabilities {
            let upper = name.to_ascii_uppercase();
            granted |= match upper.strip_prefix("CAP_").unwrap_or(&upper) {
                "ALL" => held,
                bare => CapabilitySet::from_name(bare)
                    .filter(|capability| held.contains(*capability))
                    .ok_or_else(|| format!("the engine did not grant the capability {name}"))?,
            };
        }
        thread::set_thread_groups(&[]).cannot("act as root in the container")?;
        let guest = held.difference(CapabilitySet::NET_ADMIN) | granted;
        let id = if container.root { 0 } else { AGENT_ID };
        Ok(Self {
            agent: Identity { id: Some(id), capabilities: Some(granted) },
            root: Identity { id: Some(0), capabilities: Some(guest) },
            guest: Some(guest),
        })
    }

    /// The guest shares the agent's user, and keeps only the right to listen on 80 and 443.
    pub(super) fn in_namespaces() -> Self {
        let agent = Identity { id: None, capabilities: Some(CapabilitySet::empty()) };
        Self { agent, root: agent, guest: Some(CapabilitySet::NET_BIND_SERVICE) }
    }

    pub fn choose(&self, root: bool) -> Identity {
        if root { self.root } else { self.agent }
    }

    /// Ends the boot, before the first thread starts. From here on the guest inherits every orphan,
    /// and not even a process of its own user can read its memory or reopen its descriptors.
    pub fn seal(&self) -> io::Result<()> {
        if let Some(kept) = self.guest {
            let inheritable = CapabilitySet::empty();
            thread::set_capabilities(
                None,
                CapabilitySets { effective: kept, permitted: kept, inheritable },
            )?;
            thread::set_no_new_privs(true)?;
        }
        // PID 1 inherits them anyway, and QEMU's emulation of another processor refuses the call.
        if !getpid().is_init() {
            set_child_subreaper(Some(getpid()))?;
        }
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    /// Only a container has a memory limit, and a count, of its own.
    pub fn oom_kills(&self) -> u64 {
        let count_in = |file| {
            let events = system_files::read(file);
            events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        };
        self.agent.id.and_then(|_| MEMORY_EVENTS.iter().find_map(count_in)).unwrap_or(0)
    }
}

impl Identity {
    /// For a forked child, just before `exec`. It does not allocate.
    pub fn assume(self) -> io::Result<()> {
        if let Some(id) = self.id {
            offer_to_oom_killer();
            thread::set_keep_capabilities(true)?;
            let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
        }
        // With no new privileges, not even root's `exec` brings back what is dropped here.
        if let Some(set) = self.capabilities {
            let ambient = if self.id == Some(0) { CapabilitySet::empty() } else { set };
            thread::set_capabilities(
                None,
                CapabilitySets { effective: set, permitted: set, inheritable: ambient },
            )?;
            for (_, capability) in ambient.iter_names() {
                thread::configure_capability_in_ambient_set(capability, true)?;
            }
        }
        Ok(())
    }

    /// Runs `work` with this user's rights over files, on this thread alone.
    pub fn with_files<T>(self, work: impl FnOnce() -> T) -> T {
        let Some(id) = self.id else { return work() };
        set_file_user(id);
        let outcome = work();
        set_file_user(0);
        outcome
    }
}

/// Leaving uid 0 also suspends the capabilities that override permissions.
fn set_file_user(id: u32) {
    // SAFETY: both take a number and touch no memory.
    unsafe {
        libc::setfsgid(id);
        libc::setfsuid(id);
    }
}

/// When memory runs out, a command must go before the guest does.
fn offer_to_oom_killer() {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty());
    let _ = file.and_then(|file| rustix::io::write(file, b"1000"));
}
