//! Sends requests to hosts, on connections that are kept for the attempt's next request.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, Uri, Version};
use http_body_util::BodyExt;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::client_stream::Stream;
use super::limits::{RESPONSE_HEAD_BYTES, RESPONSE_HEADERS};
use super::target::{Target, printable};
use super::tasks::Tasks;
use super::{Body, Network, Refusal};
use base::errors::with_causes;

const KEPT_ROUTES: usize = 32;
const IDLE_CONNECTIONS_PER_ROUTE: usize = 16;
/// Under the five seconds after which Node's and Apache's servers close an idle connection: a
/// request that crosses the close would fail, and the client could not know to send it again.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// A connection is reused only for the very addresses that were checked for this request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub target: Target,
    pub addresses: Vec<IpAddr>,
    pub secure: bool,
}

/// One for each attempt, so that no attempt reads a response that another provoked.
pub struct Upstream {
    network: Arc<Network>,
    tasks: Tasks,
    clients: Mutex<HashMap<(Route, bool), Client<Dialer, Body>>>,
}

impl Upstream {
    pub fn new(network: Arc<Network>, tasks: Tasks) -> Self {
        Self { network, tasks, clients: Mutex::default() }
    }

    /// Offers HTTP/2 only for a request that came by it: an upgrade needs HTTP/1.1.
    pub async fn send(
        &self,
        route: Route,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let offer_http2 =
            std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2;
        if !route.secure
            && let Some(proxy) = self.network.proxy_for(&route.target, false)?
            && let Some(credentials) = proxy.basic_auth()
        {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let host = route.target.to_string();
        let sending = self.client(route, offer_http2).request(request);
        match sending.await {
            Ok(response) => Ok(response.map(|body| body.map_err(io::Error::other).boxed())),
            Err(error) => {
                Err(match error.source().and_then(|cause| cause.downcast_ref::<Refusal>()) {
                    Some(refusal) => refusal.clone(),
                    None => {
                        let cause = with_causes(error.source().unwrap_or(&error));
                        Refusal::Interrupted { host, cause: printable(cause) }
                    }
                })
            }
        }
    }

    fn client(&self, route: Route, offer_http2: bool) -> Client<Dialer, Body> {
        let mut key = route.clone();
        key.addresses.sort_unstable();
        let mut clients = self.clients.lock();
        if clients.len() > KEPT_ROUTES {
            clients.clear();
        }
        let build = || {
            Client::builder(self.tasks.clone())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIME)
                .pool_max_idle_per_host(IDLE_CONNECTIONS_PER_ROUTE)
                .http1_preserve_header_case(true)
                .http2_adaptive_window(true)
                .http2_max_header_list_size(RESPONSE_HEAD_BYTES)
                .http1_max_headers(RESPONSE_HEADERS)
                .build(Dialer {
                    network: self.network.clone(),
                    route: Arc::new(route),
                    offer_http2,
                })
        };
        clients.entry((key, offer_http2)).or_insert_with(build).clone()
    }
}

#[derive(Clone)]
struct Dialer {
    network: Arc<Network>,
    route: Arc<Route>,
    offer_http2: bool,
}

impl Dialer {
    async fn dial(self) -> Result<Dialled, Refusal> {
        let Route { target, addresses, secure } = &*self.route;
        let (stream, is_http2, is_proxy) = match self.network.proxy_for(target, *secure)? {
            Some(proxy) if !secure => (self.network.dial_proxy(target, &proxy).await?, false, true),
            None if !secure => (self.network.dial(target, addresses, false).await?, false, false),
            _ => {
                let stream = self.network.dial(target, addresses, true).await?;
                let (stream, is_http2) =
                    self.network.secure(target, stream, self.offer_http2).await?;
                (stream, is_http2, false)
            }
        };
        Ok(Dialled { io: TokioIo::new(stream), is_http2, is_proxy })
    }
}

impl tower_service::Service<Uri> for Dialer {
    type Response = Dialled;
    type Error = Refusal;
    type Future = BoxFuture<'static, Result<Dialled, Refusal>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().dial())
    }
}

struct Dialled {
    io: TokioIo<Stream>,
    is_http2: bool,
    is_proxy: bool,
}

impl Connection for Dialled {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_proxy);
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl Read for Dialled {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Dialled {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
