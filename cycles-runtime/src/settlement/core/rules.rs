//! What a failed settlement means, and when to try again.

use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::journal::{EVENT_MEMORY_MS, Record, RecordMode};
use crate::time::millis;

/// The longest `Retry-After` that is honored.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The request may or may not have been applied. Send the same bytes again.
    Retry,
    /// Like `Retry`, but wait at least this long.
    Throttled(Duration),
    /// The cause may be temporary, such as a rejected API key or a frozen budget.
    RetryNextRound,
    /// The hold has expired and the commit was never applied. Charge the spend as an event.
    Expired,
    /// The server has forgotten the reservation, so it is unknown whether the spend was charged.
    Unknowable,
    /// The idempotency key was used with a different body, as when another SDK sent the same
    /// record.
    AlreadyCharged,
    /// A budget does not accept the whole amount. Ask for the part that it must accept.
    OverBudget,
    /// The metrics or metadata may exceed this server's limits. Send the request without them.
    InvalidRequest,
    Refused,
}

pub(super) fn classify(error: &Error, mode: RecordMode) -> Verdict {
    let status = error.info().status;
    match error.kind() {
        _ if error.is_throttled() => error
            .retry_after()
            .map_or(Verdict::Retry, |w| Verdict::Throttled(w.min(MAX_RETRY_AFTER))),
        _ if error.is_ambiguous() || error.is_locked() => Verdict::Retry,
        _ if matches!(status, Some(401 | 403)) => Verdict::RetryNextRound,
        kind if status == Some(410) || kind == ErrorKind::ReservationExpired => match mode {
            RecordMode::Commit => Verdict::Expired,
            RecordMode::Event => Verdict::RetryNextRound,
        },
        _ if status == Some(413) => Verdict::InvalidRequest,
        ErrorKind::InvalidRequest => Verdict::InvalidRequest,
        ErrorKind::IdempotencyMismatch => Verdict::AlreadyCharged,
        ErrorKind::BudgetExceeded
        | ErrorKind::OverdraftLimitExceeded
        | ErrorKind::DebtOutstanding => Verdict::OverBudget,
        ErrorKind::NotFound => Verdict::Unknowable,
        ErrorKind::InternalError => Verdict::Retry,
        ErrorKind::Unauthorized | ErrorKind::Forbidden | ErrorKind::BudgetFrozen => {
            Verdict::RetryNextRound
        }
        kind if kind.code().is_some() => Verdict::Refused,
        _ => Verdict::RetryNextRound,
    }
}

/// Whether the server may have forgotten this event's key, and would charge a repeat again.
pub(super) fn is_too_old_to_repeat(record: &Record, now_ms: u64) -> bool {
    record.mode == RecordMode::Event
        && now_ms.saturating_sub(record.recorded_at_ms) > EVENT_MEMORY_MS
}

/// Returns the time before which a throttled record must not be sent. It adds a millisecond,
/// because `now_ms` and `wait` are both rounded down.
pub(super) fn throttled_until_ms(wait: Duration, now_ms: u64) -> u64 {
    now_ms + millis(wait) + 1
}

/// How long until a throttled record may be sent again.
pub(super) fn throttle_remaining(record: &Record, now_ms: u64) -> Duration {
    let left = record.not_before_ms.map_or(0, |not_before| not_before.saturating_sub(now_ms));
    Duration::from_millis(left).min(MAX_RETRY_AFTER)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryPolicy {
    pub(crate) enabled: bool,
    /// Retries in one round.
    pub(crate) max_attempts: u64,
    pub(crate) initial_delay: Duration,
    pub(crate) multiplier: f64,
    pub(crate) max_delay: Duration,
}

impl RetryPolicy {
    /// Returns the delay after `failures` consecutive failures, or `None` when the round is over.
    ///
    /// `jitter`, from 0 to 1, shortens the delay by up to a quarter, so that clients do not all
    /// retry at the same time.
    pub(super) fn backoff(&self, failures: u32, jitter: f64) -> Option<Duration> {
        if !self.enabled || u64::from(failures) > self.max_attempts {
            return None;
        }
        let growth = self.multiplier.powf(f64::from(failures) - 1.0);
        let grown = Duration::try_from_secs_f64(self.initial_delay.as_secs_f64() * growth);
        let delay = grown.unwrap_or(self.max_delay).min(self.max_delay);
        Some(delay.saturating_sub(delay.mul_f64(jitter / 4.0)))
    }

    /// How long a job that was woken `wakes` times already must rest before it is woken again.
    pub(super) fn min_rest(&self, wakes: u32) -> Duration {
        self.initial_delay.saturating_mul(2_u32.saturating_pow(wakes) - 1).min(self.rest())
    }

    /// The pause between rounds, and between scans of the journal.
    pub(super) fn rest(&self) -> Duration {
        if self.enabled { self.max_delay.saturating_mul(2) } else { Duration::MAX }
    }
}

#[cfg(test)]
mod tests;
