//! An author's choice of files: globs anchored as in gitignore, of which the last match wins.

use globset::{GlobBuilder, GlobSet};

pub struct Globs(Vec<Rule>);

struct Rule {
    includes: bool,
    /// Without its `!` and its outer slashes.
    text: String,
    matcher: GlobSet,
}

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        patterns.iter().map(|pattern| Rule::new(pattern)).collect::<Result<_, _>>().map(Self)
    }

    /// Files start included only if no glob includes.
    pub fn select(&self, path: &str) -> bool {
        let last = self.0.iter().rfind(|rule| rule.matcher.is_match(path));
        last.map_or_else(|| self.including().next().is_none(), |rule| rule.includes)
    }

    /// Whether a glob spells out the last part of `path`, as opposed to merely covering it.
    pub fn name(&self, path: &str) -> bool {
        let name = path.trim_end_matches('/').rsplit('/').next();
        self.including().any(|text| text.split(['/', '{', ',', '}']).any(|part| Some(part) == name))
    }

    pub fn end_in(&self, ending: &str) -> bool {
        self.including().any(|text| text.ends_with(ending))
    }

    fn including(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|rule| rule.includes).map(|rule| rule.text.as_str())
    }
}

impl Rule {
    fn new(pattern: &str) -> Result<Self, String> {
        // It would select nothing, and the judge would be shown an empty diff.
        if ["@(", "+(", "?(", "*(", "!("].iter().any(|opening| pattern.contains(opening)) {
            return Err(format!(
                "'{pattern}' is an extended glob. Write {{a,b}} for a choice, and start a glob \
                 with ! to exclude."
            ));
        }
        let glob = pattern.strip_prefix('!').unwrap_or(pattern);
        let (is_folder, glob) = (glob.ends_with('/'), glob.trim_end_matches('/'));
        let start = if glob.contains('/') { "" } else { "**/" };
        let text = glob.strip_prefix("./").unwrap_or(glob).trim_start_matches('/');
        let ends = if is_folder { &["/**"][..] } else { &["/**", ""] };
        // Real names hold glob characters, as `app/[id]/page.tsx` does, so it is a name as well.
        let forms = [text.to_owned(), globset::escape(text)];
        let globs = forms.iter().flat_map(|form| {
            ends.iter().filter_map(move |end| {
                let glob = format!("{start}{form}{end}");
                GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).build().ok()
            })
        });
        let matcher = GlobSet::new(globs).map_err(|error| format!("'{pattern}': {error}"))?;
        Ok(Self { includes: !pattern.starts_with('!'), text: text.into(), matcher })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_select_as_gitignore_would() {
        let table: [(&[&str], &str, bool); 14] = [
            (&[], "a", true),
            (&["*.js"], "src/.a.js", true),
            (&["src/*.js"], "src/deep/a.js", false),
            (&["src/**/*.{js,ts}"], "src/a.ts", true),
            (&["src"], "app/src/a", true),
            (&["/src"], "app/src/a", false),
            (&["./src"], "src/a", true),
            (&["src/"], "src", false),
            (&["node_modules"], "node_modules/", true),
            (&["!*.md"], "a.js", true),
            (&["src/", "!*.js"], "src/a.js", false),
            (&["!*.js", "src/"], "src/a.js", true),
            (&["app/[id]"], "app/[id]/page.tsx", true),
            (&["a[.txt"], "a[.txt", true),
        ];
        for (patterns, path, is_selected) in table {
            let patterns: Vec<String> = patterns.iter().map(|it| it.to_string()).collect();
            assert_eq!(Globs::new(&patterns).unwrap().select(path), is_selected, "{patterns:?}");
        }
        assert!(Globs::new(&["*.@(js|ts)".into()]).is_err());
    }
}
