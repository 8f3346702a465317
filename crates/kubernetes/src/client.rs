//! One request to an API server, and what its failure means.
//!
//! A pod takes three requests, which cost little beside its start, so no connection is pooled.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::request::Builder;
use http::{Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use super::credentials::Credentials;
use super::kubeconfig::Config;
use base::errors::{InfraCause, InfraError, with_causes};
use base::host_env::HostEnv;
use gateway::Network;
use sandbox::{Stream, blocking};

pub struct Client {
    config: Arc<Config>,
    env: HostEnv,
    network: Arc<Network>,
    credentials: Mutex<Option<Arc<Credentials>>>,
}

#[derive(Debug)]
pub enum Failure {
    Refused(Box<Status>),
    Throttled(Option<Duration>),
    Unreachable(String),
}

/// The cluster's account of a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Option<Details>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub name: String,
}

impl Client {
    pub fn new(config: Config, env: &HostEnv) -> Self {
        let proxy = config.cluster.proxy_url.as_deref().filter(|url| !url.is_empty());
        let network = match config.inside {
            true => Network::new(&HostEnv::default()),
            false => Network::with_proxy(env, proxy),
        };
        Self { config: Arc::new(config), env: env.clone(), network, credentials: Mutex::default() }
    }

    pub fn server(&self) -> &str {
        self.config.cluster.server.trim_end_matches('/')
    }

    /// A plugin may wait for the user to log in, so give this no timeout the first time.
    pub async fn credentials(&self) -> Result<Arc<Credentials>, Failure> {
        let mut kept = self.credentials.lock().await;
        if let Some(fresh) = kept.as_ref().filter(|it| Timestamp::now() < it.renew_at) {
            return Ok(fresh.clone());
        }
        let (config, env) = (self.config.clone(), self.env.clone());
        let loaded = blocking(move || Credentials::load(&config, &env)).await?;
        Ok(kept.insert(Arc::new(loaded)).clone())
    }

    /// `path` has its query. A status that is no success is a failure.
    pub async fn send(
        &self,
        request: Builder,
        path: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>, Failure> {
        let credentials = self.credentials().await?;
        let response = self.exchange(request, path, body, &credentials).await?;
        let code = response.status();
        if code.is_success() || code == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        if code == StatusCode::TOO_MANY_REQUESTS {
            return Err(Failure::Throttled(base::retry::retry_after(response.headers())));
        }
        if code == StatusCode::UNAUTHORIZED {
            self.credentials.lock().await.take();
        }
        let body = whole_body(response).await?;
        // A proxy before the server answers in its own way.
        let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status {
            message: String::from_utf8_lossy(&body).trim().into(),
            ..Status::default()
        });
        Err(Failure::Refused(Box::new(Status { code: code.as_u16(), ..status })))
    }

    async fn exchange(
        &self,
        request: Builder,
        path: &str,
        body: Bytes,
        credentials: &Credentials,
    ) -> io::Result<Response<Incoming>> {
        let url: Uri = format!("{}{path}", self.server()).parse().map_err(io::Error::other)?;
        let mut stream: Box<dyn Stream> =
            Box::new(self.network.open(&url).await.map_err(io::Error::other)?);
        if let Some(tls) = credentials.tls.clone() {
            let named = self.config.cluster.tls_server_name.as_deref().filter(|it| !it.is_empty());
            let name = named.or(url.host()).unwrap_or_default().trim_matches(['[', ']']);
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            stream = Box::new(TlsConnector::from(tls).connect(name, stream).await?);
        }
        let mut request = request
            .uri(url.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, url.authority().map_or("", |it| it.as_str()))
            .header(USER_AGENT, concat!("reeval/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(body))
            .map_err(io::Error::other)?;
        request.headers_mut().extend(credentials.headers.clone());
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await.map_err(io::Error::other)
    }
}

pub async fn whole_body(response: Response<Incoming>) -> Result<Bytes, Failure> {
    Ok(response.into_body().collect().await.map_err(io::Error::other)?.to_bytes())
}

impl Status {
    pub fn already_exists(&self) -> bool {
        self.reason == "AlreadyExists"
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(with_causes(&error))
    }
}

impl Failure {
    pub fn why(&self) -> String {
        match self {
            Self::Refused(status) if status.code == 401 => {
                "it does not accept these credentials (401)".into()
            }
            Self::Refused(status) if status.message.is_empty() => format!("status {}", status.code),
            Self::Refused(status) => status.message.clone(),
            Self::Throttled(_) => "the API server is throttling requests (429)".into(),
            Self::Unreachable(why) => why.clone(),
        }
    }

    pub fn cause(&self) -> InfraCause {
        match self {
            // A conflict is two pods counting against one quota at once.
            Self::Refused(status)
                if status.code < 500 && (status.code != 409 || status.already_exists()) =>
            {
                InfraCause::Permanent
            }
            Self::Throttled(retry_after) => InfraCause::Transient { retry_after: *retry_after },
            _ => InfraCause::Transient { retry_after: None },
        }
    }

    pub fn doing(&self, what: &str) -> InfraError {
        InfraError { message: format!("{what}: {}", self.why()), cause: self.cause() }
    }
}
