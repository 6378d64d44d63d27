//! Budget periods, which determine when a budget resets.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::protocol::limits;
use crate::text::{excerpt, nearest};

pub(super) const HOUR_MS: u64 = 3_600_000;
pub(super) const DAY_MS: u64 = 24 * HOUR_MS;
const AVERAGE_MONTH_MS: u64 = 2_629_746_000;
/// Every calendar period, in every time zone, starts on a quarter hour.
pub(super) const QUARTER_HOUR_MS: u64 = HOUR_MS / 4;

/// How often a budget resets, in its [time zone](crate::Budget::timezone).
///
/// It displays as, and parses from, `hour`, `day`, `week` or `month`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Period {
    /// Resets on the hour.
    Hour,
    /// Resets at midnight.
    Day,
    /// Resets at the start of Monday.
    Week,
    /// Resets at the start of the first day of the month.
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
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for Period {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        let found =
            Self::ALL.into_iter().find(|period| period.name().eq_ignore_ascii_case(word.trim()));
        found.ok_or_else(|| Error::invalid("write \"hour\", \"day\", \"week\" or \"month\""))
    }
}

/// Looks up a zone by its IANA name, in the system's database or else the bundled one.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, Error> {
    TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        // Replacing the slash with a dot lets `nearest` match a bare city name to its zone.
        let known = jiff::tz::db().available().map(|known| known.as_str().replace('/', "."));
        // Etc/GMT+2 is two hours behind, which is not what someone who writes GMT+2 means.
        let known = known.filter(|known| !known.contains(|c: char| c.is_ascii_digit()));
        let advice = match nearest(&name.trim().replace('/', ".").replace(' ', "_"), known) {
            Some(meant) => format!("the nearest is \"{}\"", meant.replace('.', "/")),
            None => "write one as in \"Europe/Paris\"".to_owned(),
        };
        Error::invalid(format!("{:?} is not an IANA time zone; {advice}", excerpt(name, 64)))
    })
}

/// A time range that includes its start and excludes its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) start_ms: u64,
    pub(crate) end_ms: u64,
}

impl Window {
    /// The window of a budget that never resets.
    pub(crate) const ALL_TIME: Self = Self { start_ms: 0, end_ms: limits::AMOUNT };
}

pub(crate) fn unix_ms(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

impl Period {
    /// Returns the calendar period in `zone` that contains `ms`.
    pub(crate) fn around(self, ms: u64, zone: &TimeZone) -> Window {
        let time = timestamp(ms);
        let offset = zone.to_offset(time);
        let days = |first: Date, next: Date| {
            let start = |date: Date| zone.to_timestamp(date.into()).map_or(limits::AMOUNT, unix_ms);
            // The calendar ends in the year 9999.
            let end_ms = Some(start(next)).filter(|&end| end > ms).unwrap_or(limits::AMOUNT);
            Window { start_ms: start(first).min(ms), end_ms }
        };
        let today = || offset.to_datetime(time).date();
        match self {
            Self::Hour => {
                let past_the_hour =
                    ms.saturating_add_signed(i64::from(offset.seconds()) * 1_000) % HOUR_MS;
                Window {
                    start_ms: ms.saturating_sub(past_the_hour),
                    end_ms: ms + HOUR_MS - past_the_hour,
                }
            }
            Self::Day => days(today(), today().tomorrow().unwrap_or(Date::MAX)),
            Self::Week => {
                let monday =
                    today().saturating_sub(today().weekday().to_monday_zero_offset().days());
                days(monday, monday.saturating_add(1.week()))
            }
            Self::Month => {
                let first = today().first_of_month();
                days(first, first.saturating_add(1.month()))
            }
        }
    }

    /// Returns the period that contains `ms`, when periods are counted from `anchor_ms` in the
    /// local time of `zone`.
    ///
    /// Each period is counted from the anchor itself, so an anchor on the 31st moves to the last
    /// day of a shorter month and then returns to the 31st.
    pub(crate) fn anchored(self, anchor_ms: u64, ms: u64, zone: &TimeZone) -> Window {
        let anchor = timestamp(anchor_ms).to_zoned_datetime(zone.clone());
        let start = |count: i64| {
            let span = match self {
                Self::Hour => Span::new().try_hours(count),
                Self::Day => Span::new().try_days(count),
                Self::Week => Span::new().try_weeks(count),
                Self::Month => Span::new().try_months(count),
            };
            // The calendar ends in the year 9999.
            let beyond = if count > 0 { limits::AMOUNT } else { 0 };
            let start = span.and_then(|span| anchor.checked_add(span));
            start.map_or(beyond, |start| unix_ms(start.timestamp()))
        };
        let average_ms = match self {
            Self::Hour => HOUR_MS,
            Self::Day => DAY_MS,
            Self::Week => 7 * DAY_MS,
            Self::Month => AVERAGE_MONTH_MS,
        };
        let elapsed = timestamp(ms).as_millisecond() - anchor.timestamp().as_millisecond();
        let guess = elapsed.div_euclid(average_ms.cast_signed());
        let count = [guess + 1, guess].into_iter().find(|&it| start(it) <= ms).unwrap_or(guess - 1);
        Window { start_ms: start(count), end_ms: start(count + 1) }
    }
}
