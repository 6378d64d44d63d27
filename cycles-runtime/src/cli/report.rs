//! `cycles report` and `cycles changes`.

use std::io::Write;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use serde_json::json;

use super::ledger::lasting;
use super::range::Range;
use super::table::{self, Page};
use super::{say, say_rows, terminal_json};
use crate::client::report::Column;
use crate::client::{Client, ReportRow};
use crate::error::{Error, ErrorKind};
use crate::ledger::{Window, timestamp};
use crate::protocol::Amount;
use crate::text::printable;
use crate::time::unix_ms;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    range: Range,
    /// Group by these keys: a level, action_kind, action_name, dimensions.NAME, model, hour, day, week, month
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    by: Vec<String>,
    /// Only calls with this value, such as dimensions.plan=free
    #[arg(long, visible_alias = "where", value_name = "KEY=VALUE", value_parser = condition)]
    filter: Vec<(String, String)>,
    /// Report on shadow calls, and on which would have been refused
    #[arg(long)]
    shadow: bool,
    /// Print an array of rows
    #[arg(long)]
    json: bool,
    /// Print every row for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn condition(typed: &str) -> Result<(String, String), &'static str> {
    let (key, value) = typed.split_once('=').ok_or("write KEY=VALUE, as in agent=ada")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn local(ms: u64, zone: &TimeZone) -> String {
    timestamp(ms).to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// A spreadsheet would run a cell that starts as a formula does.
fn as_text(value: &str) -> String {
    let is_formula = value.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    printable(&[if is_formula { "'" } else { "" }, value].concat())
}

fn write_csv(names: &[String], rows: &[ReportRow]) -> csv::Result<()> {
    const FIGURES: [&str; 10] = [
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
        let figures = FIGURES
            .map(|name| json[name].as_str().map_or_else(|| json[name].to_string(), Into::into));
        out.write_record(keys.map(|value| as_text(&value)).chain(figures))?;
    }
    Ok(out.flush()?)
}

pub(super) async fn report(client: &Client, options: Options) -> Result<(), Error> {
    let ((range, zone), time) =
        (options.range.read()?, |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
    let mut query = client.spend().by(&options.by[..]).since(time(range.start_ms));
    if range.end_ms != Window::ALL_TIME.end_ms {
        query = query.until(time(range.end_ms));
    }
    query = options.range.timezone.iter().fold(query, crate::SpendQuery::timezone);
    query = options.filter.iter().fold(query, |query, (key, value)| query.filter(key, value));
    let report = if options.shadow { query.shadow() } else { query }.await?;
    lasting(client, "reported on")?;

    let mut columns = Vec::new();
    for column in options.by.iter().map(|name| Column::parse(name)) {
        let column = column?;
        columns.extend((!columns.contains(&column)).then_some(column));
    }
    let from_ms = unix_ms(report.data_from);
    let data_from = format!("The ledger has data from {}.", local(from_ms, &zone));
    if options.json || options.csv {
        if range.start_ms < from_ms && range.start_ms > 0 {
            writeln!(std::io::stderr(), "{data_from}").unwrap_or_default();
        }
        if options.json {
            say(terminal_json(&report.rows));
            return Ok(());
        }
        return match write_csv(&columns.iter().map(Column::name).collect::<Vec<_>>(), &report.rows)
        {
            Err(cause) if !matches!(cause.kind(), csv::ErrorKind::Io(it) if it.kind() == std::io::ErrorKind::BrokenPipe) => {
                Err(Error::new(
                    ErrorKind::Storage,
                    format!("the report could not be written: {cause}"),
                ))
            }
            _ => Ok(()),
        };
    }
    let since = (range.start_ms > 0).then(|| format!(" from {}", local(range.start_ms, &zone)));
    let until = (range.end_ms != Window::ALL_TIME.end_ms)
        .then(|| format!(" until {}", local(range.end_ms, &zone)));
    let filters = options.filter.iter().map(|(key, value)| format!(", {key}={value}"));
    let limits: String = since.into_iter().chain(until).chain(filters).collect();
    let what = if options.shadow { "Shadow spend" } else { "Spend" };
    let heading = [format!("{what}{limits} ({})", zone.iana_name().unwrap_or("UTC")), data_from];
    let width = std::env::var("COLUMNS")
        .ok()
        .and_then(|it| it.parse().ok())
        .unwrap_or_else(textwrap::termwidth);
    say(table::render(
        &Page { heading, columns, zone, is_shadow: options.shadow, width },
        &report.rows,
    ));
    Ok(())
}

pub(super) async fn changes(client: &Client, range: &Range, as_json: bool) -> Result<(), Error> {
    let (ledger, (range, zone)) = (lasting(client, "reported on")?, range.read()?);
    let mut rows = Vec::new();
    for change in ledger.changes(range).await? {
        let (path, unit) = (&*change.account.path, change.account.unit);
        let title = ledger
            .plan()
            .covering(path, unit)
            .map_or_else(|| path.to_owned(), |budget| budget.title(path));
        if as_json {
            let time = timestamp(change.at_ms).to_string();
            rows.push(json!({ "time": time, "kind": change.kind, "scope": path, "unit": unit, "amount": change.amount, "key": change.key }));
            continue;
        }
        let what = match (&*change.kind, change.amount.map(|amount| Amount::new(unit, amount))) {
            ("reset", _) => "reset".to_owned(),
            (kind, Some(amount)) => format!("{kind} of {amount}"),
            (kind, None) => format!("{kind} cleared"),
        };
        let key = change.key.map(|key| format!(", key {key}")).unwrap_or_default();
        say_rows(printable(&format!("{} {title}: {what}{key}", local(change.at_ms, &zone))));
    }
    if as_json {
        say(terminal_json(&rows));
    }
    Ok(())
}
