//! Bounds on what one attempt adds to the record.

use std::borrow::Cow;

use super::Attempt;
use crate::digest::sha256;

const KB: usize = 1024;
pub const LONGEST_KEPT: usize = 128 * KB;

/// Past 128 KB, keeps the first 96 KB and the last 16 KB around a marker.
pub fn clip(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.len() <= LONGEST_KEPT {
        return bytes.into();
    }
    // Cuts between characters, if it is text.
    let boundary = |at: usize| (at - 3..=at).rfind(|at| bytes[*at] & 0xc0 != 0x80).unwrap_or(at);
    let (head, tail) = (boundary(96 * KB), boundary(bytes.len() - 16 * KB));
    let marker = format!("\n[… {} bytes left out; sha256 {} …]\n", tail - head, sha256(bytes));
    [&bytes[..head], marker.as_bytes(), &bytes[tail..]].concat().into()
}

/// Clips each file's part on its own, so that one large file hides no other.
pub(super) fn clip_patch(patch: &[u8]) -> Vec<u8> {
    let starts = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|newline| newline + 1);
    let (mut clipped, mut from) = (Vec::new(), 0);
    for to in starts.chain([patch.len()]) {
        clipped.extend_from_slice(&clip(&patch[from..to]));
        from = to;
    }
    clipped
}

impl Attempt {
    /// The attempt's files have these texts whole; the record must stay quick to read.
    pub(super) fn shorten(&mut self) {
        for turn in &mut self.turns {
            shorten(&mut turn.prompt, 8 * KB);
            shorten(&mut turn.text, 8 * KB);
            turn.error.iter_mut().for_each(|error| shorten(error, 8 * KB));
        }
        self.checks.iter_mut().for_each(|check| shorten(&mut check.command, 8 * KB));
        for assertion in &mut self.assertions {
            assertion.message.iter_mut().for_each(|message| shorten(message, KB));
        }
        self.error.iter_mut().for_each(|error| shorten(&mut error.message, 16 * KB));
    }
}

fn shorten(text: &mut String, longest: usize) {
    if text.len() > longest {
        *text = format!("{}…", &text[..text.floor_char_boundary(longest - '…'.len_utf8())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_over_the_limit_is_clipped_and_it_stays_text() {
        assert_eq!(clip(&[b'a'; 128 * KB]).len(), 128 * KB);
        let long = format!("a{}z", "€".repeat(50 * KB));
        let clipped = String::from_utf8(clip(long.as_bytes()).into()).unwrap();
        assert!(
            clipped.len() < 113 * KB && clipped.ends_with("€z") && clipped.contains(&sha256(long))
        );
    }

    #[test]
    fn a_large_file_hides_no_other_in_a_patch() {
        let large = format!("diff --git a/big b/big\n{}", "+x\n".repeat(100 * KB));
        let small = "diff --git a/small b/small\n+kept\n";
        let clipped = clip_patch(format!("{large}{small}{large}").as_bytes());
        assert!(clipped.len() < 226 * KB && String::from_utf8(clipped).unwrap().contains(small));
    }
}
