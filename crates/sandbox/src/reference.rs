//! Image names: `[registry/]path[:tag][@digest]`.

use std::sync::LazyLock;

use regex::Regex;

use base::errors::InfraError;

/// The key under which Docker keeps the login for its own hub.
const HUB_LOGIN: &str = "https://index.docker.io/v1/";

#[derive(Debug, PartialEq)]
pub struct Reference<'a> {
    /// The registry and the path.
    pub repository: &'a str,
    /// The digest, else the tag, else `latest`: an engine asked for no version pulls them all.
    pub version: &'a str,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an image's name. Write it in lower case, like 'debian:12'.")]
pub struct BadReference(String);

impl From<BadReference> for InfraError {
    fn from(error: BadReference) -> Self {
        Self::permanent(error.to_string())
    }
}

impl<'a> Reference<'a> {
    pub fn parse(name: &'a str) -> Result<Self, BadReference> {
        static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
            let registry = r"(?:[a-zA-Z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/";
            let word = "[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?";
            let versions = "(?::([a-zA-Z0-9_][a-zA-Z0-9_.-]*))?(?:@([a-z0-9]+:[0-9a-f]+))?";
            Regex::new(&format!("^((?:{registry})?{word}(?:/{word})*){versions}$")).unwrap()
        });
        let parts = GRAMMAR.captures(name).ok_or_else(|| BadReference(name.into()))?;
        let part = |index| parts.get(index).map(|part| part.as_str());
        let version = part(3).or(part(2)).unwrap_or("latest");
        Ok(Self { repository: part(1).unwrap_or(name), version })
    }

    /// The server whose login applies.
    pub fn login_server(&self) -> &'a str {
        match self.repository.split_once('/') {
            Some(("docker.io" | "index.docker.io", _)) => HUB_LOGIN,
            Some((host, _)) if host == "localhost" || host.contains(['.', ':']) => host,
            _ => HUB_LOGIN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn refuses_what_is_not_a_name() {
        for name in ["", "Debian", "a b", "a:", "a/../b", "https://a.test/b", "a?x=1"] {
            assert!(Reference::parse(name).is_err(), "{name}");
        }
    }

    proptest! {
        #[test]
        fn finds_the_parts_of_any_name(
            registry in proptest::option::of("localhost|[a-z]{1,5}\\.test(:[0-9]{2,4})?"),
            path in "[a-z]{1,6}(/[a-z][a-z0-9]{0,5}){0,2}",
            tag in proptest::option::of("[0-9a-zA-Z][0-9a-z.-]{0,8}"),
            digest in proptest::option::of("sha256:[0-9a-f]{64}"),
        ) {
            let repository = registry.as_ref().map_or(path.clone(), |host| format!("{host}/{path}"));
            let tagged = tag.as_ref().map_or(String::new(), |tag| format!(":{tag}"));
            let pinned = digest.as_ref().map_or(String::new(), |digest| format!("@{digest}"));
            let name = format!("{repository}{tagged}{pinned}");
            let reference = Reference::parse(&name).unwrap();
            prop_assert_eq!(reference.repository, repository);
            prop_assert_eq!(reference.version, digest.or(tag).unwrap_or("latest".into()));
            prop_assert_eq!(reference.login_server(), registry.as_deref().unwrap_or(HUB_LOGIN));
        }
    }
}
