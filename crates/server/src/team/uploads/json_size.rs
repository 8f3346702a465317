//! Bounds the memory that a record takes once it is read. Its length does not, since `{}` in the
//! right place becomes a whole attempt.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::receiving::too_large;
use crate::team::ApiError;
use record::transfer::at;
use record::upload;
use record::upload::MOST_ATTEMPTS;

/// A real record of the largest size has about half as many of each.
const MOST_BRACKETS: u64 = 5_000_000;
const MOST_COMMAS: u64 = 15_000_000;

/// Counts bytes, within strings too, so it needs no parser and can follow a journal as it grows.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct JsonSize {
    brackets: u64,
    commas: u64,
}

impl JsonSize {
    /// With what `file` holds from `offset` on.
    pub fn with(mut self, file: &Path, offset: u64) -> io::Result<Self> {
        let mut opened = File::open(file).map_err(at(file))?;
        opened.seek(SeekFrom::Start(offset))?;
        io::copy(&mut opened, &mut self).map(|_| self)
    }

    pub fn check(self) -> Result<(), ApiError> {
        match self.brackets <= MOST_BRACKETS && self.commas <= MOST_COMMAS {
            true => Ok(()),
            false => Err(too_large(format!(
                "its record is over the limit of {MOST_BRACKETS} opening brackets or \
                 {MOST_COMMAS} commas"
            ))),
        }
    }

    /// Counts the largest parts of a run without making them.
    pub fn check_lists(self, json: &[u8]) -> Result<(), ApiError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Lists {
            evals: Vec<Lists>,
            cells: Vec<IgnoredAny>,
            attempts: Vec<IgnoredAny>,
        }
        if self.brackets <= MOST_ATTEMPTS {
            return Ok(());
        }
        let Lists { evals, .. } = serde_json::from_slice(json)
            .map_err(|error| too_large(format!("its record is large and damaged ({error})")))?;
        let lengths = evals.iter().map(|eval| eval.attempts.len().max(eval.cells.len()).max(1));
        upload::check_count(lengths.sum::<usize>() as u64).map_err(too_large)
    }
}

impl Write for JsonSize {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.brackets += memchr::memchr2_iter(b'{', b'[', bytes).count() as u64;
        self.commas += memchr::memchr_iter(b',', bytes).count() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
