//! A compact record of an account's spend over time: by the quarter hour for a day, by the day for
//! a month, and as one sum before that. This lets a budget change its period and still count
//! exactly.

use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::ledger::period::{DAY_MS, HOUR_MS, Period, QUARTER_HOUR_MS};
use crate::protocol::{is_default, limits};

/// These are longer than any day and any month, respectively.
const BY_QUARTER_FOR_MS: u64 = 26 * HOUR_MS;
const BY_DAY_FOR_MS: u64 = 33 * DAY_MS;

/// The time of the last charge in the slice, and the sum of its charges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Slice(u64, u64);

impl Slice {
    fn absorb(&mut self, Self(at_ms, amount): Self) {
        *self = Self(at_ms.max(self.0), self.1.saturating_add(amount).min(limits::AMOUNT));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// Oldest first. The slices are shared between clones, since they seldom change.
    #[serde(skip_serializing_if = "is_default")]
    older: Option<Arc<[Slice]>>,
    latest: Slice,
}

impl Usage {
    pub(crate) fn of(at_ms: u64, amount: u64) -> Self {
        Self { older: None, latest: Slice(at_ms, amount) }
    }

    fn slices(&self) -> impl Iterator<Item = Slice> {
        let older = self.older.iter().flat_map(|older| older.iter().copied());
        older.chain([self.latest]).filter(|slice| slice.1 > 0)
    }

    /// Returns the spend since `start_ms`. A slice that spans `start_ms` counts in full.
    pub(crate) fn since(&self, start_ms: u64) -> u64 {
        let mut sum = Slice::default();
        self.slices().filter(|slice| slice.0 >= start_ms).for_each(|slice| sum.absorb(slice));
        sum.1
    }

    pub(crate) fn last_before(&self, ms: u64) -> Option<u64> {
        self.slices().map(|slice| slice.0).filter(|&at_ms| at_ms <= ms).last()
    }

    /// Adds a charge that is no older than the others. Ages count from `horizon_ms`.
    pub(crate) fn add(&mut self, at_ms: u64, amount: u64, zone: &TimeZone, horizon_ms: u64) {
        if self.latest.1 == 0 || self.latest.0 / QUARTER_HOUR_MS == at_ms / QUARTER_HOUR_MS {
            return self.latest.absorb(Slice(at_ms, amount));
        }
        let cell = |Slice(at_ms, _)| match horizon_ms.saturating_sub(at_ms) {
            0..BY_QUARTER_FOR_MS => (QUARTER_HOUR_MS, at_ms / QUARTER_HOUR_MS),
            BY_QUARTER_FOR_MS..BY_DAY_FOR_MS => (DAY_MS, Period::Day.around(at_ms, zone).start_ms),
            _ => (u64::MAX, 0),
        };
        let mut older: Vec<Slice> = Vec::new();
        for slice in self.slices() {
            match older.last_mut() {
                Some(last) if cell(*last) == cell(slice) => last.absorb(slice),
                _ => older.push(slice),
            }
        }
        *self = Self { older: Some(older.into()), latest: Slice(at_ms, amount) };
    }

    pub(crate) fn merged_with(&self, other: &Self) -> Self {
        let mut slices: Vec<Slice> = self.slices().chain(other.slices()).collect();
        slices.sort_by_key(|slice| slice.0);
        Self {
            latest: slices.pop().unwrap_or_default(),
            older: (!slices.is_empty()).then(|| slices.into()),
        }
    }

    /// Deducts up to `amount` from the latest charges.
    pub(crate) fn take_back(&mut self, amount: u64) {
        self.take_back_before(u64::MAX, amount);
    }

    /// Like `take_back`, for the latest charges made before `ms`.
    pub(crate) fn take_back_before(&mut self, ms: u64, amount: u64) {
        if amount > 0 {
            take_off(self.slices_mut().rev().filter(|slice| slice.0 < ms), amount);
        }
    }

    /// Deducts up to `amount` from the charges made in `range`, earliest first. Returns the
    /// remainder.
    pub(crate) fn take_back_within(&mut self, range: Range<u64>, amount: u64) -> u64 {
        if amount == 0 {
            return 0;
        }
        take_off(self.slices_mut().filter(|slice| range.contains(&slice.0)), amount)
    }

    fn slices_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Slice> {
        self.older.as_mut().map(Arc::make_mut).into_iter().flatten().chain([&mut self.latest])
    }

    /// Redates all spend after `ms` to `ms`.
    pub(crate) fn move_back_to(&mut self, ms: u64) {
        let older: Arc<[Slice]> = self.slices().filter(|slice| slice.0 < ms).collect();
        *self = Self { latest: Slice(ms, self.since(ms)), older: Some(older) };
    }
}

/// Deducts `amount` from `slices`. Returns the part that they could not cover.
fn take_off<'a>(slices: impl Iterator<Item = &'a mut Slice>, amount: u64) -> u64 {
    slices.fold(amount, |rest, slice| {
        let taken = rest.min(slice.1);
        slice.1 -= taken;
        rest - taken
    })
}
