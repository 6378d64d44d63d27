//! Delivers every commit and release to its authority, even if the caller is gone.
//!
//! `core` makes the decisions, and `driver` connects it to the clock, the network and the disk.

mod core;
mod driver;
#[cfg(test)]
mod simulation;

use std::sync::Arc;

use tokio::sync::oneshot;

pub(crate) use self::core::{Began, Config, FailedReserve, ProbeTarget, RetryPolicy};
pub(crate) use driver::{Outbox, Settler};

use crate::authority::Authority;
use crate::in_flight::Tracked;
use crate::journal::Journal;
use crate::lease::Lease;
use crate::protocol::trace::Trace;

/// The authority that receives one client's requests, and the journal that records its spend.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) outbox: Option<Arc<Outbox>>,
}

impl Route {
    pub(crate) fn journal(&self) -> Option<&Journal> {
        self.outbox.as_ref().map(|outbox| &outbox.journal)
    }
}

/// What is needed to settle a call: where to send the settlement, and what to keep alive until it
/// is confirmed.
pub(crate) struct Delivery {
    pub(crate) route: Route,
    pub(crate) trace: Trace,
    pub(crate) tracked: Tracked,
    /// Keeps the hold alive while a commit is retried.
    pub(crate) lease: Option<Lease>,
    /// The amount that the call's other holds reserve for this commit, until `on_end` closes.
    pub(crate) also_held: u64,
    /// Closes when the settlement is confirmed or abandoned, or its heartbeat is stopped.
    pub(crate) on_end: Option<oneshot::Sender<()>>,
}

impl Delivery {
    pub(crate) fn new(route: Route, trace: Trace, tracked: Tracked) -> Self {
        Self { route, trace, tracked, lease: None, also_held: 0, on_end: None }
    }
}

/// What a caller waits for once its work is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settle {
    /// Wait for the first attempt to commit, so that balances include the spend if it succeeds.
    #[default]
    Await,
    /// Wait only until the spend is written to the journal. The commit continues in the background.
    ///
    /// A call still waits for the first attempt on a ledger file that has a journal, since the
    /// commit is as fast as a journal write. So does a blocking call on a client with no journal,
    /// since the program could otherwise exit first.
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Flush,
    /// Also waits for running calls, and then stops retrying the records that are in the journal.
    Shutdown,
}
