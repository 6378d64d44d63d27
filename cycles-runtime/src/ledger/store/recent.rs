//! The feed of a ledger in memory: its latest entries, of which there are only so many.

use std::collections::VecDeque;

use crate::ledger::history::Entry;

const MAX_ENTRIES: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Recent {
    /// Their positions follow `forgotten` without a gap.
    entries: VecDeque<Entry>,
    pub(super) forgotten: u64,
}

impl Recent {
    pub(super) fn add(&mut self, mut entry: Entry) {
        if self.entries.len() == MAX_ENTRIES {
            self.forget_oldest();
        }
        entry.place.position = self.forgotten + self.entries.len() as u64 + 1;
        self.entries.push_back(entry);
    }

    fn forget_oldest(&mut self) {
        self.entries.pop_front();
        self.forgotten += 1;
    }

    pub(super) fn prune(&mut self, before_ms: u64) {
        while self.entries.front().is_some_and(|oldest| oldest.at_ms < before_ms) {
            self.forget_oldest();
        }
    }

    fn index_of(&self, position: u64) -> usize {
        let index = position.saturating_sub(self.forgotten + 1);
        usize::try_from(index).unwrap_or(usize::MAX).min(self.entries.len())
    }

    pub(super) fn starting_at(&self, position: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.index_of(position)..)
    }

    pub(super) fn find(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| *entry.id == *id)
    }

    pub(super) fn replace(&mut self, entry: Entry) {
        let index = self.index_of(entry.place.position);
        if let Some(kept) = self.entries.get_mut(index).filter(|kept| kept.id == entry.id) {
            *kept = entry;
        }
    }
}
