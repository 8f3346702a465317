//! A key that stays on the host, and the placeholder that a sandbox holds in its stead.

use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};
use rand::distr::{Alphanumeric, SampleString};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::host::HostPattern;

/// In the placeholder of every secret but a known agent's own key.
pub const PLACEHOLDER_MARK: &str = "reeval_secret_";

/// The part of a request in which a placeholder is swapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "egress.ts")]
pub enum Place {
    Header,
    Query,
    Body,
}

/// Who may use a secret: everything in the sandbox, or only setup steps and checks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ts_rs::TS)]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "egress.ts")]
pub enum Audience {
    #[default]
    Agent,
    Checks,
}

#[derive(Debug, Clone)]
pub struct Brokered {
    /// The variable's name, which is all that logs and records say of it.
    pub name: String,
    pub placeholder: String,
    pub value: SecretString,
    pub hosts: Vec<HostPattern>,
    pub places: Vec<Place>,
    pub audience: Audience,
    /// With a list, the placeholder is refused on any other request.
    pub endpoints: Option<Vec<Endpoint>>,
}

impl Brokered {
    /// A secret that an eval declared.
    pub fn secret(
        name: impl Into<String>,
        value: impl Into<String>,
        hosts: Vec<HostPattern>,
        places: Vec<Place>,
        audience: Audience,
        prefix: Option<&str>,
    ) -> Self {
        Self {
            name: name.into(),
            placeholder: format!("{}{PLACEHOLDER_MARK}{}", prefix.unwrap_or_default(), random(32)),
            value: value.into().into(),
            hosts,
            places,
            audience,
            endpoints: None,
        }
    }

    /// The agent's own key for its model.
    pub fn harness_key(
        name: impl Into<String>,
        value: impl Into<String>,
        hosts: Vec<HostPattern>,
        endpoints: Vec<Endpoint>,
    ) -> Self {
        Self {
            placeholder: format!("aisdkhc_{}", random(43)),
            endpoints: Some(endpoints),
            ..Self::secret(name, value, hosts, vec![Place::Header], Audience::Agent, None)
        }
    }
}

fn random(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}

/// A method and a path, in which `*` stands for part of a segment and `**` for any segments.
#[derive(Debug, Clone)]
pub struct Endpoint {
    method: String,
    path: String,
    /// Compiled on first use, so that an attempt that sends nothing pays nothing.
    glob: OnceLock<Option<GlobMatcher>>,
}

impl Endpoint {
    pub fn new(method: impl Into<String>, path: impl Into<String>) -> Self {
        Self { method: method.into(), path: path.into(), glob: OnceLock::new() }
    }

    pub fn matches(&self, method: &str, path: &str) -> bool {
        let compile = || {
            let glob = GlobBuilder::new(&self.path).literal_separator(true).build().ok()?;
            Some(glob.compile_matcher())
        };
        // A server may read dot segments, escapes and `;` as a way out of the listed path.
        let is_plain = || !path.contains("..") && !path.contains(['%', '\\', ';']);
        method == self.method
            && (path == self.path
                || self.path.contains('*')
                    && is_plain()
                    && self.glob.get_or_init(compile).as_ref().is_some_and(|g| g.is_match(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_fresh_and_debug_output_hides_the_value() {
        let make = || Brokered::secret("A", "hunter2", vec![], vec![], Audience::Agent, Some("k-"));
        let secret = make();
        assert_eq!(secret.placeholder.strip_prefix("k-reeval_secret_").unwrap().len(), 32);
        assert_ne!(secret.placeholder, make().placeholder);
        assert!(!format!("{secret:?}").contains("hunter2"));
    }

    #[test]
    fn an_endpoint_cannot_be_left_by_a_path_trick() {
        let generate = Endpoint::new("POST", "/v1/models/*:generate");
        assert!(generate.matches("POST", "/v1/models/m-3.5:generate"));
        assert!(!generate.matches("GET", "/v1/models/m:generate"));
        assert!(!generate.matches("POST", "/v1/models/m/files/x:generate"));
        let below = Endpoint::new("GET", "/v1/**");
        assert!(below.matches("GET", "/v1/a/b"));
        for path in ["/v1/../keys", "/v1/%2e%2e/keys", "/v1/a\\b", "/v1/;/keys", "/v2/a"] {
            assert!(!below.matches("GET", path), "{path}");
        }
    }
}
