//! Finds secrets in a text, whole or in part, in each of their encodings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::Encoding;
use super::suspects::{Password, private_parts};

/// Any part of a key that is this long is masked, since logs cut and wrap what they quote.
pub(super) const STRETCH: usize = 8;

pub(super) struct Needles {
    automaton: AhoCorasick,
    /// In the order of the automaton's patterns.
    kinds: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A password, between this many bytes that show it to be one.
    Framed(usize, usize),
    Stretch,
    Whole,
}

pub(super) struct Found {
    pub range: Range<usize>,
    /// It has all of a secret, so it is no chance likeness to a part of one.
    pub is_whole: bool,
}

impl Needles {
    /// `values` are found anywhere, and `passwords` only in their place.
    pub fn new(values: &BTreeSet<String>, passwords: &BTreeSet<Password>) -> Self {
        let mut needles = BTreeMap::new();
        let all = (values.iter().flat_map(|value| of_value(value)))
            .chain(passwords.iter().flat_map(of_password));
        for (needle, kind) in all {
            let known = needles.entry(needle).or_insert(kind);
            *known = kind.max(*known);
        }
        let automaton = AhoCorasick::new(needles.keys())
            .expect("keys are far smaller than the automaton's limits");
        Self { automaton, kinds: needles.into_values().collect() }
    }

    pub fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Found> + 'a {
        self.automaton.find_overlapping_iter(text).map(|found| match self.kinds[found.pattern()] {
            Kind::Framed(before, after) => {
                Found { range: found.start() + before..found.end() - after, is_whole: true }
            }
            kind => Found { range: found.range(), is_whole: kind == Kind::Whole },
        })
    }
}

fn of_value(value: &str) -> Vec<(String, Kind)> {
    let (mut whole, mut partial) = (vec![value.to_owned()], Vec::new());
    // The gateway records host and header names in lower case.
    whole.extend((value.len() >= STRETCH).then(|| value.to_lowercase()));
    let parts = private_parts(value);
    for encoding in Encoding::all() {
        let encoded = encoding.encode(value);
        match encoding {
            Encoding::Base64 { .. } => partial.extend(stretches(&encoded, STRETCH)),
            Encoding::Hex | Encoding::UpperHex => partial.extend(stretches(&encoded, 2 * STRETCH)),
            _ => partial
                .extend(parts.iter().flat_map(|part| stretches(&encoding.encode(part), STRETCH))),
        }
        whole.extend((encoded.len() >= STRETCH).then_some(encoded));
    }
    let whole = whole.into_iter().map(|needle| (needle, Kind::Whole));
    whole.chain(partial.into_iter().map(|needle| (needle, Kind::Stretch))).collect()
}

fn of_password(Password { before, text, after }: &Password) -> Vec<(String, Kind)> {
    let needle = |encoding: Encoding| match encoding {
        // As in a `Basic` header, which has the login alone.
        Encoding::Base64 { .. } => {
            let login = encoding.encode(&format!("{before}{text}"));
            (login.len() >= STRETCH).then_some((login, Kind::Whole))
        }
        _ => {
            let [before, text, after] =
                [&**before, &**text, *after].map(|part| encoding.encode(part));
            Some((format!("{before}{text}{after}"), Kind::Framed(before.len(), after.len())))
        }
    };
    Encoding::all().filter_map(needle).collect()
}

fn stretches(text: &str, length: usize) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    // A multi-line secret's indentation and rules say nothing of it.
    let is_varied = |stretch: &&[char]| stretch.iter().any(|c| *c != stretch[0]);
    characters.windows(length).filter(is_varied).map(String::from_iter).collect()
}
