//! A queue of items ordered by due time. Items that are due together keep their insertion order.

use std::collections::BTreeMap;

use tokio::time::Instant;

/// An item's due time and sequence number.
pub(crate) type Key = (Instant, u64);

pub(crate) struct Schedule<T> {
    items: BTreeMap<Key, T>,
    added: u64,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }
}

impl<T> Schedule<T> {
    pub(crate) fn add(&mut self, due: Instant, item: T) -> Key {
        self.added += 1;
        self.items.insert((due, self.added), item);
        (due, self.added)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.items.remove(&key)
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.items.first_key_value().map(|(key, _)| key.0)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(Key, T)> {
        Some(self.items.first_entry().filter(|first| first.key().0 <= now)?.remove_entry())
    }

    pub(crate) fn items(&self) -> impl ExactSizeIterator<Item = &T> {
        self.items.values()
    }
}
