//! The rows that the ledger stores. They are kept as JSON, so their fields are part of the format.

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

use super::period::DAY_MS;
use crate::protocol::ReservationCreateRequest;

/// An emptied account stays this long, so that a longer period can still count its spend.
pub(super) const KEEP_EMPTIED_MS: u64 = 40 * DAY_MS;
/// These retention times match the reference server's.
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

/// Timestamps that apply to the whole ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "every time here says its unit")]
pub(super) struct Times {
    /// A recent reading of the clock.
    pub(super) seen_ms: u64,
    /// The *horizon*: the earlier of the last two readings. Rows are aged against this instead of
    /// the clock, so that one call with a clock far ahead deletes nothing.
    pub(super) horizon_ms: u64,
    /// No reservation created after this time has been pruned.
    pub(super) forgotten_ms: u64,
}

impl Times {
    const READ_EVERY_MS: u64 = 60_000;

    /// Records a clock reading if one is due. Returns whether anything changed.
    pub(super) fn observe(&mut self, now_ms: u64) -> bool {
        let is_due = now_ms.abs_diff(self.seen_ms) >= Self::READ_EVERY_MS;
        if is_due {
            (self.horizon_ms, self.seen_ms) = (self.seen_ms.min(now_ms), now_ms);
        }
        is_due
    }
}

/// The format of a store, which limits what its rows may contain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Format {
    #[default]
    Current,
    /// Only what version 0.1.0 can read and rewrite, since its replicas may share the store.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Schema1,
}
