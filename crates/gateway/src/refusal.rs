//! Every reason for which the gateway answers in a host's stead.

use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};

use super::{Body, full};

/// Feeds the response, the `-v` line and the record. A response that the gateway made carries one
/// in its extensions, which is how a [`Handler`](super::Handler) tells it from the host's own.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} isn't in the allowlist")]
    NotListed(String),
    #[error("the policy denies all egress")]
    DeniesAll,
    #[error("{0} is for the agent's web search, which is off")]
    ToolIsOff(String),
    #[error("{0} is a loopback or link-local address")]
    Loopback(String),
    #[error("{0} is a private or reserved address; to reach it, list the address itself")]
    Private(String),
    #[error("{0} resolves to a private address, which a wildcard never allows")]
    PrivateBehindWildcard(String),
    #[error("the {part} names {named}, but the connection is to {connected}")]
    OtherHost { part: &'static str, named: String, connected: String },
    #[error("the TLS hello to {0} has no server name")]
    NoServerName(String),
    #[error("this isn't HTTP or TLS; to allow any protocol, list {0}")]
    NotHttp(String),
    #[error("{name} is only for the agent's model calls, not for {request}")]
    OffEndpoint { name: String, request: String },
    #[error("the request is malformed: {0}")]
    Malformed(&'static str),
    #[error("the attempt is over its limit of {0} {1}")]
    OverLimit(usize, &'static str),
    #[error("can't resolve {host}: {cause}")]
    Unresolved { host: String, cause: String },
    #[error("can't reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("the connection to {host} broke: {cause}")]
    Interrupted { host: String, cause: String },
    #[error("the response can't be checked for keys: {0}")]
    Unreadable(&'static str),
    /// The team server did not pass it on.
    #[error("{0}")]
    NotRelayed(String),
    /// The team server's gateway found it [`Self::OffEndpoint`].
    #[error("{0}")]
    OffRelayedEndpoint(String),
}

impl Refusal {
    /// True if the gateway chose to refuse; false if it tried and the network failed.
    pub fn is_block(&self) -> bool {
        !matches!(self, Self::Unresolved { .. } | Self::Unreachable { .. } | Self::NotRelayed(_))
            && !self.came_after_contact()
    }

    pub(super) fn came_after_contact(&self) -> bool {
        matches!(self, Self::Interrupted { .. } | Self::Unreadable(_))
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            _ if self.is_block() => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_GATEWAY,
        }
    }

    pub(super) fn text(&self) -> String {
        match self.is_block() {
            true => format!("blocked by the reeval egress policy: {self}"),
            false => format!("the reeval egress gateway failed: {self}"),
        }
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = Response::new(full(self.text()));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response.extensions_mut().insert(self);
        response
    }
}
