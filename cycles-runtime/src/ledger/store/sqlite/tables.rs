//! The tables of file format 3, and how each kind of row is read and written.

use std::collections::BTreeMap;

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, params};
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::ledger::rows::{Account, AccountId, Memo, Reservation, Times};
use crate::ledger::store::columns::{
    droppable_ms, failed, signed, status_code, to_json, unit_code, unit_of,
};
use crate::protocol::{ReservationCreateRequest, Unit, limits};

/// A `seq` is a time in milliseconds followed by a counter of this many bits, so rows are ordered
/// by time without an index.
pub(super) const COUNT_BITS: u32 = 16;

/// No table reuses the name of a format 1 table that remains for a while after an upgrade.
pub(super) const SCHEMA: &str = "
CREATE TABLE ledger (
    seen_ms INTEGER NOT NULL, horizon_ms INTEGER NOT NULL, forgotten_ms INTEGER NOT NULL,
    history_from_ms INTEGER NOT NULL, format_1_until_ms INTEGER,
    pruned_seq INTEGER NOT NULL, holds_ahead INTEGER NOT NULL, questions INTEGER NOT NULL,
    plan_hash INTEGER, plan TEXT, forgotten_position INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE balances (
    path TEXT NOT NULL, unit INTEGER NOT NULL, droppable_ms INTEGER, record TEXT NOT NULL,
    PRIMARY KEY (path, unit)
) WITHOUT ROWID;
CREATE INDEX balances_by_end ON balances (droppable_ms) WHERE droppable_ms IS NOT NULL;
CREATE TABLE segments (
    segment TEXT NOT NULL, path TEXT NOT NULL, unit INTEGER NOT NULL,
    PRIMARY KEY (segment, path, unit)
) WITHOUT ROWID;
CREATE TABLE holds (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, tenant TEXT,
    scope_path TEXT NOT NULL, amount INTEGER NOT NULL, created_ms INTEGER NOT NULL,
    status INTEGER NOT NULL, expires_ms INTEGER NOT NULL, deadline_ms INTEGER, finished_ms INTEGER,
    record TEXT NOT NULL
);
CREATE INDEX holds_by_key ON holds (key);
CREATE INDEX holds_by_deadline ON holds (deadline_ms) WHERE deadline_ms IS NOT NULL;
CREATE TABLE answers (
    key TEXT NOT NULL UNIQUE, guards_money INTEGER NOT NULL, keep_until_ms INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX answers_by_end ON answers (guards_money, keep_until_ms);
CREATE TABLE history (
    seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, unit INTEGER NOT NULL,
    amount INTEGER, charged INTEGER, estimate INTEGER, tokens_input INTEGER, tokens_output INTEGER,
    tenant TEXT, workspace TEXT, app TEXT, workflow TEXT, agent TEXT, toolset TEXT,
    action_kind TEXT, action_name TEXT, model TEXT, dimensions TEXT, account TEXT, key TEXT,
    tokens_cache_read INTEGER, tokens_cache_write INTEGER, estimated INTEGER, refunded INTEGER,
    provider TEXT, id TEXT, detail TEXT, position INTEGER
);
";

/// A `position` numbers the feed's entries in the order they are written, whatever the clock does.
pub(super) const HISTORY_INDEXES: &str = "
CREATE UNIQUE INDEX history_by_position ON history (position) WHERE position IS NOT NULL;
CREATE INDEX history_by_id ON history (id) WHERE id IS NOT NULL;
";

pub(super) fn int(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    let number: i64 = row.get(column)?;
    number.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, number))
}

pub(super) fn maybe_int(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<u64>> {
    row.get::<_, Option<i64>>(column)?.map(|_| int(row, column)).transpose()
}

pub(super) fn unit(row: &Row<'_>, column: usize) -> rusqlite::Result<Unit> {
    row.get(column).map(unit_of)
}

pub(super) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|cause| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
    })
}

/// Reads `path, unit, record`.
pub(super) fn balance_row(row: &Row<'_>) -> rusqlite::Result<(AccountId, Account)> {
    Ok((AccountId { path: row.get(0)?, unit: unit(row, 1)? }, json(row, 2)?))
}

/// Reads `seq, record`.
pub(super) fn hold_row(row: &Row<'_>) -> rusqlite::Result<Reservation> {
    Ok(Reservation { seq: Some(int(row, 0)?), ..json(row, 1)? })
}

/// Returns the first `seq` for a time.
pub(super) fn seq_at(ms: u64) -> u64 {
    ms.min(limits::AMOUNT >> (COUNT_BITS + 1)) << COUNT_BITS
}

/// The one row of the table `ledger`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) times: Times,
    pub(super) history_from_ms: u64,
    /// Until when the tables of format 1 are kept, if they still are.
    pub(super) format_1_until_ms: Option<u64>,
    /// Settled holds up to `pruned_seq` were pruned by count, and `holds_ahead` holds come after
    /// it.
    pub(super) pruned_seq: u64,
    pub(super) holds_ahead: u64,
    /// How many rows of `answers` are for dry runs and decisions.
    pub(super) questions: u64,
    pub(super) plan_hash: Option<u64>,
    /// The feed still has every entry after this position.
    pub(super) forgotten_position: u64,
}

pub(super) struct Tables<'a>(pub(super) &'a Connection);

impl Tables<'_> {
    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failed)
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    /// Returns the number of changed rows.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize, Error> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map_err(failed)
    }

    pub(super) fn create(&self, schema: &str, now_ms: u64) -> Result<(), Error> {
        self.0.execute_batch(&[schema, HISTORY_INDEXES].concat()).map_err(failed)?;
        self.execute(
            "INSERT INTO ledger VALUES (0, 0, 0, ?, NULL, 0, 0, 0, NULL, NULL, 0)",
            [signed(now_ms)],
        )
        .map(drop)
    }

    pub(super) fn header(&self) -> Result<Header, Error> {
        let sql = "SELECT seen_ms, horizon_ms, forgotten_ms, history_from_ms, format_1_until_ms,
                   pruned_seq, holds_ahead, questions, plan_hash, forgotten_position FROM ledger";
        let header = self.row(sql, [], |row| {
            Ok(Header {
                times: Times {
                    seen_ms: int(row, 0)?,
                    horizon_ms: int(row, 1)?,
                    forgotten_ms: int(row, 2)?,
                },
                history_from_ms: int(row, 3)?,
                format_1_until_ms: maybe_int(row, 4)?,
                pruned_seq: int(row, 5)?,
                holds_ahead: int(row, 6)?,
                questions: int(row, 7)?,
                plan_hash: maybe_int(row, 8)?,
                forgotten_position: int(row, 9)?,
            })
        });
        header?.ok_or_else(|| failed("its table `ledger` is empty"))
    }

    pub(super) fn put_header(&self, header: &Header) -> Result<(), Error> {
        let Times { seen_ms, horizon_ms, forgotten_ms } = header.times;
        let sql =
            "UPDATE ledger SET seen_ms = ?, horizon_ms = ?, forgotten_ms = ?, history_from_ms = ?,
                   pruned_seq = ?, holds_ahead = ?, questions = ?, forgotten_position = ?,
                   format_1_until_ms = ?, plan_hash = ?";
        let Header { history_from_ms, pruned_seq, holds_ahead, questions, .. } = *header;
        let numbers = [
            seen_ms,
            horizon_ms,
            forgotten_ms,
            history_from_ms,
            pruned_seq,
            holds_ahead,
            questions,
            header.forgotten_position,
        ];
        let values =
            numbers.map(Some).into_iter().chain([header.format_1_until_ms, header.plan_hash]);
        self.execute(sql, rusqlite::params_from_iter(values.map(|value| value.map(signed))))
            .map(drop)
    }

    pub(super) fn plan(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self
            .row("SELECT plan FROM ledger WHERE plan IS NOT NULL", [], |row| json(row, 0))?
            .unwrap_or_default())
    }

    pub(super) fn balance(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        let sql = "SELECT record FROM balances WHERE path = ? AND unit = ?";
        self.row(sql, (&id.path, unit_code(id.unit)), |row| json(row, 0))
    }

    pub(super) fn put_balance(
        &self,
        id: &AccountId,
        account: &Account,
        is_new: bool,
    ) -> Result<(), Error> {
        let values = (&id.path, unit_code(id.unit), droppable_ms(account), to_json(account)?);
        if !is_new {
            let sql =
                "UPDATE balances SET droppable_ms = ?3, record = ?4 WHERE path = ?1 AND unit = ?2";
            return self.execute(sql, values).map(drop);
        }
        self.execute("INSERT INTO balances VALUES (?, ?, ?, ?)", values)?;
        id.segments().try_for_each(|segment| {
            self.execute(
                "REPLACE INTO segments VALUES (?, ?, ?)",
                (segment, &id.path, unit_code(id.unit)),
            )
            .map(drop)
        })
    }

    pub(super) fn delete_balance(&self, id: &AccountId) -> Result<(), Error> {
        let unit = unit_code(id.unit);
        self.execute("DELETE FROM balances WHERE path = ? AND unit = ?", (&id.path, unit))?;
        for segment in id.segments() {
            let sql = "DELETE FROM segments WHERE segment = ? AND path = ? AND unit = ?";
            self.execute(sql, (segment, &id.path, unit))?;
        }
        Ok(())
    }

    pub(super) fn hold(&self, id: &str) -> Result<Option<Reservation>, Error> {
        self.row("SELECT seq, record FROM holds WHERE id = ?", [id], hold_row)
    }

    /// Returns the latest reservation made with the tenant and idempotency key of `request`.
    pub(super) fn hold_by_key(
        &self,
        request: &ReservationCreateRequest,
    ) -> Result<Option<Reservation>, Error> {
        let sql =
            "SELECT seq, record FROM holds WHERE key = ? AND tenant IS ? ORDER BY seq DESC LIMIT 1";
        self.row(sql, (&request.idempotency_key, &request.subject.tenant), hold_row)
    }

    pub(super) fn holds_overdue(
        &self,
        now_ms: u64,
        most: usize,
    ) -> Result<Vec<Reservation>, Error> {
        let sql = "SELECT seq, record FROM holds WHERE deadline_ms < ? LIMIT ?";
        self.rows(sql, [now_ms, most as u64].map(signed), hold_row)
    }

    /// Returns the next free `seq` at `ms`. `last` is the previous one that this transaction
    /// assigned.
    pub(super) fn next_seq(
        &self,
        sql: &str,
        ms: u64,
        last: &mut Option<u64>,
    ) -> Result<u64, Error> {
        let mut first = seq_at(ms);
        loop {
            let end = first + (1 << COUNT_BITS);
            let taken = match last.filter(|last| (first..end).contains(last)) {
                None => self.row(sql, [first, end].map(signed), |row| maybe_int(row, 0))?.flatten(),
                known => known,
            };
            match taken.map_or(first, |taken| taken + 1) {
                full if full == end => first = end,
                free => return Ok(*last.insert(free)),
            }
        }
    }

    /// Inserts a hold, and returns its `seq`.
    pub(super) fn add_hold(
        &self,
        reservation: &Reservation,
        last: &mut Option<u64>,
    ) -> Result<u64, Error> {
        let seq = self.next_seq(
            "SELECT max(seq) FROM holds WHERE seq >= ? AND seq < ?",
            reservation.created_ms,
            last,
        )?;
        let request = &reservation.request;
        let values = params![
            signed(seq),
            reservation.id,
            request.idempotency_key,
            request.subject.tenant,
            reservation.scope_path,
            signed(request.estimate.amount),
            signed(reservation.created_ms),
            status_code(reservation),
            signed(reservation.expires_ms),
            reservation.deadline_ms().map(signed),
            reservation.finished_ms().map(signed),
            to_json(reservation)?,
        ];
        self.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            .map(|_| seq)
    }

    pub(super) fn update_hold(&self, seq: u64, reservation: &Reservation) -> Result<(), Error> {
        let sql = "UPDATE holds SET status = ?, expires_ms = ?, deadline_ms = ?, finished_ms = ?, record = ? WHERE seq = ?";
        let [deadline, finished] =
            [reservation.deadline_ms(), reservation.finished_ms()].map(|ms| ms.map(signed));
        let (status, expires) = (status_code(reservation), signed(reservation.expires_ms));
        self.execute(sql, (status, expires, deadline, finished, to_json(reservation)?, signed(seq)))
            .map(drop)
    }

    /// Writes the columns that only an erasure changes.
    pub(super) fn relabel_hold(&self, reservation: &Reservation) -> Result<(), Error> {
        let Reservation { id, request, scope_path, .. } = reservation;
        let sql = "UPDATE holds SET key = ?, tenant = ?, scope_path = ? WHERE id = ?";
        self.execute(sql, (&request.idempotency_key, &request.subject.tenant, scope_path, id))
            .map(drop)
    }

    pub(super) fn memo_by_key(&self, key: &str) -> Result<Option<Memo>, Error> {
        self.row("SELECT keep_until_ms, record FROM answers WHERE key = ?", [key], |row| {
            Ok(Memo { keep_until_ms: int(row, 0)?, remembered: json(row, 1)? })
        })
    }

    pub(super) fn put_memo(&self, key: &str, memo: &Memo) -> Result<(), Error> {
        let values =
            (key, memo.guards_money(), signed(memo.keep_until_ms), to_json(&memo.remembered)?);
        self.execute("REPLACE INTO answers VALUES (?, ?, ?, ?)", values).map(drop)
    }
}
