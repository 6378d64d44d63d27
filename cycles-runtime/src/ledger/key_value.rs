//! One value of one key, such as a user's address: what a freeze or an erasure is about.

use std::sync::Arc;

use super::key::{CallKeys, Key, escape, unescape};
use super::rows::AccountId;
use crate::error::Error;
use crate::protocol::{Action, Subject, Unit, limits};

/// Stands for an erased value in a path. No real value has a `~` that is not escaped.
const ERASED_SEGMENT: &str = "~erased";
/// Stands for an erased kind or name of an action, which a call cannot lack.
const ERASED_ACTION: &str = "erased";

#[derive(Clone, Debug)]
pub(crate) struct KeyValue {
    pub(crate) key: Key,
    /// As calls have it.
    pub(crate) value: String,
    /// As an account's path has it.
    pub(crate) segment: String,
}

impl KeyValue {
    pub(crate) fn parse(name: &str, value: &str) -> Result<Self, Error> {
        let key = Key::parse(name, &[])?;
        if let Key::Dimension(name) = &key {
            limits::length("key", name, limits::DIMENSION_CHARS).map_err(Error::invalid)?;
        }
        limits::length("value", value, limits::DIMENSION_CHARS).map_err(Error::invalid)?;
        let value = key.normalize(value);
        Ok(Self { segment: key.segment(&value), key, value })
    }

    /// What a change to it is filed under.
    pub(super) fn as_account(&self) -> AccountId {
        AccountId { path: self.segment.as_str().into(), unit: Unit::Unknown }
    }

    pub(super) fn is_in_call(&self, subject: &Subject, action: &Action) -> bool {
        CallKeys { subject, action }.value(&self.key).is_some_and(|value| value == self.value)
    }

    pub(super) fn is_in_path(&self, path: &str) -> bool {
        path.split('/').any(|segment| segment == self.segment)
    }

    pub(super) fn remove_from_call(&self, subject: &mut Subject, action: &mut Action) {
        match &self.key {
            Key::Level(level) => *subject.slot(*level) = None,
            Key::Dimension(name) => drop(subject.dimensions.remove(&**name)),
            Key::ActionKind => ERASED_ACTION.clone_into(&mut action.kind),
            Key::ActionName => ERASED_ACTION.clone_into(&mut action.name),
        }
    }

    pub(super) fn path_without_value(&self, path: &str) -> Arc<str> {
        let erased = [&self.key.prefix(), ERASED_SEGMENT].concat();
        let segments = path.split('/').map(|it| if it == self.segment { &erased } else { it });
        segments.collect::<Vec<_>>().join("/").into()
    }
}

impl Key {
    /// The segment of a path in which this key has `value`.
    pub(super) fn segment(&self, value: &str) -> String {
        [&self.prefix(), &*escape(value)].concat()
    }
}

/// The keys in a path, with their values as users write them. An erased value is `None`.
pub(crate) fn keys_in_path(path: &str) -> impl Iterator<Item = (Key, Option<String>)> {
    path.split('/').filter_map(|segment| {
        let (name, value) = segment.split_once(':')?;
        let key = Key::parse(&unescape(name), &[]).ok()?;
        let value = (value != ERASED_SEGMENT).then(|| key.show(&unescape(value)).into_owned());
        Some((key, value))
    })
}
