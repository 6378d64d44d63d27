//! Spend reports: the ledger's history, grouped by any keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::Client;
use crate::error::Error;
use crate::ledger::{
    Field, Key, Keys, Period, SpendFilter, SpendGroup, Sums, Window, time_zone, timestamp,
};
use crate::protocol::{Unit, is_default, limits};
use crate::time::{system_time, unix_ms};

const MAX_KEYS: usize = 32;

/// A query over the ledger's history. Create one with [`Client::spend`], and await it.
///
/// The query fails if a key or the time zone is unknown, or if the client uses a Cycles server.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct SpendQuery {
    client: Client,
    range: Window,
    by: Vec<String>,
    filters: Vec<(String, String)>,
    timezone: Option<String>,
    is_shadow: bool,
}

/// The result of a [`SpendQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The rows, largest first within each unit. If grouped by a time period, they are sorted by
    /// time first.
    pub rows: Vec<ReportRow>,
    /// The time from which the history is complete. Before then, the ledger did not exist, its
    /// records were deleted, or (for a ledger in memory) it kept only totals whose keys are all
    /// `None`.
    pub data_from: SystemTime,
}

/// The totals for all charges that have the same unit and the same value for each grouping key.
///
/// A refunded charge counts only in `refunded`. When serialized, `tokens_cache_read` and the fields
/// after it are omitted if they are zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReportRow {
    /// The value of each grouping key, or `None` if the calls lack it. A day or week is given as
    /// its first date.
    pub by: BTreeMap<String, Option<String>>,
    /// The unit of the amounts.
    pub unit: Unit,
    /// The amount actually spent.
    pub amount: u64,
    /// The number of charges. Spend recorded after its call has ended counts as a separate charge.
    pub calls: u64,
    /// The number of input tokens.
    pub tokens_input: u64,
    /// The number of output tokens.
    pub tokens_output: u64,
    /// The amount counted against budgets. It is less than `amount` only under one of the
    /// protocol's overage policies.
    pub charged: u64,
    /// The sum of the estimates. An event has no estimate.
    pub estimate: u64,
    /// The part of `amount` that had an estimate. Compare it with `estimate`.
    pub amount_with_estimate: u64,
    /// How many calls spent more than their estimate.
    pub calls_over_estimate: u64,
    /// In a shadow report, how many calls enforcing would have refused.
    pub calls_denied: u64,
    /// The part of `tokens_input` that was read from a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens_cache_read: u64,
    /// The part of `tokens_input` that was written to a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens_cache_write: u64,
    /// The number of charges whose amount was estimated instead of measured.
    #[serde(skip_serializing_if = "is_default")]
    pub calls_estimated: u64,
    /// The part of `amount` that comes from estimated charges.
    #[serde(skip_serializing_if = "is_default")]
    pub amount_estimated: u64,
    /// The amount that was charged in this time range and has since been refunded.
    #[serde(skip_serializing_if = "is_default")]
    pub refunded: u64,
    /// The start of the row's shortest time period, if it has one.
    #[serde(skip)]
    pub(crate) start_ms: Option<u64>,
}

/// What a report can be grouped by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Text(Field),
    Time(Period),
}

impl Column {
    pub(crate) fn parse(name: &str) -> Result<Self, Error> {
        let mut labels = [Field::Model, Field::Provider].map(Self::Text).into_iter();
        if let Some(label) = labels.find(|label| name.trim().eq_ignore_ascii_case(&label.name())) {
            return Ok(label);
        }
        let key = |_| {
            Key::parse(name, &["model", "provider", "hour", "day", "week", "month"])
                .map(Field::Key)
                .map(Self::Text)
        };
        name.parse().map(Self::Time).or_else(key)
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Text(Field::Key(key)) => key.to_string(),
            Self::Text(Field::Model) => "model".to_owned(),
            Self::Text(Field::Provider) => "provider".to_owned(),
            Self::Time(period) => period.to_string(),
        }
    }
}

/// An hour's label includes the UTC offset, since a daylight saving change repeats an hour.
pub(crate) fn time_label(period: Period, start_ms: u64, zone: &TimeZone) -> String {
    let format = match period {
        Period::Hour => "%Y-%m-%dT%H:%M%:z",
        Period::Day | Period::Week => "%Y-%m-%d",
        Period::Month => "%Y-%m",
    };
    timestamp(start_ms).to_zoned_datetime(zone.clone()).strftime(format).to_string()
}

impl Client {
    /// Reports spend from the embedded ledger's history, for all tenants.
    ///
    /// ```
    /// # use cycles_runtime::{Budget, Client, Error, usd};
    /// # use std::time::{Duration, SystemTime};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::builder().tenant("acme").budget(Budget::new("tenant:acme", usd!("$5"))).build()?;
    /// client.reserve(usd!("$1")).dimension("user", "ada").await?.commit(usd!("$3")).await;
    ///
    /// let week_ago = SystemTime::now() - Duration::from_secs(7 * 86_400);
    /// let report = client.spend().since(week_ago).by("dimensions.user").by("model").await?;
    /// assert_eq!(report.rows[0].by["dimensions.user"].as_deref(), Some("ada"));
    /// assert_eq!(report.rows[0].amount, usd!("$3").microcents());
    /// # Ok(()) }
    /// ```
    pub fn spend(&self) -> SpendQuery {
        let (by, filters) = Default::default();
        SpendQuery {
            client: self.clone(),
            range: Window::ALL_TIME,
            by,
            filters,
            timezone: None,
            is_shadow: false,
        }
    }
}

impl SpendQuery {
    /// Includes only charges made at `time` or later.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.range.start_ms = unix_ms(time);
        self
    }

    /// Includes only charges made before `time`.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.range.end_ms = unix_ms(time);
        self
    }

    /// Groups the rows by `keys`. You can use the keys of [`Budget::per`](crate::Budget::per), as
    /// well as `model`, `provider`, `hour`, `day`, `week` and `month`.
    pub fn by(mut self, keys: impl Keys) -> Self {
        self.by.extend(keys.into_names());
        self
    }

    /// Includes only calls in which `key` has `value`. Repeat a key to accept any of several
    /// values.
    pub fn filter(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.filters.push((key.into(), value.into()));
        self
    }

    /// Starts hours, days, weeks and months in this IANA time zone, instead of UTC.
    pub fn timezone(mut self, name: impl Into<String>) -> Self {
        self.timezone = Some(name.into());
        self
    }

    /// Reports on shadow calls instead of real ones.
    pub fn shadow(mut self) -> Self {
        self.is_shadow = true;
        self
    }

    fn question(&self) -> Result<SpendFilter, Error> {
        if self.range.start_ms > self.range.end_ms {
            return Err(Error::invalid("the range starts after it ends"));
        }
        limits::count("by", self.by.len(), MAX_KEYS, "keys").map_err(Error::invalid)?;
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
        let (mut by, mut periods, mut filters) =
            (Vec::new(), Vec::new(), Vec::<(Field, Vec<String>)>::new());
        for name in &self.by {
            match Column::parse(name)? {
                Column::Text(field) => by.push(field),
                Column::Time(period) => periods.push(period),
            }
        }
        for (name, value) in &self.filters {
            let Column::Text(field) = Column::parse(name)? else {
                return Err(Error::invalid(format!(
                    "`{name}` cannot be used as a filter; give a range, with since and until"
                )));
            };
            let value =
                if let Field::Key(key) = &field { key.normalize(value) } else { value.clone() };
            match filters.iter_mut().find(|filter| filter.0 == field) {
                Some((_, values)) => values.push(value),
                None => filters.push((field, vec![value])),
            }
        }
        limits::count("filter", filters.len(), MAX_KEYS, "keys").map_err(Error::invalid)?;
        Ok(SpendFilter { range: self.range, is_shadow: self.is_shadow, by, periods, zone, filters })
    }
}

fn row(
    question: &SpendFilter,
    SpendGroup { values, starts_ms, unit, sums }: SpendGroup,
) -> ReportRow {
    let texts = question.by.iter().zip(values).map(|(field, value)| {
        let shown = |value: String| {
            if let Field::Key(key) = field { key.show(&value).into_owned() } else { value }
        };
        (Column::Text(field.clone()).name(), value.map(shown))
    });
    let times = question.periods.iter().zip(&starts_ms);
    let times = times
        .map(|(period, &at)| (period.to_string(), Some(time_label(*period, at, &question.zone))));
    ReportRow {
        start_ms: starts_ms.iter().copied().max(),
        ..ReportRow::new(texts.chain(times).collect(), unit, &sums)
    }
}

impl ReportRow {
    pub(crate) fn new(by: BTreeMap<String, Option<String>>, unit: Unit, sums: &Sums) -> Self {
        Self {
            by,
            unit,
            amount: sums.spent,
            calls: sums.calls,
            tokens_input: sums.tokens_input,
            tokens_output: sums.tokens_output,
            charged: sums.charged,
            estimate: sums.estimated,
            amount_with_estimate: sums.spent_with_estimate,
            calls_over_estimate: sums.over_estimate,
            calls_denied: sums.denied,
            tokens_cache_read: sums.tokens_cache_read,
            tokens_cache_write: sums.tokens_cache_write,
            calls_estimated: sums.unmeasured_calls,
            amount_estimated: sums.unmeasured_spent,
            refunded: sums.refunded,
            start_ms: None,
        }
    }
}

impl IntoFuture for SpendQuery {
    type Output = Result<Report, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let ledger = self.client.ledger(
                "whose protocol has no history: it cannot tell events, spend that was capped, \
                 models, tokens or shadow calls. `api().reservations` lists its commits, and \
                 `status` its balances",
            )?;
            let question = self.question()?;
            let read =
                ledger.spawn_read(&self.client.0.core.engine.settler.executor, move |reader| {
                    let (groups, from_ms) = reader.spend(&question)?;
                    let mut rows: Vec<ReportRow> =
                        groups.into_iter().map(|group| row(&question, group)).collect();
                    let rank = |row: &ReportRow| (row.start_ms, row.unit, Reverse(row.amount));
                    rows.sort_by(|a, b| (rank(a), &a.by).cmp(&(rank(b), &b.by)));
                    Ok(Report { rows, data_from: system_time(from_ms) })
                });
            read.await?
        })
    }
}
