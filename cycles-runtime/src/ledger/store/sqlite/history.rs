//! The table `history`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rusqlite::params;
use serde::Deserialize;

use super::failed;
use super::tables::{COUNT_BITS, Tables, int, maybe_int, seq_at, signed, to_json, unit, unit_code};
use crate::error::Error;
use crate::ledger::history::{Charge, Entry, Figures, Kind};
use crate::ledger::key::Key;
use crate::ledger::read::{Field, HistoryScan, Line};
use crate::ledger::rules::Adjustment;
use crate::protocol::Level;

const KINDS: [(&str, Kind); 3] =
    [("charge", Kind::Real), ("shadow", Kind::Shadow), ("denied", Kind::ShadowDenied)];
const FIGURES: [&str; 8] =
    ["seq", "kind", "unit", "amount", "charged", "estimate", "tokens_input", "tokens_output"];

/// Borrowed from its JSON, unless it has an escape.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn column(field: &Field) -> &'static str {
    match field {
        Field::Key(Key::Level(level)) => level.name(),
        Field::Key(Key::ActionKind) => "action_kind",
        Field::Key(Key::ActionName) => "action_name",
        Field::Key(Key::Dimension(_)) => "dimensions",
        Field::Model => "model",
    }
}

/// A credit, a change of limit or a reset.
#[cfg(feature = "cli")]
pub(crate) struct Change {
    pub(crate) at_ms: u64,
    pub(crate) kind: String,
    pub(crate) account: crate::ledger::AccountId,
    pub(crate) amount: Option<u64>,
    pub(crate) key: Option<String>,
}

impl Tables<'_> {
    pub(super) fn add_history(&self, entry: &Entry, last: &mut Option<u64>) -> Result<(), Error> {
        let (Entry::Charge { at_ms, .. } | Entry::Change { at_ms, .. }) = entry;
        let seq =
            self.next_seq("SELECT max(seq) FROM history WHERE seq >= ? AND seq < ?", *at_ms, last)?;
        let (account, adjustment) = match entry {
            Entry::Charge { cause, charged, .. } => {
                return self.add_charge(seq, &cause.charge(*charged));
            }
            Entry::Change { account, adjustment, .. } => (account, adjustment),
        };
        let (kind, amount, key) = match adjustment {
            Adjustment::Credit { amount, key } => ("credit", Some(*amount), Some(key)),
            Adjustment::Limit(limit) => ("limit", *limit, None),
            Adjustment::Overwrite { spent, .. } => ("reset", Some(*spent), None),
        };
        let sql =
            "INSERT INTO history (seq, kind, unit, amount, account, key) VALUES (?, ?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (signed(seq), kind, unit_code(account.unit), amount.map(signed), &account.path, key),
        )
        .map(drop)
    }

    fn add_charge(&self, seq: u64, charge: &Charge<'_>) -> Result<(), Error> {
        let Charge { call, model, unit, figures } = *charge;
        let [tenant, workspace, app, workflow, agent, toolset] =
            Level::ALL.map(|it| call.value(&Key::Level(it)));
        let dimensions = &call.subject.dimensions;
        let values = params![
            signed(seq),
            KINDS.iter().find(|known| known.1 == figures.kind).map(|known| known.0),
            unit_code(unit),
            signed(figures.spent),
            signed(figures.charged),
            figures.estimate.map(signed),
            figures.tokens_input.map(signed),
            figures.tokens_output.map(signed),
            tenant,
            workspace,
            app,
            workflow,
            agent,
            toolset,
            call.action.kind,
            call.action.name,
            model,
            (!dimensions.is_empty()).then(|| to_json(dimensions)).transpose()?,
        ];
        let sql = "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)";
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
        let mut show = |row: &rusqlite::Row<'_>| -> Result<(), Box<dyn std::error::Error>> {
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
