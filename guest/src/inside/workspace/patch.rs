//! Writing a patch in git's format, up to a limit.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::{Duration, Instant};

use similar::TextDiff;

use super::store::Content;
use super::walk::Mode;

const PATCH_LIMIT: usize = 16 << 20;
/// Past this, hunks are still right but no longer the smallest.
const MATCHING_TIME: Duration = Duration::from_secs(5);

/// One side of a change. `None` where the file does not exist.
pub type Side<'a> = Option<(Mode, &'a Content)>;

pub struct Patch {
    text: String,
    left_out: usize,
    deadline: Instant,
}

impl Patch {
    pub fn new() -> Self {
        Self { text: String::new(), left_out: 0, deadline: Instant::now() + MATCHING_TIME }
    }

    pub fn is_full(&self) -> bool {
        self.left_out > 0
    }

    pub fn add(&mut self, path: &[u8], old: Side, new: Side) {
        let section = (!self.is_full()).then(|| self.sections(path, old, new));
        match section.filter(|section| self.text.len() + section.len() <= PATCH_LIMIT) {
            Some(section) => self.text.push_str(&section),
            None => self.left_out += 1,
        }
    }

    pub fn finish(mut self) -> String {
        if self.is_full() {
            let (limit, count) = (PATCH_LIMIT >> 20, self.left_out);
            let _ = writeln!(self.text, "# A patch ends at {limit} MB. Files left out: {count}.");
        }
        self.text
    }

    fn sections(&self, path: &[u8], old: Side, new: Side) -> String {
        match (old, new) {
            // Git has no single change from a link to a file.
            (Some((was, _)), Some((is, _))) if (was == Mode::Link) != (is == Mode::Link) => {
                self.section(path, old, None) + &self.section(path, None, new)
            }
            _ => self.section(path, old, new),
        }
    }

    fn section(&self, path: &[u8], old: Side, new: Side) -> String {
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        let modes = match (old.map(|side| octal(side.0)), new.map(|side| octal(side.0))) {
            (None, Some(mode)) => format!("new file mode {mode}\n"),
            (Some(mode), None) => format!("deleted file mode {mode}\n"),
            (Some(was), Some(is)) if was != is => format!("old mode {was}\nnew mode {is}\n"),
            _ => String::new(),
        };
        let from = if old.is_some() { &a } else { "/dev/null" };
        let to = if new.is_some() { &b } else { "/dev/null" };
        let body = match (old, new, text_of(old), text_of(new)) {
            (Some((_, was)), Some((_, is)), ..) if was.is_same_as(is) => String::new(),
            (.., Some(old), Some(new)) => {
                // A line ends at a line feed only; the library would end one at a lone CR too.
                let [old, new] =
                    [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
                let mut config = TextDiff::configure();
                let diff =
                    config.deadline(self.deadline).newline_terminated(true).diff_slices(&old, &new);
                diff.unified_diff().header(from, to).to_string()
            }
            _ => format!("Binary files {from} and {to} differ\n"),
        };
        format!("diff --git {a} {b}\n{modes}{body}")
    }
}

fn text_of(side: Side<'_>) -> Option<Cow<'_, str>> {
    match side {
        None => Some("".into()),
        Some((_, Content::Whole(bytes))) if !bytes.contains(&0) => {
            Some(String::from_utf8_lossy(bytes))
        }
        Some(_) => None,
    }
}

fn octal(mode: Mode) -> &'static str {
    match mode {
        Mode::File => "100644",
        Mode::Executable => "100755",
        Mode::Link => "120000",
    }
}

/// Quotes as git does, so that no file name can pass for a line of the patch.
fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_special = |c: char| c.is_control() || c == '"' || c == '\\';
    if let Some(plain) = str::from_utf8(path).ok().filter(|name| !name.contains(is_special)) {
        return format!("{prefix}{plain}");
    }
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", path.iter().map(escape).collect::<String>())
}
