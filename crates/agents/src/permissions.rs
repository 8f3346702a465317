//! The `permissions` option: a block for each agent that can confine itself.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use ts_rs::{Config, ExportError, TS};

use super::adapter::Adapter;
use super::adapters;
use base::errors::{Problem, problem};
use base::shape;

/// One agent's part of `permissions`.
pub(super) trait Block: Serialize + DeserializeOwned + TS + 'static {
    /// This level's block over a lower level's.
    fn over(self, lower: Self) -> Self;

    /// What is wrong with fields that have the right types.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Whether the agent then starts a sandbox of its own.
    fn starts_sandbox(&self) -> bool {
        false
    }
}

/// The methods of a `Block`, for one that is held as JSON.
#[derive(Debug, Clone, Copy)]
pub(super) struct BlockType {
    /// Checks the types, and fills in what is left out.
    read: fn(&str, &Value) -> Result<Value, Problem>,
    over: fn(&Value, &Value) -> Value,
    problems: fn(&Value) -> Vec<Problem>,
    starts_sandbox: fn(&Value) -> bool,
    /// Writes its TypeScript, and gives the type's name.
    pub export: fn(&Config) -> Result<String, ExportError>,
}

impl BlockType {
    pub const fn of<T: Block>() -> Self {
        Self {
            read: |field, value| shape::read::<T>(field, value).map(|block| json!(block)),
            over: |upper, lower| json!(typed::<T>(upper).over(typed(lower))),
            problems: |block| typed::<T>(block).problems(),
            starts_sandbox: |block| typed::<T>(block).starts_sandbox(),
            export: |config| T::export_all(config).map(|()| T::name(config)),
        }
    }
}

fn typed<T: Block>(block: &Value) -> T {
    T::deserialize(block).expect("a block has been read as this type before")
}

/// Each key of the option, with its block's type.
pub(super) fn block_types() -> IndexMap<&'static str, BlockType> {
    let adapters = adapters::ALWAYS_IN_PERMISSIONS.into_iter().chain(adapters::known());
    adapters.filter_map(|adapter| Some((adapter.factory, adapter.permissions?))).collect()
}

/// The blocks that are set, by their agents' factories.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Permissions(IndexMap<&'static str, Value>);

impl Permissions {
    /// Errors start with `permissions`.
    pub fn parse(value: &Value) -> Result<Self, Vec<Problem>> {
        let (types, mut blocks) = (block_types(), IndexMap::new());
        let given: IndexMap<String, Value> =
            shape::read("permissions", value).map_err(|error| vec![error])?;
        for (key, block) in given {
            let field = format!("permissions.{key}");
            let Some((key, of)) = types.get_key_value(key.as_str()) else {
                let fix = shape::suggest(&key, types.keys().copied());
                return Err(vec![problem!("{field}: unknown key \"{key}\". {fix}")]);
            };
            if !block.is_null() {
                blocks.insert(*key, (of.read)(&field, &block).map_err(|error| vec![error])?);
            }
        }
        let problems = types.iter().filter_map(|(key, of)| blocks.get(key).map(of.problems));
        let problems: Vec<_> = problems.flatten().collect();
        if problems.is_empty() { Ok(Self(blocks)) } else { Err(problems) }
    }

    /// Each block that is set here goes over the same block of `lower`.
    pub fn over(&self, lower: &Self) -> Self {
        let blocks = block_types().into_iter().filter_map(|(key, of)| {
            let both = self.0.get(key).into_iter().chain(lower.0.get(key)).cloned();
            Some((key, both.reduce(|upper, lower| (of.over)(&upper, &lower))?))
        });
        Self(blocks.collect())
    }

    pub(super) fn block<T: Block>(&self, adapter: &Adapter) -> Option<T> {
        self.0.get(adapter.factory).map(typed)
    }

    pub(super) fn start_sandbox(&self, adapter: &Adapter) -> bool {
        let block = adapter.permissions.zip(self.0.get(adapter.factory));
        block.is_some_and(|(of, block)| (of.starts_sandbox)(block))
    }
}

impl Serialize for Permissions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unset = adapters::ALWAYS_IN_PERMISSIONS.map(|adapter| (adapter.factory, &Value::Null));
        let mut blocks = IndexMap::from(unset);
        blocks.extend(self.0.iter().map(|(key, block)| (*key, block)));
        blocks.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upper_level_replaces_field_by_field() {
        let parse = |value| Permissions::parse(&value).unwrap();
        let lower = parse(json!({
            "codex": { "networkAccess": true, "writableRoots": ["/a"] },
            "opencode": { "permission": { "bash": "ask", "*": "ask" } },
        }));
        let upper = parse(json!({
            "codex": { "writableRoots": ["/b"] },
            "opencode": { "permission": { "bash": "allow" } },
        }));
        // Fingerprints are made from this text.
        assert_eq!(
            json!(upper.over(&lower)).to_string(),
            r#"{"claudeCode":null,"opencode":{"permission":{"*":"ask","bash":"allow"}},"codex":{"sandbox":null,"networkAccess":true,"writableRoots":["/b"],"prefixRules":null}}"#
        );
    }

    #[test]
    fn refusals_name_the_field_and_a_fix() {
        let opencode = |rules| json!({ "opencode": { "permission": rules } });
        for (value, expected) in [
            (json!({ "claude_code": {} }), "Did you mean \"claudeCode\"?"),
            (json!({ "codex": { "sandbox": "readonly" } }), "Did you mean \"read-only\"?"),
            (json!({ "codex": { "prefixRules": [{ "pattern": [] }] } }), "prefixRules[0].pattern"),
            (
                json!({ "codex": { "sandbox": "danger-full-access", "networkAccess": false } }),
                "networkAccess: it has no effect",
            ),
            (
                json!({ "codex": { "sandbox": "read-only", "writableRoots": ["/a"] } }),
                "writableRoots: it has no effect",
            ),
            (opencode(json!({ "bash": "deny" })), "Write { '*': 'deny' }."),
            (opencode(json!({ "Bash": "ask" })), "Write \"bash\"."),
            (opencode(json!({ "bash": { "gh *": "alow" } })), "Did you mean \"allow\"?"),
        ] {
            let errors = Permissions::parse(&value).unwrap_err();
            assert!(errors[0].message.contains(expected), "{errors:?}");
        }
    }
}
