//! The table `history`.

use rusqlite::params;

use super::tables::{Tables, signed, to_json, unit_code};
use crate::error::Error;
use crate::ledger::history::{Charge, Entry};
use crate::ledger::rules::Adjustment;
use crate::protocol::Level;

impl Tables<'_> {
    pub(super) fn add_history(&self, entry: &Entry, last: &mut Option<u64>) -> Result<(), Error> {
        let (Entry::Charge { at_ms, .. } | Entry::Change { at_ms, .. }) = entry;
        let seq =
            self.next_seq("SELECT max(seq) FROM history WHERE seq >= ? AND seq < ?", *at_ms, last)?;
        let (account, adjustment) = match entry {
            Entry::Charge { cause, charged, .. } => {
                return self.add_charge(seq, &cause.charge(), *charged);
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

    fn add_charge(&self, seq: u64, charge: &Charge<'_>, charged: u64) -> Result<(), Error> {
        let level = |level| charge.subject.level(level).map(str::to_ascii_lowercase);
        let [tenant, workspace, app, workflow, agent, toolset] = Level::ALL.map(level);
        let dimensions = &charge.subject.dimensions;
        let values = params![
            signed(seq),
            unit_code(charge.spent.unit),
            signed(charge.spent.amount),
            signed(charged),
            charge.estimate.map(signed),
            charge.tokens_input.map(signed),
            charge.tokens_output.map(signed),
            tenant,
            workspace,
            app,
            workflow,
            agent,
            toolset,
            charge.action.kind,
            charge.action.name,
            charge.model,
            (!dimensions.is_empty()).then(|| to_json(dimensions)).transpose()?,
        ];
        let sql = "INSERT INTO history VALUES (?, 'charge', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)";
        self.execute(sql, values).map(drop)
    }
}
