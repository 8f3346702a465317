//! Times as JavaScript writes them: in UTC, always to the millisecond, so that they sort as text.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

pub fn time<S: Serializer>(
    time: &(impl Copy + Into<Option<Timestamp>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    (*time).into().map(|time| format!("{time:.3}")).serialize(serializer)
}

/// A time in a list.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Moment(#[serde(serialize_with = "time")] pub Timestamp);

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time)
    }
}
