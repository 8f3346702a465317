//! The local sandbox's namespaces, and what is hidden in them.

use std::ffi::CStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use reeval_guest::namespaces::{self, Mapping, Side};
use reeval_guest::protocol::{Isolation, Reply};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount, mount_bind_recursive};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};

use super::Identities;
use crate::inside::boot::{Variables, text};
use crate::inside::{Cannot, system_files};

/// In view even beneath a hidden folder: the resolver's settings, and removable disks.
const ALWAYS_KEPT: [&str; 2] = ["/etc/resolv.conf", "/run/media"];

/// Returns as PID 1 of new namespaces. The process that called stays outside, to clean up.
pub fn isolate(folder: &Path, isolation: &Isolation, env: &mut Variables) -> Reply<Identities> {
    let mut hidden = isolation.hidden.clone();
    if isolation.cut_network {
        hidden.extend(listening_sockets());
    }
    let entered = namespaces::enter(&Mapping::of_this_user(), isolation.cut_network);
    if let Side::Outside { inside } = entered.map_err(|refusal| refusal.to_string())? {
        outlive(inside, folder);
    }
    set_parent_process_death_signal(Some(Signal::KILL)).cannot("follow the outer process")?;

    let mut hidden = real_paths(&hidden);
    hidden.sort();
    hidden.dedup_by(|inner, outer| inner.starts_with(outer));
    let is_hidden = |path: &Path| hidden.iter().any(|outer| path.starts_with(outer));
    // Version managers put links to their programs in the runtime folder.
    let path: Vec<_> = std::env::split_paths(&env["PATH"])
        .map(|entry| entry.canonicalize().ok().filter(|_| is_hidden(&entry)).unwrap_or(entry))
        .collect();
    env.insert("PATH".into(), path.iter().map(|entry| text(entry)).collect::<Vec<_>>().join(":"));

    let wanted =
        [&[folder.into()], &isolation.kept[..], &path, &ALWAYS_KEPT.map(PathBuf::from)].concat();
    let kept =
        real_paths(&wanted).into_iter().filter(|path| is_hidden(path) && !hidden.contains(path));
    let kept: Vec<_> = kept.map(Handle::open).collect::<Reply<_>>()?;
    for path in &hidden {
        match hide(path) {
            // Sockets come and go.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome.cannot(format_args!("hide {}", path.display()))?,
        }
    }
    for handle in kept {
        handle.restore().cannot(format_args!("keep {} in view", handle.path.display()))?;
    }
    Ok(Identities::in_namespaces())
}

/// Shows `source` in place of `target`.
pub fn cover(target: &Path, source: &Path) -> io::Result<()> {
    Ok(mount_bind_recursive(source, target)?)
}

/// Waits for the guest, with which the kernel ends every process inside, then removes its folder.
fn outlive(inside: Pid, folder: &Path) -> ! {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    namespaces::wait_for(inside);
    std::process::exit(reeval_guest::folder::remove(folder).is_err().into())
}

/// A socket's file is a way out of any network namespace, so every one on the host is hidden.
fn listening_sockets() -> Vec<PathBuf> {
    let table = system_files::read("/proc/self/net/unix");
    let paths = table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
    let paths: std::collections::BTreeSet<_> = paths.collect();
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|file| file.file_type().is_socket());
    paths.into_iter().filter(is_socket).collect()
}

/// What cannot be resolved is missing, or out of the user's reach and so out of the agent's.
fn real_paths(paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

fn hide(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        return cover(path, Path::new("/dev/null"));
    }
    // Links stay, as they hold nothing: NixOS finds its whole system through one in /run.
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let links: Vec<_> = entries.filter_map(|link| Some((link.read_link().ok()?, link))).collect();
    mount(c"tmpfs", path, c"tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None::<&CStr>)?;
    links.iter().try_for_each(|(target, link)| std::os::unix::fs::symlink(target, link))
}

/// A way back to something that is about to be covered.
struct Handle {
    path: PathBuf,
    is_dir: bool,
    descriptor: OwnedFd,
}

impl Handle {
    fn open(path: PathBuf) -> Reply<Self> {
        let descriptor = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .cannot(format_args!("open {}", path.display()))?;
        Ok(Self { is_dir: path.is_dir(), path, descriptor })
    }

    fn restore(&self) -> io::Result<()> {
        if self.is_dir {
            fs::create_dir_all(&self.path)?;
        } else if !self.path.exists() {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::File::create_new(&self.path)?;
        }
        cover(&self.path, Path::new(&format!("/proc/self/fd/{}", self.descriptor.as_raw_fd())))
    }
}
