//! Reads and writes the table `history`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use rusqlite::{Params, Row, ToSql, params, params_from_iter};
use serde::Deserialize;

use super::tables::{COUNT_BITS, Tables, int, json, maybe_int, seq_at, unit};
use crate::error::Error;
use crate::ledger::history::{Entry, Kind, Place};
use crate::ledger::key::Key;
use crate::ledger::read::{Field, HistoryScan, Line};
use crate::ledger::store::columns::{failed, signed, to_json};
use crate::ledger::store::history::{
    FIGURES, HistoryRow, KINDS, TEXTS, column, figures_of, unnamed_row,
};

/// The columns that come before [`FIGURES`] and [`TEXTS`].
const FIRST: [&str; 5] = ["seq", "kind", "unit", "position", "dimensions"];

pub(super) static COLUMNS: LazyLock<String> =
    LazyLock::new(|| [&FIRST[..], &FIGURES, &TEXTS].concat().join(", "));
static PUT: LazyLock<String> = LazyLock::new(|| {
    let values = ["?"; FIRST.len() + FIGURES.len() + TEXTS.len()].join(", ");
    format!("REPLACE INTO history ({}) VALUES ({values})", *COLUMNS)
});

/// Text that is borrowed from its JSON, unless it contains an escape.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads [`FIGURES`], which start at the column `first`.
fn figure_columns(row: &Row<'_>, first: usize) -> rusqlite::Result<[Option<i64>; 9]> {
    let mut figures = [None; 9];
    for (at, figure) in figures.iter_mut().enumerate() {
        *figure = row.get(first + at)?;
    }
    Ok(figures)
}

/// Reads [`COLUMNS`].
pub(super) fn entry_row(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let place = Place { seq: int(row, 0)?, position: maybe_int(row, 3)?.unwrap_or(0) };
    let dimensions = row.get_ref(4)?.as_str_or_null()?.map(|_| json(row, 4)).transpose()?;
    let mut read = HistoryRow {
        at_ms: place.seq >> COUNT_BITS,
        kind: row.get_ref(1)?.as_str()?,
        unit: row.get(2)?,
        figures: figure_columns(row, FIRST.len())?,
        dimensions: dimensions.map(Cow::Owned),
        ..HistoryRow::default()
    };
    for (at, text) in read.texts.iter_mut().enumerate() {
        *text = row.get_ref(FIRST.len() + FIGURES.len() + at)?.as_str_or_null()?.map(Cow::Borrowed);
    }
    read.into_entry(place).map_err(|cause| {
        rusqlite::Error::FromSqlConversionFailure(1, rusqlite::types::Type::Text, cause.into())
    })
}

impl Tables<'_> {
    /// Appends entries to the feed. Their positions follow `forgotten_position` even if the feed is
    /// empty.
    pub(super) fn add_history(
        &self,
        entries: &[Entry],
        forgotten_position: u64,
    ) -> Result<(), Error> {
        if entries.is_empty() {
            return Ok(());
        }
        let sql = "SELECT max(position) FROM history WHERE position IS NOT NULL";
        let last = self.row(sql, [], |row| maybe_int(row, 0))?.flatten();
        let (mut position, mut last_seq) = (last.unwrap_or(0).max(forgotten_position), None);
        for entry in entries {
            let sql = "SELECT max(seq) FROM history WHERE seq >= ? AND seq < ?";
            let seq = self.next_seq(sql, entry.at_ms, &mut last_seq)?;
            position += u64::from(entry.is_in_feed());
            self.put_entry(entry, Place { seq, position })?;
        }
        Ok(())
    }

    pub(super) fn put_entry(&self, entry: &Entry, place: Place) -> Result<(), Error> {
        let row = HistoryRow::of(entry)?;
        let position = entry.is_in_feed().then_some(signed(place.position));
        let dimensions = row.dimensions.as_ref().map(to_json).transpose()?;
        let first = params![signed(place.seq), row.kind, row.unit, position, dimensions];
        let figures = row.figures.iter().map(|figure| figure as &dyn ToSql);
        let texts = row.texts.iter().map(|text| text as &dyn ToSql);
        self.execute(&PUT, params_from_iter(first.iter().copied().chain(figures).chain(texts)))
            .map(drop)
    }

    /// `which` is the SQL that follows `WHERE`.
    pub(super) fn entries(&self, which: &str, params: impl Params) -> Result<Vec<Entry>, Error> {
        self.rows(&format!("SELECT {} FROM history WHERE {which}", *COLUMNS), params, entry_row)
    }

    pub(super) fn entry_by_id(&self, id: &str) -> Result<Option<Entry>, Error> {
        let seq = unnamed_row(id).map(|(_, seq)| seq);
        let found = self.entries("id = ? OR seq = ?", (id, seq))?;
        Ok(found.into_iter().find(|entry| *entry.id == *id))
    }

    pub(super) fn scan_history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<(), Error> {
        let mut columns = [&FIRST[..3], &FIGURES].concat();
        let first_field = columns.len();
        columns.extend(scan.fields.iter().map(column));
        let sql = format!("SELECT {} FROM history WHERE seq >= ? AND seq < ?", columns.join(", "));
        let dimensions_at = columns.iter().position(|column| *column == "dimensions");
        let mut statement = self.0.prepare(&sql).map_err(failed)?;
        let mut rows = statement
            .query([scan.range.start_ms, scan.range.end_ms].map(seq_at).map(signed))
            .map_err(failed)?;
        let mut show = |row: &Row<'_>| -> Result<(), crate::error::Cause> {
            let name = row.get_ref(1)?.as_bytes()?;
            let kind = KINDS.iter().find(|known| known.0.as_bytes() == name).map(|known| known.1);
            let Some(kind) = kind.filter(|&kind| (kind != Kind::Real) == scan.is_shadow) else {
                return Ok(());
            };
            let text = |at: usize| row.get_ref(at).ok()?.as_str().ok();
            let dimensions: Option<BTreeMap<Text<'_>, Text<'_>>> =
                dimensions_at.and_then(text).map(serde_json::from_str).transpose()?;
            let value = |at: usize| match scan.fields.get(at)? {
                Field::Key(Key::Dimension(name)) => {
                    Some(dimensions.as_ref()?.get(&Text((**name).into()))?.0.clone())
                }
                _ => text(first_field + at).map(Into::into),
            };
            visit(Line {
                at_ms: int(row, 0)? >> COUNT_BITS,
                unit: unit(row, 2)?,
                sums: figures_of(kind, figure_columns(row, 3)?).into(),
                value: &value,
            });
            Ok(())
        };
        while let Some(row) = rows.next().map_err(failed)? {
            show(row).map_err(failed)?;
        }
        Ok(())
    }
}
