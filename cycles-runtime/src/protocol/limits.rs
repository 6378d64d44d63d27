//! The protocol's bounds, and checks whose errors name the offending field.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::text::excerpt;

pub(crate) const AMOUNT: u64 = i64::MAX.unsigned_abs();
pub(crate) const TTL_MS: RangeInclusive<u64> = 1_000..=86_400_000;
pub(crate) const GRACE_MS: RangeInclusive<u64> = 0..=60_000;
pub(crate) const EXTEND_MS: RangeInclusive<u64> = 1..=86_400_000;
pub(crate) const PAGE: RangeInclusive<u64> = 1..=200;
pub(crate) const DEFAULT_TTL_MS: u64 = 60_000;
pub(crate) const DEFAULT_GRACE_MS: u64 = 5_000;
pub(crate) const SUBJECT_CHARS: usize = 128;
pub(crate) const KIND_CHARS: usize = 64;
pub(crate) const NAME_CHARS: usize = 256;
pub(crate) const TAGS: usize = 10;
pub(crate) const TAG_CHARS: usize = 64;
pub(crate) const DIMENSIONS: usize = 16;
pub(crate) const DIMENSION_CHARS: usize = 256;
pub(crate) const KEY_CHARS: usize = 256;
pub(crate) const REASON_CHARS: usize = 256;
pub(crate) const MODEL_CHARS: usize = 128;
/// The maximum token count or latency, which the reference server stores in 32 bits.
pub(crate) const METRIC: u64 = i32::MAX.unsigned_abs() as u64;

/// Describes the bound that a value violates. Convert it with `Error::invalid`; a `From` impl would
/// break type inference in users' code.
#[derive(Debug)]
pub(crate) struct Invalid(String);

impl Invalid {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl AsRef<str> for Invalid {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

pub(crate) fn within(field: &str, value: u64, range: &RangeInclusive<u64>) -> Result<(), Invalid> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = (range.start(), range.end());
    Err(Invalid::new(format!("`{field}` is {value}; it must be from {min} to {max}")))
}

pub(crate) fn count(
    field: impl Display,
    found: usize,
    max: usize,
    noun: &str,
) -> Result<(), Invalid> {
    if found <= max {
        return Ok(());
    }
    Err(Invalid::new(format!("`{field}` has {found} {noun}; the most allowed is {max}")))
}

/// Checks the length in UTF-16 code units, as the reference server counts it.
pub(crate) fn length(field: impl Display, text: &str, max: usize) -> Result<(), Invalid> {
    if text.len() <= max {
        return Ok(());
    }
    let units = text.encode_utf16().count();
    let noun = if units == text.chars().count() { "characters" } else { "UTF-16 units" };
    count(field, units, max, noun)
}

/// Cuts `text` to what [`length`] allows.
pub(crate) fn shorten(text: &mut String, max: usize) {
    if text.len() <= max {
        return;
    }
    let mut units = 0;
    text.retain(|c| {
        units += c.len_utf16();
        units <= max
    });
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c <= ' ')
}

pub(crate) fn filled(field: &str, text: &str, max: usize) -> Result<(), Invalid> {
    if is_blank(text) {
        let lack = if text.is_empty() { "empty" } else { "blank" };
        return Err(Invalid::new(format!("`{field}` is {lack}")));
    }
    length(field, text, max)
}

pub(crate) fn key(key: &str) -> Result<(), Invalid> {
    filled("idempotency_key", key, KEY_CHARS)
}

pub(crate) fn subject_value(field: &str, text: &str) -> Result<(), Invalid> {
    filled(field, text, SUBJECT_CHARS)?;
    match text.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.' | '-')) {
        None => Ok(()),
        Some(c) => Err(Invalid::new(format!(
            "`{field}` is {:?}, which has {c:?}; use only a-z, A-Z, 0-9, `_`, `.` and `-`, \
             or pass it through `cycles_runtime::id`",
            excerpt(text, 40)
        ))),
    }
}
