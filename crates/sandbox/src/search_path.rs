//! The `PATH` that a command in a sandbox gets.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

type Vars = BTreeMap<String, String>;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(PATH|HOME)\b|\$\{(PATH|HOME)\}").expect("the pattern is valid")
});

/// Sets a variable. In a `PATH`, `$PATH` is the one that it replaces, and `$HOME` and `~` are the home.
pub fn set(vars: &mut Vars, name: &str, value: &str) {
    let value = if name == "PATH" { expanded(value, vars) } else { value.to_owned() };
    vars.insert(name.to_owned(), value);
}

fn expanded(path: &str, vars: &Vars) -> String {
    let value = |name: &str| vars.get(name).cloned().unwrap_or_default();
    let entry = |entry: &str| match entry.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => value("HOME") + rest,
        _ => REFERENCE
            .replace_all(entry, |it: &Captures| value(it[0].trim_matches(['$', '{', '}'])))
            .into_owned(),
    };
    path.split(':').map(entry).collect::<Vec<_>>().join(":")
}

/// A container's own `PATH` starts with `~/.local/bin`, where the agent can put any program.
pub fn image_first(base: &Vars) -> Option<String> {
    let agents = format!("{}/.local/bin", base.get("HOME")?);
    let images = base.get("PATH")?.strip_prefix(&agents)?.strip_prefix(':')?;
    Some(format!("{images}:{agents}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_is_expanded() {
        for (name, value, expected) in [
            ("PATH", "/opt:$PATH", "/opt:/a:/b"),
            ("PATH", "${PATH}:~/bin:$HOME/go:~", "/a:/b:/h/bin:/h/go:/h"),
            ("PATH", "$PATHS:~x:/a~/b:bin", "$PATHS:~x:/a~/b:bin"),
            ("MANPATH", "~/man:$PATH", "~/man:$PATH"),
        ] {
            let mut vars =
                Vars::from([("PATH".into(), "/a:/b".into()), ("HOME".into(), "/h".into())]);
            set(&mut vars, name, value);
            assert_eq!(vars[name], expected);
        }
    }
}
