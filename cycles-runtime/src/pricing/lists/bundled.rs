//! The date of the data that the genai-prices crate has built in, which that crate does not give.

use std::time::{Duration, SystemTime};

use genai_prices::Calculator;

/// The last day on which version 0.2.1 records a change of price, before its release: 2026-10-20.
const KNOWN_DATE: Duration = Duration::from_secs(1_792_454_400);
/// How many models that version has.
const KNOWN_MODEL_COUNT: usize = 2_267;

/// The data is of this day, or of a later one.
pub(in crate::pricing) fn earliest_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + KNOWN_DATE
}

/// Whether `cargo update` has brought data that is newer than [`earliest_date`].
pub(in crate::pricing) fn is_newer() -> bool {
    super::genai::model_count(Calculator::bundled()) != KNOWN_MODEL_COUNT
}
