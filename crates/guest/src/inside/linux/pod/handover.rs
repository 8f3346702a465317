//! Moves the standard streams of a `pods/exec` to the pod's first process.
//!
//! So the guest is PID 1 here too, and the pod ends with it. The socket is gone before any command
//! runs.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::stdio;

const SOCKET: &str = "reeval-guest";
const SPACE: usize = rustix::cmsg_space!(ScmRights(3));
/// A pod counts as running before its first process has begun to listen.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn take() -> io::Result<()> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
    let (socket, _) = listener.accept()?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let streams: Vec<OwnedFd> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    let [input, output, errors] = &streams[..] else {
        return Err(io::Error::other("it was handed no stream"));
    };
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    Ok(stdio::dup2_stderr(errors)?)
}

/// Returns only on failure: the runtime closes the streams when this process ends.
pub fn give() -> io::Result<()> {
    let (address, began) = (SocketAddr::from_abstract_name(SOCKET)?, Instant::now());
    let socket = loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            connected => break connected?,
        }
    };
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    loop {
        std::thread::park();
    }
}
