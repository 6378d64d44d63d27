//! What the ledger stores. A file keeps these types as JSON, so their fields are its format.

mod account;
mod reservation;
mod stored;
mod usage;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use account::{Account, AccountId, Snapshot};
pub(super) use reservation::{Extension, Reservation, State, created_ms_of, new_id};
pub(super) use usage::Usage;

use super::history::Entry;
use super::period::DAY_MS;
use crate::authority::ReservationId;
use crate::occurrence::Occurrence;
use crate::protocol::{
    Caps, DecisionRequest, EventCreateRequest, ReservationCreateRequest, Subject,
};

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

/// Keys are per operation and tenant. A tenant has no `:`, so no two triples share a key.
pub(super) fn memo_key(operation: &str, subject: &Subject, key: &str) -> String {
    [operation, subject.tenant.as_deref().unwrap_or_default(), key].join(":")
}

/// What a reservation would have got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredDecision {
    /// Why it would be denied.
    pub(super) reason: Option<String>,
    pub(super) retry_after_ms: Option<u64>,
    #[serde(default, with = "stored")]
    pub(super) caps: Option<Caps>,
    pub(super) accounts: Vec<Snapshot>,
}

/// A request that made no reservation, and what is needed to answer its repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Remembered {
    DryRun {
        #[serde(with = "stored")]
        request: Arc<ReservationCreateRequest>,
        verdict: StoredDecision,
    },
    Decision {
        #[serde(with = "stored")]
        request: Arc<DecisionRequest>,
        verdict: StoredDecision,
    },
    Event {
        #[serde(with = "stored")]
        request: Arc<EventCreateRequest>,
        id: String,
        charged: u64,
        accounts: Vec<Snapshot>,
    },
    Credit {
        amount: u64,
    },
}

/// An idempotency record: what a repeat of a request that made no reservation is answered from.
#[derive(Clone, Debug)]
pub(super) struct Memo {
    pub(super) keep_until_ms: u64,
    pub(super) remembered: Remembered,
}

impl Memo {
    /// Whether forgetting it early could charge something twice.
    pub(super) fn guards_money(&self) -> bool {
        matches!(self.remembered, Remembered::Event { .. } | Remembered::Credit { .. })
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
    pub(super) times: Times,
    pub(super) changes: Changes,
}

/// What the rules have changed, for a store to write. A row may be listed more than once.
#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Each with the `keep_until_ms` that it had, unless it is new.
    pub(super) accounts: Vec<(AccountId, Option<u64>)>,
    /// Each with the deadline that it had.
    pub(super) reservations: Vec<(ReservationId, Option<u64>)>,
    /// Each with the memo that it replaces.
    pub(super) memos: Vec<(String, Option<Memo>)>,
    pub(super) history: Vec<Entry>,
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

    pub(super) fn put_memo(&mut self, key: String, memo: Memo) {
        let before = self.memos.insert(key.clone(), memo);
        self.changes.memos.push((key, before));
    }
}
