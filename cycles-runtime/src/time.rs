//! Clock and timeout helpers that never overflow.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use tokio::time::Instant;

/// One moment on both clocks. Delays use the monotonic `instant`, since `unix_ms` may jump.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) unix_ms: u64,
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// Converts a Unix time, clamped to the end of the year 9999, since some systems cannot represent
/// later times.
pub(crate) fn system_time(unix_ms: u64) -> SystemTime {
    const LAST_MS: u64 = 253_402_207_200_000;
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_MS))
}

pub(crate) fn now_ms() -> u64 {
    unix_ms(SystemTime::now())
}

/// Returns `now + delay`, with the delay capped at a year so that the sum cannot overflow.
pub(crate) fn after(now: Instant, delay: Duration) -> Instant {
    now + delay.min(Duration::from_secs(365 * 86_400))
}

/// Waits for a notification, or until `deadline`.
pub(crate) async fn notified_by(notify: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, notify.notified()).await),
        None => notify.notified().await,
    }
}
