//! Renders a report as one table with bars for each unit. A table grouped by time is a chart.

use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::client::ReportRow;
use crate::client::report::{Column, time_label};
use crate::ledger::{Period, Sums};
use crate::protocol::{Amount, Unit};
use crate::text::printable;

const DOLLAR: u64 = 100_000_000;
const MAX_ROWS: usize = 30;
/// A longer stretch with no spend is left out of a chart.
const MAX_EMPTY_ROWS: usize = 48;
const BAR: std::ops::RangeInclusive<usize> = 6..=30;
const MIN_WIDTH: usize = 30;

pub(super) struct Page {
    pub(super) heading: [String; 2],
    pub(super) columns: Vec<Column>,
    pub(super) zone: TimeZone,
    pub(super) is_shadow: bool,
    pub(super) width: usize,
}

struct Line {
    label: String,
    figures: Vec<String>,
    /// The amount that the line's bar shows.
    amount: u64,
}

fn total<'a>(unit: Unit, rows: impl IntoIterator<Item = &'a ReportRow>) -> ReportRow {
    let mut sums = Sums::default();
    for row in rows {
        sums.add(&Sums {
            calls: row.calls,
            spent: row.amount,
            charged: row.charged,
            estimated: row.estimate,
            spent_with_estimate: row.amount_with_estimate,
            over_estimate: row.calls_over_estimate,
            denied: row.calls_denied,
            tokens_input: row.tokens_input,
            tokens_output: row.tokens_output,
            tokens_cache_read: row.tokens_cache_read,
            tokens_cache_write: row.tokens_cache_write,
            unmeasured_calls: row.calls_estimated,
            unmeasured_spent: row.amount_estimated,
            refunded: row.refunded,
        });
    }
    ReportRow::new([].into(), unit, &sums)
}

pub(super) fn grouped(number: u64) -> String {
    if number < 1_000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1_000), number % 1_000)
    }
}

/// The decimals that a column of dollars needs for every amount under a cent to be exact.
fn decimal_places(amounts: impl Iterator<Item = u64> + Clone) -> u32 {
    let usual = if amounts.clone().all(|amount| amount < DOLLAR) { 4 } else { 2 };
    let exact = |amount: u64| {
        (0..8).find(|places| amount.is_multiple_of(10_u64.pow(8 - places))).unwrap_or(8)
    };
    amounts.filter(|&amount| amount < DOLLAR / 100).map(exact).fold(usual, u32::max)
}

/// Dollars are rounded to `places`, so that a column of them lines up.
fn figure(unit: Unit, amount: u64, places: u32) -> String {
    if unit != Unit::UsdMicrocents {
        return grouped(amount);
    }
    let (step, scale, width) = (10_u64.pow(8 - places), 10_u64.pow(places), places as usize);
    let rounded = amount.saturating_add(step / 2) / step;
    format!("${}.{:0width$}", grouped(rounded / scale), rounded % scale)
}

/// What was spent, as a percentage of what was estimated.
fn of_estimate(row: &ReportRow) -> String {
    let percent = (u128::from(row.amount_with_estimate) * 100 + u128::from(row.estimate / 2))
        .checked_div(row.estimate.into());
    percent.map_or("-".to_owned(), |percent| {
        if percent > 9_999 { ">9999%".to_owned() } else { format!("{percent}%") }
    })
}

/// Truncates `text` to `width` cells, ending with an ellipsis if it was too long.
pub(super) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut room = width.saturating_sub(3);
    let fits =
        |c: &char| room.checked_sub(c.width().unwrap_or(0)).inspect(|&left| room = left).is_some();
    text.chars().take_while(fits).chain("...".chars()).collect()
}

impl Page {
    fn period(&self) -> Option<Period> {
        Period::ALL.into_iter().find(|&period| self.columns.contains(&Column::Time(period)))
    }

    fn label(&self, row: &ReportRow) -> String {
        let value = |column: &Column| match (column, row.by.get(&column.name()).cloned().flatten())
        {
            // The heading has the zone.
            (Column::Time(Period::Hour), Some(hour)) => {
                hour.chars().take(16).collect::<String>().replace('T', " ")
            }
            (_, value) => value.map_or("(none)".to_owned(), |value| printable(&value)),
        };
        self.columns.iter().map(value).collect::<Vec<_>>().join(" / ")
    }

    /// The rows of a chart, with one for each span of time in between that has no spend.
    fn without_gaps(&self, period: Period, rows: Vec<ReportRow>) -> Vec<ReportRow> {
        let (mut filled, after) =
            (Vec::<ReportRow>::new(), |ms: &u64| Some(period.around(*ms, &self.zone).end_ms));
        for row in rows {
            let next = filled.last().and_then(|last| after(&last.start_ms?));
            let gap = std::iter::successors(next, after).take_while(|&ms| Some(ms) < row.start_ms);
            let gap: Vec<u64> = gap.take(MAX_EMPTY_ROWS + 1).collect();
            for &ms in gap.iter().filter(|_| gap.len() <= MAX_EMPTY_ROWS) {
                let by = [(period.to_string(), Some(time_label(period, ms, &self.zone)))].into();
                filled.push(ReportRow::new(by, row.unit, &Sums::default()));
            }
            filled.push(row);
        }
        filled
    }

    fn lines(&self, unit: Unit, mut rows: Vec<ReportRow>) -> Vec<Line> {
        let all = total(unit, &rows);
        let mut others = Vec::new();
        match self.period() {
            Some(period) if self.columns.len() == 1 => rows = self.without_gaps(period, rows),
            None if rows.len() > MAX_ROWS => others = rows.split_off(MAX_ROWS),
            _ => {}
        }
        let rest = total(unit, &others);
        let places = decimal_places(rows.iter().chain([&rest]).map(|row| row.amount));
        let line = |label: String, row: &ReportRow, amount: u64| {
            let last = if self.is_shadow { grouped(row.calls_denied) } else { of_estimate(row) };
            Line {
                label,
                figures: vec![figure(unit, row.amount, places), grouped(row.calls), last],
                amount,
            }
        };
        let noun = if unit == Unit::UsdMicrocents {
            "spent".to_owned()
        } else {
            unit.as_str().to_lowercase()
        };
        let figures = [&*noun, "calls", if self.is_shadow { "denied" } else { "of est." }]
            .map(Into::into)
            .into();
        let label =
            printable(&self.columns.iter().map(Column::name).collect::<Vec<_>>().join(" / "));
        let mut lines = vec![Line { label, figures, amount: 0 }];
        lines.extend(
            rows.iter()
                .filter(|_| !self.columns.is_empty())
                .map(|row| line(self.label(row), row, row.amount)),
        );
        lines.extend(
            (!others.is_empty())
                .then(|| line(format!("{} more", grouped(others.len() as u64)), &rest, 0)),
        );
        lines.push(line("total".to_owned(), &all, 0));
        lines
    }

    /// Renders the lines. A label that does not fit next to its figures goes above them. A chart
    /// instead keeps each row on one line, and omits figures.
    fn table(&self, lines: &[Line], width: usize) -> Vec<String> {
        let widest = |cells: &dyn Fn(&Line) -> usize| lines.iter().map(cells).max().unwrap_or(0);
        let mut widths: Vec<usize> =
            (0..3).map(|at| widest(&|line| line.figures[at].len()) + 2).collect();
        let labels = widest(&|line| line.label.width());
        let room = |widths: &[usize], labels: usize| {
            width.saturating_sub(labels + widths.iter().sum::<usize>() + 2)
        };
        while self.period().is_some()
            && self.columns.len() == 1
            && widths.len() > 1
            && room(&widths, labels) < 2 * BAR.start()
        {
            widths.pop();
        }
        let is_stacked = room(&widths, labels) < *BAR.start();
        let bar = room(&widths, if is_stacked { 0 } else { labels }).min(*BAR.end());
        let most = lines.iter().map(|line| line.amount).max().unwrap_or(0).max(1);
        let row = |line: &Line| {
            let cells = line
                .figures
                .iter()
                .zip(&widths)
                .map(|(figure, &width)| format!("{figure:>width$}"));
            let filled = (u128::from(line.amount) * bar as u128)
                .div_ceil(most.into())
                .try_into()
                .unwrap_or(bar);
            let figures: String = cells.chain(["  ".to_owned(), "#".repeat(filled)]).collect();
            let label = if is_stacked {
                cut(&line.label, width) + "\n"
            } else {
                line.label.clone() + &" ".repeat(labels - line.label.width())
            };
            label + figures.trim_end()
        };
        lines.iter().map(row).collect()
    }

    fn summary(&self, all: &ReportRow) -> String {
        let (calls, amount) = (grouped(all.calls), |amount| Amount::new(all.unit, amount));
        if self.is_shadow {
            return format!(
                "Enforcing would have refused {} of {calls} calls.",
                grouped(all.calls_denied)
            );
        }
        let mut sentences = vec![format!(
            "{} of {calls} calls spent more than their estimate.",
            grouped(all.calls_over_estimate)
        )];
        if all.charged < all.amount {
            sentences.push(format!(
                "Overage policies left {} uncharged.",
                amount(all.amount - all.charged)
            ));
        }
        if all.tokens_cache_read > 0 || all.tokens_cache_write > 0 {
            let [input, read, written] =
                [all.tokens_input, all.tokens_cache_read, all.tokens_cache_write].map(grouped);
            sentences.push(format!("Of {input} input tokens, {read} were read from a cache and {written} written to one."));
        }
        if all.calls_estimated > 0 {
            let (estimated, calls) = (amount(all.amount_estimated), grouped(all.calls_estimated));
            sentences.push(format!(
                "{estimated}, in {calls} of the calls, was estimated and not measured."
            ));
        }
        if all.refunded > 0 {
            sentences.push(format!("Refunds of {} are left out.", amount(all.refunded)));
        }
        sentences.join(" ")
    }
}

pub(super) fn render(page: &Page, rows: &[ReportRow]) -> String {
    let width = page.width.max(MIN_WIDTH);
    let wrap = |text: &str| {
        textwrap::fill(
            &printable(text),
            textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
    };
    let mut text: Vec<String> = page.heading.iter().map(|line| wrap(line)).collect();
    for unit in Unit::KNOWN {
        let rows: Vec<ReportRow> = rows.iter().filter(|row| row.unit == unit).cloned().collect();
        if !rows.is_empty() {
            let summary = wrap(&page.summary(&total(unit, &rows)));
            text.push(String::new());
            text.extend(page.table(&page.lines(unit, rows), width));
            text.push(summary);
        }
    }
    text.extend(rows.is_empty().then(|| "\nNothing was spent.".to_owned()));
    text.join("\n")
}
