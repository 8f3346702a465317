//! Who may read the studio: whoever has the printed link, from no page but the studio's own.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{AppendHeaders, IntoResponse, Response};

use base::digest::sha256;

pub struct Guard {
    /// `--host`, as it was written.
    pub host: String,
    /// Whether only this machine can connect.
    pub loopback: bool,
    pub port: u16,
    pub token: Option<String>,
}

type Refusal = (StatusCode, &'static str);

impl Guard {
    pub fn around(self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(Arc::new(self), pass))
    }

    /// Gives the cookie to set, if the request brought the token in its query.
    fn admit(
        &self,
        method: &Method,
        headers: &HeaderMap,
        query: &str,
    ) -> Result<Option<String>, Refusal> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("");
        if !self.is_own(host) {
            let why = "The studio does not answer to this host name. Start it with --host <name>.";
            return Err((StatusCode::FORBIDDEN, why));
        }
        if headers.get_all(header::ORIGIN).iter().any(|it| *it != format!("http://{host}")) {
            return Err((StatusCode::FORBIDDEN, "The studio answers only its own page."));
        }
        if ![Method::GET, Method::HEAD].contains(method) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "The studio only reads."));
        }
        let Some(token) = &self.token else { return Ok(None) };
        // Cookies ignore ports, so two studios would overwrite each other's.
        let cookie = format!("reeval_studio_{}={token}", self.port);
        // Digests are compared, so that the time taken says nothing about the token.
        let has = |list: &str, separator: char, wanted: &str| {
            list.split(separator).any(|pair| sha256(pair.trim()) == sha256(wanted))
        };
        let mut cookies = headers.get_all(header::COOKIE).iter();
        if has(query, '&', &format!("token={token}")) {
            Ok(Some(format!("{cookie}; Path=/; HttpOnly; SameSite=Strict")))
        } else if cookies.any(|line| has(&String::from_utf8_lossy(line.as_bytes()), ';', &cookie)) {
            Ok(None)
        } else {
            Err((StatusCode::UNAUTHORIZED, "Open the link that `reeval studio` printed."))
        }
    }

    /// Any port will do, since a tunnel changes it. A foreign name is how DNS rebinding looks.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if host.contains('@') => false,
            Ok(address) => address.is_loopback() || !self.loopback,
            Err(_) => ["localhost", &self.host].iter().any(|own| name.eq_ignore_ascii_case(own)),
        }
    }
}

async fn pass(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.admit(request.method(), request.headers(), request.uri().query().unwrap_or("")) {
        Ok(cookie) => {
            let cookie = AppendHeaders(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
            (cookie, next.run(request).await).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(host: &str, loopback: bool) -> Guard {
        Guard { host: host.into(), loopback, port: 4984, token: Some("abc".into()) }
    }

    #[test]
    fn only_the_machine_s_own_names_are_answered() {
        let local = guard("127.0.0.1", true);
        for host in ["127.0.0.1:4984", "localhost:9000", "LOCALHOST", "[::1]:4984"] {
            assert!(local.is_own(host), "{host}");
        }
        for host in
            ["", "a.test", "localhost.a.test", "127.0.0.1.a.test", "a@localhost", "192.0.2.1"]
        {
            assert!(!local.is_own(host), "{host}");
        }
        let shared = guard("desk.test", false);
        let answers = ["desk.test:4984", "192.0.2.1:4984", "a.test"].map(|it| shared.is_own(it));
        assert_eq!(answers, [true, true, false]);
    }

    #[test]
    fn only_the_whole_token_is_let_in() {
        let admits = |query: &str, cookie: &str| {
            let headers = [(header::HOST, "localhost"), (header::COOKIE, cookie)];
            let headers =
                headers.into_iter().map(|(name, it)| (name, it.parse().unwrap())).collect();
            guard("127.0.0.1", true).admit(&Method::GET, &headers, query).is_ok()
        };
        assert!(admits("a=1&token=abc", "") && admits("", "a=1; reeval_studio_4984=abc"));
        for wrong in ["", "ab", "abcd", "ABC"] {
            assert!(!admits(&format!("token={wrong}"), &format!("reeval_studio_4984={wrong}")));
        }
        assert!(!admits("xtoken=abc", "reeval_studio_4985=abc"));
    }
}
