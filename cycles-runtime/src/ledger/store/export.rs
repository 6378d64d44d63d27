//! A ledger's rows on their way from a file to a database.

use crate::ledger::history::Entry;
use crate::ledger::rows::{Account, AccountId, Memo, Reservation};

/// Some rows of one table. Tables come in this order.
pub(super) enum Chunk {
    Holds(Vec<Reservation>),
    Memos(Vec<(String, Memo)>),
    History(Vec<Entry>),
    // Calls wait for these two, so they are last.
    Accounts(Vec<(AccountId, Account)>),
    Header { forgotten_ms: u64, history_from_ms: u64 },
}

/// What a migration copied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Copied {
    pub(crate) accounts: usize,
    /// Those that the database had already, and whose sums were added together.
    pub(crate) merged: usize,
    pub(crate) history: usize,
}
