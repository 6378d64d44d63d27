//! The read-only operations. Each reads from the store in small steps, so that it delays no call.

mod accounts;
mod feed;
mod reservations;
mod spend;

use foldhash::HashMap;

pub(crate) use feed::{Cursor, FeedScan, FeedSlice};
pub(super) use reservations::{Position, Scan, Summary};

pub(crate) use spend::{Field, SpendFilter, SpendGroup};
pub(super) use spend::{HistoryScan, Line};

use super::Setup;
use super::history::Entry;
use super::key_value::KeyValue;
use super::plan::Plan;
use super::rows::{Account, AccountId, Memo, Reservation};
use super::rules::Traces;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::protocol::{Level, limits};

/// The maximum number of rows to request from a store at once.
const STEP: usize = 256;

/// Read-only access to a store.
pub(super) trait View {
    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error>;

    /// Calls `visit` for each reservation in one step of `scan`.
    fn reservations(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Summary<'_>),
    ) -> Result<(), Error>;

    fn account(&self, id: &AccountId) -> Result<Option<Account>, Error>;

    /// Returns the next accounts that have `segment`, in order. Without a segment, accounts come in
    /// the store's own order.
    fn accounts(
        &self,
        segment: Option<&str>,
        after: Option<&AccountId>,
        most: usize,
    ) -> Result<Vec<(AccountId, Account)>, Error>;

    /// Returns the amount of each account that is still reserved by expired, unswept holds.
    fn overdue(&self, now_ms: u64) -> Result<HashMap<AccountId, u64>, Error>;

    /// Calls `visit` for the charges of `scan`. Returns the time from which the store has every
    /// charge.
    fn history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<u64, Error>;

    fn memo(&self, key: &str) -> Result<Option<Memo>, Error>;

    fn entry(&self, id: &str) -> Result<Option<Entry>, Error>;

    /// Returns the entries of the feed from `position` on, in order.
    fn feed(&self, position: u64, most: usize) -> Result<Vec<Entry>, Error>;

    /// Returns the last feed position that has been pruned. Every later entry is still stored.
    fn forgotten_position(&self) -> Result<u64, Error>;

    /// Returns the entries for operators' changes in `range`, oldest first.
    #[cfg(feature = "cli")]
    fn changes(&self, range: super::Window) -> Result<Vec<Entry>, Error>;

    /// Returns the finished holds, memos and entries that may contain `target`. This is a full
    /// scan.
    fn traces(&self, target: &KeyValue) -> Result<Traces, Error>;

    /// Returns the active holds that may contain `target`.
    fn active_holds(&self, target: &KeyValue) -> Result<Vec<ReservationId>, Error>;
}

pub(crate) struct Reader<'a> {
    pub(super) view: &'a dyn View,
    pub(crate) plan: &'a Plan,
    pub(super) now_ms: u64,
    keep_history_ms: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(view: &'a dyn View, setup: &'a Setup) -> Self {
        Self::at(view, setup, (setup.clock)())
    }

    pub(super) fn at(view: &'a dyn View, setup: &'a Setup, now_ms: u64) -> Self {
        Self { view, plan: &setup.plan, now_ms, keep_history_ms: setup.keep_history_ms }
    }

    /// Returns the start of the retained history. Older entries count as pruned, whether or not
    /// they have been deleted yet.
    pub(super) fn kept_from_ms(&self) -> u64 {
        self.now_ms.saturating_sub(self.keep_history_ms)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn changes(&self, range: super::Window) -> Result<Vec<Entry>, Error> {
        self.view.changes(range)
    }
}

/// Returns the segments that a scope must have, given a filter for each level.
fn segments(filters: [&Option<String>; 6]) -> Vec<String> {
    let set =
        Level::ALL.into_iter().zip(filters).filter_map(|(l, value)| Some((l, value.as_ref()?)));
    set.map(|(level, value)| format!("{}:{}", level.name(), value.to_ascii_lowercase())).collect()
}

fn page_size(limit: Option<u32>) -> Result<usize, Error> {
    let limit = limit.unwrap_or(50);
    limits::within("limit", limit.into(), &limits::PAGE).map_err(Error::invalid)?;
    Ok(limit as usize)
}

/// A cursor identifies the last row of a page, so added or removed rows do not shift the next page.
fn read_cursor<T: serde::de::DeserializeOwned>(cursor: Option<&str>) -> Result<Option<T>, Error> {
    let read = |cursor| serde_json::from_slice(&const_hex::decode(cursor).ok()?).ok();
    let foreign = || Error::invalid("`cursor` was not issued by this ledger");
    cursor.map(|cursor| read(cursor).ok_or_else(foreign)).transpose()
}

fn write_cursor(last: &impl serde::Serialize) -> String {
    const_hex::encode(serde_json::to_vec(last).unwrap_or_default())
}
