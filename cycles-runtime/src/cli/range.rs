//! Parses times and time ranges from the command line.

use std::time::SystemTime;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan, ZonedDateTime};

use crate::error::Error;
use crate::ledger::{Window, time_zone, unix_ms};
use crate::text::excerpt;
use crate::time::system_time;

const DATES: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"];
const TIMES: [&str; 4] = ["%H:%M:%S", "%H:%M", "%I:%M%p", "%I%p"];

#[derive(Debug, clap::Args)]
pub(super) struct Range {
    /// Start at this time: 7d, 36h, today, yesterday, 2026-12, 2026-12-01, "2026-12-01 14:00"
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// End before this time. A date or a month is included in full
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// The IANA time zone for these times and for day boundaries, such as Asia/Tokyo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub(super) timezone: Option<String>,
}

impl Range {
    pub(super) fn read(&self) -> Result<(Window, TimeZone), Error> {
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
        let now = Timestamp::now().to_zoned_datetime(zone.clone());
        let read = |typed: &Option<String>| {
            typed.as_deref().map(|it| parse_interval(it, &now)).transpose()
        };
        let start_ms = read(&self.since)?.map_or(0, |(start, _)| unix_ms(start));
        let end_ms = read(&self.until)?.map_or(Window::ALL_TIME.end_ms, |(_, end)| unix_ms(end));
        Ok((Window { start_ms, end_ms }, zone))
    }
}

fn utc_now() -> ZonedDateTime {
    Timestamp::now().to_zoned_datetime(TimeZone::UTC)
}

/// One time, in UTC unless it has an offset. A date or a month stands for its start.
pub(super) fn instant(typed: &str) -> Result<SystemTime, Error> {
    Ok(system_time(unix_ms(parse_interval(typed, &utc_now())?.0)))
}

/// Parses an end time. A span counts from now, and a date or a month is included in full.
pub(super) fn end_in_future(typed: &str) -> Result<SystemTime, Error> {
    let now = utc_now();
    let (_, end) = parse_interval(typed, &now)?;
    let ahead = typed.trim().parse::<Span>().ok().and_then(|span| now.checked_add(span).ok());
    let end = ahead.map_or(end, |ahead| ahead.timestamp());
    if end <= now.timestamp() {
        return Err(Error::invalid(format!(
            "{:?} has passed; write a later time, or a span such as 30d",
            excerpt(typed, 40)
        )));
    }
    Ok(system_time(unix_ms(end)))
}

/// Returns the start and end of `typed`, which are equal unless it is a date or a month.
fn parse_interval(typed: &str, now: &ZonedDateTime) -> Result<(Timestamp, Timestamp), Error> {
    let refuse =
        |problem: &str| Error::invalid(format!("cannot read {:?}: {problem}", excerpt(typed, 40)));
    if typed.trim().strip_suffix('M').is_some_and(|number| number.parse::<f64>().is_ok()) {
        return Err(refuse("write \"mo\" for months or \"min\" for minutes"));
    }
    let text =
        typed.to_lowercase().replace(',', " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let text = text.replace(" am", "am").replace(" pm", "pm");
    let local = |time: DateTime| now.time_zone().to_timestamp(time).ok();
    let date = |text: &str| match text {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        _ => DATES
            .iter()
            .find_map(|format| Date::strptime(format, text).ok())
            .filter(|it| it.year() >= 1970),
    };
    let time = |text: &str| TIMES.iter().find_map(|format| Time::strptime(format, text).ok());
    let whole = |first: Date, length: Span| {
        local(first.into()).zip(local(first.checked_add(length).ok()?.into()))
    };
    let instant = || {
        let ago =
            || now.checked_sub(text.trim_start_matches("last ").parse::<Span>().ok()?.abs()).ok();
        let on_a_date = || {
            let (day, hour) =
                text.rsplit_once(' ').or_else(|| text.split_once('t')).unwrap_or(("today", &text));
            local(date(day)?.to_datetime(time(hour)?))
        };
        let is_now = (text == "now").then(|| now.timestamp());
        is_now.or_else(|| text.parse().ok()).or_else(|| Some(ago()?.timestamp())).or_else(on_a_date)
    };
    let found = date(&text).and_then(|day| whole(day, 1.day()));
    let found = found.or_else(|| {
        whole(date(&format!("{text}-01")).or_else(|| date(&format!("1 {text}")))?, 1.month())
    });
    found.or_else(|| instant().map(|time| (time, time))).ok_or_else(|| {
        refuse("write how long ago, as in 7d or 36h, or a date with its year first, as in 2026-12-01 or \"2026-12-01 14:00\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_zone_and_ambiguous_ones_are_refused() {
        let now: ZonedDateTime = "2028-03-15T09:30[America/New_York]".parse().unwrap();
        let read = |typed| {
            parse_interval(typed, &now)
                .map(|(start, end)| (start.to_string(), end.duration_since(start).as_hours()))
        };
        for (spellings, start, hours) in [
            (
                &["7d", "7D", "7 days ago", "1w", "-7d", "last 7 days"][..],
                "2028-03-08T14:30:00Z",
                0,
            ),
            (
                &["90min", "1.5h", "1h 30m", "8:00", "8am", "today 08:00", "2028-03-15T12:00Z"],
                "2028-03-15T12:00:00Z",
                0,
            ),
            (
                &["2028-03-12", "2028/3/12", "12 Mar 2028", "March 12, 2028"],
                "2028-03-12T05:00:00Z",
                23,
            ),
            (
                &[
                    "2028-03-01 14:00",
                    "2028-03-01T14:00:00",
                    "1 March 2028 2 PM",
                    "2028-03-01T20:00+01:00",
                ],
                "2028-03-01T19:00:00Z",
                0,
            ),
            (&["2028-02", "Feb 2028"], "2028-02-01T05:00:00Z", 29 * 24),
            (&["Yesterday"], "2028-03-14T04:00:00Z", 24),
        ] {
            for typed in spellings {
                assert_eq!(read(typed).unwrap(), (start.to_owned(), hours), "{typed}");
            }
        }
        for typed in ["01/02/2028", "01/02/28", "7", "1M", "2028-02-30", "", "99999999999d"] {
            assert!(read(typed).is_err(), "{typed}");
        }
    }
}
