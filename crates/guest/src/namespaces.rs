//! Entering Linux namespaces without privilege: for real in the guest, as a trial on the host.

use std::ffi::CStr;
use std::fmt;
use std::io::{self, Read};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::path::Arg;
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};

use crate::protocol::AGENT_ID;

/// The user's ids, as the new user namespace will know them.
pub struct Mapping {
    uid: String,
    gid: String,
}

impl Mapping {
    /// Each id stays itself but for root's. Programs that see uid 0 expect its powers: agents
    /// refuse to start, `tar` changes owners, and a nested sandbox cannot map it.
    pub fn of_this_user() -> Self {
        let line = |id: u32| format!("{} {id} 1", if id == 0 { AGENT_ID } else { id });
        Self { uid: line(geteuid().as_raw()), gid: line(getegid().as_raw()) }
    }
}

/// Which of the two processes [`enter`] returned in.
pub enum Side {
    Outside {
        inside: Pid,
    },
    /// PID 1 of the new namespaces.
    Inside,
}

#[derive(Debug)]
pub struct Refusal<'a> {
    step: &'a str,
    errno: Errno,
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this system does not let reeval {}: {}", self.step, self.errno)
    }
}

/// Forks into new user, PID and mount namespaces, and a network namespace if asked.
/// Every mount but `/proc` is read-only in them.
/// The process must have one thread. Nothing here allocates, so it may run in a forked child.
pub fn enter(mapping: &Mapping, network: bool) -> Result<Side, Refusal<'static>> {
    let at = |step| move |errno| Refusal { step, errno };
    unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWPID).map_err(at("create a user namespace"))?;
    write(c"/proc/self/setgroups", "deny")
        .and_then(|()| write(c"/proc/self/uid_map", &mapping.uid))
        .and_then(|()| write(c"/proc/self/gid_map", &mapping.gid))
        .map_err(at("map its user into a user namespace"))?;
    if let Some(inside) = fork().map_err(at("start a process"))? {
        return Ok(Side::Outside { inside });
    }
    if network {
        unshare(libc::CLONE_NEWNET).map_err(at("create a network namespace"))?;
    }
    unshare(libc::CLONE_NEWNS)
        .and_then(|()| {
            mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
        })
        .map_err(at("create a mount namespace"))?;
    set_read_only(c"/", true, Depth::All)
        .map_err(at("make its mounts read-only, which takes Linux 5.12"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount(c"proc", c"/proc", c"proc", flags, None::<&CStr>)
        .map_err(at("mount /proc in a PID namespace"))?;
    Ok(Side::Inside)
}

/// Whether a change to a mount reaches those beneath it.
#[derive(Clone, Copy)]
pub enum Depth {
    Top,
    All,
}

pub fn set_read_only(mount: impl Arg, read_only: bool, depth: Depth) -> rustix::io::Result<()> {
    let flag = |is_wanted| if is_wanted { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let (attr_set, attr_clr) = (flag(read_only), flag(!read_only));
    let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let flags = match depth {
        Depth::Top => 0,
        Depth::All => libc::AT_RECURSIVE,
    };
    mount.into_with_c_str(|mount| {
        let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
        // SAFETY: the kernel only reads the path and `size` bytes of the change, which outlive the call.
        let returned = unsafe {
            libc::syscall(call, libc::AT_FDCWD, mount.as_ptr(), flags, &raw const change, size)
        };
        checked(returned as i32).map(drop)
    })
}

/// Tries [`enter`] in a child process, and says why it failed.
pub fn probe() -> Result<(), String> {
    let failed = |error: io::Error| format!("namespaces could not be tried: {error}");
    let mapping = Mapping::of_this_user();
    let (mut from_child, to_parent) = io::pipe().map_err(failed)?;
    let Some(child) = fork().map_err(|errno| failed(errno.into()))? else {
        let report = |errno: i32, step: &str| {
            let _ = rustix::io::write(&to_parent, &errno.to_ne_bytes());
            let _ = rustix::io::write(&to_parent, step.as_bytes());
        };
        match enter(&mapping, true) {
            Ok(Side::Outside { inside }) => wait_for(inside),
            Ok(Side::Inside) => report(0, ""),
            Err(refusal) => report(refusal.errno.raw_os_error(), refusal.step),
        }
        // SAFETY: ends a forked child without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(to_parent);
    let mut report = Vec::new();
    let read = from_child.read_to_end(&mut report);
    wait_for(child);
    read.map_err(failed)?;
    match report.split_first_chunk().map(|(errno, step)| (i32::from_ne_bytes(*errno), step)) {
        Some((0, _)) => Ok(()),
        Some((errno, step)) => {
            let step = &String::from_utf8_lossy(step);
            Err(Refusal { step, errno: Errno::from_raw_os_error(errno) }.to_string())
        }
        None => Err("this system kills a process that asks for a namespace".into()),
    }
}

pub fn wait_for(child: Pid) {
    while matches!(waitpid(Some(child), WaitOptions::empty()), Err(Errno::INTR)) {}
}

/// The child's pid in the parent, and `None` in the child.
fn fork() -> rustix::io::Result<Option<Pid>> {
    // SAFETY: the guest has one thread when it forks, and the probe's child only makes system calls.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

fn unshare(flags: i32) -> rustix::io::Result<()> {
    // SAFETY: the flags never include `CLONE_FILES`, so every descriptor stays valid.
    checked(unsafe { libc::unshare(flags) }).map(drop)
}

fn checked(returned: i32) -> rustix::io::Result<i32> {
    match returned {
        0.. => Ok(returned),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL)),
    }
}

fn write(path: &CStr, text: &str) -> rustix::io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}
