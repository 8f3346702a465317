//! Completes a transcript from the model's own responses. Agents leave things out of their
//! streams: a subagent's calls, a tool's name or input, a search that the provider ran.

use super::calls::CallRecord;
use super::log::Log;
use crate::model::ModelCall;
use crate::model::tools::Role;

/// Ways in which a reported call is known for one that the model made, surest first.
const MATCHES: [fn(&CallRecord, &ModelCall) -> bool; 3] = [
    |record, made| record.call.tool_call_id == made.id,
    |record, made| record.call.native == made.name && record.call.input == made.input,
    |record, made| {
        record.call.native == made.name
            || record.call.tool_call_id.starts_with(&format!("{}_", made.name))
    },
];

pub fn from_model(made: &[ModelCall], log: &mut Log) {
    with_refusals(made, log, |_| false);
}

/// `is_refusal` reads what the agent told the model of a call that its stream left out.
pub fn with_refusals(made: &[ModelCall], log: &mut Log, is_refusal: fn(&str) -> bool) {
    let mut made: Vec<&ModelCall> = made.iter().collect();
    let mut reported: Vec<&mut CallRecord> = log.calls().collect();
    for is_same in MATCHES {
        reported.retain_mut(|record| {
            let Some(place) = made.iter().position(|made| is_same(record, made)) else {
                return true;
            };
            let made = made.remove(place);
            if std::mem::take(&mut record.unnamed) {
                record.call.native.clone_from(&made.name);
            }
            if record.call.input.is_null() {
                record.call.input = made.input.clone();
            }
            false
        });
    }
    // With calls left over on both sides, some may be the same under two names. A web call
    // counted twice does less harm than one that is missed.
    let is_web =
        |made: &ModelCall| matches!(Role::of(&made.name), Some(Role::Search | Role::Fetch));
    let all_matched = reported.is_empty();
    let mut unpaired: Vec<Option<Role>> =
        (reported.iter()).map(|record| Role::of(&record.call.native).or(record.role)).collect();
    for made in made {
        if is_refusal(&made.output) {
            let record = log.recovered(made).begin(&made.name, &made.input);
            record.end(false, &made.output.as_str().into()).call.denied = true;
        } else if all_matched || is_web(made) {
            log.recovered(made).begin(&made.name, &made.input);
        } else if let Some(twin) = unpaired.iter().position(|role| *role == Role::of(&made.name)) {
            unpaired.swap_remove(twin);
        } else {
            log.lacks_calls = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calls::Names;
    use base::transcript::TurnStatus;
    use serde_json::{Value, json};

    fn after(reported: &[(&str, &str)], made: &[(&str, &str)]) -> Vec<String> {
        let mut log = Log::new(0, "");
        for (id, name) in reported {
            log.call(id).begin(name, &Value::Null).unnamed = *name == "other";
        }
        let call = |(id, name): &(&str, &str)| {
            ModelCall::new(&json!(id), &json!(name), &json!({ "for": id }))
        };
        from_model(&made.iter().map(call).collect::<Vec<_>>(), &mut log);
        let gap = log.lacks_calls.then(|| "and more".to_owned());
        let events = log.into_events(Vec::new(), TurnStatus::Completed, &Names::default());
        let calls = events.iter().filter_map(|event| event.kind.call());
        calls
            .map(|call| format!("{} {}", call.native, call.input["for"].as_str().unwrap_or("-")))
            .chain(gap)
            .collect()
    }

    #[test]
    fn fills_in_names_and_inputs_and_adds_what_was_left_out() {
        let calls = after(
            &[("a", "task"), ("grep__17", "other")],
            &[("a", "task"), ("b", "bash"), ("c", "grep")],
        );
        assert_eq!(calls, ["task a", "grep c", "bash b"]);
    }

    #[test]
    fn adds_only_web_calls_when_it_cannot_pair_the_rest() {
        assert_eq!(
            after(&[("1", "other")], &[("a", "bash"), ("b", "websearch")]),
            ["other -", "websearch b", "and more"]
        );
    }

    #[test]
    fn a_call_is_lacking_unless_one_of_its_kind_was_reported() {
        let shell = [("1", "shell")];
        assert_eq!(after(&shell, &[("a", "bash")]), ["shell -"]);
        assert_eq!(after(&shell, &[("a", "bash"), ("b", "bash")]), ["shell -", "and more"]);
        assert_eq!(after(&[("1", "web_search")], &[("a", "read")]), ["web_search -", "and more"]);
    }
}
