//! A model streams a few characters an event, so a secret that it says is whole in none of them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::Redactor;

/// No stream sends its pieces in lines this long, and they are slow to parse.
const LONGEST_EVENT: usize = 16 << 10;
/// How many other events, such as pings, may come between two pieces of one text.
const LONGEST_GAP: usize = 1;

/// A line of JSON, or of a server-sent event's data.
struct Event<'a> {
    line: usize,
    prefix: &'a str,
    value: Value,
}

/// The strings at one place of events that follow each other, with the index of each event.
type Pieces<'a> = Vec<(usize, &'a mut String)>;

/// `stream` with each secret that is spread over several events moved into the first, where it can
/// be masked. A client reads the same text from it. No other line changes.
pub fn join_secrets<'a>(redactor: &Redactor, stream: &'a str) -> Cow<'a, str> {
    let mut lines: Vec<Cow<str>> = stream.split_inclusive('\n').map(Cow::Borrowed).collect();
    let mut events: Vec<Event> = stream.split_inclusive('\n').zip(0..).filter_map(event).collect();
    let mut places: HashMap<u64, Pieces> = HashMap::new();
    for (index, event) in events.iter_mut().enumerate() {
        each_string(&mut event.value, DefaultHasher::new(), &mut |place, text| {
            places.entry(place).or_default().push((index, text));
        });
    }
    let mut changed = Vec::new();
    for pieces in places.values_mut() {
        let texts = pieces.chunk_by_mut(|(one, _), (next, _)| next - one <= LONGEST_GAP + 1);
        texts.filter(|text| text.len() > 1).for_each(|text| join(redactor, text, &mut changed));
    }
    if changed.is_empty() {
        return Cow::Borrowed(stream);
    }
    for Event { line, prefix, value } in changed.into_iter().map(|index| &events[index]) {
        let ending = &lines[*line][lines[*line].trim_end().len()..];
        lines[*line] = format!("{prefix}{value}{ending}").into();
    }
    lines.concat().into()
}

fn event((text, line): (&str, usize)) -> Option<Event<'_>> {
    let json = text.strip_prefix("data:").unwrap_or(text).trim_start();
    if !json.starts_with('{') || json.len() > LONGEST_EVENT {
        return None;
    }
    let prefix = &text[..text.len() - json.len()];
    Some(Event { line, prefix, value: serde_json::from_str(json).ok()? })
}

/// `visit` is also given a hash of the keys that lead to the string.
fn each_string<'a>(
    value: &'a mut Value,
    path: DefaultHasher,
    visit: &mut impl FnMut(u64, &'a mut String),
) {
    fn then(mut path: DefaultHasher, step: impl Hash) -> DefaultHasher {
        step.hash(&mut path);
        path
    }
    match value {
        Value::String(text) => visit(path.finish(), text),
        Value::Array(items) => (items.iter_mut().enumerate())
            .for_each(|(index, item)| each_string(item, then(path.clone(), index), visit)),
        Value::Object(fields) => (fields.iter_mut())
            .for_each(|(key, field)| each_string(field, then(path.clone(), key), visit)),
        _ => {}
    }
}

/// Moves each cut that falls inside a secret to that secret's end.
fn join(redactor: &Redactor, pieces: &mut [(usize, &mut String)], changed: &mut Vec<usize>) {
    let whole: String = pieces.iter().map(|(_, piece)| piece.as_str()).collect();
    let secrets = redactor.find(whole.as_bytes());
    let (mut start, mut cut) = (0, 0);
    for (event, piece) in pieces {
        cut += piece.len();
        let next = secrets.get(secrets.partition_point(|secret| secret.end <= cut));
        let end = next.filter(|secret| secret.start < cut).map_or(cut, |secret| secret.end);
        if whole[start..end] != ***piece {
            whole[start..end].clone_into(piece);
            changed.push(*event);
        }
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host_env::HostEnv;
    use proptest::prelude::*;
    use serde_json::json;

    const KEY: &str = "Vq3xLk9Zt7Wm2Rb8é";

    fn stream(text: &str, size: usize) -> String {
        let characters: Vec<char> = text.chars().collect();
        let event =
            |piece| json!({ "type": "delta", "delta": { "text": String::from_iter(piece) } });
        let event = |piece| format!("event: delta\r\ndata: {}\r\n\r\n", event(piece));
        let events: Vec<_> = characters.chunks(size).map(event).collect();
        events.join("data: {\"type\": \"ping\"}\n\n")
    }

    fn text_of(stream: &str) -> String {
        let events = stream.lines().zip(0..).filter_map(event);
        events
            .filter_map(|event| event.value["delta"]["text"].as_str().map(str::to_owned))
            .collect()
    }

    proptest! {
        #[test]
        fn a_secret_can_be_masked_however_it_was_cut(
            before in "[ \"é\n.]{0,9}", after in "[ \"é\n.]{1,9}", size in 1usize..30,
        ) {
            let redactor = Redactor::new([KEY.to_owned()], &HostEnv::default());
            let text = format!("{before}{KEY}{after}{KEY}");
            let cut = stream(&text, size);
            let joined = join_secrets(&redactor, &cut);
            prop_assert_eq!(text_of(&joined), text.clone());
            prop_assert_eq!(text_of(&redactor.text(&joined)), redactor.text(&text));
            prop_assert_eq!(join_secrets(&Redactor::default(), &cut), cut.as_str());
        }
    }
}
