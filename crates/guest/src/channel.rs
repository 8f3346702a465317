//! Byte channels over HTTP/2, each with its own flow control, so a stalled one stalls no other.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use crate::framing;
use crate::protocol::Request;

/// The size of read and write that moves bulk data fastest.
pub const CHUNK: usize = 256 << 10;
/// Unread bytes that one channel may hold.
const CHANNEL_WINDOW: u32 = 2 << 20;
/// Unread bytes that all channels together may hold, and so the most that a guest can make the
/// host buffer.
const STREAM_WINDOW: u32 = 256 << 20;

/// Lets a Unix socket hold several frames. The system's own maximum caps it, and a pipe refuses.
#[cfg(unix)]
pub fn widen_socket(socket: impl std::os::fd::AsFd) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, 4 * CHUNK);
}

/// Readies the host's end of a socket to a guest.
#[cfg(unix)]
pub fn over_socket(socket: std::os::unix::net::UnixStream) -> io::Result<tokio::net::UnixStream> {
    widen_socket(&socket);
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

/// The host's end. It opens channels for as long as the connection is polled.
#[derive(Clone)]
pub struct Opener(h2::client::SendRequest<Bytes>);

impl Opener {
    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        stream: S,
    ) -> io::Result<(Self, h2::client::Connection<S>)> {
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(CHANNEL_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW)
            .max_frame_size(CHUNK as u32)
            .max_header_list_size(1024)
            .enable_push(false)
            .handshake(stream)
            .await
            .map_err(to_io)?;
        Ok((Self(sender), connection))
    }

    pub async fn open(&self, request: &Request) -> io::Result<(Reader, Writer)> {
        let head = http::Request::post("http://guest/").body(()).map_err(io::Error::other)?;
        let mut sender = self.0.clone().ready().await.map_err(to_io)?;
        let (response, mut send) = sender.send_request(head, false).map_err(to_io)?;
        send.send_data(framing::encode(request)?, false).map_err(to_io)?;
        Ok(halves(response.await.map_err(to_io)?.into_body(), send))
    }
}

/// The guest's end. Channels move only while [`Acceptor::accept`] is being awaited.
pub struct Acceptor<S>(h2::server::Connection<S, Bytes>);

impl<S: AsyncRead + AsyncWrite + Unpin> Acceptor<S> {
    pub async fn handshake(stream: S) -> io::Result<Self> {
        h2::server::Builder::new()
            .initial_window_size(CHANNEL_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW)
            .max_frame_size(CHUNK as u32)
            // The host cancels by dropping channels, which is no attack however often it does.
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .handshake(stream)
            .await
            .map(Self)
            .map_err(to_io)
    }

    /// `None` once the stream has closed, cleanly or not.
    pub async fn accept(&mut self) -> Option<(Reader, Writer)> {
        loop {
            let (request, mut respond) = self.0.accept().await?.ok()?;
            if let Ok(send) = respond.send_response(http::Response::new(()), false) {
                return Some(halves(request.into_body(), send));
            }
        }
    }
}

fn halves(receive: RecvStream, send: SendStream<Bytes>) -> (Reader, Writer) {
    (Reader { receive, unread: Bytes::new() }, Writer { send, finished: false })
}

fn to_io(error: h2::Error) -> io::Error {
    if error.is_io() {
        return error.into_io().unwrap_or_else(|| io::ErrorKind::Other.into());
    }
    let kind =
        if error.is_reset() { io::ErrorKind::ConnectionReset } else { io::ErrorKind::InvalidData };
    io::Error::new(kind, error)
}

/// The receiving half of a channel. Dropping both halves before the end cancels the channel.
pub struct Reader {
    receive: RecvStream,
    unread: Bytes,
}

impl Reader {
    /// Whatever arrives next, without a copy. `None` at the end.
    pub async fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| self.poll_fill(cx)).await?;
        Ok(Some(std::mem::take(&mut self.unread)).filter(|chunk| !chunk.is_empty()))
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(data) = ready!(self.receive.poll_data(cx)) else { break };
            self.unread = data.map_err(to_io)?;
            // This fails only on a channel that has closed, whose last bytes still count.
            let _ = self.receive.flow_control().release_capacity(self.unread.len());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_fill(cx))?;
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for Reader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        ready!(this.poll_fill(cx))?;
        Poll::Ready(Ok(&this.unread))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.unread.advance(count);
    }
}

/// The sending half of a channel.
pub struct Writer {
    send: SendStream<Bytes>,
    finished: bool,
}

impl Writer {
    /// Sends without a copy, as fast as the other side reads.
    pub async fn send(&mut self, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            let room = poll_fn(|cx| self.poll_room(cx, bytes.len())).await?;
            self.send.send_data(bytes.split_to(room), false).map_err(to_io)?;
        }
        Ok(())
    }

    pub async fn send_message(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send(framing::encode(message)?).await
    }

    /// The other side reads what was sent, then the end.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            // This fails only on a channel that is over already.
            let _ = self.send.send_data(Bytes::new(), true);
        }
    }

    /// Resolves when the other side cancels the channel.
    pub async fn cancelled(&mut self) {
        let _ = poll_fn(|cx| self.send.poll_reset(cx)).await;
    }

    fn poll_room(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        let wanted = wanted.min(CHUNK);
        self.send.reserve_capacity(wanted);
        while self.send.capacity() == 0 {
            ready!(self.send.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?.map_err(to_io)?;
        }
        Poll::Ready(Ok(self.send.capacity().min(wanted)))
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total = slices.iter().map(|slice| slice.len()).sum();
        if total == 0 {
            return Poll::Ready(Ok(0));
        }
        let room = ready!(self.poll_room(cx, total))?;
        let mut frame = BytesMut::with_capacity(room);
        for slice in slices {
            frame.put_slice(&slice[..slice.len().min(room - frame.len())]);
        }
        self.send.send_data(frame.freeze(), false).map_err(to_io)?;
        Poll::Ready(Ok(room))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.finish();
        Poll::Ready(Ok(()))
    }
}
