//! The stores that keep the rows. A store loads, locks, writes and provides the time, but contains
//! no rules.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod columns;
#[cfg(feature = "cli")]
mod export;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod history;
mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod needles;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod participant;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod queue;
mod recent;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;
mod totals;

#[cfg(feature = "cli")]
pub(crate) use export::Copied;
pub(super) use memory::Memory;

/// How many expired holds are swept at a time, so that no call waits long behind them.
const SWEEP_STEP: usize = 256;
