//! Read-only access to the file.

use foldhash::HashMap;

use super::tables::{COUNT_BITS, Tables, balance_row, int, json, maybe_int};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::history::Entry;
use crate::ledger::key_value::KeyValue;
use crate::ledger::read::{HistoryScan, Line, Scan, Summary, View};
use crate::ledger::rows::{Account, AccountId, Memo, Reservation};
use crate::ledger::rules::Traces;
use crate::ledger::store::columns::{add_held, signed, status_of, unit_code};
use crate::protocol::Unit;

impl View for Tables<'_> {
    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        self.hold(id)
    }

    fn reservations(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Summary<'_>),
    ) -> Result<(), Error> {
        let (beyond, order, start) =
            if scan.newest_first { ("<", "DESC", u64::MAX) } else { (">", "ASC", 0) };
        let key = if scan.key.is_some() { "key = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT created_ms, seq, id, key, scope_path, status, amount, expires_ms, deadline_ms, finished_ms
             FROM holds WHERE {key} AND seq {beyond} ?2 ORDER BY seq {order} LIMIT ?3"
        );
        let values =
            (scan.key, signed(scan.after.map_or(start, |after| after.1)), signed(scan.most as u64));
        let rows = self.rows(&sql, values, |row| {
            visit(Summary {
                position: (int(row, 0)?, int(row, 1)?),
                id: row.get_ref(2)?.as_str()?,
                key: row.get_ref(3)?.as_str()?,
                scope_path: row.get_ref(4)?.as_str()?,
                status: status_of(row.get(5)?),
                amount: int(row, 6)?,
                expires_ms: int(row, 7)?,
                deadline_ms: maybe_int(row, 8)?,
                finished_ms: maybe_int(row, 9)?,
            });
            Ok(())
        });
        rows.map(drop)
    }

    fn account(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        self.balance(id)
    }

    fn accounts(
        &self,
        segment: Option<&str>,
        after: Option<&AccountId>,
        most: usize,
    ) -> Result<Vec<(AccountId, Account)>, Error> {
        let sql = match segment {
            Some(_) => {
                "SELECT s.path, s.unit, record FROM segments s CROSS JOIN balances USING (path, unit)
                 WHERE segment = ? AND (s.path, s.unit) > (?, ?) ORDER BY s.path, s.unit LIMIT ?"
            }
            None => {
                "SELECT path, unit, record FROM balances
                 WHERE ? IS NULL AND (path, unit) > (?, ?) ORDER BY path, unit LIMIT ?"
            }
        };
        let (path, unit) = after.map_or(("", Unit::Unknown), |after| (&after.path, after.unit));
        self.rows(sql, (segment, path, unit_code(unit), signed(most as u64)), balance_row)
    }

    fn history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<u64, Error> {
        self.scan_history(scan, visit)?;
        let first =
            self.row("SELECT min(seq) FROM history", [], |row| maybe_int(row, 0))?.flatten();
        Ok(self.header()?.history_from_ms.min(first.map_or(u64::MAX, |seq| seq >> COUNT_BITS)))
    }

    fn overdue(&self, now_ms: u64) -> Result<HashMap<AccountId, u64>, Error> {
        let mut held = HashMap::default();
        self.rows("SELECT record FROM holds WHERE deadline_ms < ?", [signed(now_ms)], |row| {
            json(row, 0).map(|reservation| add_held(&mut held, &reservation))
        })?;
        Ok(held)
    }

    fn memo(&self, key: &str) -> Result<Option<Memo>, Error> {
        self.memo_by_key(key)
    }

    fn entry(&self, id: &str) -> Result<Option<Entry>, Error> {
        self.entry_by_id(id)
    }

    fn feed(&self, position: u64, most: usize) -> Result<Vec<Entry>, Error> {
        // The last condition is for a file of format 2, where every row seems to have a position.
        let which = "position >= ? AND kind NOT IN ('shadow', 'denied') ORDER BY position LIMIT ?";
        self.entries(which, [position, most as u64].map(signed))
    }

    fn forgotten_position(&self) -> Result<u64, Error> {
        Ok(self.header()?.forgotten_position)
    }

    #[cfg(feature = "cli")]
    fn changes(&self, range: crate::ledger::Window) -> Result<Vec<Entry>, Error> {
        let range = [range.start_ms, range.end_ms].map(super::tables::seq_at).map(signed);
        self.entries("seq >= ? AND seq < ? AND account IS NOT NULL ORDER BY seq", range)
    }

    fn traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        self.find_traces(target)
    }

    fn active_holds(&self, target: &KeyValue) -> Result<Vec<ReservationId>, Error> {
        self.holds_with(target, "deadline_ms IS NOT NULL")
    }
}
