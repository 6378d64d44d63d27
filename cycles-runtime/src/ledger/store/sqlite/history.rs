//! The table `history`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rusqlite::params;
use serde::Deserialize;

use super::tables::{COUNT_BITS, Tables, int, maybe_int, seq_at, unit};
use crate::error::Error;
use crate::ledger::history::{Entry, Figures, Kind};
use crate::ledger::key::Key;
use crate::ledger::read::{Field, HistoryScan, Line};
#[cfg(feature = "cli")]
use crate::ledger::store::Change;
use crate::ledger::store::columns::{failed, signed, to_json};
use crate::ledger::store::history::{HistoryRow, KINDS, column};

const FIGURES: [&str; 8] =
    ["seq", "kind", "unit", "amount", "charged", "estimate", "tokens_input", "tokens_output"];

/// Borrowed from its JSON, unless it has an escape.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Tables<'_> {
    pub(super) fn add_history(&self, entry: &Entry, last: &mut Option<u64>) -> Result<(), Error> {
        let row = HistoryRow::of(entry);
        let seq = self.next_seq(
            "SELECT max(seq) FROM history WHERE seq >= ? AND seq < ?",
            row.at_ms,
            last,
        )?;
        let [amount, charged, estimate, tokens_input, tokens_output] = row.figures;
        let [
            tenant,
            workspace,
            app,
            workflow,
            agent,
            toolset,
            action_kind,
            action_name,
            model,
            account,
            key,
        ] = row.texts;
        let dimensions = row.dimensions.map(|it| to_json(&it)).transpose()?;
        let values = params![
            signed(seq),
            row.kind,
            row.unit,
            amount,
            charged,
            estimate,
            tokens_input,
            tokens_output,
            tenant,
            workspace,
            app,
            workflow,
            agent,
            toolset,
            action_kind,
            action_name,
            model,
            dimensions,
            account,
            key,
        ];
        let sql = "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.execute(sql, values).map(drop)
    }

    pub(super) fn scan_history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<(), Error> {
        let columns: Vec<&str> =
            FIGURES.into_iter().chain(scan.fields.iter().map(column)).collect();
        let sql = format!("SELECT {} FROM history WHERE seq >= ? AND seq < ?", columns.join(", "));
        let dimensions_at = columns.iter().position(|column| *column == "dimensions");
        let mut statement = self.0.prepare(&sql).map_err(failed)?;
        let mut rows = statement
            .query([scan.range.start_ms, scan.range.end_ms].map(seq_at).map(signed))
            .map_err(failed)?;
        let mut show = |row: &rusqlite::Row<'_>| -> Result<(), crate::error::Cause> {
            let name = row.get_ref(1)?.as_bytes()?;
            let kind = KINDS.iter().find(|known| known.0.as_bytes() == name).map(|known| known.1);
            let Some(kind) = kind.filter(|&kind| (kind != Kind::Real) == scan.is_shadow) else {
                return Ok(());
            };
            let (spent, charged, estimate) = (int(row, 3)?, int(row, 4)?, maybe_int(row, 5)?);
            let figures = Figures {
                kind,
                spent,
                charged,
                estimate,
                tokens_input: maybe_int(row, 6)?,
                tokens_output: maybe_int(row, 7)?,
            };
            let text = |at: usize| row.get_ref(at).ok()?.as_str().ok();
            let dimensions: Option<BTreeMap<Text<'_>, Text<'_>>> =
                dimensions_at.and_then(text).map(serde_json::from_str).transpose()?;
            let value = |at: usize| match scan.fields.get(at)? {
                Field::Key(Key::Dimension(name)) => {
                    Some(dimensions.as_ref()?.get(&Text((**name).into()))?.0.clone())
                }
                _ => text(FIGURES.len() + at).map(Into::into),
            };
            visit(Line {
                at_ms: int(row, 0)? >> COUNT_BITS,
                unit: unit(row, 2)?,
                sums: figures.into(),
                value: &value,
            });
            Ok(())
        };
        while let Some(row) = rows.next().map_err(failed)? {
            show(row).map_err(failed)?;
        }
        Ok(())
    }

    #[cfg(feature = "cli")]
    pub(super) fn changes(&self, range: crate::ledger::Window) -> Result<Vec<Change>, Error> {
        let sql = "SELECT seq, kind, account, unit, amount, key FROM history WHERE seq >= ? AND seq < ? AND account IS NOT NULL";
        self.rows(sql, [range.start_ms, range.end_ms].map(seq_at).map(signed), |row| {
            let account = crate::ledger::AccountId { path: row.get(2)?, unit: unit(row, 3)? };
            Ok(Change {
                at_ms: int(row, 0)? >> COUNT_BITS,
                kind: row.get(1)?,
                account,
                amount: maybe_int(row, 4)?,
                key: row.get(5)?,
            })
        })
    }
}
