//! This machine's way out: its resolver, its company proxy and its roots.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Uri};
use hyper_util::client::legacy::connect::{HttpConnector, dns};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::client_stream::{Io, Stream};
use super::limits::HANDSHAKE_TIME;
use super::target::{Target, printable};
use super::trust::Trust;
use super::{Refusal, full};
use base::errors::with_causes;
use base::host::Host;
use base::host_env::HostEnv;

/// Behind a company proxy outside names often do not resolve, and some resolvers are slow to say so.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(60);
/// rustls asks for 4 KB at a time, which would be a system call each.
const TLS_READ_BUFFER: usize = 128 * 1024;

/// One for a run. Making it reads no file and opens nothing.
pub struct Network {
    pub(super) trust: Trust,
    /// `None` if a variable is malformed.
    proxies: Option<Matcher>,
    proxies_localhost: bool,
}

impl Network {
    pub fn new(env: &HostEnv) -> Arc<Self> {
        Self::with_proxy(env, None)
    }

    /// `proxy` takes the place of `HTTPS_PROXY`. It was chosen for its host, so even for localhost.
    pub fn with_proxy(env: &HostEnv, proxy: Option<&str>) -> Arc<Self> {
        let variable = |name: &str| {
            env.get(&name.to_lowercase()).or(env.get(name)).unwrap_or_default().trim().to_owned()
        };
        let proxies = Matcher::builder()
            .http(variable("HTTP_PROXY"))
            .https(proxy.map_or_else(|| variable("HTTPS_PROXY"), Into::into))
            .no(variable("NO_PROXY"))
            .build_strict()
            .ok();
        Arc::new(Self { trust: Trust::new(env), proxies, proxies_localhost: proxy.is_some() })
    }

    /// Bytes to and from the host of `url`, for a client that brings its own TLS.
    pub async fn open(&self, url: &Uri) -> Result<impl Io + use<>, Refusal> {
        let (target, _) = Target::of_url(url)?;
        self.dial(&target, &self.resolve(&target, true, None).await?, true).await
    }

    pub(super) fn proxy_for(
        &self,
        target: &Target,
        secure: bool,
    ) -> Result<Option<Intercept>, Refusal> {
        if target.host.is_localhost() && !self.proxies_localhost {
            return Ok(None);
        }
        let malformed = "HTTPS_PROXY or HTTP_PROXY is not a URL like http://proxy:3128";
        let proxies = self.proxies.as_ref().ok_or_else(|| unreachable(target, malformed))?;
        Ok(target.origin(secure).parse().ok().and_then(|url| proxies.intercept(&url)))
    }

    /// Empty only if the name is left for the company proxy to resolve.
    pub(super) async fn resolve(
        &self,
        target: &Target,
        secure: bool,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Vec<IpAddr>, Refusal> {
        if self.proxy_for(target, secure)?.is_none() {
            return look_up(&target.host, HANDSHAKE_TIME, turn).await;
        }
        Ok(look_up(&target.host, LOOKUP_TIME_BEHIND_PROXY, turn).await.unwrap_or_default())
    }

    /// Bytes to and from `target`: at exactly these addresses, or through the company proxy.
    pub(super) async fn dial(
        &self,
        target: &Target,
        addresses: &[IpAddr],
        secure: bool,
    ) -> Result<Stream, Refusal> {
        within_handshake_time(target, async {
            let Some(proxy) = self.proxy_for(target, secure).map_err(io::Error::other)? else {
                return connect(addresses, target.port).await;
            };
            let stream = self.connect_to_proxy(&proxy).await?;
            tunnel_through(stream, &proxy, target).await
        })
        .await
    }

    /// For plain HTTP, which proxies take as requests and refuse to tunnel.
    pub(super) async fn dial_proxy(
        &self,
        target: &Target,
        proxy: &Intercept,
    ) -> Result<Stream, Refusal> {
        within_handshake_time(target, self.connect_to_proxy(proxy)).await
    }

    /// The verified stream, and whether the host chose HTTP/2.
    pub(super) async fn secure(
        &self,
        target: &Target,
        stream: Stream,
        offer_http2: bool,
    ) -> Result<(Stream, bool), Refusal> {
        within_handshake_time(target, self.handshake(target, stream, offer_http2)).await
    }

    async fn handshake(
        &self,
        target: &Target,
        stream: Stream,
        offer_http2: bool,
    ) -> io::Result<(Stream, bool)> {
        let name = ServerName::try_from(target.tls_name()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.trust.client(offer_http2).await);
        let stream =
            connector.connect(name, BufReader::with_capacity(TLS_READ_BUFFER, stream)).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }

    async fn connect_to_proxy(&self, proxy: &Intercept) -> io::Result<Stream> {
        let connecting = async {
            let (target, secure) = Target::of_url(proxy.uri())
                .map_err(|_| io::Error::other("only http:// and https:// proxies are supported"))?;
            let addresses =
                look_up(&target.host, HANDSHAKE_TIME, None).await.map_err(io::Error::other)?;
            let stream = connect(&addresses, target.port).await?;
            io::Result::Ok(if secure {
                self.handshake(&target, stream, false).await?.0
            } else {
                stream
            })
        };
        connecting.await.map_err(|error| {
            io::Error::other(format!("the proxy {} failed: {}", proxy.uri(), with_causes(&error)))
        })
    }
}

fn unreachable(target: &Target, cause: &str) -> Refusal {
    // A certificate error quotes names that the host chose.
    Refusal::Unreachable { host: target.to_string(), cause: printable(cause) }
}

async fn within_handshake_time<T>(
    target: &Target,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, Refusal> {
    match tokio::time::timeout(HANDSHAKE_TIME, step).await {
        Ok(result) => result.map_err(|error| unreachable(target, &with_causes(&error))),
        Err(_) => Err(unreachable(target, "it did not answer in time")),
    }
}

async fn look_up(
    host: &Host,
    patience: Duration,
    turn: Option<OwnedSemaphorePermit>,
) -> Result<Vec<IpAddr>, Refusal> {
    let name = match host {
        _ if host.is_localhost() => {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        Host::Address(address) => return Ok(vec![*address]),
        Host::Name(name) => name.clone(),
    };
    let lookup = tokio::task::spawn_blocking(move || {
        // Held by the thread, which cannot be cancelled.
        let _turn = turn;
        (name.as_str(), 0).to_socket_addrs().map(|found| found.map(|socket| socket.ip()).collect())
    });
    let cause = match tokio::time::timeout(patience, lookup).await {
        Ok(Ok(Ok(addresses))) => return Ok(addresses),
        Ok(Ok(Err(error))) => {
            error.to_string().replace("failed to lookup address information: ", "")
        }
        _ => "the resolver did not answer in time".into(),
    };
    Err(Refusal::Unresolved { host: host.to_string(), cause })
}

/// A resolver with a fixed answer, so that what is dialled is what was checked.
#[derive(Clone)]
struct Pinned(Vec<SocketAddr>);

impl Service<dns::Name> for Pinned {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: dns::Name) -> Self::Future {
        std::future::ready(Ok(self.0.clone().into_iter()))
    }
}

async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<Stream> {
    let sockets = addresses.iter().map(|address| SocketAddr::new(*address, port)).collect();
    let mut connector = HttpConnector::new_with_resolver(Pinned(sockets));
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    // Shared out among the addresses, so that a dead one leaves time for the next.
    connector.set_connect_timeout(Some(HANDSHAKE_TIME));
    let url: Uri = format!("http://pinned:{port}").parse().map_err(io::Error::other)?;
    Ok(Box::new(connector.call(url).await.map_err(io::Error::other)?.into_inner()))
}

async fn tunnel_through(stream: Stream, proxy: &Intercept, target: &Target) -> io::Result<Stream> {
    let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(full("")).map_err(io::Error::other)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    let asking = async move {
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!(
                "the proxy {} answered {}",
                proxy.uri(),
                response.status()
            )));
        }
        hyper::upgrade::on(response).await.map_err(io::Error::other)
    };
    let driving = async { connection.with_upgrades().await.map_err(io::Error::other) };
    let (tunnel, ()) = tokio::try_join!(biased; asking, driving)?;
    Ok(Box::new(TokioIo::new(tunnel)))
}
