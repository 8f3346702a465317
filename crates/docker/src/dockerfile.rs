//! Reads a Dockerfile, and refuses what the engine's classic builder would not build as written.

use std::path::Path;
use std::sync::LazyLock;

use parse_dockerfile::{Command, Flag, Instruction, Source};
use regex::Regex;

use super::Base;
use base::host_files::{relative_to, utf8_text};

const FIX: &str = "Rewrite it, or build the image with `docker build` and name it in `image`.";

/// A comment, an escape, a string or arithmetic, which hold no heredoc; or the start of one.
static HEREDOC: LazyLock<Regex> = LazyLock::new(|| {
    let inert = r#"(?m:^\s*#.*|\s#.*)|\\.|'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\(\([^\n]*?\)\)|<<<"#;
    Regex::new(&format!("{inert}|(<<)")).expect("the pattern is valid")
});

/// BuildKit sets these arguments, and the classic builder leaves them empty.
static PLATFORM_ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)$").expect("the pattern is valid")
});

/// BuildKit clones such a source, and the classic builder downloads its web page.
static REPOSITORY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(git@|git://|ssh://|https?://.*\.git(#.*)?$)").expect("the pattern is valid")
});

#[derive(Debug, Default, PartialEq)]
pub struct Dockerfile {
    /// It refers to the build argument `REEVAL_BASE`.
    pub wants_base: bool,
    /// What `FROM` and `COPY --from` name: images, and its own stages.
    pub parents: Vec<String>,
    /// What `COPY` and `ADD` name in the context.
    pub sources: Vec<String>,
}

/// Each is the end of a sentence that names the file.
#[derive(Debug, thiserror::Error)]
pub enum Unbuildable {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("{0}")]
    NotText(&'static str),
    #[error("is not valid: {0}.")]
    Invalid(#[from] parse_dockerfile::Error),
    #[error("has {what} on line {line}, which needs BuildKit. {FIX}")]
    NeedsBuildKit { what: String, line: usize },
}

/// Why the sandbox's Dockerfile cannot be built, if it has one. Blocks.
pub fn refusal(base: &Base, root: &Path) -> Option<String> {
    let Base::Dockerfile(file) = base else { return None };
    let why = Dockerfile::read(file).err()?;
    Some(format!("sandbox.dockerfile: {} {why}", relative_to(root, file)))
}

impl Dockerfile {
    /// Blocks.
    pub fn read(file: &Path) -> Result<Self, Unbuildable> {
        Self::parse(utf8_text(&std::fs::read(file)?).map_err(Unbuildable::NotText)?)
    }

    fn parse(text: &str) -> Result<Self, Unbuildable> {
        let refuse = |(at, what): (usize, String)| Unbuildable::NeedsBuildKit {
            what,
            line: text[..at].matches('\n').count() + 1,
        };
        let mut dockerfile = Self { wants_base: text.contains("REEVAL_BASE"), ..Self::default() };
        // One at a time, since the lines of a heredoc may not parse.
        for instruction in parse_dockerfile::parse_iter(text)? {
            dockerfile.add(&instruction?).map_err(refuse)?;
        }
        match parse_dockerfile::parse(text)?.parser_directives.syntax {
            Some(syntax) if !syntax.value.value.contains("docker/dockerfile") => {
                Err(refuse((syntax.span().start, "another `syntax`".into())))
            }
            _ => Ok(dockerfile),
        }
    }

    /// The error is the place and the name of what only BuildKit has.
    fn add(&mut self, instruction: &Instruction) -> Result<(), (usize, String)> {
        let heredoc = |at: usize| Err((at, "a heredoc".to_owned()));
        let (keyword, flags, sources) = match instruction {
            Instruction::Onbuild(it) => return Self::default().add(&it.instruction),
            Instruction::Copy(it) => (&it.copy, &it.options, &it.src),
            Instruction::Add(it) => (&it.add, &it.options, &it.src),
            Instruction::Run(it) => {
                keep_to(&it.options, &[])?;
                let opens = |line| HEREDOC.captures_iter(line).any(|it| it.get(1).is_some());
                let is_inside = matches!(&it.arguments, Command::Shell(line) if opens(line.value));
                let has_heredoc = is_inside || !it.here_docs.is_empty();
                return if has_heredoc { heredoc(it.run.span.start) } else { Ok(()) };
            }
            Instruction::From(it) => {
                self.parents.push(it.image.value.to_string());
                let variables = it
                    .options
                    .iter()
                    .filter_map(|flag| flag.value.as_ref()?.value.strip_prefix('$'));
                let names = variables.map(|name| name.trim_matches(['{', '}']));
                return no_platform_argument(names, it.from.span.start);
            }
            Instruction::Arg(it) => {
                return no_platform_argument(
                    it.arguments.value.split_whitespace(),
                    it.arg.span.start,
                );
            }
            _ => return Ok(()),
        };
        keep_to(flags, &["from", "chown"])?;
        let from = flags.iter().find(|flag| flag.name.value == "from");
        self.parents.extend(from.and_then(|flag| Some(flag.value.as_ref()?.value.to_string())));
        for source in sources {
            let Source::Path(path) = source else { return heredoc(keyword.span.start) };
            if REPOSITORY.is_match(&path.value) {
                return Err((keyword.span.start, "a git repository as a source".into()));
            }
            self.sources.extend(from.is_none().then(|| path.value.to_string()));
        }
        Ok(())
    }
}

fn keep_to(flags: &[Flag], known: &[&str]) -> Result<(), (usize, String)> {
    match flags.iter().find(|flag| !known.contains(&&*flag.name.value)) {
        Some(flag) => Err((flag.flag_span().start, format!("--{}", flag.name.value))),
        None => Ok(()),
    }
}

fn no_platform_argument<'a>(
    mut names: impl Iterator<Item = &'a str>,
    at: usize,
) -> Result<(), (usize, String)> {
    match names.find(|name| PLATFORM_ARGUMENT.is_match(name)) {
        Some(name) => Err((at, format!("the automatic argument {name}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn what_only_buildkit_builds_is_refused_by_its_line() {
        for (lines, what) in [
            ("RUN <<EOF\ntouch /a\nEOF", "a heredoc"),
            ("RUN cat > /a <<'EOF'\n# only a comment\nEOF", "a heredoc"),
            ("run true && \\\n  python3 - <<-PY\nprint(1)\nPY", "a heredoc"),
            ("RUN cat<<EOF>/a", "a heredoc"),
            ("COPY <<EOF /a\ntext\nEOF", "a heredoc"),
            ("ONBUILD RUN cat <<A\nA", "a heredoc"),
            ("RUN --mount=type=cache,target=/a true", "--mount"),
            ("RUN --network=none true", "--network"),
            ("COPY --chown=a --chmod=755 a /a", "--chmod"),
            ("COPY --link a /a", "--link"),
            ("COPY --exclude=*.md . /a", "--exclude"),
            ("ADD --checksum=sha256:0 https://a.test/a /a", "--checksum"),
            ("ADD https://a.test/a.git#main /a", "a git repository as a source"),
            ("ARG TARGETARCH", "the automatic argument TARGETARCH"),
            ("FROM --platform=${BUILDPLATFORM} b", "the automatic argument BUILDPLATFORM"),
        ] {
            for ending in ["\n", "\r\n"] {
                let text = format!("FROM a\n\n{lines}\n").replace('\n', ending);
                let why = Dockerfile::parse(&text).unwrap_err().to_string();
                assert!(why.starts_with(&format!("has {what} on line 3,")), "{text}: {why}");
            }
        }
        let why = Dockerfile::parse("# syntax=a.test/other\nFROM a\n").unwrap_err().to_string();
        assert!(why.starts_with("has another `syntax` on line 1,"), "{why}");
    }

    #[test]
    fn what_only_looks_like_it_is_built() {
        let text = r#"# syntax=docker/dockerfile:1
ARG TARGETARCH=amd64
FROM --platform=linux/amd64 \
  a.test/b AS c
# RUN <<EOF
RUN echo "a <<b" 'cout << c' $((1 << 2)) \
  # it's <<EOF
  && bash -c 'cat <<<d' && cat <<<e && mount --bind a b
RUN ["sh", "-c", "echo 1 <<2"]
COPY --from=d --chown=1:1 /a /b
copy ["e f", "./g", "/h/"]
"#;
        let Dockerfile { parents, sources, .. } = Dockerfile::parse(text).unwrap();
        assert_eq!(parents, ["a.test/b", "d"]);
        assert_eq!(sources, ["e f", "./g"]);
    }

    proptest! {
        #[test]
        fn a_heredoc_counts_only_outside_quotes(text in "([a\"'\\\\ #()]|<<){0,10}") {
            let line = format!("FROM a\nRUN echo {}", shell_words::quote(&text));
            let quoted = Dockerfile::parse(&format!("{line} b\n"));
            prop_assert!(quoted.is_ok());
            let why = Dockerfile::parse(&format!("{line} <<B\nB\n")).unwrap_err().to_string();
            prop_assert!(why.starts_with("has a heredoc on line 2"));
        }
    }
}
