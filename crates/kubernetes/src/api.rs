//! The requests that reeval makes of one namespace, with their retries.

use std::io;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION,
    UPGRADE,
};
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tungstenite::protocol::Role;

use super::client::{Client, Failure, whole_body};
use super::status::PodView;
use super::{KubernetesSpec, kubeconfig};
use base::errors::{InfraCause, Problem};
use base::host_env::HostEnv;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
/// How long one request is tried again before its attempt is.
const RETRY_FOR: Duration = Duration::from_secs(20);
const FIRST_WAIT: Duration = Duration::from_millis(125);
const WAITS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_jitter().without_max_times();
const PAGE: &str = "500";

/// A kind of object, by its API group's path and its plural.
#[derive(Clone, Copy)]
pub struct Resource(&'static str, &'static str);

pub const PODS: Resource = Resource("api/v1", "pods");
pub const EVENTS: Resource = Resource("api/v1", "events");
pub const NETWORK_POLICIES: Resource = Resource("apis/networking.k8s.io/v1", "networkpolicies");

pub type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Api {
    client: Client,
    pub server: String,
    pub namespace: String,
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

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum PodEvent {
    Added(PodView),
    Modified(PodView),
    Deleted(PodView),
    /// Only its version is set.
    Bookmark(PodView),
}

impl Api {
    /// Also returns the cluster's version. The problem's last line says what to do.
    pub async fn connect(spec: &KubernetesSpec, env: &HostEnv) -> Result<(Self, String), Problem> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        let config = kubeconfig::find(env, spec.context.as_deref())?;
        let namespace = spec.namespace.clone().unwrap_or_else(|| config.namespace.clone());
        let client = Client::new(config, env);
        let api = Self { server: client.server().into(), client, namespace };
        let unusable = |failure: Failure| {
            Problem::new(format!(
                "the cluster at {} cannot be used: {}\n\
                 Check it with `kubectl version`, or use --local.",
                api.server,
                failure.why()
            ))
        };
        api.client.credentials().await.map_err(unusable)?;
        // A cluster that is down is reported at once.
        let is_throttled = |failure: &Failure| matches!(failure, Failure::Throttled(_));
        let ask = || api.call(Method::GET, "/version", Bytes::new());
        let version = retried_if(is_throttled, ask).await.and_then(parsed::<Version>);
        let version = version.map_err(unusable)?.git_version;
        Ok((api, version))
    }

    /// Returns the pod that the cluster would make of `manifest`, and creates nothing.
    pub async fn rehearse_pod(&self, manifest: &Value) -> Result<PodView, Failure> {
        parsed(self.post_pod(manifest, &[("dryRun", "All")]).await?)
    }

    pub async fn create_pod(&self, manifest: &Value) -> Result<(), Failure> {
        match self.post_pod(manifest, &[]).await {
            // Names are random, so an earlier try got through.
            Err(Failure::Refused(status)) if status.already_exists() => Ok(()),
            created => created.map(drop),
        }
    }

    async fn post_pod(&self, manifest: &Value, query: Query<'_>) -> Result<Bytes, Failure> {
        let path = self.path(PODS, "", query);
        retried(|| self.call(Method::POST, &path, manifest.to_string().into())).await
    }

    /// One that cannot be deleted ends by itself, and is left for a later run.
    pub async fn delete_pod(&self, name: &str) {
        let path = self.path(PODS, &format!("/{name}"), &[]);
        if let Err(failure) = retried(|| self.call(Method::DELETE, &path, Bytes::new())).await {
            tracing::debug!("cannot delete pod {name}: {}", failure.why());
        }
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: Resource,
        query: Query<'_>,
    ) -> Result<List<T>, Failure> {
        let (mut next, mut items) = (String::new(), Vec::new());
        loop {
            let path =
                self.path(resource, "", &[query, &[("limit", PAGE), ("continue", &next)]].concat());
            let page: List<T> =
                parsed(retried(|| self.call(Method::GET, &path, Bytes::new())).await?)?;
            items.extend(page.items);
            if page.metadata.r#continue.is_empty() {
                return Ok(List { items, metadata: page.metadata });
            }
            next = page.metadata.r#continue;
        }
    }

    /// An item is `None` if the watch broke, or the server reported an error.
    pub async fn watch_pods(
        &self,
        query: Query<'_>,
    ) -> Result<impl Stream<Item = Option<PodEvent>> + use<>, Failure> {
        let watch = [("watch", "true"), ("allowWatchBookmarks", "true")];
        let path = self.path(PODS, "", &[query, &watch].concat());
        let response =
            retried(|| self.client.send(Request::builder(), &path, Bytes::new())).await?;
        let bytes = response.into_body().into_data_stream().map_err(io::Error::other);
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new());
        Ok(lines.map(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    pub async fn exec(
        &self,
        pod: &str,
        query: Query<'_>,
    ) -> Result<WebSocketStream<TokioIo<Upgraded>>, Failure> {
        let path = self.path(PODS, &format!("/{pod}/exec"), query);
        let upgrade = || async {
            let request = Request::builder()
                .header(CONNECTION, "Upgrade")
                .header(UPGRADE, "websocket")
                .header(SEC_WEBSOCKET_VERSION, "13")
                .header(SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(rand::random::<[u8; 16]>()))
                .header(SEC_WEBSOCKET_PROTOCOL, "v5.channel.k8s.io, v4.channel.k8s.io");
            let response = self.client.send(request, &path, Bytes::new()).await?;
            Ok(hyper::upgrade::on(response).await.map_err(io::Error::other)?)
        };
        let stream = TokioIo::new(retried(upgrade).await?);
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, None).await)
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, Failure> {
        let request = Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        whole_body(self.client.send(request, path, body).await?).await
    }

    fn path(&self, Resource(group, plural): Resource, rest: &str, query: Query) -> String {
        let given = query.iter().filter(|(_, value)| !value.is_empty());
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        format!("/{group}/namespaces/{}/{plural}{rest}?{query}", self.namespace)
    }
}

fn parsed<T: DeserializeOwned>(body: Bytes) -> Result<T, Failure> {
    serde_json::from_slice(&body)
        .map_err(|error| Failure::Unreachable(format!("its answer cannot be read: {error}")))
}

async fn retried<T, F: Future<Output = Result<T, Failure>>>(
    request: impl Fn() -> F,
) -> Result<T, Failure> {
    retried_if(|_| true, request).await
}

/// Tries again for a while after a transient failure, and never sooner than the server asks.
async fn retried_if<T, F: Future<Output = Result<T, Failure>>>(
    is_worth_it: fn(&Failure) -> bool,
    request: impl Fn() -> F,
) -> Result<T, Failure> {
    let began = Instant::now();
    let in_time = || async {
        let late = |_| Failure::Unreachable(format!("no answer in {}s", ANSWER_TIMEOUT.as_secs()));
        tokio::time::timeout(ANSWER_TIMEOUT, request()).await.map_err(late)?
    };
    let wait_after = |failure: &Failure, backoff: Option<Duration>| {
        let InfraCause::Transient { retry_after } = failure.cause() else { return None };
        let wait = retry_after.unwrap_or_default().saturating_add(backoff?);
        (wait <= RETRY_FOR.saturating_sub(began.elapsed())).then_some(wait)
    };
    let say = |failure: &Failure, wait: Duration| {
        tracing::debug!("the cluster's API: {}; asking again in {wait:.1?}", failure.why());
    };
    in_time.retry(WAITS).when(is_worth_it).adjust(wait_after).notify(say).await
}
