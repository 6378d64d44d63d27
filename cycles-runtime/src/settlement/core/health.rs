//! Whether the authority is answering, judged by the requests made to it.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;

/// Failed attempts to reserve, in a row, that make an outage.
const FAILURES: u32 = 3;
/// If a reserve takes longer than this to fail, calls fail fast during the outage.
const SLOW: Duration = Duration::from_millis(250);

/// How things stood when an attempt to reserve began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Began {
    pub(super) at: Instant,
    pub(super) reserves_answered: u64,
    pub(super) landings: usize,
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

/// An attempt to reserve that got no answer.
#[derive(Clone, Debug)]
pub(crate) struct FailedReserve {
    pub(crate) error: Error,
    /// It kept its caller waiting. One that is refused at once costs nothing to try again.
    pub(crate) is_slow: bool,
    /// It was on a new connection, so a dead pool is not the cause.
    pub(crate) is_repeat: bool,
    /// How many reserves had been answered when it began.
    pub(crate) began_after: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Outage {
    /// Counts this client's outages.
    pub(super) number: u64,
    /// The number of the outage whose `outage_limit` this one draws on. Outages share a limit if the
    /// authority, between them, answered only a probe and did not take the pending spend.
    pub(crate) limit_of: u64,
    pub(crate) since: Instant,
    pub(crate) error: Error,
    /// Calls fail fast, as with an open circuit breaker, and only the probe sends a reserve.
    skips_calls: bool,
    /// `skips_calls` was already lifted once in this outage, because another request was answered.
    was_lifted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) answers: u64,
    pub(super) reserves_answered: u64,
    /// The last request to end got no answer.
    pub(super) is_failing: bool,
    pub(super) outage: Option<Outage>,
    failures: u32,
    pub(super) outages: u64,
    /// The last outage's `limit_of`, until a call is answered or all spend has landed.
    pub(super) open_limit: Option<u64>,
}

impl Health {
    pub(super) fn answered(&mut self) {
        (self.answers, self.is_failing) = (self.answers + 1, false);
        if let Some(outage) = self.outage.as_mut().filter(|outage| !outage.was_lifted) {
            (outage.skips_calls, outage.was_lifted) = (false, true);
        }
    }

    /// Gives how long the outage lasted, if this ends one.
    pub(super) fn reserve_answered(&mut self, now: Instant) -> Option<Duration> {
        (self.reserves_answered, self.failures) = (self.reserves_answered + 1, 0);
        self.outage.take().map(|outage| now - outage.since)
    }

    /// Gives whether there are now enough failures for an outage.
    pub(super) fn reserve_failed(&mut self, failure: &FailedReserve) -> bool {
        if self.is_outdated(failure) {
            return false;
        }
        (self.failures, self.is_failing) = (self.failures.saturating_add(1), true);
        if let Some(outage) = &mut self.outage {
            (outage.error, outage.skips_calls) = (failure.error.clone(), failure.is_slow);
        }
        failure.is_repeat && self.failures >= FAILURES
    }

    /// Begins an outage, however few the failures. Gives false if there is one already.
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
            skips_calls: failure.is_slow && !self.is_outdated(failure),
            was_lifted: false,
        });
        true
    }

    fn is_outdated(&self, failure: &FailedReserve) -> bool {
        self.reserves_answered > failure.began_after
    }

    pub(super) fn is_hung(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.skips_calls)
    }

    /// The error for a call to fail fast with, while calls skip the authority.
    pub(super) fn refusal(&self) -> Option<Error> {
        let outage = self.outage.as_ref().filter(|outage| outage.skips_calls)?;
        Some(outage.error.clone().with_note("calls do not ask until a probe is answered"))
    }
}
