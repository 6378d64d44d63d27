//! The substrings that a SQL store searches for, to find the rows that may contain a key's value.

use serde_json::Value;

use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;

pub(super) struct Needles {
    /// The value as it appears in the JSON of a request or its dimensions: `"user":"ada"`.
    pub(super) in_request: String,
    /// Whether the JSON must be lowercased first, since a request keeps a level's original case.
    pub(super) ignores_case: bool,
    /// The segment as it appears in a path inside JSON.
    pub(super) in_json_path: String,
}

impl Needles {
    pub(super) fn of(target: &KeyValue) -> Self {
        let field = match &target.key {
            Key::Level(level) => level.name(),
            Key::ActionKind => "kind",
            Key::ActionName => "name",
            Key::Dimension(name) => name,
        };
        let quoted = Value::from(&*target.segment).to_string();
        Self {
            in_request: format!("{}:{}", Value::from(field), Value::from(&*target.value)),
            ignores_case: matches!(target.key, Key::Level(_)),
            in_json_path: quoted[1..quoted.len() - 1].to_owned(),
        }
    }
}
