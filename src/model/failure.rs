//! Whose fault a failed model call is, judged from the provider's own answer.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use crate::errors::{InfraCause, InfraError};

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub message: String,
    /// Absent when the agent's request was at fault, which is the turn's error and is scored.
    pub cause: Option<InfraCause>,
}

/// Providers that answer 400 or 429 for a key that will never work say so by these codes.
const BAD_KEY: [&str; 3] = ["API_KEY_INVALID", "invalid_api_key", "Incorrect API key"];
const NO_FUNDS: [&str; 5] = [
    "insufficient_quota",
    "credit balance is too low",
    "API usage limits",
    "billing_hard_limit_reached",
    "organization has been disabled",
];
/// Some answer 400 or 403 for a model that they do not serve, though the key is good for others.
const NOT_SERVED: [&str; 5] = [
    "model_not_found",
    "Model not found",
    "Model Not Exist",
    "is not a valid model ID",
    "location is not supported",
];
/// OpenRouter's 403 for what one request holds.
const MODERATED: &str = "flagged_input";

impl Failure {
    pub fn transient(message: String) -> Self {
        Self { message, cause: Some(InfraCause::Transient { retry_after: None }) }
    }

    /// `key` is the name of the variable that the key came from.
    pub fn of_status(status: u16, headers: &HeaderMap, body: &str, key: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let parsed = parsed.get(0).unwrap_or(&parsed);
        let said = [&parsed["error"]["message"], &parsed["error"], &parsed["message"]];
        let said = said.into_iter().find_map(Value::as_str).unwrap_or(body).trim();
        let said = format!("{status} {}", &said[..said.floor_char_boundary(500)]);
        let said = said.trim_end();
        let has = |codes: &[&str]| codes.iter().any(|code| body.contains(code));
        let (message, cause) = match status {
            400 | 403 if has(&NOT_SERVED) => {
                (format!("the provider answered {said}"), Some(InfraCause::Permanent))
            }
            403 if has(&[MODERATED]) => (format!("the provider answered {said}"), None),
            400..=403 | 429 if matches!(status, 401..=403) || has(&BAD_KEY) || has(&NO_FUNDS) => {
                (format!("The API rejected {key}: {said}"), Some(InfraCause::KeyRejected))
            }
            408 | 409 | 425 | 429 | 500.. => {
                let cause = InfraCause::Transient { retry_after: retry_after(headers) };
                (format!("the provider answered {said}"), Some(cause))
            }
            // A model that does not exist says nothing about the agent.
            300..400 | 404 | 405 | 407 | 410 | 451 => {
                (format!("the provider answered {said}"), Some(InfraCause::Permanent))
            }
            _ => (format!("the provider answered {said}"), None),
        };
        Self { message, cause }
    }

    /// An error that came inside a 200 response.
    pub fn in_stream(error: &Value, key: &str) -> Self {
        let body = error.to_string();
        let of_request = ["invalid_request_error", "context_length_exceeded", "invalid_prompt"];
        let implied = if of_request.iter().any(|code| body.contains(code)) { 400 } else { 500 };
        let status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let status = status.or(body.contains(NO_FUNDS[0]).then_some(429)).unwrap_or(implied);
        Self::of_status(status, &HeaderMap::new(), &body, key)
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Some(InfraCause::Transient { .. }))
    }

    pub fn infra(&self) -> Option<InfraError> {
        self.cause.map(|cause| InfraError { message: self.message.clone(), cause })
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let then = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
            then.duration_since(jiff::Timestamp::now()).try_into().ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_bad_request_is_the_agents_fault() {
        let transient = Some(InfraCause::Transient { retry_after: None });
        for (status, body, cause) in [
            (401, "", Some(InfraCause::KeyRejected)),
            (
                400,
                r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#,
                Some(InfraCause::KeyRejected),
            ),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Some(InfraCause::KeyRejected)),
            (429, "slow down", transient),
            (529, "<html>", transient),
            (404, "no such model", Some(InfraCause::Permanent)),
            (400, r#"{"error":{"code":"model_not_found"}}"#, Some(InfraCause::Permanent)),
            (403, r#"{"error":{"code":"model_not_found"}}"#, Some(InfraCause::Permanent)),
            (400, "a/b is not a valid model ID", Some(InfraCause::Permanent)),
            (400, "You have reached your API usage limits.", Some(InfraCause::KeyRejected)),
            (403, r#"{"error":{"metadata":{"flagged_input":"a"}}}"#, None),
            (400, "prompt is too long", None),
            (413, "", None),
        ] {
            assert_eq!(
                Failure::of_status(status, &HeaderMap::new(), body, "K").cause,
                cause,
                "{status} {body}"
            );
        }
        assert_eq!(
            Failure::in_stream(&json!({ "type": "overloaded_error" }), "K").cause,
            transient
        );
        assert_eq!(
            Failure::in_stream(&json!({ "code": "context_length_exceeded" }), "K").cause,
            None
        );
    }

    #[test]
    fn the_message_and_the_wait_are_the_providers() {
        let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, 7.into())]);
        let failure = Failure::of_status(429, &headers, r#"{"error":{"message":"Slow."}}"#, "K");
        assert_eq!(failure.message, "the provider answered 429 Slow.");
        assert_eq!(
            failure.cause,
            Some(InfraCause::Transient { retry_after: Some(Duration::from_secs(7)) })
        );
        assert_eq!(
            Failure::of_status(401, &headers, "no", "K").message,
            "The API rejected K: 401 no"
        );
    }
}
