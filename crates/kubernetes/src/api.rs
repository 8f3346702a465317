//! Requests to one namespace of a cluster: their retries, and what their failures mean.

use std::time::{Duration, Instant};

use kube::Client;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::{Request, Status};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::KubernetesSpec;
use super::connect::{self, Throttled};
use super::status::PodView;
use base::errors::{InfraCause, InfraError, with_causes};
use base::host_env::HostEnv;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
/// How long one request is tried again before its attempt is.
const RETRY_FOR: Duration = Duration::from_secs(20);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const PAGE: u32 = 500;

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

pub struct Api {
    pub client: Client,
    pub server: String,
    pub namespace: String,
}

#[derive(Debug)]
pub enum Failure {
    Refused(Box<Status>),
    Throttled(Option<Duration>),
    Unreachable(String),
}

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    pub metadata: ListPosition,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct ListPosition {
    pub resource_version: String,
    r#continue: String,
}

impl Api {
    /// Also returns the cluster's version. The error's last line says what to do.
    pub async fn connect(spec: &KubernetesSpec, env: &HostEnv) -> Result<(Self, String), String> {
        let config = connect::config(env, spec.context.as_deref()).await?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = spec.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let unusable = |why: String| {
            format!(
                "the cluster at {server} cannot be used: {why}\n\
                 Check it with `kubectl version`, or use --local."
            )
        };
        let client = tokio::task::spawn_blocking(|| {
            connect::client(config).map_err(|error| Failure::from(error).why())
        });
        let client = client.await.map_err(|error| error.to_string()).flatten().map_err(unusable)?;
        let api = Self { client, server: server.clone(), namespace };
        let ask = || api.client.apiserver_version();
        let version = match once(ask()).await {
            Err(Failure::Throttled(wait)) => {
                tokio::time::sleep(wait.unwrap_or(FIRST_WAIT).min(RETRY_FOR)).await;
                persist(ask).await
            }
            answer => answer,
        };
        let version = version.map_err(|failure| unusable(failure.why()))?.git_version;
        Ok((api, version))
    }

    /// `group` is `api/v1` or `apis/<name>/<version>`.
    pub fn resource(&self, group: &str, plural: &str) -> Request {
        Request::new(format!("/{group}/namespaces/{}/{plural}", self.namespace))
    }

    pub fn pods(&self) -> Request {
        self.resource("api/v1", "pods")
    }

    async fn send(&self, build: impl Fn() -> Built) -> Result<String, Failure> {
        persist(|| {
            let request = build().map_err(kube::Error::BuildRequest);
            async { self.client.request_text(request?).await }
        })
        .await
    }

    /// Returns the pod that the cluster would make of `manifest`, and creates nothing.
    pub async fn rehearse_pod(&self, manifest: &Value) -> Result<PodView, Failure> {
        let text = self.post_pod(manifest, true).await?;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }

    pub async fn create_pod(&self, manifest: &Value) -> Result<(), Failure> {
        match self.post_pod(manifest, false).await {
            // Names are random, so an earlier try got through.
            Err(Failure::Refused(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop),
        }
    }

    async fn post_pod(&self, manifest: &Value, dry_run: bool) -> Result<String, Failure> {
        let params = PostParams { dry_run, ..Default::default() };
        self.send(|| self.pods().create(&params, manifest.to_string().into())).await
    }

    /// One that cannot be deleted ends by itself, and is left for a later run.
    pub async fn delete_pod(&self, name: &str) {
        let deleted = self.send(|| self.pods().delete(name, &DeleteParams::default())).await;
        if let Err(failure) = deleted {
            tracing::debug!("cannot delete pod {name}: {}", failure.why());
        }
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: Request,
        params: ListParams,
    ) -> Result<List<T>, Failure> {
        let (mut params, mut items) = (params.limit(PAGE), Vec::new());
        loop {
            let text = self.send(|| resource.list(&params)).await?;
            let page: List<T> = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
            items.extend(page.items);
            if page.metadata.r#continue.is_empty() {
                return Ok(List { items, metadata: page.metadata });
            }
            params = params.continue_token(&page.metadata.r#continue);
        }
    }
}

async fn once<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(ANSWER_TIMEOUT, request).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Failure::Unreachable(format!("no answer in {}s", ANSWER_TIMEOUT.as_secs()))),
    }
}

/// Tries again for a while, and never sooner than the server asks.
pub async fn persist<T, F: Future<Output = kube::Result<T>>>(
    request: impl Fn() -> F,
) -> Result<T, Failure> {
    let (began, mut backoff) = (Instant::now(), FIRST_WAIT);
    loop {
        let failure = match once(request()).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        let InfraCause::Transient { retry_after } = failure.cause() else { return Err(failure) };
        let wait = retry_after.unwrap_or_default() + backoff.mul_f64(rand::random_range(0.5..1.0));
        if began.elapsed() + wait > RETRY_FOR {
            return Err(failure);
        }
        tracing::debug!("the cluster's API: {}; asking again in {wait:.1?}", failure.why());
        tokio::time::sleep(wait).await;
        backoff *= 2;
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::Service(error) => match error.downcast_ref::<Throttled>() {
                Some(throttled) => Self::Throttled(throttled.retry_after),
                None => Self::Unreachable(with_causes(&*error)),
            },
            error => Self::Unreachable(with_causes(&error)),
        }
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
            Self::Refused(status) if status.code < 500 && !status.is_conflict() => {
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
