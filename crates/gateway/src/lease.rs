//! What a runner and the server say to each other about leases.

use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version};
use serde::{Deserialize, Serialize};

use base::host::HostPattern;

pub const LIFETIME: Duration = Duration::from_secs(15 * 60);

pub const LEASES_PATH: &str = "/api/leases";
pub const KEYS_PATH: &str = "/api/leases/credentials";
pub const RELAY_PATH: &str = "/api/leases/relay";

const TOKEN: &str = "reeval-lease";
const HARNESS: &str = "reeval-harness";
const PLACEHOLDER: &str = "reeval-placeholder";
const URL: &str = "reeval-url";
const HTTP2: &str = "reeval-http2";
const OUTCOME: &str = "reeval-verdict";
/// Starts the name of each of the agent's headers, so that none can pass for the runner's.
const ENCLOSED: &str = "reeval-sent-";
/// They describe the bytes on the wire, which both requests share.
const FRAMING: [HeaderName; 4] = [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE];

/// A credential that the team server holds, without its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamKey {
    pub name: String,
    pub hosts: Vec<HostPattern>,
}

impl TeamKey {
    pub fn goes_to(&self, host: &HostPattern) -> bool {
        self.hosts.iter().any(|own| own.includes(host))
    }
}

/// Asks for a lease, or for the next one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Application {
    pub project: String,
    pub run: String,
    /// Its kind, such as `claude-code`.
    pub harness: String,
    pub credential: String,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub token: String,
}

/// What a runner adds to an agent's request.
pub struct RelayHeaders {
    pub token: String,
    pub harness: String,
    /// What the request holds in the key's place. It is new for each attempt.
    pub placeholder: String,
}

impl RelayHeaders {
    /// The request to the server that carries `request`, whose URL is absolute.
    pub fn seal<B>(&self, request: Request<B>) -> Result<Request<B>, http::Error> {
        let (head, body) = request.into_parts();
        let mut token = HeaderValue::try_from(&self.token)?;
        token.set_sensitive(true);
        let mut outer = Request::builder()
            .method(head.method)
            .uri(RELAY_PATH)
            .header(TOKEN, token)
            .header(HARNESS, &self.harness)
            .header(PLACEHOLDER, &self.placeholder)
            .header(URL, head.uri.to_string());
        if head.version == Version::HTTP_2 {
            outer = outer.header(HTTP2, "1");
        }
        for (name, value) in &head.headers {
            outer = match FRAMING.contains(name) {
                true => outer.header(name, value),
                false => outer.header(format!("{ENCLOSED}{name}"), value),
            };
        }
        outer.body(body)
    }

    /// Makes `request` the agent's again. `None` if no runner sealed it.
    pub fn open<B>(request: &mut Request<B>) -> Option<Self> {
        let outer = std::mem::take(request.headers_mut());
        let text = |name| Some(outer.get(name)?.to_str().ok()?.to_owned());
        *request.uri_mut() = text(URL)?.parse::<Uri>().ok()?;
        if outer.contains_key(HTTP2) {
            *request.version_mut() = Version::HTTP_2;
        }
        for (name, value) in &outer {
            let name = match name.as_str().strip_prefix(ENCLOSED) {
                Some(enclosed) => enclosed.parse().ok().filter(|name| !FRAMING.contains(name)),
                None => FRAMING.contains(name).then(|| name.clone()),
            };
            if let Some(name) = name {
                request.headers_mut().append(name, value.clone());
            }
        }
        let is_plain =
            |text: &String| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        let placeholder =
            text(PLACEHOLDER).filter(|it| (32..=64).contains(&it.len()) && is_plain(it));
        Some(Self { token: text(TOKEN)?, harness: text(HARNESS)?, placeholder: placeholder? })
    }
}

/// Whose answer a relayed request got, since a provider may send any status. An answer with no
/// outcome is from the server's check of the member's key, or from a proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelayOutcome {
    Provider,
    /// The server could not reach the provider, or read its answer.
    Unanswered,
    /// The token is no good. A new one may be.
    Lapsed,
    /// The request needs tokens that the server traded the key for, and no longer has.
    Forgotten,
    /// The lease holds, but not for this request.
    OffEndpoint,
    Refused,
}

impl RelayOutcome {
    const NAMES: [(Self, &str); 6] = [
        (Self::Provider, "provider"),
        (Self::Unanswered, "unanswered"),
        (Self::Lapsed, "lapsed"),
        (Self::Forgotten, "forgotten"),
        (Self::OffEndpoint, "off-endpoint"),
        (Self::Refused, "refused"),
    ];

    pub fn put_in(self, headers: &mut HeaderMap) {
        headers.insert(OUTCOME, HeaderValue::from_static(Self::NAMES[self as usize].1));
    }

    pub fn take_from(headers: &mut HeaderMap) -> Option<Self> {
        let value = headers.remove(OUTCOME)?;
        Self::NAMES.into_iter().find(|(_, name)| value == name).map(|(outcome, _)| outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn relay_headers() -> RelayHeaders {
        RelayHeaders { token: "t".into(), harness: "h".into(), placeholder: "p".repeat(32) }
    }

    proptest! {
        #[test]
        fn an_agents_request_arrives_as_it_was_and_changes_no_envelope(
            path in "(/[a-z0-9%:]{0,6}){1,3}(\\?[a-z=&]{0,8})?",
            is_http2: bool,
            headers in prop::collection::vec((
                "authorization|cookie|content-length|reeval-(lease|url|http2|sent-a)|[a-z]{1,3}",
                "[!-~]{0,12}",
            ), 0..8),
        ) {
            let version = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
            let start = Request::put(format!("https://a.test{path}")).version(version);
            let sent = headers.iter().fold(start, |it, (name, value)| it.header(name, value));
            let sent = sent.body(()).unwrap();
            let mut request = relay_headers().seal(sent.clone()).unwrap();
            request.headers_mut().insert("x-forwarded-for", 1.into());
            let opened = RelayHeaders::open(&mut request).unwrap();
            prop_assert_eq!((opened.token.as_str(), opened.harness.as_str()), ("t", "h"));
            prop_assert_eq!((request.method(), request.uri()), (sent.method(), sent.uri()));
            prop_assert_eq!((request.version(), request.headers()), (version, sent.headers()));
        }
    }

    #[test]
    fn a_runner_cannot_frame_the_body_twice_or_choose_a_short_placeholder() {
        let sealed =
            || relay_headers().seal(Request::post("https://a.test/").body(()).unwrap()).unwrap();
        let mut request = sealed();
        request.headers_mut().insert("reeval-sent-content-length", 1.into());
        assert!(RelayHeaders::open(&mut request).is_some() && request.headers().is_empty());
        let mut request = sealed();
        request.headers_mut().insert(PLACEHOLDER, 1.into());
        assert!(RelayHeaders::open(&mut request).is_none());
    }

    #[test]
    fn each_verdict_is_read_as_it_was_written() {
        for (outcome, _) in RelayOutcome::NAMES {
            let mut headers = HeaderMap::new();
            outcome.put_in(&mut headers);
            assert_eq!((RelayOutcome::take_from(&mut headers), headers.len()), (Some(outcome), 0));
        }
    }
}
