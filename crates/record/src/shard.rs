//! A share of a plan's attempts, for one job of a CI matrix.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, TS)]
#[cfg_attr(any(test, feature = "testing"), derive(schemars::JsonSchema))]
#[ts(export_to = "run.ts")]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub of: u32,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(index, of): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, of: of.trim().parse().ok()? })
        };
        (text.split_once('/').and_then(read))
            .filter(|shard| (1..=shard.of).contains(&shard.index))
            .ok_or("write it as 2/3, with the first number from 1 to the second")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_one_of_its_count() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, of: 3 }));
        for text in ["0/3", "4/3", "1/0", "3", "a/b", "-1/2", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
