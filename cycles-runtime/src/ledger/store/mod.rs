//! Where the rows are kept. A store loads, locks, writes and tells the time, and has no rules.

mod memory;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;
mod totals;

pub(super) use memory::Memory;

/// Expired holds are given back so many at a time, so that no call waits long behind them.
const SWEEP_STEP: usize = 256;
