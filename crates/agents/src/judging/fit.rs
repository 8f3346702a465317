//! Cutting JSON to a size. Every cut leaves a marker, and the short parts stay whole.

use std::borrow::Cow;

use serde_json::Value;

/// Less of something says nothing, so it is left out instead.
pub const LEAST_SHARE: usize = 400;
const MARKER_COST: usize = 50;

/// In bytes of compact JSON.
pub fn cost(value: &Value) -> usize {
    match value {
        Value::String(text) => text_cost(text) + 2,
        Value::Array(items) => items.iter().map(|item| cost(item) + 1).sum::<usize>() + 2,
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| key_cost(key) + cost(field)).sum::<usize>() + 2
        }
        other => other.to_string().len(),
    }
}

fn key_cost(key: &str) -> usize {
    text_cost(key) + 4
}

pub fn text_cost(text: &str) -> usize {
    text.bytes().map(byte_cost).sum()
}

fn byte_cost(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..b' ' => 6,
        _ => 1,
    }
}

/// Each gets what it costs, or else as much as any other gets.
pub fn shares(costs: &[usize], mut room: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|at| costs[*at]);
    let mut shares = vec![0; costs.len()];
    for (served, at) in order.into_iter().enumerate() {
        shares[at] = costs[at].min(room / (costs.len() - served));
        room -= shares[at];
    }
    shares
}

/// How many, from the first, can each have a share that says something.
pub fn how_many(costs: impl Iterator<Item = usize>, room: usize) -> usize {
    within(costs.map(|cost| cost.min(LEAST_SHARE)), room)
}

fn within(costs: impl Iterator<Item = usize>, room: usize) -> usize {
    costs.scan(room, |room, cost| room.checked_sub(cost).map(|left| *room = left)).count()
}

/// Keeps the start, and less of the end.
pub fn cut(text: &str, room: usize) -> Cow<'_, str> {
    if within(text.bytes().map(byte_cost), room) == text.len() {
        return text.into();
    }
    let room = room.saturating_sub(MARKER_COST);
    let head = text.floor_char_boundary(within(text.bytes().map(byte_cost), room - room / 4));
    let tail = within(text.bytes().rev().map(byte_cost), room / 4);
    let tail = text.ceil_char_boundary(text.len() - tail);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

pub fn fit(value: &mut Value, room: usize) {
    if cost(value) <= room {
        return;
    }
    match std::mem::take(value) {
        Value::String(text) => *value = cut(&text, room.saturating_sub(2)).into(),
        Value::Array(items) => {
            let entries = items.into_iter().map(|item| (String::new(), item)).collect();
            *value = fit_entries(entries, room).into_iter().map(|(_, item)| item).collect();
        }
        Value::Object(fields) => {
            let entries = fit_entries(fields.into_iter().collect(), room);
            *value = Value::Object(entries.into_iter().collect());
        }
        other => *value = other,
    }
}

/// If there are too many, those in the middle go.
fn fit_entries(mut entries: Vec<(String, Value)>, room: usize) -> Vec<(String, Value)> {
    let mut room = room.saturating_sub(MARKER_COST);
    let costs: Vec<usize> = entries.iter().map(|(key, it)| key_cost(key) + cost(it)).collect();
    let mut gap = 0..0;
    if how_many(costs.iter().copied(), room) < costs.len() {
        let head = how_many(costs.iter().copied(), room / 2);
        gap = head..costs.len() - how_many(costs[head..].iter().rev().copied(), room / 2);
        entries.drain(gap.clone());
    }
    room = room.saturating_sub(entries.iter().map(|(key, _)| key_cost(key)).sum());
    let costs: Vec<usize> = entries.iter().map(|(_, value)| cost(value)).collect();
    for ((_, value), share) in entries.iter_mut().zip(shares(&costs, room)) {
        fit(value, share);
    }
    if !gap.is_empty() {
        entries.insert(gap.start, ("…".into(), format!("[{} more left out]", gap.len()).into()));
    }
    entries
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let text =
            ("[a\"\n\u{1}é😀]{0,8}", 0..400usize).prop_map(|(text, n)| text.repeat(n).into());
        prop_oneof![text, any::<u32>().prop_map(Value::from)].prop_recursive(3, 60, 20, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..20).prop_map(Value::from),
                prop::collection::vec(("[a-z]{1,9}", inner), 0..8)
                    .prop_map(|fields| Value::Object(fields.into_iter().collect())),
            ]
        })
    }

    proptest! {
        #[test]
        fn what_fits_is_untouched_and_what_is_cut_fits_and_says_so(whole in json(), room in 400..20_000usize) {
            let mut fitted = whole.clone();
            fit(&mut fitted, room);
            let text = fitted.to_string();
            prop_assert!(text.len() <= room, "{} of {room}", text.len());
            prop_assert_eq!(fitted == whole, cost(&whole) <= room);
            prop_assert_eq!(text.contains("left out]"), fitted != whole);
        }
    }
}
