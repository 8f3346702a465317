//! The host's own requests, which take the gateway's way out but obey no policy.

use std::sync::Arc;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Builder;
use http::{HeaderValue, Request, Response};
use url::Url;

use super::target::Target;
use super::tasks::Tasks;
use super::upstream::{Route, Upstream};
use super::{Body, Network, Refusal, full};
use base::errors::InfraError;

impl Network {
    /// Succeeds if the host answers at all, whatever the status.
    pub async fn reach(self: &Arc<Self>, url: &str) -> Result<(), InfraError> {
        let answer = self.send(Request::get(url)).await;
        answer.map(drop).map_err(|refusal| InfraError::transient(refusal.to_string()))
    }

    /// Follows no redirect, so the token goes to this host alone. Any status is returned.
    pub async fn get_with_bearer(
        self: &Arc<Self>,
        url: &Url,
        token: &str,
    ) -> Result<Response<Body>, Refusal> {
        self.send(Request::get(url.as_str()).header(AUTHORIZATION, format!("Bearer {token}"))).await
    }

    async fn send(self: &Arc<Self>, request: Builder) -> Result<Response<Body>, Refusal> {
        let request = request
            .body(full(""))
            .map_err(|_| Refusal::Malformed("its URL or token is not valid"))?;
        HostClient::new(self.clone()).send(request).await
    }
}

/// Keeps its connections for the next request, and follows no redirect.
pub struct HostClient {
    network: Arc<Network>,
    upstream: Upstream,
}

impl HostClient {
    pub fn new(network: Arc<Network>) -> Self {
        Self { upstream: Upstream::new(network.clone(), Tasks::default()), network }
    }

    /// Any status is returned.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let own = HeaderValue::from_static(concat!("reeval/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(USER_AGENT).or_insert(own);
        let (target, secure) = Target::of_url(request.uri())?;
        let addresses = self.network.resolve(&target, secure, None).await?;
        self.upstream.send(Route { target, addresses, secure }, request).await
    }
}
