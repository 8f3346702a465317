//! Finds the cluster, by a kubeconfig or from inside it, and makes a client for it.

use std::path::PathBuf;
use std::time::Duration;

use http::{Response, StatusCode, header::RETRY_AFTER};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::util::MapResultLayer;
use tower::{BoxError, ServiceBuilder};

use base::errors::with_causes;
use base::host_env::HostEnv;
use base::shape;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A 429. The library's own error has lost the header.
#[derive(Debug, thiserror::Error)]
#[error("it is throttling requests")]
pub struct Throttled {
    pub retry_after: Option<Duration>,
}

/// The error's last line says what to do.
pub async fn config(env: &HostEnv, context: Option<&str>) -> Result<Config, String> {
    let files = kubeconfigs(env);
    let present: Vec<&PathBuf> = files.iter().filter(|file| file.exists()).collect();
    let listed = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ");
    if present.is_empty() {
        let inside = env.get("KUBERNETES_SERVICE_HOST").is_some();
        if inside && env.get("KUBECONFIG").is_none() {
            return in_cluster(context);
        }
        return Err(format!(
            "kubernetes() found no kubeconfig at {listed}\n\
             Set KUBECONFIG to your cluster's, or use --local."
        ));
    }
    let unusable = |error| {
        format!("the kubeconfig {listed} cannot be used: {error}\nCheck it with `kubectl version`.")
    };
    let merge = |all: Kubeconfig, file| all.merge(Kubeconfig::read_from(file)?);
    let merged = present.into_iter().try_fold(Kubeconfig::default(), merge).map_err(|error| {
        // The parser goes on to quote the file, which holds credentials.
        unusable(error.to_string().lines().next().unwrap_or_default().to_owned())
    })?;
    let names = || merged.contexts.iter().map(|context| context.name.as_str());
    let chosen = context.or(merged.current_context.as_deref()).filter(|name| !name.is_empty());
    match chosen {
        Some(name) if names().any(|known| known == name) => {}
        _ if merged.contexts.is_empty() => return Err(unusable("it has no context".into())),
        Some(name) => {
            let fix = shape::suggest(name, names());
            return Err(format!("the kubeconfig {listed} has no context {name:?}\n{fix}"));
        }
        None => {
            return Err(format!(
                "the kubeconfig {listed} has no current context\n\
                 Set kubernetes({{ context }}) to one of: {}.",
                names().collect::<Vec<_>>().join(", ")
            ));
        }
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    config.map_err(|error| unusable(with_causes(&error)))
}

fn kubeconfigs(env: &HostEnv) -> Vec<PathBuf> {
    match env.get("KUBECONFIG") {
        Some(list) => std::env::split_paths(list).filter(|file| *file != *"").collect(),
        None => Vec::from_iter(etcetera::home_dir().map(|home| home.join(".kube").join("config"))),
    }
}

fn in_cluster(context: Option<&str>) -> Result<Config, String> {
    if let Some(name) = context {
        return Err(format!(
            "this pod has no kubeconfig, and so no context {name:?}\n\
             Remove `context` to use the cluster that it runs in."
        ));
    }
    Config::incluster().map_err(|error| {
        format!(
            "this pod has no credentials for its cluster: {error}\n\
             Give it a service account whose token is mounted."
        )
    })
}

/// Blocks, since it may run the kubeconfig's credential plugin.
pub fn client(mut config: Config) -> kube::Result<Client> {
    config.default_retry = false;
    if config.proxy_url.is_some() {
        let builder = ClientBuilder::try_from(config)?;
        return Ok(builder.with_layer(&MapResultLayer::new(catch_throttling)).build());
    }
    // The library's own connections hold small writes back, and the guest's stream is made of them.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connections = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(MapResultLayer::new(catch_throttling))
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, config.default_namespace))
}

fn catch_throttling<B>(answer: Result<Response<B>, BoxError>) -> Result<Response<B>, BoxError> {
    let response = answer?;
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        return Ok(response);
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|text| text.to_str().ok());
    let seconds = seconds.and_then(|text| text.parse::<u32>().ok());
    Err(Throttled { retry_after: seconds.map(|count| Duration::from_secs(count.into())) }.into())
}
