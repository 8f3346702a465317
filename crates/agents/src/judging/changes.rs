//! The part of a diff that is worth a model's attention.

use std::io;

use super::fit::{self, LEAST_SHARE};
use super::globs::Globs;
use base::units::counted;
use sandbox::diff::{Diff, DiffStatus, Entry, FileDiff, Form, folded};

const LOCKFILES: [&str; 6] = [
    "package-lock.json",
    "npm-shrinkwrap.json",
    "yarn.lock",
    "pnpm-lock.yaml",
    "bun.lock",
    "bun.lockb",
];
const SOURCE_MAPS: [&str; 6] =
    [".js.map", ".cjs.map", ".mjs.map", ".ts.map", ".mts.map", ".css.map"];
const DATA: [&str; 10] =
    [".log", ".out", ".csv", ".tsv", ".jsonl", ".ndjson", ".lock", ".svg", ".min.js", ".min.css"];
/// A longer diff of one file waits for the shorter ones.
const LONG: usize = 100_000;
/// What each data file keeps when not everything fits.
const DATA_SHARE: usize = 10_000;

/// Who is served first when not everything fits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Edit,
    NewFile,
    Deletion,
    Long,
    Marker,
    Data,
}

#[derive(Clone)]
struct Item<'a> {
    status: DiffStatus,
    label: &'a str,
    rank: Rank,
    /// Its hunks, or the line that stands for them.
    shown: Result<&'a FileDiff, String>,
    cost: usize,
}

pub struct Changes<'a> {
    diff: &'a Diff,
    items: Vec<Item<'a>>,
}

impl<'a> Changes<'a> {
    pub fn new(diff: &'a Diff, globs: &Globs) -> io::Result<Self> {
        let selected = diff.files().filter(|file| globs.select(&file.file.path));
        let entries = folded(selected, |folder| globs.name(folder));
        let items = entries.into_iter().map(|entry| Item::new(diff, entry, globs));
        Ok(Self { diff, items: items.collect::<io::Result<_>>()? })
    }

    pub fn without(&self, is_shown_elsewhere: impl Fn(&str) -> bool) -> Self {
        let items = self.items.iter().filter(|item| !is_shown_elsewhere(item.label));
        Self { diff: self.diff, items: items.cloned().collect() }
    }

    pub fn list(&self) -> Vec<String> {
        self.items.iter().map(|item| format!("{} {}", item.status.word(), item.label)).collect()
    }

    pub fn cost(&self) -> usize {
        self.items.iter().map(|item| item.cost).sum()
    }

    pub fn patch(&self, room: usize) -> io::Result<String> {
        let (mut patch, mut missing) = (String::new(), 0);
        for (item, share) in self.items.iter().zip(self.shares(room)) {
            match &item.shown {
                _ if share == 0 => missing += 1,
                Ok(file) => patch += &fit::cut(&readable(self.diff, file)?, share),
                Err(marker) => patch += &fit::cut(marker, share),
            }
        }
        if missing > 0 {
            patch += &format!("[left out: {} (no room)]\n", counted(missing, "more file"));
        }
        Ok(patch)
    }

    /// Rank by rank, and within one the shortest first. An item with no share is left out.
    fn shares(&self, mut room: usize) -> Vec<usize> {
        if self.cost() <= room {
            return self.items.iter().map(|item| item.cost).collect();
        }
        let wanted = |at: &usize| match &self.items[*at] {
            Item { rank: Rank::Data, cost, .. } => DATA_SHARE.min(*cost),
            item => item.cost,
        };
        let least = |at: &usize| wanted(at).min(LEAST_SHARE);
        let mut order: Vec<usize> = (0..self.items.len()).collect();
        order.sort_by_key(|at| (self.items[*at].rank, self.items[*at].cost));
        let (mut shares, mut later) =
            (vec![0; order.len()], order.iter().map(least).sum::<usize>());
        for peers in order.chunk_by(|one, other| self.items[*one].rank == self.items[*other].rank) {
            // The lower ranks keep enough to be mentioned.
            later -= peers.iter().map(least).sum::<usize>();
            let own = room - later.min(room / 10);
            let served = &peers[..fit::how_many(peers.iter().map(wanted), own)];
            let given = fit::shares(&served.iter().map(wanted).collect::<Vec<_>>(), own);
            for (at, share) in served.iter().zip(given) {
                shares[*at] = share;
                room -= share;
            }
        }
        shares
    }
}

impl<'a> Item<'a> {
    fn new(diff: &Diff, entry: Entry<'a>, globs: &Globs) -> io::Result<Self> {
        let file = match entry {
            Entry::File(file) => file,
            Entry::Folded { folder, files } => {
                let why = format!("{} of dependencies or build output", counted(files, "file"));
                return Ok(Self::marker(DiffStatus::Added, folder, &why));
            }
        };
        let (status, label) = (file.file.status, &*file.label);
        if let Some(why) = why_left_out(file, globs) {
            return Ok(Self::marker(status, label, why));
        }
        // Past this only its share counts, so it need not be read to be measured.
        let cost = match file.readable_length() {
            length if length > 10 * LONG => length,
            _ => fit::text_cost(&readable(diff, file)?),
        };
        let is_data = file.generated.is_some() || DATA.iter().any(|end| label.ends_with(end));
        let rank = match status {
            _ if is_data && !globs.name(label) => Rank::Data,
            _ if cost > LONG => Rank::Long,
            DiffStatus::Modified => Rank::Edit,
            DiffStatus::Added => Rank::NewFile,
            DiffStatus::Deleted => Rank::Deletion,
        };
        Ok(Self { status, label, rank, shown: Ok(file), cost })
    }

    fn marker(status: DiffStatus, label: &'a str, why: &str) -> Self {
        let marker = format!("[left out: {label} ({why})]\n");
        let cost = fit::text_cost(&marker);
        Self { status, label, rank: Rank::Marker, shown: Err(marker), cost }
    }
}

fn why_left_out(file: &FileDiff, globs: &Globs) -> Option<&'static str> {
    let name = file.file.path.rsplit('/').next().unwrap_or_default();
    match file.form {
        Form::Binary => Some("binary"),
        Form::TooLarge => Some("too large"),
        Form::Unreadable => Some("unreadable"),
        Form::Folder => Some("a new folder that was not looked into"),
        Form::Text if globs.name(name) => None,
        Form::Text if LOCKFILES.contains(&name) => Some("a lockfile"),
        Form::Text => {
            let is_map = SOURCE_MAPS.iter().any(|end| name.ends_with(end));
            (is_map && !globs.end_in(".map")).then_some("a source map")
        }
    }
}

fn readable(diff: &Diff, file: &FileDiff) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&diff.readable(file)?).into_owned())
}
