//! One file's part of a patch, in git's format.

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use reeval_guest::changes::{BlobId, Body, Mode, Side, blob_id};
use similar::{Algorithm, DiffOp, DiffTag};

use crate::FileChange;
use base::secrets::Redactor;

/// Past this, hunks are still right but no longer the smallest.
const MATCHING_TIME: Duration = Duration::from_secs(5);
/// Matching takes far more memory than the lines do, so a file with more is replaced whole.
const MATCHED_LINES: usize = 1_000_000;
const CONTEXT_LINES: usize = 3;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A NUL in a comment would otherwise keep a program from its readers.
const SOURCE_EXTENSIONS: &str = "bash c cc cjs cpp cs css cts dart ex exs go h hpp htm html java js \
    json jsx kt lua md mjs mts php pl py r rb rs scala sh sql svelte swift toml ts tsx vue xml yaml \
    yml zsh";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Binary,
    TooLarge,
    Unreadable,
    /// It stands for all that is in it, and has no part in a patch.
    Folder,
}

pub struct Section {
    pub form: Form,
    /// A binary file has one line here.
    pub plain: Vec<u8>,
    /// Absent if it is the same as `plain`.
    pub masked: Option<Vec<u8>>,
    /// With a binary file's bytes. Absent if it is the same as `masked`.
    pub stored: Option<Vec<u8>>,
}

/// One side of a change.
#[derive(Clone, Copy)]
struct Version<'a> {
    side: Side,
    bytes: &'a [u8],
    form: Form,
}

pub struct Writer<'a> {
    pub redactor: &'a Redactor,
    deadline: Instant,
}

impl<'a> Writer<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self { redactor, deadline: Instant::now() + MATCHING_TIME }
    }

    pub fn section(&self, file: &FileChange) -> Section {
        let path = &file.change.path.0;
        let old = file.change.old.map(|side| Version::new(path, side, &file.old));
        let new = file.change.new.map(|side| Version::new(path, side, &file.new));
        let Some((was, is)) = old.zip(new) else { return self.part(path, old, new) };
        // Git has no single change from a link to a file, and new text must stay readable.
        let changes_kind = (was.side.mode == Mode::Link) != (is.side.mode == Mode::Link);
        if !changes_kind && (was.form == Form::Text || is.form != Form::Text) {
            return self.part(path, old, new);
        }
        let (deleted, added) = (self.part(path, old, None), self.part(path, None, new));
        Section {
            form: added.form,
            plain: [&deleted.plain[..], &added.plain].concat(),
            masked: Some([deleted.masked(), added.masked()].concat()),
            stored: Some([deleted.stored(), added.stored()].concat()),
        }
    }

    fn part(&self, path: &[u8], old: Option<Version>, new: Option<Version>) -> Section {
        let form = new.or(old).map_or(Form::Text, |version| version.form);
        if form == Form::Folder {
            return Section { form, plain: Vec::new(), masked: None, stored: None };
        }
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        let modes = match [old, new].map(|version| version.map(|it| octal(it.side.mode))) {
            [None, Some(mode)] => format!("new file mode {mode}\n"),
            [Some(mode), None] => format!("deleted file mode {mode}\n"),
            [Some(was), Some(is)] if was != is => format!("old mode {was}\nnew mode {is}\n"),
            _ => String::new(),
        };
        let header = format!("diff --git {a} {b}\n{modes}");
        let from = if old.is_some() { &a } else { "/dev/null" };
        let to = if new.is_some() { &b } else { "/dev/null" };
        let [was, is] = [old, new].map(|version| version.map_or(&[][..], |it| it.bytes));

        let (mut plain, mut stored) = (header.clone().into_bytes(), None);
        if form != Form::Text {
            plain.extend(format!("Binary files {from} and {to} differ\n").bytes());
            stored = self.binary(&header, old, new);
        } else if was != is {
            plain.extend(format!("--- {from}\n+++ {to}\n").bytes());
            self.hunks(was, is, &mut plain);
        }
        let masked = match self.redactor.bytes(&plain) {
            Cow::Borrowed(_) => None,
            Cow::Owned(masked) => Some(masked),
        };
        Section { form, plain, masked, stored }
    }

    /// The library's own printer ends a line at a lone CR too, and loses bytes that are not UTF-8.
    fn hunks(&self, old: &[u8], new: &[u8], out: &mut Vec<u8>) {
        let counts = [old, new].map(|text| lines(text).count());
        if counts.contains(&0) || counts[0] + counts[1] > MATCHED_LINES {
            out.extend(hunk_header(0..counts[0], 0..counts[1]).bytes());
            write_lines(b'-', lines(old), out);
            return write_lines(b'+', lines(new), out);
        }
        let [old, new] = [old, new].map(|text| lines(text).collect::<Vec<_>>());
        let deadline = Some(self.deadline);
        let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        for hunk in similar::group_diff_ops(renumbered(ops), CONTEXT_LINES) {
            let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
            let was = first.old_range().start..last.old_range().end;
            out.extend(hunk_header(was, first.new_range().start..last.new_range().end).bytes());
            for (tag, was, is) in hunk.iter().map(DiffOp::as_tag_tuple) {
                if tag == DiffTag::Equal {
                    write_lines(b' ', old[was].iter().copied(), out);
                } else {
                    write_lines(b'-', old[was].iter().copied(), out);
                    write_lines(b'+', new[is].iter().copied(), out);
                }
            }
        }
    }

    /// It has no hunk to undo it, so the old bytes are not needed. `None` if a side is unknown.
    fn binary(&self, header: &str, old: Option<Version>, new: Option<Version>) -> Option<Vec<u8>> {
        let old_id = match old.map(|old| (old.side.body, old.bytes)) {
            None => BlobId::default(),
            Some((Body::Sent(_), bytes)) => blob_id(bytes),
            Some((Body::Id(id), _)) => id,
            Some(_) => return None,
        };
        // Once it is encoded, no secret could be found in it.
        let content = match new.map(|new| (new.side.body, new.bytes)) {
            None => None,
            Some((Body::Sent(_), bytes)) => Some(self.redactor.bytes(bytes)),
            Some(_) => return None,
        };
        let [old_id, new_id] =
            [old_id, content.as_deref().map(blob_id).unwrap_or_default()].map(hex::encode);
        let (header, content) = (self.redactor.text(header), content.unwrap_or_default());
        let length = content.len();
        let mut out =
            format!("{header}index {old_id}..{new_id}\nGIT binary patch\nliteral {length}\n")
                .into_bytes();
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        let deflated = zlib.write_all(&content).and_then(|()| zlib.finish());
        for line in deflated.expect("a Vec takes any bytes").chunks(52) {
            write_base85_line(line, &mut out);
        }
        out.push(b'\n');
        Some(out)
    }
}

impl Section {
    fn masked(&self) -> &[u8] {
        self.masked.as_ref().unwrap_or(&self.plain)
    }

    fn stored(&self) -> &[u8] {
        self.stored.as_deref().unwrap_or(self.masked())
    }
}

impl<'a> Version<'a> {
    fn new(path: &[u8], side: Side, bytes: &'a [u8]) -> Self {
        let form = match side.body {
            Body::Sent(_) if !is_text(path, bytes) => Form::Binary,
            Body::Sent(_) | Body::Same => Form::Text,
            Body::Id(_) | Body::TooLarge => Form::TooLarge,
            Body::Unreadable => Form::Unreadable,
            Body::Folder => Form::Folder,
        };
        Self { side, bytes, form }
    }
}

pub fn is_text(path: &[u8], bytes: &[u8]) -> bool {
    let extension = path.rsplit(|byte| *byte == b'.').next().unwrap_or_default();
    memchr::memchr(0, bytes).is_none()
        || bytes.starts_with(b"#!")
        || SOURCE_EXTENSIONS.split(' ').any(|source| source.as_bytes() == extension)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The library slides insertions and deletions about, and leaves their place on the other side
/// as it was. A hunk's header needs both places.
fn renumbered(ops: Vec<DiffOp>) -> Vec<DiffOp> {
    let (mut old_end, mut new_end) = (0, 0);
    let place = |op: DiffOp| {
        let (tag, old, new) = op.as_tag_tuple();
        let (old_index, old_len, new_index, new_len) = (old_end, old.len(), new_end, new.len());
        (old_end, new_end) = (old_end + old_len, new_end + new_len);
        match tag {
            DiffTag::Equal => DiffOp::Equal { old_index, new_index, len: old_len },
            _ => DiffOp::Replace { old_index, old_len, new_index, new_len },
        }
    };
    ops.into_iter().map(place).collect()
}

fn hunk_header(old: Range<usize>, new: Range<usize>) -> String {
    let [old, new] = [old, new].map(|lines| match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    });
    format!("@@ -{old} +{new} @@\n")
}

fn write_lines<'a>(sign: u8, lines: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if line.last() != Some(&b'\n') {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}

/// A letter for the length, from 1 to 52, then five digits for every four bytes.
fn write_base85_line(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(BASE85[9 + bytes.len()]);
    for group in bytes.chunks(4) {
        let mut padded = [0; 4];
        padded[..group.len()].copy_from_slice(group);
        let number = u32::from_be_bytes(padded);
        out.extend([4, 3, 2, 1, 0].map(|place| BASE85[(number / 85u32.pow(place) % 85) as usize]));
    }
    out.push(b'\n');
}

fn octal(mode: Mode) -> &'static str {
    match mode {
        Mode::File => "100644",
        Mode::Executable => "100755",
        Mode::Link => "120000",
    }
}

/// A name for a list: as it is, unless it could pass for more than one line or for a quoted one.
pub fn one_line(path: &[u8]) -> String {
    let plain =
        str::from_utf8(path).ok().filter(|it| !it.contains(is_unprintable) && !it.starts_with('"'));
    plain.map_or_else(|| quoted("", path), Into::into)
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}')
}

/// Quotes as git does, so that no file name can pass for a line of the patch.
fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_special = |c: char| is_unprintable(c) || c == '"' || c == '\\';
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::diff::Diff;
    use crate::diff::testing::{change, diff};
    use base::host_env::HostEnv;

    /// The file `a` after git has applied the patch to it.
    fn applied(patch: &[u8], old: &[u8]) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a"), old).unwrap();
        std::fs::write(folder.path().join("patch"), patch).unwrap();
        let mut git = Command::new("git");
        git.args(["apply", "--verbose", "patch"]).env("GIT_DIR", "none").current_dir(&folder);
        let output = git.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !said.contains("offset"), "{said}");
        std::fs::read(folder.path().join("a")).unwrap()
    }

    #[test]
    fn a_secret_in_a_binary_file_is_masked_before_it_is_encoded() {
        let redactor = Redactor::new(["s3cr3t-4f9a1c77".to_owned()], &HostEnv::default());
        let changes = vec![change("a", Some(b"\0"), Some(b"\0key=s3cr3t-4f9a1c77\xff"))];
        let patch = Diff::default().next(changes, &redactor).stored_patch().unwrap();
        assert_eq!(applied(&patch, b"\0"), b"\0key=[REDACTED]\xff");
    }

    #[test]
    fn only_the_eval_sees_a_secret_in_text() {
        let redactor = Redactor::new(["s3cr3t-4f9a1c77".to_owned()], &HostEnv::default());
        let changes = vec![change("a", Some(b"\0"), Some(b"s3cr3t-4f9a1c77\n"))];
        let diff = Diff::default().next(changes, &redactor);
        assert!(diff.patch().unwrap().ends_with("+s3cr3t-4f9a1c77\n"));
        assert!(diff.readable(&diff.files[0]).unwrap().ends_with(b"+[REDACTED]\n"));
        assert_eq!(applied(&diff.stored_patch().unwrap(), b"\0"), b"[REDACTED]\n");
    }

    fn text() -> impl Strategy<Value = Vec<u8>> {
        let pieces: &[&[u8]] = &[b"a\n", b"a\n", b"a\n", b"b\n", b"b\n", b"\n", b"\r", b"\xff"];
        prop::collection::vec(prop::sample::select(pieces), 0..40).prop_map(|it| it.concat())
    }

    proptest! {
        #[test]
        fn hunks_apply_at_the_lines_that_they_name(old in text(), new in text()) {
            prop_assume!(old != new);
            let patch = diff(vec![change("a", Some(&old), Some(&new))]).stored_patch().unwrap();
            prop_assert_eq!(applied(&patch, &old), new);
        }
    }
}
