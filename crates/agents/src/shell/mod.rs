//! The programs in a shell line, for `shellCommands` and `toHaveRun`.

mod split;
mod wrappers;

use self::split::{Depth, KEYWORDS, split};
use self::wrappers::{Given, given_to};

/// Counts substitutions, subshells, wrappers and scripts.
const DEEPEST: u8 = 32;
/// What each word of a line that is too deep keeps as its arguments.
const GUESSED_ARGS: usize = 16;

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
        let given = given_to(program, args, input);
        let is_wrapper = given.is_some();
        self.programs.push(Program { program: program.into(), args: args.into(), is_wrapper });
        if let Some(Given::Command(words)) = given {
            self.command(words, input, depth.deeper()?)?;
        } else if let Some(Given::Script(script)) = given {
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

#[cfg(test)]
mod tests;
