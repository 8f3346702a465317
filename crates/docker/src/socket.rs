//! A direct stream to a container on this machine. The attached stdio passes through two of the
//! engine's processes, which halves a download's speed.
//!
//! Each container gets a socket of its own, mounted as one file. It takes the guest's connection
//! and is closed before the first command runs, so the agent finds only a dead name.

pub use self::os::{Socket, is_this_machine};

#[cfg(target_os = "linux")]
mod os {
    use std::io;
    use std::os::unix::net::UnixListener;
    use std::path::Path;

    use bollard::models::SystemInfo;
    use rustix::fs::Mode;
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    use tempfile::TempPath;

    use super::super::leftovers;
    use sandbox::Stream;

    /// An engine in a virtual machine may be behind a local socket too.
    pub fn is_this_machine(host: &str, info: &SystemInfo) -> bool {
        let ours = rustix::system::uname();
        host.starts_with("unix://")
            && info.name.as_deref() == ours.nodename().to_str().ok()
            && info.kernel_version.as_deref() == ours.release().to_str().ok()
    }

    pub struct Socket(UnixListener);

    impl Socket {
        /// The path is needed only until the container has started.
        pub fn open() -> io::Result<(Self, TempPath)> {
            let prefix = leftovers::socket_prefix();
            Ok(tempfile::Builder::new().prefix(&prefix).make(Self::listen)?.into_parts())
        }

        fn listen(path: &Path) -> io::Result<Self> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket =
                rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            // The file takes this mode, so it is never open to other users, whatever the umask.
            rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            rustix::net::listen(&socket, 8)?;
            Ok(Self(socket.into()))
        }

        /// For when the guest says that it has connected: if nobody else has, this is the guest.
        pub fn accept(self) -> io::Result<Box<dyn Stream>> {
            let stream = self.0.accept().ok().filter(|_| self.0.accept().is_err());
            let (stream, _) = stream
                .ok_or_else(|| io::Error::other("its socket did not get exactly one connection"))?;
            Ok(Box::new(reeval_guest::channel::over_socket(stream)?))
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;
        use std::os::unix::fs::PermissionsExt;
        use std::os::unix::net::UnixStream;

        #[tokio::test]
        async fn a_socket_is_private_and_serves_only_a_lone_caller() {
            for callers in 0..3 {
                let (socket, path) = Socket::open().unwrap();
                assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
                let _open: Vec<_> =
                    (0..callers).map(|_| UnixStream::connect(&path).unwrap()).collect();
                assert_eq!(socket.accept().is_ok(), callers == 1);
            }
        }
    }
}

/// Elsewhere every engine is in a virtual machine.
#[cfg(not(target_os = "linux"))]
mod os {
    use std::io;

    pub fn is_this_machine(_: &str, _: &bollard::models::SystemInfo) -> bool {
        false
    }

    pub enum Socket {}

    impl Socket {
        pub fn open() -> io::Result<(Self, tempfile::TempPath)> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn accept(self) -> io::Result<Box<dyn sandbox::Stream>> {
            match self {}
        }
    }
}
