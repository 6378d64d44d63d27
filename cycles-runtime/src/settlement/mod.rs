//! Gets every commit and release to its authority, whatever becomes of the caller.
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

/// Where one client's requests go, and where its spend is written down first.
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

/// What settling a call takes: where to send it, and what to keep going until it lands.
pub(crate) struct Delivery {
    pub(crate) route: Route,
    pub(crate) trace: Trace,
    pub(crate) tracked: Tracked,
    /// Kept while a commit is retried.
    pub(crate) lease: Option<Lease>,
    /// What other holds keep for its commit, until `on_end` closes.
    pub(crate) also_held: u64,
    /// Closes when the settlement has landed or is given up, or its heartbeat is stopped.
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
    /// The first attempt at the commit, so that balances show it.
    #[default]
    Await,
    /// Only the journal.
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Flush,
    /// Also waits for running calls, and then stops retrying what the journal holds.
    Shutdown,
}
