//! The protocol's bounds, for checking literals. A test checks that they equal the runtime's.

pub(crate) const AMOUNT: u64 = i64::MAX.unsigned_abs();
pub(crate) const DOLLAR_PLACES: usize = 8;
pub(crate) const TTL_MS: std::ops::RangeInclusive<u64> = 1_000..=86_400_000;
pub(crate) const GRACE_MS: std::ops::RangeInclusive<u64> = 0..=60_000;
pub(crate) const WAIT_MS: std::ops::RangeInclusive<u64> = 0..=86_400_000;
pub(crate) const SUBJECT_CHARS: usize = 128;
pub(crate) const KIND_CHARS: usize = 64;
pub(crate) const NAME_CHARS: usize = 256;
pub(crate) const TAGS: usize = 10;
pub(crate) const TAG_CHARS: usize = 64;
pub(crate) const DIMENSIONS: usize = 16;
pub(crate) const DIMENSION_CHARS: usize = 256;

pub(crate) fn fits_subject(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-')
}
