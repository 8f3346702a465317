//! The egress gateway: a sandbox's only way out. `docs/threat-model.md` says what it promises.

mod egress;
mod policy;
mod refusal;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::secrets::HostPattern;
pub use egress::{Blocked, Contacted, Egress, Phase, RequestLog, Via};
pub use policy::{Policies, Policy};
pub use refusal::Refusal;

use crate::errors::InfraError;
use crate::host_env::HostEnv;
use crate::secrets::Brokered;

pub type Body = http_body_util::combinators::BoxBody<Bytes, io::Error>;

/// A body that is already whole.
pub fn full(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// Sits in a host's request path, which makes that host decrypted.
#[async_trait]
pub trait Handler: Send + Sync {
    /// The request has an absolute URL and holds placeholders, never real keys.
    async fn handle(&self, request: Request<Body>, next: Next) -> Response<Body>;
}

/// The rest of a request's path: later handlers, the broker, then the host.
#[derive(Clone)]
pub struct Next;

impl Next {
    /// The response is decompressed and scrubbed.
    pub async fn run(&self, _request: Request<Body>) -> Response<Body> {
        todo!()
    }

    /// Brokers one more secret for the rest of the attempt.
    pub fn broker(&self, _secret: Brokered) {
        todo!()
    }
}

pub type ServiceFunction =
    Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

/// What serves a host of `services`. It sees real secrets, and its response is scrubbed.
#[derive(Clone)]
pub enum ServiceTarget {
    Origin(url::Url),
    Function(ServiceFunction),
}

/// How much of a sandbox's traffic has to pass the gateway.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Recording {
    #[default]
    Full,
    Partial,
    None,
}

#[derive(Default)]
pub struct GatewayConfig {
    pub policies: Policies,
    /// Allowed under every policy. The hosts of `secrets` and `services` are added to these.
    pub automatic: Vec<HostPattern>,
    pub expected_blocks: Vec<HostPattern>,
    pub secrets: Vec<Brokered>,
    /// The first that matches is the outermost.
    pub handlers: Vec<(HostPattern, Arc<dyn Handler>)>,
    pub services: Vec<(HostPattern, ServiceTarget)>,
    pub recording: Recording,
    /// Called as each request or tunnel ends.
    pub log: Option<Arc<dyn Fn(RequestLog) + Send + Sync>>,
}

/// How a connection came to the gateway.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Arrival {
    /// On the proxy port, so its requests say where they are going.
    Proxy,
    /// At the address that the guest's name server gave out, or on a forwarded localhost port.
    Direct { host: String, port: u16 },
}

pub struct Network;

impl Network {
    pub fn new(_env: &HostEnv) -> Arc<Self> {
        Arc::new(Self)
    }

    pub async fn get(self: &Arc<Self>, _url: &str) -> Result<Response<Body>, InfraError> {
        todo!()
    }
}

pub struct Gateway;

impl Gateway {
    pub fn new(_network: Arc<Network>, _config: GatewayConfig) -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn accept(
        self: &Arc<Self>,
        _stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        _arrival: Arrival,
    ) {
        todo!()
    }

    pub fn looked_up(&self, _name: &str) {}

    /// Our CA, then the host's extra roots.
    pub fn trust_pem(&self) -> String {
        String::new()
    }

    pub fn listed_addresses(&self) -> Vec<std::net::Ipv4Addr> {
        Vec::new()
    }

    pub fn listen_ports(&self) -> Vec<u16> {
        vec![80, 443]
    }

    pub fn localhost_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    pub fn set_phase(&self, _phase: Phase) {}

    pub fn checks_window(&self) -> ChecksWindow {
        ChecksWindow
    }

    pub fn egress(&self) -> Egress {
        Egress::default()
    }

    pub fn requests(&self) -> Vec<RequestLog> {
        Vec::new()
    }

    pub async fn close(&self) {}
}

pub struct ChecksWindow;
