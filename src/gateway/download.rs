//! The host's own downloads, which take the gateway's way out but obey no policy.

use std::sync::Arc;

use http::header::{AUTHORIZATION, LOCATION, USER_AGENT};
use http::{Request, Response, StatusCode};
use url::Url;

use super::target::Target;
use super::tasks::Tasks;
use super::upstream::{Route, Upstream};
use super::{Body, Network, Refusal, full};
use crate::errors::InfraError;

const MAX_REDIRECTS: usize = 10;

impl Network {
    /// Follows redirects. Any other status than success is an error.
    pub async fn get(self: &Arc<Self>, url: &str) -> Result<Response<Body>, InfraError> {
        self.follow(url).await.map_err(|error| error.context(format!("can't download {url}")))
    }

    /// Succeeds if the host answers at all, whatever the status.
    pub async fn reach(self: &Arc<Self>, url: &str) -> Result<(), InfraError> {
        self.get_once(&Url::parse(url).map_err(invalid)?).await.map(drop).map_err(failure)
    }

    async fn follow(self: &Arc<Self>, url: &str) -> Result<Response<Body>, InfraError> {
        let mut url = Url::parse(url).map_err(invalid)?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.get_once(&url).await.map_err(failure)?;
            let status = response.status();
            let answered = format!("the server answered {status}");
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if status.is_redirection() => {
                    url = url.join(location).map_err(invalid)?
                }
                _ if status.is_success() => return Ok(response),
                _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    return Err(InfraError::transient(answered));
                }
                _ => return Err(InfraError::permanent(answered)),
            }
        }
        Err(InfraError::permanent("it redirects too often"))
    }

    /// Follows no redirect, so the token goes to this host alone. Any status is returned.
    pub async fn get_with_bearer(
        self: &Arc<Self>,
        url: &Url,
        token: &str,
    ) -> Result<Response<Body>, Refusal> {
        self.send(Request::get(url.as_str()).header(AUTHORIZATION, format!("Bearer {token}"))).await
    }

    async fn get_once(self: &Arc<Self>, url: &Url) -> Result<Response<Body>, Refusal> {
        self.send(Request::get(url.as_str())).await
    }

    async fn send(
        self: &Arc<Self>,
        request: http::request::Builder,
    ) -> Result<Response<Body>, Refusal> {
        let request = request
            .header(USER_AGENT, concat!("reeval/", env!("CARGO_PKG_VERSION")))
            .body(full(""))
            .map_err(|_| Refusal::Malformed("its URL or token is not valid"))?;
        let (target, secure) = Target::of_url(request.uri())?;
        let addresses = self.resolve(&target, secure, None).await?;
        let upstream = Upstream::new(self.clone(), Tasks::default());
        upstream.send(Route { target, addresses, secure }, request).await
    }
}

fn invalid(error: url::ParseError) -> InfraError {
    InfraError::permanent(error.to_string())
}

fn failure(refusal: Refusal) -> InfraError {
    match refusal.is_block() {
        true => InfraError::permanent(refusal.to_string()),
        false => InfraError::transient(refusal.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errors::InfraCause;
    use crate::host_env::HostEnv;
    use http_body_util::BodyExt;
    use hyper_util::rt::TokioIo;

    /// Answers `/<status>` with that status. A redirect leads to `/200`.
    async fn origin() -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let answer = hyper::service::service_fn(async |request: Request<hyper::body::Incoming>| {
            let status = &request.uri().path()[1..];
            Response::builder().status(status).header(LOCATION, "200").body(full(status.to_owned()))
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(stream), answer));
            }
        });
        origin
    }

    #[tokio::test]
    async fn follows_redirects_and_tells_which_failures_may_pass() {
        let (network, origin) = (Network::new(&HostEnv::default()), origin().await);
        let get = async |status| network.get(&format!("{origin}/{status}")).await;
        assert_eq!(get(302).await.unwrap().collect().await.unwrap().to_bytes(), "200");
        assert_eq!(get(404).await.unwrap_err().cause, InfraCause::Permanent);
        assert!(matches!(get(503).await.unwrap_err().cause, InfraCause::Transient { .. }));
        assert_eq!(network.reach(&format!("{origin}/404")).await, Ok(()));
    }
}
