//! No-op telemetry, used when the `metrics` feature is off.

use crate::protocol::{Amount, Balance, Metrics, ReservationCreateRequest};

pub(crate) const IS_ON: bool = false;

pub(crate) fn describe() {}

pub(crate) fn call_ended(
    _: &ReservationCreateRequest,
    _: &'static str,
    _: Option<Amount>,
    _: &Metrics,
) {
}

pub(crate) fn spent(_: &ReservationCreateRequest, _: Amount, _: Option<&str>) {}

pub(crate) fn pending(_: isize) {}

pub(crate) fn budget(_: &str, _: &Balance) {}

pub(crate) struct Timer;

impl Timer {
    pub(crate) fn start(_: &'static str) -> Self {
        Self
    }

    #[expect(clippy::unused_self, reason = "it has the signature of the one that works")]
    pub(crate) fn stop<T>(self, outcome: T) -> T {
        outcome
    }
}
