//! Replaces strings in a stream, wherever its chunks happen to end.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind, packed};
use bytes::Bytes;
use indexmap::IndexMap;
use secrecy::ExposeSecret;

use super::{Brokered, Encoding};

/// Encoded forms shorter than this would match unrelated data.
const SHORTEST_ENCODED: usize = 8;
/// The most of a string's start that [`Scrubber::release`] lets go.
const LONGEST_RELEASE: usize = 4;

/// Strings to find, each with what takes its place.
pub struct Replacements {
    finder: AhoCorasick,
    /// Rules out a clean chunk with SIMD, where the machine and the number of strings allow.
    screen: Option<packed::Searcher>,
    pairs: IndexMap<String, String>,
}

impl Replacements {
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut pairs = IndexMap::new();
        for (from, to) in given.into_iter().filter(|(from, _)| !from.is_empty()) {
            pairs.entry(from).or_insert(to);
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // For about half of all keys it would pick a search for rare bytes, 15 times slower.
            .prefilter(false)
            .build(pairs.keys())
            .expect("keys are far smaller than the automaton's limits");
        Self { finder, screen: packed::Searcher::new(pairs.keys()), pairs }
    }

    /// Turns each real value, raw or encoded, back into its placeholder.
    pub fn hiding(secrets: &[Brokered]) -> Self {
        Self::new(secrets.iter().flat_map(|secret| {
            let (value, placeholder) = (secret.value.expose_secret().trim(), &secret.placeholder);
            let encoded =
                Encoding::all().map(|form| (form.encode(value), form.encode(placeholder)));
            // Servers often fold the case of a header value that they quote.
            let folded = [value.to_lowercase(), value.to_uppercase()];
            let others = encoded
                .chain(folded.map(|folded| (folded, placeholder.clone())))
                .filter(|(from, _)| from.len() >= SHORTEST_ENCODED);
            std::iter::once((value.to_owned(), placeholder.clone())).chain(others)
        }))
    }

    /// `None` if nothing was found.
    pub fn apply(&self, text: &[u8]) -> Option<Vec<u8>> {
        let replacements = || self.pairs.values().collect::<Vec<_>>();
        self.finder.is_match(text).then(|| self.finder.replace_all_bytes(text, &replacements()))
    }

    /// Where the longest ending of `text[from..]` starts that more input could make a match.
    fn undecided_from(&self, text: &[u8], from: usize) -> usize {
        let starts = self.pairs.keys().filter_map(|needle| {
            let needle = needle.as_bytes();
            let earliest = from.max((text.len() + 1).saturating_sub(needle.len()));
            memchr::memchr_iter(needle[0], &text[earliest..])
                .map(|offset| earliest + offset)
                .find(|start| needle.starts_with(&text[*start..]))
        });
        starts.min().unwrap_or(text.len())
    }
}

/// Applies [`Replacements`] to a stream. It holds back only what may be the start of a match.
pub struct Scrubber {
    replacements: Arc<Replacements>,
    held: Vec<u8>,
    /// How much of `held` has been passed on already.
    released: usize,
    found: Vec<usize>,
}

impl Scrubber {
    pub fn new(replacements: Arc<Replacements>) -> Self {
        Self { replacements, held: Vec::new(), released: 0, found: Vec::new() }
    }

    /// What can be passed on now. A chunk with no match is not copied.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.held.is_empty() {
            return self.scan(chunk, false);
        }
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(&chunk);
        self.scan(text.into(), false)
    }

    /// The rest, at the end of a stream or message.
    pub fn finish(&mut self) -> Bytes {
        let text = std::mem::take(&mut self.held);
        self.scan(text.into(), true)
    }

    /// Whether so little is held that it is chance, and worthless even if it is not.
    pub fn can_release(&self) -> bool {
        let shortest = self.replacements.finder.min_pattern_len();
        (self.released + 1..=LONGEST_RELEASE.min(shortest / 4)).contains(&self.held.len())
    }

    /// For a stream that has paused: its reader may be waiting for these bytes before it answers.
    /// If the rest of a match follows, that is still replaced.
    pub fn release(&mut self) -> Bytes {
        if !self.can_release() {
            return Bytes::new();
        }
        let from = std::mem::replace(&mut self.released, self.held.len());
        Bytes::copy_from_slice(&self.held[from..])
    }

    /// The strings that were replaced since the last call.
    pub fn take_found(&mut self) -> impl Iterator<Item = &str> {
        let pairs = &self.replacements.pairs;
        self.found.drain(..).filter_map(|index| Some(pairs.get_index(index)?.0.as_str()))
    }

    fn scan(&mut self, text: Bytes, is_last: bool) -> Bytes {
        let replacements = &self.replacements;
        let undecided_from =
            |from| if is_last { text.len() } else { replacements.undecided_from(&text, from) };
        let mut undecided = undecided_from(0);
        let mut passed = self.released;
        let mut output = Vec::new();
        let is_clean =
            replacements.screen.as_ref().is_some_and(|screen| screen.find(&text).is_none());
        for found in replacements.finder.find_iter(if is_clean { &[][..] } else { &text }) {
            if found.start() >= undecided {
                break;
            }
            let index = found.pattern().as_usize();
            output.extend_from_slice(&text[passed.min(found.start())..found.start()]);
            output.extend_from_slice(replacements.pairs[index].as_bytes());
            if !self.found.contains(&index) {
                self.found.push(index);
            }
            passed = found.end();
            if passed > undecided {
                undecided = undecided_from(passed);
            }
        }
        self.held = text[undecided..].to_vec();
        self.released = passed.saturating_sub(undecided);
        let rest = text.slice(passed.min(undecided)..undecided);
        if output.is_empty() {
            return rest;
        }
        output.extend_from_slice(&rest);
        output.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::Audience;
    use proptest::prelude::*;

    const KEY: &str = "sk-Live/9f+Qx7 \"Zp\"-0123456789";

    fn hiding_key() -> (Arc<Replacements>, String) {
        let secret = Brokered::secret("KEY", KEY, vec![], vec![], Audience::Agent, None);
        (Arc::new(Replacements::hiding(std::slice::from_ref(&secret))), secret.placeholder)
    }

    fn scrub<'a>(with: &Arc<Replacements>, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut scrubber = Scrubber::new(with.clone());
        let mut output = Vec::new();
        for chunk in chunks {
            output.extend(scrubber.push(Bytes::copy_from_slice(chunk)));
        }
        output.extend(scrubber.finish());
        output
    }

    #[test]
    fn every_form_is_replaced_at_every_split() {
        let (replacements, placeholder) = hiding_key();
        for encoding in Encoding::all() {
            let text = format!("<{}>", encoding.encode(KEY));
            let expected = format!("<{}>", encoding.encode(&placeholder));
            for cut in 0..=text.len() {
                let (head, tail) = text.as_bytes().split_at(cut);
                assert_eq!(scrub(&replacements, [head, tail]), expected.as_bytes(), "{encoding:?}");
            }
        }
    }

    #[test]
    fn a_whole_event_is_never_held_back() {
        let mut scrubber = Scrubber::new(hiding_key().0);
        let event = Bytes::from("data: sk-Live/9f\n\n");
        assert_eq!(scrubber.push(event.clone()), event);
    }

    #[test]
    fn a_pause_releases_a_few_bytes_and_no_more() {
        let (replacements, placeholder) = hiding_key();
        for cut in 1..KEY.len() {
            let mut scrubber = Scrubber::new(replacements.clone());
            let mut output = scrubber.push(KEY[..cut].into()).to_vec();
            output.extend(scrubber.release());
            output.extend(scrubber.push(KEY[cut..].into()));
            output.extend(scrubber.finish());
            let released = if cut <= LONGEST_RELEASE { &KEY[..cut] } else { "" };
            assert_eq!(output, format!("{released}{placeholder}").as_bytes());
        }
    }

    proptest! {
        #[test]
        fn splitting_changes_nothing(
            needles in prop::collection::vec("[ab]{1,5}", 1..4), text in "[abc]{0,40}",
        ) {
            let pairs = needles.iter().map(|needle| (needle.clone(), format!("<{needle}>")));
            let replacements = Arc::new(Replacements::new(pairs));
            let text = text.as_bytes();
            let whole = replacements.apply(text).unwrap_or_else(|| text.to_vec());
            prop_assert_eq!(&scrub(&replacements, text.chunks(1)), &whole);
            for cut in 0..=text.len() {
                prop_assert_eq!(&scrub(&replacements, [&text[..cut], &text[cut..]]), &whole);
            }
        }

        #[test]
        fn releasing_neither_loses_nor_repeats_bytes(text in "[sk\\-Lx]{0,40}") {
            let mut scrubber = Scrubber::new(hiding_key().0);
            let mut output = Vec::new();
            for byte in text.bytes() {
                output.extend(scrubber.push(vec![byte].into()));
                output.extend(scrubber.release());
            }
            output.extend(scrubber.finish());
            prop_assert_eq!(output, text.as_bytes());
        }
    }
}
