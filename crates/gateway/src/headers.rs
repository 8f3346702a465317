//! Headers that belong to one connection and must not travel on to the next.

use http::header::{CONNECTION, COOKIE, EXPECT, HOST, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

const HOP_BY_HOP: [&str; 9] = [
    // It would send the client to another port or protocol, past the gateway.
    "alt-svc",
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The lower-case items of a comma-separated header.
pub fn items(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let values =
        headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let joined = values.collect::<Vec<_>>().join(",").to_ascii_lowercase();
    joined.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    items(headers, UPGRADE) == ["websocket"]
}

/// Roughly what the headers take on the wire.
pub fn size(headers: &HeaderMap) -> u64 {
    headers.iter().map(|(name, value)| (name.as_str().len() + value.len() + 4) as u64).sum()
}

/// No upgrade but WebSocket's survives: inside any other, requests could not be checked.
pub fn remove_hop_by_hop(headers: &mut HeaderMap, keep_websocket: bool) {
    for name in items(headers, CONNECTION).iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if keep_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

pub fn clean_request(headers: &mut HeaderMap, keep_websocket: bool) {
    let takes_trailers = items(headers, TE).iter().any(|item| item == "trailers");
    remove_hop_by_hop(headers, keep_websocket);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // `Host` is written anew from the URL that was checked, and we have answered `Expect`.
    headers.remove(HOST);
    headers.remove(EXPECT);
    // HTTP/2 sends cookies one by one, but an HTTP/1.1 server reads a single header.
    let cookies: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
