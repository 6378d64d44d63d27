//! Tracks whether the authority is responding, from the results of the requests sent to it.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;

/// The number of consecutive failed reserves that starts an outage.
const FAILURE_THRESHOLD: u32 = 3;
/// If a reserve takes longer than this to fail, calls fail fast during the outage.
const SLOW: Duration = Duration::from_millis(250);

/// A snapshot of the core's counters, taken when an attempt to reserve begins.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Began {
    pub(super) at: Instant,
    pub(super) reserves_answered: u64,
    pub(super) confirmations: usize,
}

impl Began {
    pub(crate) fn failure(
        self,
        error: Error,
        is_repeat: bool,
        now: Instant,
        timeout: Duration,
    ) -> FailedReserve {
        let is_slow = now - self.at > SLOW.min(timeout / 2);
        FailedReserve { error, is_slow, is_repeat, began_after: self.reserves_answered }
    }
}

/// An attempt to reserve that got no response.
#[derive(Clone, Debug)]
pub(crate) struct FailedReserve {
    pub(crate) error: Error,
    /// The attempt kept its caller waiting. An attempt that fails immediately is cheap to repeat.
    pub(crate) is_slow: bool,
    /// The attempt used a new connection, so stale pooled connections are not the cause.
    pub(crate) is_repeat: bool,
    /// The number of reserves that had been answered when the attempt began.
    pub(crate) began_after: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Outage {
    /// The sequence number of this outage within its client.
    pub(super) number: u64,
    /// The number of the outage whose `outage_limit` this outage uses. Consecutive outages share a
    /// limit if, between them, the authority answered only a probe and did not accept the pending
    /// spend.
    pub(crate) limit_of: u64,
    pub(crate) since: Instant,
    pub(crate) error: Error,
    /// The circuit breaker is open: calls fail fast, and only the probe sends a reserve.
    is_breaker_open: bool,
    /// The breaker has already closed once in this outage, because another request was answered.
    breaker_closed_once: bool,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) answers: u64,
    pub(super) reserves_answered: u64,
    /// The most recently finished request got no response.
    pub(super) is_failing: bool,
    pub(super) outage: Option<Outage>,
    failures: u32,
    pub(super) outages: u64,
    /// The last outage's `limit_of`, kept until a call is answered or all spend is confirmed.
    pub(super) open_limit: Option<u64>,
}

impl Health {
    pub(super) fn answered(&mut self) {
        (self.answers, self.is_failing) = (self.answers + 1, false);
        if let Some(outage) = self.outage.as_mut().filter(|outage| !outage.breaker_closed_once) {
            (outage.is_breaker_open, outage.breaker_closed_once) = (false, true);
        }
    }

    /// Records an answered reserve. If that ends an outage, returns how long the outage lasted.
    pub(super) fn reserve_answered(&mut self, now: Instant) -> Option<Duration> {
        (self.reserves_answered, self.failures) = (self.reserves_answered + 1, 0);
        self.outage.take().map(|outage| now - outage.since)
    }

    /// Records a failed reserve. Returns whether there are now enough failures to start an outage.
    pub(super) fn reserve_failed(&mut self, failure: &FailedReserve) -> bool {
        if self.is_outdated(failure) {
            return false;
        }
        (self.failures, self.is_failing) = (self.failures.saturating_add(1), true);
        if let Some(outage) = &mut self.outage {
            (outage.error, outage.is_breaker_open) = (failure.error.clone(), failure.is_slow);
        }
        failure.is_repeat && self.failures >= FAILURE_THRESHOLD
    }

    /// Begins an outage, regardless of the number of failures. Returns false if one is in progress.
    pub(super) fn declare(&mut self, failure: &FailedReserve, now: Instant) -> bool {
        if self.outage.is_some() {
            return false;
        }
        self.outages += 1;
        self.outage = Some(Outage {
            number: self.outages,
            limit_of: *self.open_limit.get_or_insert(self.outages),
            since: now,
            error: failure.error.clone(),
            is_breaker_open: failure.is_slow && !self.is_outdated(failure),
            breaker_closed_once: false,
        });
        true
    }

    fn is_outdated(&self, failure: &FailedReserve) -> bool {
        self.reserves_answered > failure.began_after
    }

    pub(super) fn is_hung(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.is_breaker_open)
    }

    /// Returns the error that calls fail fast with, if the circuit breaker is open.
    pub(super) fn refusal(&self) -> Option<Error> {
        let outage = self.outage.as_ref().filter(|outage| outage.is_breaker_open)?;
        Some(
            outage
                .error
                .clone()
                .with_note("calls fail without sending a request until a probe is answered"),
        )
    }
}
