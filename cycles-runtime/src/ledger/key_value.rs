//! One value of one key, such as a user's address, which is the target of a freeze or an erasure.

use std::sync::Arc;

use super::key::{CallKeys, Key, escape, unescape};
use super::rows::AccountId;
use crate::error::Error;
use crate::protocol::{Action, Subject, Unit, limits};

/// Replaces an erased value in a path. No real value contains an unescaped `~`.
const ERASED_SEGMENT: &str = "~erased";
/// Replaces an erased action kind or name, since a call must have both.
const ERASED_ACTION: &str = "erased";

#[derive(Clone, Debug)]
pub(crate) struct KeyValue {
    pub(crate) key: Key,
    /// The value in the form that calls use.
    pub(crate) value: String,
    /// The key and value as a segment of an account's path.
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

    /// Returns the account id under which the history records a change to this value.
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
    /// Returns the path segment in which this key has `value`.
    pub(super) fn segment(&self, value: &str) -> String {
        [&self.prefix(), &*escape(value)].concat()
    }
}

/// Returns the keys in a path, with their values as users write them. An erased value is `None`.
pub(crate) fn keys_in_path(path: &str) -> impl Iterator<Item = (Key, Option<String>)> {
    path.split('/').filter_map(|segment| {
        let (name, value) = segment.split_once(':')?;
        let key = Key::parse(&unescape(name), &[]).ok()?;
        let value = (value != ERASED_SEGMENT).then(|| key.show(&unescape(value)).into_owned());
        Some((key, value))
    })
}
