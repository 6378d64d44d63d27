//! `cycles report`.

use std::io::Write;

use jiff::tz::TimeZone;
use serde_json::json;

use super::ledger::persistent;
use super::range::Range;
use super::table::{self, Page};
use super::watch::Watch;
use super::{key_and_value, print_line, terminal_json};
use crate::client::report::Column;
use crate::client::{Client, ReportRow, SpendQuery};
use crate::error::{Error, ErrorKind};
use crate::ledger::{Window, timestamp};
use crate::text::printable;
use crate::time::{system_time, unix_ms};

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    range: Range,
    /// Group by these keys: a level, action_kind, action_name, dimensions.NAME, model, provider, hour, day, week, month
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    by: Vec<String>,
    /// Include only calls with this value, such as dimensions.plan=free
    #[arg(long, visible_alias = "where", value_name = "KEY=VALUE", value_parser = key_and_value)]
    filter: Vec<(String, String)>,
    /// Report on shadow calls, including those that would have been refused
    #[arg(long)]
    shadow: bool,
    /// Print the rows as a JSON array
    #[arg(long, conflicts_with = "watch")]
    json: bool,
    /// Print every row as CSV
    #[arg(long, conflicts_with_all = ["json", "watch"])]
    csv: bool,
    #[command(flatten)]
    watch: Watch,
}

pub(super) fn local(ms: u64, zone: &TimeZone) -> String {
    timestamp(ms).to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// Escapes a cell that a spreadsheet would otherwise evaluate as a formula.
fn as_text(value: &str) -> String {
    let is_formula = value.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    printable(&[if is_formula { "'" } else { "" }, value].concat())
}

fn write_csv(names: &[String], rows: &[ReportRow]) -> csv::Result<()> {
    const FIGURES: [&str; 15] = [
        "unit",
        "amount",
        "calls",
        "tokens_input",
        "tokens_output",
        "charged",
        "estimate",
        "amount_with_estimate",
        "calls_over_estimate",
        "calls_denied",
        "tokens_cache_read",
        "tokens_cache_write",
        "calls_estimated",
        "amount_estimated",
        "refunded",
    ];
    // A spreadsheet that splits at semicolons does so outside quotes only.
    let mut out = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(std::io::stdout());
    let header: Vec<String> =
        names.iter().map(|name| as_text(name)).chain(FIGURES.map(Into::into)).collect();
    out.write_record(header)?;
    for row in rows {
        let (keys, json) = (
            names.iter().map(|name| row.by.get(name).cloned().flatten().unwrap_or_default()),
            json!(row),
        );
        let figures = FIGURES.map(|name| {
            json[name]
                .as_str()
                .map_or_else(|| json[name].as_u64().unwrap_or(0).to_string(), Into::into)
        });
        out.write_record(keys.map(|value| as_text(&value)).chain(figures))?;
    }
    Ok(out.flush()?)
}

fn query(client: &Client, options: &Options, range: Window) -> SpendQuery {
    let mut query = client.spend().by(&options.by[..]).since(system_time(range.start_ms));
    if range.end_ms != Window::ALL_TIME.end_ms {
        query = query.until(system_time(range.end_ms));
    }
    query = options.range.timezone.iter().fold(query, SpendQuery::timezone);
    query = options.filter.iter().fold(query, |query, (key, value)| query.filter(key, value));
    if options.shadow { query.shadow() } else { query }
}

/// A report's rows, and the details for its heading.
struct Answer {
    rows: Vec<ReportRow>,
    range: Window,
    zone: TimeZone,
    from_ms: u64,
}

impl Answer {
    /// Parses the range again each time, so that `--since 5m` moves with the clock.
    async fn read(client: &Client, options: &Options) -> Result<Self, Error> {
        let (range, zone) = options.range.read()?;
        let report = query(client, options, range).await?;
        persistent(client, "reported on")?;
        Ok(Self { rows: report.rows, range, zone, from_ms: unix_ms(report.data_from) })
    }

    fn data_from(&self) -> String {
        format!("The ledger has data from {}.", local(self.from_ms, &self.zone))
    }

    fn page(self, options: &Options) -> Result<String, Error> {
        let (data_from, Self { rows, range, zone, .. }) = (self.data_from(), self);
        let since = (range.start_ms > 0).then(|| format!(" from {}", local(range.start_ms, &zone)));
        let until = (range.end_ms != Window::ALL_TIME.end_ms)
            .then(|| format!(" until {}", local(range.end_ms, &zone)));
        let filters = options.filter.iter().map(|(key, value)| format!(", {key}={value}"));
        let limits: String = since.into_iter().chain(until).chain(filters).collect();
        let what = if options.shadow { "Shadow spend" } else { "Spend" };
        let heading =
            [format!("{what}{limits} ({})", zone.iana_name().unwrap_or("UTC")), data_from];
        let width = std::env::var("COLUMNS")
            .ok()
            .and_then(|it| it.parse().ok())
            .unwrap_or_else(textwrap::termwidth);
        let columns = options.columns()?;
        Ok(table::render(&Page { heading, columns, zone, is_shadow: options.shadow, width }, &rows))
    }
}

impl Options {
    fn columns(&self) -> Result<Vec<Column>, Error> {
        let mut columns = Vec::new();
        for name in &self.by {
            let column = Column::parse(name)?;
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        Ok(columns)
    }
}

pub(super) async fn report(client: &Client, options: Options) -> Result<(), Error> {
    if !options.json && !options.csv {
        return options
            .watch
            .show(async || Answer::read(client, &options).await?.page(&options))
            .await;
    }
    let answer = Answer::read(client, &options).await?;
    if (1..answer.from_ms).contains(&answer.range.start_ms) {
        writeln!(std::io::stderr(), "{}", answer.data_from()).unwrap_or_default();
    }
    if options.json {
        print_line(terminal_json(&answer.rows));
        return Ok(());
    }
    match write_csv(&options.columns()?.iter().map(Column::name).collect::<Vec<_>>(), &answer.rows)
    {
        Err(cause) if !matches!(cause.kind(), csv::ErrorKind::Io(it) if it.kind() == std::io::ErrorKind::BrokenPipe) => {
            Err(Error::new(ErrorKind::Storage, format!("the report could not be written: {cause}")))
        }
        _ => Ok(()),
    }
}
