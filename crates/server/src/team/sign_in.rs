//! Trades a key for a session cookie, and back.
//!
//! The form is the body of a page's 401, and posts to that page. So nothing is public, and a link
//! still leads where it did once its reader has signed in.

use std::sync::{Arc, LazyLock};

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use ring::digest::{SHA256, digest};

use super::authentication::BAD_KEY;
use super::revocation::Proof;
use super::{Address, ApiError, Team, sessions};
use base::digest::sha256;

const PAGE: &str = include_str!("sign_in.html");
const STYLE: &str = include_str!("sign_in.css");
const LARGEST_FORM: usize = 4096;

/// The list of projects, or one project's studio.
pub fn is_page(path: &str) -> bool {
    let project =
        path.strip_prefix("/projects/").map(|rest| rest.strip_suffix('/').unwrap_or(rest));
    path == "/" || project.is_some_and(|name| !name.contains('/'))
}

pub fn is_form(request: &Request) -> bool {
    request.method() == Method::POST && is_page(request.uri().path())
}

pub fn is_sign_out(request: &Request) -> bool {
    request.uri().query() == Some("sign-out")
}

pub fn page(problem: Option<&'static str>) -> Response {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let style =
            base64::engine::general_purpose::STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
        let only = format!("style-src 'sha256-{style}'; img-src data:; form-action 'self'");
        format!("default-src 'none'; {only}; base-uri 'none'; frame-ancestors 'none'")
    });
    let html = PAGE.replace("{problem}", problem.unwrap_or_default());
    let html = html.replace("<style>", &format!("<style>{STYLE}"));
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
        // Under `no-referrer` a form's origin is sent as `null`.
        (header::REFERRER_POLICY, "same-origin"),
        (header::WWW_AUTHENTICATE, "Bearer"),
    ];
    (StatusCode::UNAUTHORIZED, headers, Html(html)).into_response()
}

pub async fn sign_in(
    team: &Arc<Team>,
    cookies: &Cookies,
    mut request: Request,
) -> Result<Response, ApiError> {
    #[derive(serde::Deserialize)]
    struct Fields {
        key: String,
    }
    let secure = cookies.are_secure(request.headers());
    // Relative, since a proxy may have put the server under a path.
    let again = format!("./{}", request.uri().path().rsplit('/').next().unwrap_or_default());
    DefaultBodyLimit::max(LARGEST_FORM).apply(&mut request);
    let form = axum::Form::<Fields>::from_request(request, &()).await;
    let key = form.map(|form| form.0.key).unwrap_or_default();
    let Some(member) = Proof::Key(sha256(key.trim())).holder(team)? else {
        return Ok(page(Some(BAD_KEY)));
    };
    let begun = team.blocking(move |team| {
        Ok(team.db.write(|db| sessions::begin(db, &member, team.clock.millis()))?)
    });
    let cookie = cookies.line(secure, &begun.await?, sessions::LIFETIME.as_secs());
    Ok((StatusCode::SEE_OTHER, [(header::SET_COOKIE, cookie), (header::LOCATION, again)])
        .into_response())
}

pub async fn sign_out(
    team: &Arc<Team>,
    hash: String,
    cookie: String,
) -> Result<Response, ApiError> {
    team.blocking(move |team| Ok(team.db.write(|db| sessions::end(db, &hash))?)).await?;
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)]).into_response())
}

pub struct Cookies(pub Address);

impl Cookies {
    /// The hashes of the sessions that a request names.
    pub fn sessions(&self, headers: &HeaderMap) -> Vec<String> {
        let lines = headers.get_all(header::COOKIE).iter().map(|line| line.as_bytes());
        let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
        let names = [true, false].map(|secure| format!("{}=", self.name(secure)));
        let value = |pair: &[u8]| {
            names
                .iter()
                .find_map(|name| pair.trim_ascii().strip_prefix(name.as_bytes()).map(sha256))
        };
        pairs.filter_map(value).take(names.len()).collect()
    }

    pub fn cleared(&self, headers: &HeaderMap) -> String {
        self.line(self.are_secure(headers), "", 0)
    }

    /// Behind a proxy, the page's origin says that the browser speaks TLS.
    fn are_secure(&self, headers: &HeaderMap) -> bool {
        let is_https =
            |name| headers.get(name).is_some_and(|it| it.as_bytes().starts_with(b"https"));
        self.0.tls || is_https("origin") || is_https("x-forwarded-proto")
    }

    /// Cookies ignore ports, so two servers on one host would overwrite each other's.
    fn name(&self, secure: bool) -> String {
        format!("{}reeval_session_{}", if secure { "__Host-" } else { "" }, self.0.port)
    }

    /// Under `SameSite=Strict`, a link in a chat or a CI log would lead to the form each time.
    fn line(&self, secure: bool, value: &str, seconds: u64) -> String {
        let (name, secure) = (self.name(secure), if secure { "; Secure" } else { "" });
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}
