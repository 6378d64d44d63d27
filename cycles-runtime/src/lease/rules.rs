//! When to extend a hold: the protocol's heartbeat algorithm, with no I/O and no clock.
//!
//! Times are milliseconds since the reserve reply arrived. A *beat* is one extend request. The
//! *lead* is how far the hold's expiry is ahead of now, and a *grant* is how far one beat moved the
//! expiry.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::protocol::{Reply, ReservationCreateResponse, ReservationExtendResponse};

const SECOND: u64 = 1_000;
const MAX_PAUSE: u64 = 30 * SECOND;
/// Half the shortest lease that a server may grant, so a first beat this early is always in time.
const MIN_BEAT_INTERVAL: u64 = 500;

/// Rounds up, so that rounding never reduces a margin.
pub(crate) fn ceil_ms(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// The lease terms in the response to a successful reserve or extend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerms {
    pub(crate) remaining_ttl_ms: Option<u64>,
    pub(crate) expires_at_ms: Option<u64>,
    pub(crate) round_trip: Duration,
}

impl LeaseTerms {
    pub(crate) fn of(reply: &Reply<Arc<ReservationCreateResponse>>) -> Self {
        let ReservationCreateResponse { remaining_ttl_ms, expires_at_ms, .. } = *reply.body;
        Self { remaining_ttl_ms, expires_at_ms, round_trip: reply.info.round_trip }
    }

    pub(crate) fn of_extension(reply: &Reply<Arc<ReservationExtendResponse>>) -> Self {
        let ReservationExtendResponse { remaining_ttl_ms, expires_at_ms, .. } = *reply.body;
        Self {
            remaining_ttl_ms,
            expires_at_ms: Some(expires_at_ms),
            round_trip: reply.info.round_trip,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// Twice in a row, the lease was too short for an attempt, a retry and a margin.
    LeaseTooShort,
    NoTimeToRetry,
    /// The extension was refused, and a retry cannot succeed.
    Refused,
}

/// The delay before the next attempt, or the reason to stop.
pub(crate) type Next = Result<u64, Halt>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    ttl: u64,
    /// The client's request timeout.
    timeout_limit: u64,
    max_rtt: u64,
    /// When the last success arrived.
    confirmed_at: u64,
    expires_at: Option<u64>,
    /// The sum of every extension's measured length.
    granted: u64,
    /// The time and retry window of the last failure since that success.
    last_failure: Option<(u64, u64)>,
    lead: Lead,
}

#[derive(Clone, Copy, Debug)]
enum Lead {
    /// The primary algorithm, for a server that sends `remaining_ttl_ms`. `floor` is that value
    /// minus the round trip.
    Reported { remaining: u64, floor: u64, no_delay: bool },
    /// The fallback, for a server that does not. `grant` is the last extension's measured length.
    Measured { grant: u64, cadence: u64, clamped: bool },
}

impl Heartbeat {
    /// Returns the heartbeat, and the delay before its first beat.
    pub(crate) fn start(ttl: u64, timeout_limit: u64, grant: LeaseTerms) -> (Self, u64) {
        let mut heartbeat = Self {
            ttl,
            timeout_limit,
            max_rtt: ceil_ms(grant.round_trip),
            confirmed_at: 0,
            expires_at: grant.expires_at_ms,
            granted: 0,
            last_failure: None,
            lead: Lead::Measured { grant: 0, cadence: MIN_BEAT_INTERVAL, clamped: false },
        };
        let reported =
            grant.remaining_ttl_ms.map(|left| heartbeat.reported(left, grant.round_trip));
        (heartbeat, reported.unwrap_or(MIN_BEAT_INTERVAL))
    }

    pub(crate) fn extend_by(&self) -> u64 {
        self.ttl
    }

    /// Returns the timeout for the next attempt. Two attempts fit in a third of the lease. The
    /// algorithm allows at least a second for each, even if the enforced timeout is shorter.
    pub(crate) fn timeout(&self) -> u64 {
        let lease = match self.lead {
            Lead::Reported { remaining, .. } => remaining.min(self.ttl),
            Lead::Measured { .. } => self.ttl,
        };
        (lease / 6).max(SECOND).min(self.timeout_limit)
    }

    pub(crate) fn seems_clamped(&self) -> bool {
        matches!(self.lead, Lead::Measured { clamped: true, .. })
    }

    fn margin(&self) -> u64 {
        self.max_rtt.saturating_mul(2).max(SECOND)
    }

    fn attempt_budget(&self) -> u64 {
        self.timeout().max(self.margin())
    }

    pub(crate) fn on_success(&mut self, grant: LeaseTerms, now: u64) -> Next {
        let elapsed = now.saturating_sub(self.confirmed_at);
        let expiries = grant.expires_at_ms.zip(self.expires_at);
        let measured = expiries.map_or(0, |(new, old)| new.saturating_sub(old));
        self.granted = self.granted.saturating_add(measured);
        self.expires_at = grant.expires_at_ms;
        self.max_rtt = self.max_rtt.max(ceil_ms(grant.round_trip));
        self.confirmed_at = now;
        self.last_failure = None;

        let had_no_delay = matches!(self.lead, Lead::Reported { no_delay: true, .. });
        match grant.remaining_ttl_ms.map(|left| self.reported(left, grant.round_trip)) {
            Some(0) if had_no_delay => Err(Halt::LeaseTooShort),
            Some(delay) => Ok(delay),
            None => Ok(self.measured(measured, elapsed, now)),
        }
    }

    fn reported(&mut self, remaining: u64, round_trip: Duration) -> u64 {
        let floor = remaining.saturating_sub(ceil_ms(round_trip));
        self.lead = Lead::Reported { remaining, floor, no_delay: false };
        let retry_reserve = self.attempt_budget().saturating_mul(2).saturating_add(self.margin());
        let delay = floor.saturating_sub(retry_reserve);
        self.lead = Lead::Reported { remaining, floor, no_delay: delay == 0 };
        delay
    }

    fn measured(&mut self, grant: u64, elapsed: u64, now: u64) -> u64 {
        let full = grant >= self.ttl - self.ttl / 10;
        // A server that caps the lead grants roughly the time since the last beat. A server that
        // caps the grant always grants the same amount, which may equal that time by chance.
        let echoes = grant.abs_diff(elapsed) <= elapsed / 4;
        let steady = matches!(self.lead, Lead::Measured { grant: last, clamped: false, .. } if last == grant);
        let clamped = grant == 0 || (!full && echoes && !steady);
        let cadence = if clamped {
            (self.ttl / 2).min(MAX_PAUSE)
        } else {
            (grant / 2).max(MIN_BEAT_INTERVAL)
        };
        self.lead = Lead::Measured { grant, cadence, clamped };

        // Beats are skipped while the lead is provably one and a half grants or more.
        let needed = now.saturating_add(cadence).saturating_add(grant.saturating_add(grant / 2));
        match self.granted.checked_sub(needed) {
            Some(spare) if !clamped => cadence.saturating_mul(spare / cadence + 2),
            _ => cadence,
        }
    }

    /// Handles a failed attempt. The next attempt, if any, must reuse its idempotency key.
    pub(crate) fn on_failure(&mut self, error: &Error, now: u64) -> Next {
        let permanent = matches!(
            error.kind(),
            ErrorKind::ReservationExpired
                | ErrorKind::ReservationFinalized
                | ErrorKind::MaxExtensionsExceeded
                | ErrorKind::TenantClosed
                | ErrorKind::NotFound
        );
        if permanent || !(error.is_outage() || error.is_locked()) {
            return Err(Halt::Refused);
        }
        let retry_after = error.retry_after().map(ceil_ms).filter(|_| error.is_throttled());
        let floor = match self.lead {
            Lead::Reported { floor, .. } => floor,
            Lead::Measured { cadence, .. } => {
                let pause = (cadence / 4).min(MAX_PAUSE);
                return Ok(pause.max(retry_after.unwrap_or(0)));
            }
        };
        let lead = floor.saturating_sub(now.saturating_sub(self.confirmed_at));
        let window = lead.checked_sub(self.attempt_budget().saturating_add(self.margin()));
        let window = window.ok_or(Halt::NoTimeToRetry)?;
        if let Some((at, last_window)) = self.last_failure.replace((now, window))
            && (last_window == 0 || now <= at)
        {
            return Err(Halt::NoTimeToRetry);
        }
        if error.is_throttled() {
            return retry_after.filter(|&wait| wait <= window).ok_or(Halt::NoTimeToRetry);
        }
        Ok((lead / 4).min(window).min(MAX_PAUSE))
    }
}

#[cfg(test)]
mod tests;
