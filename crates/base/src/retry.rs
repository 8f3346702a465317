//! What the other side says about trying again. The loops themselves are backon's.

use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;

/// The wait that a `Retry-After` header asks for, in seconds or until a date that is yet to come.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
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

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        let wait =
            |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert_eq!(wait(" 0.5 "), Some(Duration::from_millis(500)));
        assert!(wait("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_secs(86_400)));
        for text in ["Wed, 21 Oct 2015 07:28:00 GMT", "-1", "NaN", "1e400", "soon", ""] {
            assert_eq!(wait(text), None, "{text}");
        }
    }
}
