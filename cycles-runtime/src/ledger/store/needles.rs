//! The text that a SQL store searches its columns for, to find the rows that may have a key's value.

use serde_json::Value;

use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;

pub(super) struct Needles {
    /// As the JSON of a request or of its dimensions has it: `"user":"ada"`.
    pub(super) in_request: String,
    /// A request has a level's value as it was written, so its JSON must be put in lower case first.
    pub(super) ignores_case: bool,
    /// As a path inside JSON has it.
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
