//! What the ledger stores. A file keeps these types as JSON, so their fields are its format.

mod account;
mod arrears;
mod credit;
mod hashing;
mod memo;
mod reservation;
mod stored;
mod usage;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use account::{Account, AccountId, Snapshot};
pub(crate) use arrears::{Arrears, Counted};
pub(crate) use credit::{Funding, Grant, Share};
pub(super) use hashing::Hashing;
#[cfg(feature = "cli")]
pub(super) use memo::credited_account;
pub(super) use memo::{
    GivenCredit, GrantEnd, Memo, Remembered, StoredDecision, credit_key, credited_path, memo_key,
};
pub(super) use reservation::{Extension, Reservation, State, created_ms_of, new_id};
pub(super) use usage::Usage;

use super::history::{Entry, EntryId};
use super::period::DAY_MS;
use crate::authority::ReservationId;
use crate::occurrence::Occurrence;
use crate::protocol::ReservationCreateRequest;

/// An emptied account stays this long, so that a longer period can still count its spend.
pub(super) const KEEP_EMPTIED_MS: u64 = 40 * DAY_MS;
/// The ages are the reference server's.
pub(super) const KEEP_FINISHED_MS: u64 = 30 * DAY_MS;
pub(super) const KEEP_EVENT_KEYS_MS: u64 = 7 * DAY_MS;
pub(super) const KEEP_OTHER_KEYS_MS: u64 = DAY_MS;

/// A request, compared by its tenant and idempotency key alone.
#[derive(Debug)]
pub(super) struct ReserveKey(pub(super) Arc<ReservationCreateRequest>);

impl ReserveKey {
    fn parts(&self) -> (&str, Option<&str>) {
        (&self.0.idempotency_key, self.0.subject.tenant.as_deref())
    }
}

impl PartialEq for ReserveKey {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for ReserveKey {}

impl Hash for ReserveKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

/// What a ledger knows of time as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "every time here says its unit")]
pub(super) struct Times {
    /// A recent reading of the clock.
    pub(super) seen_ms: u64,
    /// The *horizon*: the earlier of the last two readings. Rows are aged by this and not by the
    /// clock, so one call with a clock far ahead erases nothing.
    pub(super) horizon_ms: u64,
    /// No reservation that was made after this has been forgotten.
    pub(super) forgotten_ms: u64,
}

impl Times {
    const READ_EVERY_MS: u64 = 60_000;

    /// Gives whether this changed anything.
    pub(super) fn observe(&mut self, now_ms: u64) -> bool {
        let is_due = now_ms.abs_diff(self.seen_ms) >= Self::READ_EVERY_MS;
        if is_due {
            (self.horizon_ms, self.seen_ms) = (self.seen_ms.min(now_ms), now_ms);
        }
        is_due
    }
}

/// The rows that the rules have to hand. Any that a request touches and is not here does not exist.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub(super) accounts: HashMap<AccountId, Account>,
    pub(super) reservations: HashMap<ReservationId, Box<Reservation>>,
    /// The latest reservation made with each key.
    pub(super) keys: HashMap<ReserveKey, ReservationId>,
    pub(super) memos: HashMap<String, Memo>,
    /// Entries of the history that are stored already.
    pub(super) entries: HashMap<EntryId, Entry>,
    pub(super) times: Times,
    pub(super) format: Format,
    pub(super) changes: Changes,
}

/// What a store's rows can hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Format {
    #[default]
    Current,
    /// Only what release 06194be can read and rewrite, since its replicas may share the store.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Schema1,
}

/// What the rules have changed, for a store to write. A row may be listed more than once. One that is
/// listed and no longer there is to be deleted.
#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Each with the `keep_until_ms` that it had, unless it is new.
    pub(super) accounts: Vec<(AccountId, Option<u64>)>,
    /// Each with the deadline that it had.
    pub(super) reservations: Vec<(ReservationId, Option<u64>)>,
    /// Each with the memo that it replaces.
    pub(super) memos: Vec<(String, Option<Memo>)>,
    /// The reservations whose keys have changed too.
    pub(super) relabelled: Vec<ReservationId>,
    /// New entries, and stored ones that have changed.
    pub(super) history: Vec<Entry>,
    pub(super) entries: Vec<EntryId>,
    /// For the client whose request it was, once the rest is written.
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

    /// For a change to its request. It is then no longer found by its old idempotency key.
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
        self.put_memo(Grant::memo_key(grant_id), Memo::for_good(Remembered::GrantEnd(end)));
    }

    /// An entry that is stored, or that this transaction has made.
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
