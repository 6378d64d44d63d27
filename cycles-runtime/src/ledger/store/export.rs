//! The types that carry a ledger's rows from a file to a database during a migration.

use crate::ledger::history::Entry;
use crate::ledger::rows::{Account, AccountId, Memo, Reservation};

/// Some rows of one table. Tables are exported in the order of these variants.
pub(super) enum Chunk {
    Holds(Vec<Reservation>),
    Memos(Vec<(String, Memo)>),
    History(Vec<Entry>),
    // Importing these two blocks calls, so they come last.
    Accounts(Vec<(AccountId, Account)>),
    Header { forgotten_ms: u64, history_from_ms: u64 },
}

/// What a migration copied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Copied {
    pub(crate) accounts: usize,
    /// The accounts that the database already had, whose amounts were added together.
    pub(crate) merged: usize,
    pub(crate) history: usize,
}
