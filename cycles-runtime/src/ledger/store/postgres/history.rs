//! Reads and writes the table `history`, in either format of the schema.
//!
//! Format 1 lacks some columns. Until the schema is upgraded, a charge or a warning stores them as
//! JSON in `key`, which version 0.1.0 neither reads nor rewrites in such a row.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::row::Row;
use super::sql::{Query, Statement, query, restored, storable};
use crate::error::Error;
use crate::ledger::SchemaName;
use crate::ledger::history::{Entry, EntryId, Fact, Place};
use crate::ledger::rows::Format;
use crate::ledger::store::columns::signed;
use crate::ledger::store::history::{FIGURES, HistoryRow, TEXTS, unnamed_row};

/// The columns that format 2 adds.
pub(super) const NEW_COLUMNS: [&str; 7] = [
    "tokens_cache_read",
    "tokens_cache_write",
    "estimated",
    "refunded",
    "provider",
    "id",
    "detail",
];
/// The condition that selects the rows of the feed. The feed's index has the same condition.
pub(super) const IN_FEED: &str = "kind NOT IN ('shadow', 'denied')";

/// The columns that come before [`FIGURES`] and [`TEXTS`].
const FIRST: [&str; 5] = ["at_ms", "seq", "kind", "unit", "dimensions"];

pub(super) fn figures_and_texts() -> String {
    [&FIGURES[..], &TEXTS].concat().join(", ")
}

/// Returns the SQL that reads a column, as `bigint` or as `text`.
pub(super) fn read_column(name: &str, format: Format) -> String {
    let is_number = FIGURES.contains(&name) || ["at_ms", "seq", "unit"].contains(&name);
    let sort = if is_number { "bigint" } else { "text" };
    if format == Format::Current || !NEW_COLUMNS.contains(&name) {
        return format!("{name}::{sort}");
    }
    format!("(CASE WHEN account IS NULL THEN key END::json ->> '{name}')::{sort}")
}

/// Builds the query for the rows that [`entry`] reads. `which` follows `WHERE`.
pub(super) fn select(schema: &SchemaName, format: Format, which: &str) -> Query {
    let columns = FIRST.iter().chain(&FIGURES).chain(&TEXTS).map(|name| read_column(name, format));
    let columns = columns.collect::<Vec<_>>().join(", ");
    query(format!("SELECT {columns} FROM {schema}.history WHERE {which}"))
}

pub(super) fn select_by_ids(schema: &SchemaName, format: Format, ids: &[EntryId]) -> Query {
    let unnamed = ids.iter().filter_map(|id| unnamed_row(id));
    let unnamed: String =
        unnamed.map(|row| format!(" OR (at_ms, seq) = {row:?}")).collect::<Vec<_>>().concat();
    select(schema, format, &format!("id = ANY ($1){unnamed}"))
        .texts(ids.iter().map(|id| storable(id)))
}

pub(super) fn entry(row: &Row) -> Result<Entry, Error> {
    let seq = row.number(1)?;
    let dimensions: Option<BTreeMap<String, String>> =
        row.text(4).map(|_| row.json(4)).transpose()?;
    let restore =
        |(name, value): (String, String)| (restored(&name).into(), restored(&value).into());
    let read = HistoryRow {
        at_ms: row.number(0)?,
        kind: row.text(2).unwrap_or_default(),
        unit: row.number(3)?,
        figures: std::array::from_fn(|at| row.optional_number(FIRST.len() + at)),
        texts: std::array::from_fn(|at| row.text(FIRST.len() + FIGURES.len() + at).map(restored)),
        dimensions: dimensions.map(|all| Cow::Owned(all.into_iter().map(restore).collect())),
    };
    read.into_entry(Place { seq, position: seq })
}

/// Returns the non-null columns of `entry`.
pub(super) fn to_columns(entry: &Entry, format: Format) -> Result<Map<String, Value>, Error> {
    let row = HistoryRow::of(entry)?;
    let figures =
        FIGURES.into_iter().zip(row.figures).filter_map(|(name, it)| Some((name, it?.into())));
    let texts = TEXTS.into_iter().zip(&row.texts);
    let texts = texts.filter_map(|(name, it)| Some((name, storable(it.as_ref()?).into())));
    let dimensions = row.dimensions.as_ref().map(|all| {
        ("dimensions", all.iter().map(|(name, value)| (storable(name), storable(value))).collect())
    });
    let always =
        [("at_ms", signed(row.at_ms).into()), ("kind", row.kind.into()), ("unit", row.unit.into())];
    let all = always.into_iter().chain(figures).chain(texts).chain(dimensions);
    let mut columns: Map<String, Value> =
        all.map(|(name, value)| (name.to_owned(), value)).collect();
    if format == Format::Schema1 {
        let newer: Map<String, Value> =
            NEW_COLUMNS.into_iter().filter_map(|name| columns.remove_entry(name)).collect();
        if !matches!(entry.fact, Fact::Change(_)) && !newer.is_empty() {
            columns.insert("key".to_owned(), Value::Object(newer).to_string().into());
        }
    }
    Ok(columns)
}

/// Builds the statement that rewrites stored entries.
pub(super) fn rewrite<'a>(
    schema: &SchemaName,
    entries: impl Iterator<Item = &'a Entry>,
) -> Result<Statement, Error> {
    let mut rows = Vec::new();
    for entry in entries {
        let mut columns = to_columns(entry, Format::Current)?;
        columns.insert("seq".to_owned(), signed(entry.place.seq).into());
        rows.push(Value::Object(columns));
    }
    let names = || FIGURES.into_iter().chain(TEXTS).chain(["dimensions"]);
    let assignments: Vec<String> = names().map(|name| format!("{name} = new.{name}")).collect();
    let update = query(format!(
        "UPDATE {schema}.history SET {} FROM json_populate_recordset(NULL::{schema}.history, $1::json) new
         WHERE (history.at_ms, history.seq) = (new.at_ms, new.seq)",
        assignments.join(", "),
    ));
    Ok(update.json(&rows)?.into())
}
