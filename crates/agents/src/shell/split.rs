//! Splits shell text into simple commands. It expands nothing, and no text is an error to it.
//!
//! The libraries will not do: brush-parser gives nothing for text that is cut short, and
//! tree-sitter-bash drops commands from valid text.

use std::mem::take;

/// How far a `))` or a `}` is looked for. Without a limit, hostile text takes quadratic time.
const LOOKAHEAD: usize = 1024;
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "<<", "&>>", "&>", ">>", "<&", ">&", ">|", "<>", "<", ">"];

/// Words that come before a command.
pub const KEYWORDS: [&str; 15] = [
    "!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "in",
    "esac", "coproc",
];

/// The levels of nesting that may still follow.
#[derive(Clone, Copy)]
pub struct Depth(pub u8);

impl Depth {
    pub fn deeper(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

#[derive(Default)]
struct Command {
    words: Vec<String>,
    /// An index into `inputs`.
    input: Option<usize>,
}

struct Heredoc {
    end: String,
    strips_tabs: bool,
    expands: bool,
    input: usize,
}

#[derive(Default)]
struct Found {
    commands: Vec<Command>,
    inputs: Vec<String>,
}

/// The words of each command, with the text that is known to be its input. `None` if `text` is too deep.
pub fn split(text: &str, depth: Depth) -> Option<Vec<(Vec<String>, String)>> {
    let mut found = Found::default();
    Splitter::new(text.as_bytes(), &mut found).list(false, depth)?;
    let Found { commands, mut inputs } = found;
    let mut input = |at: Option<usize>| at.map(|at| take(&mut inputs[at])).unwrap_or_default();
    Some(commands.into_iter().map(|command| (command.words, input(command.input))).collect())
}

struct Splitter<'a> {
    rest: &'a [u8],
    /// Those whose text begins after the next line break.
    heredocs: Vec<Heredoc>,
    found: &'a mut Found,
}

impl<'a> Splitter<'a> {
    fn new(rest: &'a [u8], found: &'a mut Found) -> Self {
        Self { rest, heredocs: Vec::new(), found }
    }

    /// Reads commands to the end of the text or, if `is_enclosed`, through the closing `)`.
    fn list(&mut self, is_enclosed: bool, depth: Depth) -> Option<()> {
        let mut command = Command::default();
        let (mut open_cases, mut in_pattern, mut at_start) = (0_usize, false, true);
        while let Some(&next) = self.rest.first() {
            if let Some(operator) = REDIRECTIONS.into_iter().find(|operator| self.skip(operator)) {
                self.redirection(operator, &mut command, depth)?;
            } else if self.skip("\\\n") || self.skip(" ") || self.skip("\t") || self.skip("\r") {
            } else if next == b'#' {
                self.until(|byte| byte == b'\n');
            } else if in_pattern && b"(|)".contains(&next) {
                self.advance(1);
                command.words.clear();
                (in_pattern, at_start) = (next != b')', true);
            } else if b";&|()\n".contains(&next) {
                let is_pipe = next == b'|' && !self.rest.starts_with(b"||");
                let piped = if is_pipe { self.output_of(&mut command) } else { None };
                self.finish(&mut command);
                command.input = command.input.or(piped);
                at_start = true;
                if let Some(sum) = self.arithmetic() {
                    // Apart, so that its `<<` is no here-document. To dash it is two subshells.
                    Splitter::new(sum, self.found).list(false, depth.deeper()?)?;
                } else if self.skip("||") {
                } else if self.skip(";;") || self.skip(";&") {
                    in_pattern = open_cases > 0;
                } else {
                    match self.advance(1) {
                        b"(" => self.list(true, depth.deeper()?)?,
                        b")" if is_enclosed => return Some(()),
                        b"\n" => self.read_heredocs(is_enclosed, depth)?,
                        _ => {}
                    }
                }
            } else {
                let word = self.word(depth)?;
                if at_start && word == "case" {
                    (open_cases, in_pattern) = (open_cases + 1, true);
                } else if word == "esac" && (at_start || in_pattern) {
                    (open_cases, in_pattern) = (open_cases.saturating_sub(1), false);
                }
                let is_test = at_start && word == "[[";
                let is_array = word.ends_with('=') && self.skip("(");
                at_start &= KEYWORDS.contains(&word.as_str());
                let is_descriptor =
                    word.parse::<u16>().is_ok() && matches!(self.rest.first(), Some(b'<' | b'>'));
                command.words.extend((!is_descriptor).then_some(word));
                if is_test || is_array {
                    let operands = self.operands(is_array, depth)?;
                    command.words.extend(operands.into_iter().filter(|_| is_test));
                }
            }
        }
        self.finish(&mut command);
        Some(())
    }

    fn finish(&mut self, command: &mut Command) {
        if !command.words.is_empty() {
            self.found.commands.push(take(command));
        }
    }

    /// The input of the next command of a pipe, where the text shows it.
    fn output_of(&mut self, command: &mut Command) -> Option<usize> {
        let mut words =
            command.words.iter().map(String::as_str).skip_while(|it| KEYWORDS.contains(it));
        let between = match words.next()? {
            "cat" | "tee" => return command.input.take(),
            "echo" => " ",
            "printf" => "\n",
            _ => return None,
        };
        let text = Vec::from_iter(words.skip_while(|word| word.starts_with(['-', '%'])));
        self.found.inputs.push(text.join(between).replace("\\n", "\n"));
        Some(self.found.inputs.len() - 1)
    }

    /// Reads the rest of a `name=(…)` or a `[[ … ]]`, in which only substitutions run.
    fn operands(&mut self, is_array: bool, depth: Depth) -> Option<Vec<String>> {
        let mut words = Vec::new();
        while let Some(&next) = self.rest.first() {
            let is_over = match is_array {
                true => self.skip(")"),
                false => words.last().is_some_and(|last| last == "]]") || b";\n".contains(&next),
            };
            if is_over {
                break;
            } else if self.skip("<(") {
                self.enclosed(depth)?;
            } else if is_array && next == b'#' {
                self.until(|byte| byte == b'\n');
            } else if b" \t\r\n;&|()<>".contains(&next) {
                self.advance(1);
            } else {
                words.push(self.word(depth)?);
            }
        }
        Some(words)
    }

    fn redirection(&mut self, operator: &str, command: &mut Command, depth: Depth) -> Option<()> {
        if self.skip("(") {
            return self.enclosed(depth);
        }
        self.until(|byte| !b" \t".contains(&byte));
        let written = self.rest;
        let mut target = self.word(depth)?;
        if operator.starts_with("<<") {
            let input = self.found.inputs.len();
            if operator != "<<<" {
                let expands = written.len() - self.rest.len() == target.len();
                let (end, strips_tabs) = (take(&mut target), operator == "<<-");
                self.heredocs.push(Heredoc { end, strips_tabs, expands, input });
            }
            self.found.inputs.push(target);
            command.input = Some(input);
        }
        Some(())
    }

    fn read_heredocs(&mut self, is_enclosed: bool, depth: Depth) -> Option<()> {
        for Heredoc { end, strips_tabs, expands, input } in take(&mut self.heredocs) {
            let mut body = Vec::new();
            while !self.rest.is_empty() {
                self.until(|byte| !strips_tabs || byte != b'\t');
                let after = self.rest.strip_prefix(end.as_bytes());
                let is_end = |after: &&[u8]| match after {
                    [] | [b'\n', ..] | [b'\r', b'\n', ..] => true,
                    [byte, ..] => is_enclosed && *byte == b')',
                };
                if let Some(after) = after.filter(is_end) {
                    self.rest = after;
                    let _ = self.skip("\n") || self.skip("\r\n");
                    break;
                }
                body.extend(self.until(|byte| byte == b'\n'));
                body.extend(self.advance(1));
            }
            if expands {
                Splitter::new(&body, self.found).substitutions(depth.deeper()?)?;
            }
            self.found.inputs[input] = String::from_utf8_lossy(&body).into_owned();
        }
        Some(())
    }

    /// Without its quotes. A substitution stays as it was written.
    fn word(&mut self, depth: Depth) -> Option<String> {
        let (mut word, mut is_quoted) = (Vec::new(), false);
        // Inside `${…}` nothing ends the word. This much text is left after it.
        let mut after_brace = usize::MAX;
        while let Some(&next) = self.rest.first() {
            let (written, is_bare) = (self.rest, !is_quoted && self.rest.len() <= after_brace);
            if is_bare && b" \t\r\n;&|()<>".contains(&next) {
                break;
            }
            if self.substitution(depth)? {
                word.extend(&written[..written.len() - self.rest.len()]);
            } else if !is_quoted && self.skip("'") {
                word.extend(self.until(|byte| byte == b'\''));
                self.advance(1);
            } else if !is_quoted && self.skip("$'") {
                word.extend(self.unescaped_until(b'\'', b"\\'\"nt"));
            } else if self.skip("\"") {
                is_quoted = !is_quoted;
            } else if self.skip("\\\n") {
            } else if self.skip("\\") {
                let escaped = self.advance(1);
                let stays = is_quoted && !escaped.iter().all(|byte| b"\"\\$`".contains(byte));
                word.extend(stays.then_some(b'\\').iter().chain(escaped));
            } else {
                // With a space after the brace, it is bash's other form of `$(…)`.
                if is_bare && written.starts_with(b"${") && !written.starts_with(b"${ ") {
                    let mut line = written.iter().take(LOOKAHEAD).take_while(|it| **it != b'\n');
                    let brace = line.position(|byte| *byte == b'}');
                    after_brace = written.len() - brace.unwrap_or(0);
                }
                word.extend(self.advance(1));
            }
        }
        Some(String::from_utf8_lossy(&word).into_owned())
    }

    /// Reads the commands of the substitution that comes next, and says whether one did.
    fn substitution(&mut self, depth: Depth) -> Option<bool> {
        if self.skip("`") {
            let inner = self.unescaped_until(b'`', b"\\`$");
            Splitter::new(&inner, self.found).list(false, depth.deeper()?)?;
        } else if self.rest.starts_with(b"$(") {
            self.advance(1);
            if let Some(sum) = self.arithmetic() {
                Splitter::new(sum, self.found).substitutions(depth.deeper()?)?;
            } else {
                self.advance(1);
                self.enclosed(depth)?;
            }
        } else {
            return Some(false);
        }
        Some(true)
    }

    /// For text in which only substitutions run.
    fn substitutions(&mut self, depth: Depth) -> Option<()> {
        while !self.rest.is_empty() {
            if !self.substitution(depth)? {
                self.skip("\\");
                self.advance(1);
            }
        }
        Some(())
    }

    /// A line break in a substitution starts none of the here-documents from before it.
    fn enclosed(&mut self, depth: Depth) -> Option<()> {
        let outer = take(&mut self.heredocs);
        self.list(true, depth.deeper()?)?;
        let inner = std::mem::replace(&mut self.heredocs, outer);
        self.heredocs.extend(inner);
        Some(())
    }

    /// Takes a `((…))`, as opposed to a `((…) …)`, and gives what is inside.
    fn arithmetic(&mut self) -> Option<&'a [u8]> {
        let (inside, mut open) = (self.rest.strip_prefix(b"((")?, 1);
        let length = inside.iter().take(LOOKAHEAD).position(|byte| {
            open += i32::from(*byte == b'(') - i32::from(*byte == b')');
            open == 0
        })?;
        self.rest = inside[length..].strip_prefix(b"))")?;
        Some(&inside[..length])
    }

    /// Takes the text through `closer`. A backslash stays, unless one of `escapes` follows it.
    fn unescaped_until(&mut self, closer: u8, escapes: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        loop {
            text.extend(self.until(|byte| byte == closer || byte == b'\\'));
            if self.advance(1) != b"\\" {
                return text;
            }
            match self.advance(1) {
                [byte] if !escapes.contains(byte) => text.extend([b'\\', *byte]),
                b"n" => text.push(b'\n'),
                b"t" => text.push(b'\t'),
                escaped => text.extend(escaped),
            }
        }
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, is_end: impl Fn(u8) -> bool) -> &'a [u8] {
        self.advance(self.rest.iter().position(|byte| is_end(*byte)).unwrap_or(usize::MAX))
    }

    fn advance(&mut self, bytes: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(bytes.min(self.rest.len()));
        self.rest = rest;
        taken
    }
}
