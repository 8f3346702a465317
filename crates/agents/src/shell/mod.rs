//! The programs in a shell line, for `shellCommands` and `toHaveRun`.

mod split;

use self::split::{Depth, KEYWORDS, split};

/// Counts substitutions, subshells, wrappers and scripts.
const DEEPEST: u8 = 32;
/// What each word of a line that is too deep keeps as its arguments.
const GUESSED_ARGS: usize = 16;

const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ksh", "su"];
const NPX: &str = "-p -w --package --workspace";

/// Programs and subcommands that run another, each with those of its options that take a value.
const WRAPPERS: [(&str, &str); 31] = [
    ("env", "-u -C --unset --chdir"),
    ("timeout", "-s -k --signal --kill-after"),
    ("sudo", "-u -g -h -p -C -D -R -T -U --user --group"),
    ("npx", NPX),
    ("pnpx", "--package"),
    ("bunx", "-p --package"),
    ("uvx", "-p --from --with --python"),
    ("nice", "-n --adjustment"),
    ("stdbuf", "-i -o -e"),
    ("xargs", "-a -d -E -I -L -n -P -s"),
    ("time", "-f -o"),
    ("exec", "-a"),
    ("doas", "-u -C"),
    ("ionice", "-c -n"),
    ("watch", "-n --interval"),
    ("setsid", ""),
    ("busybox", ""),
    ("builtin", ""),
    ("nohup", ""),
    ("command", ""),
    ("npm exec", NPX),
    ("npm x", NPX),
    ("pnpm exec", NPX),
    ("pnpm dlx", NPX),
    ("yarn exec", NPX),
    ("yarn dlx", NPX),
    ("bun x", NPX),
    ("uv run", "-p --python --with --project --directory --package --group --extra"),
    ("pipx run", "--spec --python"),
    ("poetry run", ""),
    ("bundle exec", ""),
];

#[derive(Debug)]
pub struct Program {
    pub program: String,
    pub args: Vec<String>,
    /// It is there only to run the program that follows, as `sudo` or `sh -c` is.
    pub is_wrapper: bool,
}

/// Every program that `line` runs, wrappers included.
pub fn programs_in(line: &str) -> Vec<Program> {
    let mut reader = Reader { programs: Vec::new(), allowance: line.len() * 64 };
    match reader.script(line, Depth(DEEPEST)) {
        Some(()) => reader.programs,
        None => every_word(line),
    }
}

/// Without its directory or `@version`.
pub fn program_name(word: &str) -> &str {
    let name = if word.starts_with('@') { word } else { word.rsplit('/').next().unwrap_or(word) };
    name.match_indices('@').find(|(at, _)| *at > 0).map_or(name, |(at, _)| &name[..at])
}

/// For a line that is too deep to follow: to miss a program would pass a check that it never ran.
fn every_word(line: &str) -> Vec<Program> {
    let bare = line.replace("\\\n", "").replace(['\\', '"', '\''], "");
    let mut programs = Vec::new();
    for command in bare.split(|it| ";&|()`\n".contains(it)) {
        let words = command.split(|it| " \t\r<>$".contains(it)).filter(|word| !word.is_empty());
        let words: Vec<&str> = words.collect();
        programs.extend(words.iter().enumerate().map(|(at, word)| Program {
            program: program_name(word).into(),
            args: words[at + 1..].iter().take(GUESSED_ARGS).map(|arg| arg.to_string()).collect(),
            is_wrapper: false,
        }));
    }
    programs
}

/// Its methods give `None` if the line is too deep.
struct Reader {
    programs: Vec<Program>,
    /// In bytes. `eval $(eval $(…))` doubles the work at each level.
    allowance: usize,
}

impl Reader {
    fn script(&mut self, text: &str, depth: Depth) -> Option<()> {
        self.allowance = self.allowance.checked_sub(text.len())?;
        split(text, depth)?.iter().try_for_each(|(words, input)| self.command(words, input, depth))
    }

    fn command(&mut self, mut words: &[String], input: &str, depth: Depth) -> Option<()> {
        let (program, args) = loop {
            let word = |at: usize| words.get(at).map_or("", String::as_str);
            let skipped = match word(0) {
                "for" | "select" if word(2) == "do" => 3,
                "" | "for" | "select" | "case" => return Some(()),
                "function" => 2,
                first if KEYWORDS.contains(&first) || is_assignment(first) => 1,
                first => break (program_name(first), &words[1..]),
            };
            words = words.get(skipped..).unwrap_or_default();
        };
        self.allowance = self.allowance.checked_sub(args.iter().map(|it| it.len() + 1).sum())?;
        let (wrapped, script) = (wrapped(program, args), script_of(program, args, input));
        let is_wrapper = wrapped.is_some() || script.is_some();
        self.programs.push(Program { program: program.into(), args: args.into(), is_wrapper });
        if let Some(words) = wrapped {
            self.command(words, input, depth.deeper()?)?;
        } else if let Some(script) = script {
            self.script(&script, depth.deeper()?)?;
        } else if program == "find" {
            let is_action =
                |arg: &String| matches!(&**arg, "-exec" | "-execdir" | "-ok" | "-okdir");
            for part in args.split(|arg| arg == ";" || arg == "+") {
                if let Some(at) = part.iter().position(is_action) {
                    self.command(&part[at + 1..], "", depth.deeper()?)?;
                }
            }
        }
        Some(())
    }
}

fn is_assignment(word: &str) -> bool {
    let name = word.split_once('=').map_or("", |(name, _)| name.strip_suffix('+').unwrap_or(name));
    name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// The command that a wrapper was given.
fn wrapped<'a>(program: &str, args: &'a [String]) -> Option<&'a [String]> {
    let first = args.first()?.as_str();
    let (mut at, with_value) =
        WRAPPERS.iter().find_map(|(name, with_value)| match name.split_once(' ') {
            Some(pair) => (pair == (program, first)).then_some((1, with_value)),
            None => (*name == program).then_some((0, with_value)),
        })?;
    // `command -v git` only looks git up.
    if program == "command" && matches!(first, "-v" | "-V") {
        return None;
    }
    while let Some(option) = args.get(at).filter(|arg| arg.starts_with('-')) {
        at += 1 + usize::from(with_value.split(' ').any(|name| name == option));
    }
    args.get(at + usize::from(program == "timeout")..).filter(|rest| !rest.is_empty())
}

/// The shell text that a program was given to run.
fn script_of(program: &str, args: &[String], input: &str) -> Option<String> {
    if !SHELLS.contains(&program) {
        return (program == "eval").then(|| args.join(" "));
    }
    let is_c = |arg: &String| {
        let letters = arg.strip_prefix('-').unwrap_or_default();
        letters.contains('c') && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let is_option = |arg: &String| arg.starts_with('-') || arg == "pipefail";
    match args.iter().position(is_c) {
        Some(at) => args[at + 1..].iter().find(|arg| !is_option(arg)).cloned(),
        None if input.is_empty() => None,
        None => (args.iter().all(is_option) || args.contains(&"-s".into())).then(|| input.into()),
    }
}

#[cfg(test)]
mod tests;
