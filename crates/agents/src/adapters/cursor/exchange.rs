//! Cursor trades its API key for tokens. The sandbox gets placeholders for those too.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use crate::adapter::TokenExchange;
use base::secrets::{Audience, Brokered, PLACEHOLDER_MARK, Place};
use gateway::{Body, Handler, Next, Refusal, full};

pub const PATH: &str = "/auth/exchange_user_api_key";
const LARGEST_RESPONSE: usize = 1 << 20;

pub const TOKEN_EXCHANGE: TokenExchange =
    TokenExchange { handler: || Arc::new(Exchange), hosts: &["cursor.sh", "*.cursor.sh"] };

struct Exchange;

#[async_trait]
impl Handler for Exchange {
    async fn handle(&self, request: Request<Body>, next: Next) -> Response<Body> {
        let is_exchange = request.uri().path() == PATH;
        let response = next.run(request).await;
        if !is_exchange || !response.status().is_success() {
            return response;
        }
        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_RESPONSE).collect().await.map(|all| all.to_bytes());
        let Some(Value::Object(mut fields)) =
            body.ok().and_then(|body| serde_json::from_slice(&body).ok())
        else {
            return Refusal::Unreadable("a token exchange must be a JSON object of up to 1 MB")
                .into_response();
        };
        for (name, value) in
            fields.iter_mut().filter(|(name, _)| name.to_lowercase().contains("token"))
        {
            // One from an earlier exchange, or from the team server, is a placeholder already.
            let is_real = |token: &&str| !token.is_empty() && !token.contains(PLACEHOLDER_MARK);
            if let Some(token) = value.as_str().filter(is_real) {
                let secret = stand_in(name, token);
                *value = secret.placeholder.as_str().into();
                next.broker(secret);
            }
        }
        let body = Value::Object(fields).to_string();
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        Response::from_parts(head, full(body))
    }
}

/// The SDK reads a JWT's expiry, so the placeholder keeps all but the signature.
fn stand_in(name: &str, token: &str) -> Brokered {
    let claims =
        token.rfind('.').filter(|_| token.starts_with("eyJ") && token.split('.').count() == 3);
    let hosts = TOKEN_EXCHANGE.hosts.iter().filter_map(|host| host.parse().ok()).collect();
    let name = format!("Cursor's {name}");
    Brokered::secret(
        name,
        token,
        hosts,
        vec![Place::Header],
        Audience::Agent,
        claims.map(|end| &token[..=end]),
    )
}
