//! Decides which variables are plain addresses, and so safe to hand to an agent.

use std::net::{IpAddr, Ipv6Addr};

const ENDINGS: [&str; 7] = ["URL", "URI", "HOST", "PORT", "ENDPOINT", "ORIGIN", "BASE"];
const SECRET_WORDS: [&str; 6] = ["SECRET", "KEY", "TOKEN", "PASSWORD", "CREDENTIAL", "WEBHOOK"];
const MOST_SEGMENTS: usize = 3;
const LONGEST_SEGMENT: usize = 12;
/// From this length on, a label of letters and digits is more likely a token than a name.
const TOKEN_LENGTH: usize = 20;
const NOT_AN_ADDRESS: &str = "it is not a port, a host or an http(s) address";

/// At least one part is there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// As in a URL. `localhost` stands for every spelling of this machine.
    pub host: Option<String>,
    pub port: Option<u16>,
}

/// The word that makes `name` look like an address, such as `URL`.
pub fn ending(name: &str) -> Option<&'static str> {
    let last = name.rsplit('_').next()?;
    ENDINGS.into_iter().find(|ending| ending.eq_ignore_ascii_case(last))
}

/// `None` if the name is not an address's. An error says why the variable is withheld.
pub fn classify(name: &str, value: &str) -> Option<Result<Address, &'static str>> {
    let ending = ending(name)?;
    let is_secret =
        |word: &str| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word));
    Some(if name.split('_').any(is_secret) {
        Err("its name says that it is a secret")
    } else if value.is_empty() {
        Err("it is empty")
    } else if let Some((scheme, rest)) = value.split_once("://") {
        url(scheme, rest)
    } else if value.bytes().all(|byte| byte.is_ascii_digit()) {
        port(value).map(|port| Address { host: None, port: Some(port) })
    } else if let Ok(address) = value.parse::<Ipv6Addr>() {
        Ok(Address { host: Some(spelt(address.into())), port: None })
    } else {
        authority(value, ending == "HOST")
    })
}

fn url(scheme: &str, rest: &str) -> Result<Address, &'static str> {
    if rest.contains('@') {
        return Err("it has a user or a password");
    }
    let default_port = match scheme.to_ascii_lowercase().as_str() {
        "http" => 80,
        "https" => 443,
        _ => return Err(NOT_AN_ADDRESS),
    };
    if rest.contains(['?', '#']) {
        return Err("it has a query or a fragment");
    }
    let mut parts = rest.strip_suffix('/').unwrap_or(rest).split('/');
    let mut address = authority(parts.next().unwrap_or_default(), true)?;
    let segments: Vec<&str> = parts.collect();
    if segments.len() > MOST_SEGMENTS || !segments.into_iter().all(is_plain_segment) {
        return Err("its path could hold a token");
    }
    // A policy cannot open this machine without naming the port.
    if address.host.as_deref().and_then(|host| host.rsplit('.').next()) == Some("localhost") {
        address.port.get_or_insert(default_port);
    }
    Ok(address)
}

fn is_plain_segment(segment: &str) -> bool {
    let is_version = |digits: &str| digits.len() <= 3 && digits.bytes().all(|b| b.is_ascii_digit());
    (1..=LONGEST_SEGMENT).contains(&segment.len())
        && (segment.bytes().all(|byte| byte.is_ascii_lowercase())
            || segment.strip_prefix('v').is_some_and(is_version))
}

fn authority(text: &str, one_word_will_do: bool) -> Result<Address, &'static str> {
    let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((name, digits)) => (name, Some(port(digits)?)),
        None => (text, None),
    };
    Ok(Address { host: Some(host(name, one_word_will_do || port.is_some())?), port })
}

fn port(digits: &str) -> Result<u16, &'static str> {
    let port = digits.parse().ok().filter(|port| *port != 0);
    port.filter(|_| digits.len() <= 5 && !digits.starts_with('+')).ok_or(NOT_AN_ADDRESS)
}

fn host(name: &str, one_word_will_do: bool) -> Result<String, &'static str> {
    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let address = match bracketed {
        Some(inner) => inner.parse().map(IpAddr::V6),
        None => name.parse().map(IpAddr::V4),
    };
    if let Ok(address) = address {
        return Ok(spelt(address));
    }
    let name = name.to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let ends_in_a_word =
        name.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic));
    let is_enough = one_word_will_do || name.contains('.') || name == "localhost";
    if !(name.split('.').all(is_label) && ends_in_a_word && is_enough) {
        return Err(NOT_AN_ADDRESS);
    }
    let is_token = |label: &str| {
        label.len() >= TOKEN_LENGTH
            && label.contains(char::is_alphabetic)
            && label.contains(char::is_numeric)
    };
    if name.split('.').any(is_token) { Err("its host could hold a token") } else { Ok(name) }
}

fn spelt(address: IpAddr) -> String {
    let is_this_machine = address.is_unspecified()
        || address == IpAddr::from([127, 0, 0, 1])
        || address == Ipv6Addr::LOCALHOST;
    match address {
        _ if is_this_machine => "localhost".into(),
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn is_forwarded(name: &str, value: &str) -> bool {
        matches!(classify(name, value), Some(Ok(_)))
    }

    #[test]
    fn addresses_are_forwarded_with_their_parts() {
        for (name, value, host, port) in [
            ("API_HOST", "localhost:3000", Some("localhost"), Some(3000)),
            ("PORT", "8080", None, Some(8080)),
            ("API_BASE", "http://[::1]:3000/api/v1", Some("localhost"), Some(3000)),
            ("URL", "http://shop.localhost", Some("shop.localhost"), Some(80)),
            ("URL", "HTTP://0.0.0.0/", Some("localhost"), Some(80)),
            ("api_url", "https://A.test", Some("a.test"), None),
            ("DB_HOST", "db", Some("db"), None),
            ("DB_HOST", "2001:db8::1", Some("[2001:db8::1]"), None),
            ("QUEUE_ENDPOINT", "queue:5672", Some("queue"), Some(5672)),
            ("APP_ORIGIN", "http://web", Some("web"), None),
            ("MONKEY_URI", "192.0.2.1", Some("192.0.2.1"), None),
        ] {
            let address = Address { host: host.map(Into::into), port };
            assert_eq!(classify(name, value), Some(Ok(address)), "{name}={value}");
        }
    }

    #[test]
    fn the_rest_are_withheld_with_a_reason() {
        assert_eq!(classify("DATABASE", "app"), None);
        assert_eq!(classify("SUPPORT", "80"), None);
        for (name, value, reason) in [
            ("SECRET_KEY_BASE", "9f3a", "name"),
            ("WEBHOOK_URL", "https://a.test", "name"),
            ("DATABASE_URL", "postgres://u:p@db/app", "password"),
            ("DATABASE_URL", "postgres://db/app", "not a port"),
            ("NOTIFY_URL", "https://a.test/hooks/T01/xK9", "path"),
            ("API_URL", "https://a.test/a/b/c/d", "path"),
            ("API_URL", "https://a.test/abcdefghijklm", "path"),
            ("API_URL", "https://a.test/?token=x", "query"),
            ("API_URL", "https://a1b2c3d4e5f6g7h8i9j0.a.test", "host could"),
            ("API_URL", "hunter", "not a port"),
            ("API_HOST", "user:hunter", "not a port"),
            ("API_HOST", "0x7f.1", "not a port"),
            ("API_URL", "", "empty"),
            ("PORT", "0", "not a port"),
            ("PORT", "65536", "not a port"),
        ] {
            let why = classify(name, value).unwrap().unwrap_err();
            assert!(why.contains(reason), "{name}={value}: {why}");
        }
    }

    proptest! {
        #[test]
        fn a_token_is_withheld_wherever_it_is_put(
            plain in "https?://[a-z]{1,8}\\.test(:[1-9][0-9]{0,3})?(/[a-z]{1,12}|/v[0-9]){0,3}/?",
            token in "[a-zA-Z]{5}[0-9][a-zA-Z0-9]{14,30}",
        ) {
            prop_assert!(is_forwarded("API_URL", &plain));
            for at in 0..=plain.len() {
                let value = format!("{}{token}{}", &plain[..at], &plain[at..]);
                prop_assert!(!is_forwarded("API_URL", &value), "{}", value);
            }
        }

        #[test]
        fn what_is_forwarded_is_what_a_url_parser_sees(
            rest in "[ab1.:/@?#%\\\\\\[\\] \\n\\t$é]{0,4}(a\\.test)?[ab1.:/@?#%\\\\ \\n]{0,4}",
        ) {
            let value = format!("http://{rest}");
            if let Some(Ok(address)) = classify("URL", &value) {
                let url = url::Url::parse(&value).unwrap();
                prop_assert_eq!(url.host_str(), address.host.as_deref());
                prop_assert_eq!((url.username(), url.query(), url.fragment()), ("", None, None));
            }
        }

        #[test]
        fn no_value_passes_under_a_secret_name(
            word in prop::sample::select(SECRET_WORDS.to_vec()),
            before in "([A-Z]{1,4}_){0,2}",
            after in "(_[A-Z]{1,4}){0,2}",
        ) {
            let name = format!("{before}{word}{after}_URL");
            prop_assert!(!is_forwarded(&name, "http://localhost:3000"));
        }
    }
}
