//! The date of the data bundled in the genai-prices crate, which the crate does not expose.

use std::time::{Duration, SystemTime};

use genai_prices::Calculator;

/// The last day on which version 0.2.1 records a change of price, before its release: 2026-10-20.
const KNOWN_DATE: Duration = Duration::from_secs(1_792_454_400);
/// How many models that version has.
const KNOWN_MODEL_COUNT: usize = 2_267;

/// The data is from this day or later.
pub(in crate::pricing) fn earliest_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + KNOWN_DATE
}

/// Whether `cargo update` has brought data that is newer than [`earliest_date`].
pub(in crate::pricing) fn is_newer() -> bool {
    super::genai::model_count(Calculator::bundled()) != KNOWN_MODEL_COUNT
}
