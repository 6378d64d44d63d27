//! Where the rows are kept. A store loads, locks, writes and tells the time, and has no rules.

#[cfg(feature = "sqlite")]
mod columns;
#[cfg(feature = "sqlite")]
mod history;
#[cfg(feature = "sqlite")]
mod member;
mod memory;
#[cfg(feature = "sqlite")]
mod queue;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;
mod totals;

#[cfg(feature = "cli")]
pub(crate) use history::Change;
pub(super) use memory::Memory;

/// Expired holds are given back so many at a time, so that no call waits long behind them.
const SWEEP_STEP: usize = 256;
