//! The store as SQLite tables: format 1 of the ledger's file.

use std::sync::Arc;

use rusqlite::{Connection, Params, Row, params};
use serde::de::DeserializeOwned;

use super::account::Account;
use super::store::{KEEP_FINISHED_MS, Memo, Reservation, Store, reserve_key};
use crate::error::{Error, ErrorKind};
use crate::protocol::{ReservationCreateRequest, Unit};

/// Settled reservations and memos are dropped once this many newer ones exist.
const KEEP: i64 = 100_000;

pub(super) const SCHEMA: &str = "
CREATE TABLE accounts (
    scope TEXT NOT NULL, unit TEXT NOT NULL,
    allocated INTEGER NOT NULL, overdraft_limit INTEGER NOT NULL,
    spent INTEGER NOT NULL, reserved INTEGER NOT NULL, debt INTEGER NOT NULL,
    over_limit INTEGER NOT NULL, touched_ms INTEGER NOT NULL,
    PRIMARY KEY (scope, unit)
) WITHOUT ROWID;
CREATE TABLE reservations (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL,
    deadline_ms INTEGER, finished_ms INTEGER, record TEXT NOT NULL, settled INTEGER NOT NULL
);
CREATE INDEX reservations_settled ON reservations (seq) WHERE settled;
CREATE INDEX reservations_by_key ON reservations (key);
CREATE INDEX reservations_by_deadline ON reservations (deadline_ms) WHERE deadline_ms IS NOT NULL;
CREATE INDEX reservations_by_finish ON reservations (finished_ms) WHERE finished_ms IS NOT NULL;
CREATE TABLE memos (
    seq INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE,
    keep_until_ms INTEGER NOT NULL, record TEXT NOT NULL
);
CREATE INDEX memos_by_end ON memos (keep_until_ms);
";

pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Storage, format!("the ledger could not be read or written: {cause}"))
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

fn account(row: &Row<'_>) -> rusqlite::Result<Account> {
    let number = |column: usize| {
        let value: i64 = row.get(column)?;
        u64::try_from(value).map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, value))
    };
    Ok(Account {
        limit: number(2)?,
        overdraft_limit: number(3)?,
        spent: number(4)?,
        reserved: number(5)?,
        debt: number(6)?,
        over_limit: row.get(7)?,
        touched_ms: number(8)?,
    })
}

pub(super) struct Tables<'a>(pub(super) &'a Connection);

impl Tables<'_> {
    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failed)
    }

    fn records<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<T>, Error> {
        let texts: Vec<String> = self.rows(sql, params, |row| row.get(0))?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(failed)).collect()
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        self.0.prepare_cached(sql).and_then(|mut s| s.execute(params)).map(drop).map_err(failed)
    }
}

/// Refuses what could not be read back, which would make every later sweep fail.
fn json(record: &impl serde::Serialize) -> Result<String, Error> {
    let text = serde_json::to_string(record).map_err(failed)?;
    match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(_) => Ok(text),
        Err(cause) => Err(failed(cause)),
    }
}

impl Store for Tables<'_> {
    fn account(&self, scope: &str, unit: Unit) -> Result<Option<Account>, Error> {
        let sql = "SELECT * FROM accounts WHERE scope = ? AND unit = ?";
        Ok(self.rows(sql, [scope, unit.as_str()], account)?.pop())
    }

    fn put_account(&mut self, scope: &str, unit: Unit, account: Account) -> Result<(), Error> {
        let Account { limit, overdraft_limit, spent, reserved, debt, over_limit, touched_ms } =
            account;
        let [limit, overdraft, spent, reserved, debt, touched] =
            [limit, overdraft_limit, spent, reserved, debt, touched_ms].map(signed);
        self.execute(
            "REPLACE INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (scope, unit.as_str(), limit, overdraft, spent, reserved, debt, over_limit, touched),
        )
    }

    fn accounts(&self) -> Result<Vec<(String, Unit, Account)>, Error> {
        self.rows("SELECT * FROM accounts", [], |row| {
            let name: String = row.get(1)?;
            let unit = Unit::KNOWN.into_iter().find(|unit| unit.as_str() == name);
            Ok((row.get(0)?, unit.unwrap_or(Unit::Unknown), account(row)?))
        })
    }

    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        Ok(self.records("SELECT record FROM reservations WHERE id = ?", [id])?.pop())
    }

    fn reservation_by_key(
        &self,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Option<Reservation>, Error> {
        let sql = "SELECT record FROM reservations WHERE key = ? ORDER BY seq";
        Ok(self.records(sql, [reserve_key(request)])?.pop())
    }

    fn put_reservation(&mut self, reservation: Reservation) -> Result<(), Error> {
        self.execute(
            "INSERT INTO reservations (id, key, deadline_ms, finished_ms, record, settled)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (id)
             DO UPDATE SET deadline_ms = ?3, finished_ms = ?4, record = ?5, settled = ?6",
            params![
                reservation.id,
                reserve_key(&reservation.created.request),
                reservation.deadline_ms().map(signed),
                reservation.finished_ms().map(signed),
                json(&reservation)?,
                reservation.is_settled(),
            ],
        )
    }

    fn reservations(&self) -> Result<Vec<Reservation>, Error> {
        self.records("SELECT record FROM reservations", [])
    }

    fn overdue(&self, now_ms: u64) -> Result<Vec<Reservation>, Error> {
        self.records("SELECT record FROM reservations WHERE deadline_ms < ?", [signed(now_ms)])
    }

    fn memo(&self, key: &str, now_ms: u64) -> Result<Option<Memo>, Error> {
        let sql = "SELECT record FROM memos WHERE key = ? AND keep_until_ms >= ?";
        Ok(self.records(sql, (key, signed(now_ms)))?.pop())
    }

    fn put_memo(&mut self, key: String, memo: Memo, keep_until_ms: u64) -> Result<(), Error> {
        let sql = "REPLACE INTO memos (key, keep_until_ms, record) VALUES (?, ?, ?)";
        self.execute(sql, (key, signed(keep_until_ms), json(&memo)?))
    }

    fn prune(&mut self, now_ms: u64) -> Result<(), Error> {
        let too_old = signed(now_ms.saturating_sub(KEEP_FINISHED_MS));
        self.execute("DELETE FROM reservations WHERE finished_ms < ?", [too_old])?;
        self.execute("DELETE FROM memos WHERE keep_until_ms < ?", [signed(now_ms)])?;
        // One that has only just finished stays a little, in case its settlement is being retried.
        self.execute(
            "DELETE FROM reservations INDEXED BY reservations_settled
             WHERE settled AND seq <= (SELECT max(seq) FROM reservations) - ? AND finished_ms < ?",
            [KEEP, signed(now_ms.saturating_sub(1_000))],
        )?;
        self.execute("DELETE FROM memos WHERE seq <= (SELECT max(seq) FROM memos) - ?", [KEEP])
    }
}
