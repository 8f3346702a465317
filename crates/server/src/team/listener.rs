//! Takes connections, and drops those that stall. Each has a task, so none waits for another.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::timeout::TimeoutBody;
use tower_service::Service;

use super::anonymous::{AnonymousConnection, AnonymousConnections};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's head, counted from the end of the answer before it.
const HEAD: Duration = Duration::from_secs(30);
/// For a request's body to go on, and for the client to read on.
const STALL: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Once `stopping` is cancelled, it returns when the requests in flight have been answered.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    stopping: CancellationToken,
) {
    let (all_anonymous, connections) = (AnonymousConnections::default(), TaskTracker::new());
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        // With no file left to open, a pause lets others close.
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let anonymous = all_anonymous.add(peer.ip());
        let connection =
            Connection { router: router.clone(), anonymous, stopping: stopping.clone() };
        connections.spawn(connection.run(stream, tls.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

struct Connection {
    router: Router,
    anonymous: AnonymousConnection,
    stopping: CancellationToken,
}

impl Connection {
    async fn run(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let talk = async {
            let Some(tls) = tls else { return self.answer(stream).await };
            let handshake = tokio::time::timeout(HANDSHAKE, tls.accept(stream));
            if let Some(Ok(Ok(stream))) = self.stopping.run_until_cancelled(handshake).await {
                self.answer(stream).await;
            }
        };
        tokio::select! {
            () = talk => {}
            () = self.anonymous.evicted() => {}
        }
        self.anonymous.release();
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(STALL));
        let stream = Box::pin(stream);
        let (router, anonymous) = (self.router.clone(), self.anonymous.clone());
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(anonymous.clone());
            router.clone().call(request.map(|body| Body::new(TimeoutBody::new(STALL, body))))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD);
        let served = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
        let mut served = std::pin::pin!(served);
        if self.stopping.run_until_cancelled(served.as_mut()).await.is_none() {
            served.as_mut().graceful_shutdown();
            let _ = served.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Bytes;
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;

    /// How long a client lasts that sends `sent`, reads at most `read` bytes, and then does nothing.
    async fn lasts(sent: &'static str, read: usize) -> Duration {
        let router = Router::new()
            .route("/large", get(async || vec![0u8; 1 << 20]))
            .route("/small", get(async || ()))
            .route("/sink", post(async |_: Bytes| ()));
        let anonymous = AnonymousConnections::default().add([127, 0, 0, 1].into());
        let connection = Connection { router, anonymous, stopping: CancellationToken::new() };
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(sent.as_bytes()).await.unwrap();
        let (began, mut buffer) = (Instant::now(), vec![0; read]);
        let _ = tokio::join!(connection.answer(server), client.read_exact(&mut buffer));
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stalls_at_any_point_is_dropped() {
        assert_eq!(lasts("", 1).await, HEAD);
        assert_eq!(lasts("GET /small HTTP/1.1\r\nHost", 1).await, HEAD);
        assert_eq!(lasts("GET /small HTTP/1.1\r\n\r\n", 1).await, HEAD);
        assert_eq!(lasts("POST /sink HTTP/1.1\r\nContent-Length: 2\r\n\r\n1", 1).await, STALL);
        assert_eq!(lasts("GET /large HTTP/1.1\r\n\r\n", 1).await, STALL);
    }
}
