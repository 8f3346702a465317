//! Host names in their one canonical spelling, and the patterns that match them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::errors::{Problem, problem};

const MAX_NAME_LENGTH: usize = 253;

/// A lower-case ASCII name with no trailing dot, or an address however it was spelt.
///
/// It holds only letters, digits and `-_.:`, so it is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        if text.len() > 4 * MAX_NAME_LENGTH || text.contains('%') {
            return None;
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_label = |label: &str| {
                    (1..=63).contains(&label.len())
                        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
                };
                (name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label))
                    .then(|| Self::Name(name.to_owned()))
            }
        }
    }

    /// Any spelling by which a client reaches its own `localhost`, such as `shop.localhost`.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => {
                *address == Ipv4Addr::LOCALHOST
                    || *address == Ipv6Addr::LOCALHOST
                    || address.is_unspecified()
            }
        }
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self == other || (self.is_localhost() && other.is_localhost())
    }
}

/// As in a URL, so an IPv6 address has its brackets.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// A name, an address or `*.domain`, with or without a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ts_rs::TS)]
#[serde(try_from = "String", into = "String")]
#[ts(type = "string")]
pub struct HostPattern {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

impl HostPattern {
    /// `host` may be in any spelling. What is not a host matches nothing.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        Host::parse(host).is_some_and(|host| self.covers(&host, port))
    }

    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.covers_host(host)
    }

    /// Whatever the port.
    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.subdomains => {
                name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => !self.subdomains && self.host.same_as(host),
        }
    }

    /// Whether this covers all that `other` does. With no port, `other` means that of HTTPS.
    pub fn includes(&self, other: &Self) -> bool {
        let is_same_domain = self.subdomains && other.subdomains && self.host == other.host;
        let covers_name = self.covers_host(&other.host) && (self.subdomains || !other.subdomains);
        (is_same_domain || covers_name)
            && self.port.is_none_or(|own| own == other.port.unwrap_or(443))
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Address(address) => Some(address),
            Host::Name(_) => None,
        }
    }

    pub fn is_wildcard(&self) -> bool {
        self.subdomains
    }

    pub fn is_localhost(&self) -> bool {
        self.host.is_localhost()
    }
}

impl FromStr for HostPattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        parse_pattern(text).map_err(|why| problem!("{text:?} {why}"))
    }
}

fn parse_pattern(text: &str) -> Result<HostPattern, Problem> {
    let (scheme, rest) = text.split_once("://").map_or((false, text), |(_, rest)| (true, rest));
    let bare = rest.split(['/', '?', '#']).next().unwrap_or_default();
    if scheme || bare != text {
        let part = if scheme { "a scheme" } else { "a path" };
        return Err(problem!("has {part}. Write the host alone: {bare:?}."));
    }
    if text == "*" {
        return Err("would match every host. Name the hosts, or set egress: 'proxy'.".into());
    }
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if name.ends_with(']') || !name.contains(':') => {
            let port = port.parse::<u16>().ok().filter(|port| *port != 0);
            (name, Some(port.ok_or("has a bad port. Use a number from 1 to 65535.")?))
        }
        _ => (text, None),
    };
    let (subdomains, name) = name.strip_prefix("*.").map_or((false, name), |name| (true, name));
    if name.contains('*') {
        return Err("has a misplaced *. It can only be the first label: \"*.example.com\".".into());
    }
    let host = Host::parse(name).ok_or(
        "is not a host. Write a name (\"api.example.com\"), its subdomains (\"*.example.com\") \
         or an address, with a port if you need one.",
    )?;
    match &host {
        Host::Address(_) if subdomains => {
            Err(problem!("puts a wildcard before an address. List the address: \"{host}\"."))
        }
        _ if subdomains && host.is_localhost() => {
            Err("needs no wildcard. \"localhost:3000\" covers every name under localhost.".into())
        }
        Host::Name(name) if subdomains && !name.contains('.') => Err(problem!(
            "would match a whole top-level domain. Name a domain, such as \"*.example.{name}\"."
        )),
        _ if host.is_localhost() && port.is_none() => {
            Err("would open every port of this machine. Name one: \"localhost:3000\".".into())
        }
        _ => Ok(HostPattern { host, subdomains, port }),
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_has_one_form() {
        for (spelling, canonical) in [
            ("A.Test.", "a.test"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("a。test", "a.test"),
            ("0x7f.1", "127.0.0.1"),
            ("0177.0.0.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("10.0.0.1.", "10.0.0.1"),
            ("[::ffff:10.0.0.1]", "10.0.0.1"),
            ("2001:DB8:0::1", "[2001:db8::1]"),
        ] {
            assert_eq!(Host::parse(spelling).unwrap().to_string(), canonical);
        }
        for text in ["", ".", "a..test", "a.test..", "a b", "a\0.test", "a%2eb", "u@a.test", "a$b"]
        {
            assert_eq!(Host::parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_wildcard_matches_subdomains_only() {
        let wildcard = pattern("*.a.test");
        assert!(wildcard.matches("x.a.test", 443) && wildcard.matches("Y.x.A.test.", 80));
        for host in [
            "a.test",
            ".a.test",
            "xa.test",
            "x.a.test.b.test",
            "0xc0000201",
            "0300.0.2.1",
            "3221225985",
        ] {
            assert!(!wildcard.matches(host, 443), "{host}");
        }
    }

    #[test]
    fn a_port_narrows_a_pattern() {
        assert!(pattern("a.test:8443").matches("a.test", 8443));
        assert!(!pattern("a.test:8443").matches("a.test", 443));
        assert!(pattern("[2001:db8::1]:53").matches("2001:db8::1", 53));
        for host in ["127.0.0.1", "[::1]", "0.0.0.0", "shop.localhost"] {
            assert!(pattern("localhost:3000").matches(host, 3000), "{host}");
        }
        for host in ["127.0.0.2", "notlocalhost", "localhost.a.test"] {
            assert!(!pattern("localhost:3000").matches(host, 3000), "{host}");
        }
    }

    #[test]
    fn a_bad_pattern_is_told_its_fix() {
        for (text, fix) in [
            ("https://a.test/v1", "has a scheme. Write the host alone: \"a.test\"."),
            ("a.test/v1", "has a path"),
            ("a.test:0", "bad port"),
            ("a.test:*", "bad port"),
            ("*", "egress: 'proxy'"),
            ("*.com", "top-level domain"),
            ("*.10.0.0.1", "List the address"),
            ("a.*.test", "first label"),
            ("localhost", "localhost:3000"),
            ("shop.localhost", "localhost:3000"),
            ("*.shop.localhost:3000", "needs no wildcard"),
            (" a.test", "is not a host"),
        ] {
            let error = text.parse::<HostPattern>().unwrap_err().message;
            assert!(error.contains(fix), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_name_cut_at_any_byte_matches_only_at_a_label(name in "([a-c]{1,3}\\.){2,4}test") {
            for cut in 0..name.len() {
                let (head, tail) = name.split_at(cut);
                if let Ok(wildcard) = format!("*.{tail}").parse::<HostPattern>() {
                    prop_assert_eq!(wildcard.matches(&name, 443), head.ends_with('.'));
                }
                for part in [head, tail] {
                    if let Ok(exact) = part.parse::<HostPattern>() {
                        prop_assert_eq!(exact.matches(&name, 443), part == name);
                    }
                }
            }
        }

        #[test]
        fn parsing_is_stable_and_printable(text in "[a-cA-C0-9x.:*\\[\\]ü。\\x00\\x1b /-]{0,16}") {
            if let Some(host) = Host::parse(&text) {
                prop_assert!(host.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
                prop_assert_eq!(Host::parse(&host.to_string()), Some(host));
            }
            if let Ok(parsed) = text.parse::<HostPattern>() {
                prop_assert_eq!(pattern(&parsed.to_string()), parsed);
            }
        }
    }
}
