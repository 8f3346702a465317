//! The variables of the process that launched reeval.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use etcetera::BaseStrategy;

/// A snapshot, because eval bodies may change `process.env` while other threads read it.
#[derive(Clone, Default)]
pub struct HostEnv(Arc<BTreeMap<String, String>>);

impl HostEnv {
    /// The value, even an empty one.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The value, unless it is blank: CI systems set a missing secret to the empty string.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.trim().is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn in_ci(&self) -> bool {
        self.get("CI").is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    /// Where installed agents and fetched sources are kept between runs.
    pub fn cache_dir(&self) -> PathBuf {
        if let Some(dir) = self.get("REEVAL_CACHE_DIR") {
            return dir.into();
        }
        let parent = self.get("XDG_CACHE_HOME").map(PathBuf::from).unwrap_or_else(|| {
            etcetera::choose_base_strategy()
                .map_or_else(|_| std::env::temp_dir(), |dirs| dirs.cache_dir())
        });
        parent.join("reeval")
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for HostEnv {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(vars: I) -> Self {
        Self(Arc::new(vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}
