//! Times as JavaScript writes them: in UTC, always to the millisecond, so that they sort as text.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub fn time<S: Serializer>(
    time: &(impl Copy + Into<Option<Timestamp>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    (*time).into().map(|time| format!("{time:.3}")).serialize(serializer)
}
