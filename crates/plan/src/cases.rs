//! An eval's `cases`, their keys, and the `where` that pairs them with cells.

use serde_json::{Map, Value, json};

use super::arms::Arm;
use super::lists::{Listed, repeated};
use super::options::CaseOptions;
use super::planned::Callbacks;
use super::site::Site;
use super::suite::Handle;
use super::values::wrong;

const LONGEST_KEY: usize = 80;

#[derive(Default)]
pub struct Cases {
    /// Each case with its key. Empty for an eval that has none.
    pub keyed: Vec<(String, Value)>,
    filter: Option<Handle>,
}

impl Cases {
    pub fn read(options: &Map<String, Value>, js: &dyn Callbacks, site: &Site) -> Option<Self> {
        let own: CaseOptions = site.fields(options);
        let function = |value: Option<Value>, key| {
            let value = value?;
            Handle::of_function(&value).or_else(|| site.at(key).refuse(wrong(&value, "a function")))
        };
        let (key_of, filter) = (function(own.case_key, "caseKey"), function(own.r#where, "where"));
        let Some(cases) = own.cases else {
            if key_of.is_some() && !options.contains_key("cases") {
                site.at("caseKey").reject("there are no `cases`. Add them, or remove it.");
            }
            return Some(Self { keyed: vec![], filter });
        };
        let site = site.at("cases");
        if cases.is_empty() {
            return site.refuse("the list is empty, so nothing would run. Add a case.");
        }
        let key = |(index, case): (usize, Value)| {
            Some((key(&case, key_of, js, &site.index(index))?, case))
        };
        let keyed: Vec<_> = cases.into_iter().enumerate().map(key).collect::<Option<_>>()?;
        match repeated(keyed.iter().map(|(key, _)| key.as_str())) {
            Some(key) => site.refuse(format_args!(
                "two cases have the key {key:?}. Give each its own `id`, or set `caseKey`."
            )),
            None => Some(Self { keyed, filter }),
        }
    }

    /// Whether `where` lets `case` run in `arm`.
    pub fn admits(&self, case: Option<&Value>, arm: &Arm, js: &dyn Callbacks, site: &Site) -> bool {
        let Some(filter) = self.filter else { return true };
        let environment = json!({ "name": arm.defined.name(), "traits": arm.defined.traits });
        let mut harness = arm.choice.data();
        harness["id"] = arm.choice.id().into();
        let pair = json!({ "case": case, "environment": environment, "harness": harness });
        let site = site.at("where");
        let admitted = match js.call(filter, vec![pair]) {
            Ok(Value::Bool(admitted)) => Some(admitted),
            // What `environment.traits.x?.includes(…)` gives where there is no such trait.
            Ok(Value::Null) => Some(false),
            Ok(other) => site.refuse(wrong(&other, "the function to return true or false")),
            Err(error) => site.refuse(format_args!("the function threw: {error}")),
        };
        admitted.unwrap_or(false)
    }
}

/// A rate that is written beside the cases is their family's, unless it says `over: 'cell'`.
pub fn has_family_rate(options: &Map<String, Value>) -> bool {
    options.get("gate").is_some_and(|gate| gate["passRate"].is_number() && gate["over"].is_null())
}

fn key(case: &Value, key_of: Option<Handle>, js: &dyn Callbacks, site: &Site) -> Option<String> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    let key = match key_of.map(|function| js.call(function, vec![case.clone()])) {
        Some(Ok(key)) => {
            text(&key).or_else(|| site.refuse(wrong(&key, "caseKey to give a string")))
        }
        Some(Err(error)) => site.refuse(format_args!("caseKey threw: {error}")),
        None => [case, &case["id"], &case["name"]].into_iter().find_map(text).or_else(|| {
            site.refuse("the case has no key. Give it an `id` or a `name`, or set `caseKey`.")
        }),
    }?;
    match key.chars().count() {
        1..=LONGEST_KEY => Some(key),
        length => site.refuse(format_args!(
            "its key has {length} characters, not 1 to {LONGEST_KEY}. Set a `caseKey` that has."
        )),
    }
}
