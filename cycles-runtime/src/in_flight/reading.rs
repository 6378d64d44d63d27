//! Tracks replies that are being read in the background to find their cost.

use tokio::sync::watch;

use super::{Phase, Tracked, Tracker};
use crate::sync::lock;

/// A flush waits until this is dropped.
pub(crate) struct Reading {
    _tracked: Tracked,
    must_stop: watch::Receiver<bool>,
}

impl Reading {
    /// Resolves when a shutdown needs the rest of its time for settling.
    pub(crate) async fn must_stop(&mut self) {
        drop(self.must_stop.wait_for(|&must_stop| must_stop).await);
    }
}

impl Tracker {
    pub(crate) fn begin_reading(&self) -> Reading {
        // A shutdown that has already begun must wait for this reply too.
        let tracked = self.old(Phase::Reading);
        Reading { _tracked: tracked, must_stop: lock(&self.0).stop_reading.subscribe() }
    }
}
