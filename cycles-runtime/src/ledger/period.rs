//! When a budget starts afresh.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

const HOUR_MS: u64 = 3_600_000;
pub(super) const DAY_MS: u64 = 24 * HOUR_MS;
/// Unix time began on a Thursday.
const SINCE_MONDAY_MS: u64 = 3 * DAY_MS;

/// How often a budget resets, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// On the hour.
    Hour,
    /// At midnight.
    Day,
    /// At the midnight that starts Monday.
    Week,
    /// At the midnight that starts the first of the month.
    Month,
}

pub(crate) fn timestamp(ms: u64) -> Timestamp {
    let time = i64::try_from(ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.unwrap_or(Timestamp::MAX)
}

impl Period {
    pub(crate) const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Week, Self::Month];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// Numbers the periods, so that two instants in the same one get the same number.
    pub(super) fn index(self, ms: u64) -> u64 {
        match self {
            Self::Hour => ms / HOUR_MS,
            Self::Day => ms / DAY_MS,
            Self::Week => ms.saturating_add(SINCE_MONDAY_MS) / (7 * DAY_MS),
            Self::Month => {
                let date = date(ms);
                u64::from(date.year().unsigned_abs()) * 12 + u64::from(date.month().unsigned_abs())
            }
        }
    }

    /// When the period that holds `ms` ends.
    pub(super) fn end(self, ms: u64) -> u64 {
        let next = self.index(ms) + 1;
        match self {
            Self::Hour => next.saturating_mul(HOUR_MS),
            Self::Day => next.saturating_mul(DAY_MS),
            Self::Week => next.saturating_mul(7 * DAY_MS) - SINCE_MONDAY_MS,
            Self::Month => {
                let date = date(ms);
                let days_left = u64::from(date.days_in_month().abs_diff(date.day())) + 1;
                (ms / DAY_MS + days_left).saturating_mul(DAY_MS)
            }
        }
    }
}

fn date(ms: u64) -> Date {
    Offset::UTC.to_datetime(timestamp(ms)).date()
}
