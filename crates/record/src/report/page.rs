//! Builds text for a terminal or a CI log. Whatever is put in stays text: the only escapes that
//! come out are this file's own colours.

use std::fmt::Write;
use std::sync::LazyLock;

use console::measure_text_width;
use regex::Regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Dim,
    Bold,
    Good,
    Bad,
    Warn,
    Accent,
}

impl Tone {
    fn code(self) -> Option<u8> {
        Some(match self {
            Self::Plain => return None,
            Self::Bold => 1,
            Self::Dim => 2,
            Self::Bad => 31,
            Self::Good => 32,
            Self::Warn => 33,
            Self::Accent => 36,
        })
    }
}

/// One line, in pieces that each have a tone.
#[derive(Debug, Clone, Default)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn new(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().then(tone, text)
    }

    pub fn then(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.0.push((tone, without_controls(text.as_ref()).replace('\n', "\\n")));
        self
    }

    pub fn join(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Adds `other` after `separator`, if both have any text.
    pub fn and(self, separator: &str, other: Self) -> Self {
        match self.is_empty() || other.is_empty() {
            true => self.join(other),
            false => self.then(Tone::Dim, separator).join(other),
        }
    }

    pub fn list(separator: &str, items: impl IntoIterator<Item = Self>) -> Self {
        items.into_iter().fold(Self::default(), |line, item| line.and(separator, item))
    }

    pub fn padded(self, width: usize) -> Self {
        let padding = " ".repeat(width.saturating_sub(self.width()));
        self.then(Tone::Plain, padding)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, text)| text.is_empty())
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| measure_text_width(text)).sum()
    }

    pub fn render(&self, color: bool) -> String {
        let mut text = String::new();
        for (tone, piece) in &self.0 {
            let _ = match tone.code().filter(|_| color && !piece.trim().is_empty()) {
                Some(code) => write!(text, "\x1b[{code}m{piece}\x1b[0m"),
                None => write!(text, "{piece}"),
            };
        }
        no_ci_command(text.trim_end())
    }
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Self::new(Tone::Plain, text)
    }
}

#[derive(Debug, Default)]
pub struct Page {
    text: String,
    color: bool,
}

impl Page {
    pub fn new(color: bool) -> Self {
        Self { text: String::new(), color }
    }

    pub fn line(&mut self, indent: usize, line: impl Into<Line>) {
        let line = Line::from(" ".repeat(indent)).join(line.into());
        self.text.push_str(&line.render(self.color));
        self.text.push('\n');
    }

    /// One empty line, unless there is one already.
    pub fn gap(&mut self) {
        if !self.text.ends_with("\n\n") && self.text != "\n" {
            self.text.push('\n');
        }
    }

    /// Someone else's lines, behind a bar so that they cannot pass for reeval's own.
    pub fn quote(&mut self, indent: usize, text: &str) {
        self.quote_in(indent, text, |_| Tone::Plain);
    }

    pub fn quote_in(&mut self, indent: usize, text: &str, tone: impl Fn(&str) -> Tone) {
        for line in text.trim_end().lines() {
            self.line(indent, Line::new(Tone::Dim, "│ ").then(tone(line), line));
        }
    }

    /// Left-aligned, with two spaces between the columns.
    pub fn table(&mut self, indent: usize, rows: Vec<Vec<Line>>) {
        let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &rows {
            // A row's last cell may run on without pushing the others apart.
            let cells = widths.iter_mut().zip(&row[..row.len().saturating_sub(1)]);
            cells.for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        for row in rows {
            let cells = row
                .into_iter()
                .zip(&widths)
                .filter(|(cell, width)| **width > 0 || !cell.is_empty());
            self.line(
                indent,
                cells
                    .fold(Line::default(), |line, (cell, width)| line.join(cell.padded(width + 2))),
            );
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// Text from anyone, made safe to print. It keeps its line breaks.
pub fn printable(text: &str) -> String {
    text.lines().map(|line| Line::from(line).render(false)).collect::<Vec<_>>().join("\n")
}

/// Drops colours, which test runners print in plenty, and spells out every other control.
fn without_controls(text: &str) -> String {
    static COLOURS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("valid"));
    let is_control = |c: char| {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        reorders || matches!(c, '\u{fffe}' | '\u{ffff}') || (c.is_control() && c != '\n')
    };
    if !text.contains(is_control) {
        return text.to_owned();
    }
    let mut safe = String::with_capacity(text.len());
    for c in COLOURS.replace_all(text, "").chars() {
        let _ = match c {
            '\t' => write!(safe, "    "),
            '\0'..='\u{ff}' if is_control(c) => write!(safe, "\\x{:02x}", u32::from(c)),
            _ if is_control(c) => write!(safe, "{}", c.escape_unicode()),
            _ => write!(safe, "{c}"),
        };
    }
    safe
}

/// CI runners obey `::command::` at the start of a line, and `##[command]` anywhere in it.
fn no_ci_command(line: &str) -> String {
    let line = line.replace("##[", "## [").replace("##vso[", "## vso[");
    if line.trim_start().starts_with("::") { line.replacen("::", ": :", 1) } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn controls_are_spelt_out_and_colours_dropped() {
        let hostile = "\x1b[31mred\x1b[0m \x1b]0;title\x07 a\rb \0 \u{9b}2J \u{202e}\r\n  ::error::x ##[error]y";
        assert_eq!(
            printable(hostile),
            "red \\x1b]0;title\\x07 a\\x0db \\x00 \\x9b2J \\u{202e}\n  : :error::x ## [error]y"
        );
    }

    #[test]
    fn a_table_lines_up_wide_and_coloured_text() {
        let mut page = Page::new(true);
        page.table(
            1,
            vec![vec![Line::new(Tone::Good, "日本"), "a".into()], vec!["b".into(), "c".into()]],
        );
        assert_eq!(page.finish(), " \x1b[32m日本\x1b[0m  a\n b     c\n");
    }

    proptest! {
        #[test]
        fn nothing_printed_is_a_control_or_a_command(text in "([:# \\[\x00-\x1f\u{80}-\u{a0}m3]|::|##\\[){0,24}") {
            for line in printable(&text).split('\n') {
                prop_assert!(!line.contains(char::is_control));
                prop_assert!(!line.trim_start().starts_with("::") && !line.contains("##["));
            }
        }
    }
}
