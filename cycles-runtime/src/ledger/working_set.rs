//! The rows and history entries that the rules work on, and the record of what they have changed.

use std::sync::Arc;

use foldhash::HashMap;

use super::history::{Entry, EntryId};
use super::rows::{
    Account, AccountId, Format, Grant, GrantEnd, Hashing, Memo, Remembered, Reservation,
    ReserveKey, Times,
};
use crate::authority::ReservationId;
use crate::occurrence::Occurrence;

/// The rows that are loaded for the rules. If a request touches a row that is not here, that row
/// does not exist.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub(super) accounts: HashMap<AccountId, Account>,
    pub(super) reservations: HashMap<ReservationId, Box<Reservation>>,
    /// The latest reservation made with each key.
    pub(super) keys: HashMap<ReserveKey, ReservationId>,
    pub(super) memos: HashMap<String, Memo>,
    /// History entries that are already stored.
    pub(super) entries: HashMap<EntryId, Entry>,
    pub(super) times: Times,
    pub(super) format: Format,
    pub(super) changes: Changes,
}

/// The rows that the rules have changed, for a store to write. A row may be listed more than once.
/// A listed row that is no longer in `Rows` must be deleted.
#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Each account with its previous `keep_until_ms`, unless it is new.
    pub(super) accounts: Vec<(AccountId, Option<u64>)>,
    /// Each reservation with its previous deadline.
    pub(super) reservations: Vec<(ReservationId, Option<u64>)>,
    /// Each key with its previous memo.
    pub(super) memos: Vec<(String, Option<Memo>)>,
    /// The reservations whose keys have changed too.
    pub(super) relabelled: Vec<ReservationId>,
    /// New entries, and stored ones that have changed.
    pub(super) history: Vec<Entry>,
    pub(super) entries: Vec<EntryId>,
    /// Occurrences to report to the requesting client, once the other changes are written.
    pub(super) occurrences: Vec<Occurrence>,
}

impl Rows {
    pub(super) fn put_account(&mut self, id: AccountId, account: Account) {
        let before = match self.accounts.get_mut(&id) {
            Some(kept) => Some(std::mem::replace(kept, account).keep_until_ms),
            None => self.accounts.insert(id.clone(), account).map(|it| it.keep_until_ms),
        };
        self.changes.accounts.push((id, before));
    }

    pub(super) fn remove_account(&mut self, id: AccountId) {
        if let Some(account) = self.accounts.remove(&id) {
            self.changes.accounts.push((id, Some(account.keep_until_ms)));
        }
    }

    pub(super) fn add_reservation(&mut self, reservation: Reservation) {
        let id = Arc::clone(&reservation.id);
        self.keys.insert(ReserveKey(Arc::clone(&reservation.request)), Arc::clone(&id));
        self.changes.reservations.push((Arc::clone(&id), None));
        self.reservations.insert(id, Box::new(reservation));
    }

    pub(super) fn change_reservation(&mut self, id: &str, change: impl FnOnce(&mut Reservation)) {
        if let Some(reservation) = self.reservations.get_mut(id) {
            self.changes
                .reservations
                .push((Arc::clone(&reservation.id), reservation.deadline_ms()));
            change(reservation);
        }
    }

    /// Changes a reservation's request. Its old idempotency key then no longer finds it.
    pub(super) fn relabel_reservation(&mut self, id: &str, change: impl FnOnce(&mut Reservation)) {
        let Some(reservation) = self.reservations.get(id) else { return };
        let key = ReserveKey(Arc::clone(&reservation.request));
        if self.keys.get(&key) == Some(&reservation.id) {
            self.keys.remove(&key);
        }
        self.changes.relabelled.push(Arc::clone(&reservation.id));
        self.change_reservation(id, change);
    }

    pub(super) fn put_memo(&mut self, key: String, memo: Memo) {
        let before = self.memos.insert(key.clone(), memo);
        self.changes.memos.push((key, before));
    }

    pub(super) fn remove_memo(&mut self, key: &str) {
        if let Some((key, before)) = self.memos.remove_entry(key) {
            self.changes.memos.push((key, Some(before)));
        }
    }

    pub(super) fn hashing(&self) -> Option<&Hashing> {
        Some(self.memos.get(Hashing::MEMO_KEY)?.hashing()?)
    }

    pub(super) fn grant_end(&self, grant_id: &str) -> GrantEnd {
        match self.memos.get(&Grant::memo_key(grant_id)).map(|memo| &memo.remembered) {
            Some(Remembered::GrantEnd(end)) => *end,
            _ => GrantEnd::default(),
        }
    }

    pub(super) fn put_grant_end(&mut self, grant_id: &str, end: GrantEnd) {
        self.put_memo(Grant::memo_key(grant_id), Memo::permanent(Remembered::GrantEnd(end)));
    }

    /// Returns an entry that is stored, or that this transaction has created.
    pub(super) fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id).or_else(|| self.changes.history.iter().find(|it| *it.id == *id))
    }

    pub(super) fn change_entry(&mut self, id: &str, change: impl FnOnce(&mut Entry)) {
        if let Some(stored) = self.entries.get_mut(id) {
            self.changes.entries.push(Arc::clone(&stored.id));
            change(stored);
        } else if let Some(new) = self.changes.history.iter_mut().find(|it| *it.id == *id) {
            change(new);
        }
    }
}
