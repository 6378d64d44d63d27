//! The feed of a ledger in memory, which keeps a limited number of the latest entries.

use std::collections::VecDeque;

use crate::ledger::history::{Entry, Fact, Place};

const MAX_ENTRIES: usize = 10_000;

/// An entry with its own copy of its id. Sharing the hold's id would pin small allocations all over
/// the heap.
#[derive(Debug)]
struct Slot {
    id: String,
    at_ms: u64,
    fact: Fact,
}

#[derive(Debug, Default)]
pub(super) struct Recent {
    /// The entries' positions follow `forgotten` without a gap.
    slots: VecDeque<Slot>,
    pub(super) forgotten: u64,
}

impl Recent {
    pub(super) fn add(&mut self, entry: Entry) {
        let oldest = (self.slots.len() == MAX_ENTRIES).then(|| self.forget_oldest()).flatten();
        let mut id = oldest.map(|slot| slot.id).unwrap_or_default();
        (*entry.id).clone_into(&mut id);
        self.slots.push_back(Slot { id, at_ms: entry.at_ms, fact: entry.fact });
    }

    fn forget_oldest(&mut self) -> Option<Slot> {
        self.forgotten += 1;
        self.slots.pop_front()
    }

    pub(super) fn prune(&mut self, before_ms: u64) {
        while self.slots.front().is_some_and(|oldest| oldest.at_ms < before_ms) {
            self.forget_oldest();
        }
    }

    fn index_of(&self, position: u64) -> usize {
        let index = position.saturating_sub(self.forgotten + 1);
        usize::try_from(index).unwrap_or(usize::MAX).min(self.slots.len())
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        let Slot { id, at_ms, fact } = self.slots.get(index)?;
        let place = Place { position: self.forgotten + index as u64 + 1, ..Place::default() };
        Some(Entry { id: id.as_str().into(), at_ms: *at_ms, fact: fact.clone(), place })
    }

    pub(super) fn starting_at(&self, position: u64) -> impl Iterator<Item = Entry> {
        (self.index_of(position)..).map_while(|index| self.entry(index))
    }

    pub(super) fn find(&self, id: &str) -> Option<Entry> {
        self.entry(self.slots.iter().rposition(|slot| slot.id == id)?)
    }

    pub(super) fn replace(&mut self, entry: Entry) {
        let index = self.index_of(entry.place.position);
        if let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.id == *entry.id) {
            slot.fact = entry.fact;
        }
    }
}
