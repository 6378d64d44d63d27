//! The database as a reader sees it: one snapshot, which holds up no writer.

use std::cell::Cell;
use std::time::Duration;

use foldhash::HashMap;

use super::Shared;
use super::connection::{Connection, Row};
use super::failure::DatabaseFailure;
use super::history::{self, IN_FEED};
use super::schema::format_of;
use super::sql::{self, NOW_MS, account_key, literal, restored, storable};
use super::transaction::hold;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::SchemaName;
use crate::ledger::history::{Entry, Sums};
use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;
use crate::ledger::period::{QUARTER_HOUR_MS, Window};
use crate::ledger::read::{Field, HistoryScan, Line, Scan, Summary, View};
use crate::ledger::rows::{Account, AccountId, Format, Memo, Reservation};
use crate::ledger::rules::{Traces, needs_upgrade};
use crate::ledger::store::columns::{add_held, signed, unit_of};
use crate::ledger::store::history::column;

/// A report may have months of charges to add up.
const SCAN_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct ReadTransaction<'a> {
    connection: &'a Connection,
    pub(super) schema: &'a SchemaName,
    pub(super) format: Format,
    pub(super) now_ms: u64,
    /// What made the connection unfit for further use.
    failure: Cell<Option<DatabaseFailure>>,
}

/// Reads `path, unit, record`.
pub(super) fn account(row: &Row) -> Result<(AccountId, Account), Error> {
    let id =
        AccountId { path: row.text(0).unwrap_or_default().into(), unit: unit_of(row.number(1)?) };
    Ok((id, row.json(2)?))
}

fn within(Window { start_ms, end_ms }: Window) -> String {
    format!("at_ms >= {} AND at_ms < {}", signed(start_ms), signed(end_ms))
}

impl<'a> ReadTransaction<'a> {
    pub(super) fn begin(
        shared: &'a Shared,
        connection: &'a Connection,
    ) -> Result<Self, DatabaseFailure> {
        let schema = &shared.address.schema;
        let begun = connection.row(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '1min';
             SELECT coalesce({}, {NOW_MS}), version FROM {schema}.cycles_format",
            sql::number(shared.given_time())
        ))?;
        let format = format_of(begun.number(1)?)?;
        Ok(Self { connection, schema, format, now_ms: begun.number(0)?, failure: Cell::new(None) })
    }

    pub(super) fn end(self) -> Result<(), DatabaseFailure> {
        self.failure.take().map_or_else(|| self.connection.run("COMMIT").map(drop), Err)
    }

    fn noting<T>(&self, outcome: Result<T, DatabaseFailure>) -> Result<T, Error> {
        outcome.map_err(|failure| {
            let error = failure.error.clone();
            self.failure.set(Some(failure));
            error
        })
    }

    fn rows(&self, sql: &str) -> Result<Vec<Row>, Error> {
        self.noting(self.connection.run(sql))
    }

    /// Like `rows`, for a query that may read a whole table.
    pub(super) fn scan(&self, sql: &str) -> Result<Vec<Row>, Error> {
        self.noting(self.connection.run_within(SCAN_TIMEOUT, sql))
    }

    /// `which` is the SQL that follows `WHERE`.
    fn entries(&self, which: &str) -> Result<Vec<Entry>, Error> {
        self.scan(&history::select(self.schema, self.format, which))?
            .iter()
            .map(history::entry)
            .collect()
    }

    pub(super) fn require_current(&self, feature: &str) -> Result<(), Error> {
        if self.format == Format::Current { Ok(()) } else { Err(needs_upgrade(feature)) }
    }
}

impl View for ReadTransaction<'_> {
    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        let sql = format!(
            "SELECT seq, record FROM {}.holds WHERE id = {}",
            self.schema,
            literal(&sql::key(id))
        );
        self.rows(&sql)?.first().map(|row| hold(row, 0)).transpose()
    }

    fn reservations(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Summary<'_>),
    ) -> Result<(), Error> {
        let (beyond, order) = if scan.newest_first { ("<", "DESC") } else { (">", "ASC") };
        let key = scan.key.map(|key| format!("AND key = {}", literal(&sql::key(key))));
        let after = scan.after.map(|(ms, seq)| {
            format!("AND (created_ms, seq) {beyond} ({}, {})", signed(ms), signed(seq))
        });
        let sql = format!(
            "SELECT seq, record FROM {}.holds WHERE true {} {} ORDER BY created_ms {order}, seq {order} LIMIT {}",
            self.schema,
            key.unwrap_or_default(),
            after.unwrap_or_default(),
            scan.most
        );
        self.rows(&sql)?.iter().try_for_each(|row| hold(row, 0).map(|hold| visit(hold.summary())))
    }

    fn account(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        let sql = format!(
            "SELECT record FROM {}.accounts WHERE id = {}",
            self.schema,
            literal(&account_key(id))
        );
        self.rows(&sql)?.first().map(|row| row.json(0)).transpose()
    }

    fn accounts(
        &self,
        segment: Option<&str>,
        after: Option<&AccountId>,
        most: usize,
    ) -> Result<Vec<(AccountId, Account)>, Error> {
        let (schema, after) = (self.schema, literal(&after.map(account_key).unwrap_or_default()));
        let which = match segment.map(|segment| literal(&sql::key(segment))) {
            Some(segment) => format!(
                "id = ANY (ARRAY(SELECT account FROM {schema}.segments
                 WHERE segment = {segment} AND account > {after} ORDER BY account LIMIT {most}))"
            ),
            None => format!("id > {after}"),
        };
        let sql = format!(
            "SELECT path, unit, record FROM {schema}.accounts WHERE {which} ORDER BY id LIMIT {most}"
        );
        self.rows(&sql)?.iter().map(account).collect()
    }

    fn overdue(&self, now_ms: u64) -> Result<HashMap<AccountId, u64>, Error> {
        let mut held = HashMap::default();
        for row in self.rows(&format!(
            "SELECT record FROM {}.holds WHERE deadline_ms < {}",
            self.schema,
            signed(now_ms)
        ))? {
            add_held(&mut held, &row.json(0)?);
        }
        Ok(held)
    }

    /// The database adds the charges up, so that only sums cross the network.
    fn history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<u64, Error> {
        let read = |name| history::read_column(name, self.format);
        let sums = [
            "count(*)",
            "sum(amount)",
            "sum(charged)",
            "sum(tokens_input)",
            "sum(tokens_output)",
            &format!("sum({})", read("tokens_cache_read")),
            &format!("sum({})", read("tokens_cache_write")),
            "sum(estimate)",
            "sum(amount) FILTER (WHERE estimate IS NOT NULL)",
            "count(*) FILTER (WHERE amount > estimate)",
            "count(*) FILTER (WHERE kind = 'denied')",
        ]
        .map(|sum| format!("least(coalesce({sum}, 0), {})", u64::MAX));
        let field = |field: &Field| match field {
            Field::Key(Key::Dimension(name)) => {
                format!("dimensions ->> {}", literal(&storable(name)))
            }
            _ => read(column(field)),
        };
        let mut groups = Vec::from(["unit", "estimated", "refunded"].map(read));
        let (first_group, first_field) = (sums.len() + 1, sums.len() + 1 + groups.len());
        groups.extend(scan.fields.iter().map(field));
        // Every period, in every zone, starts on a quarter hour.
        groups.extend(scan.is_by_time.then(|| format!("at_ms / {QUARTER_HOUR_MS}")));
        let (schema, groups, range) = (self.schema, groups.join(", "), within(scan.range));
        let kinds = if scan.is_shadow { "'shadow', 'denied'" } else { "'charge'" };
        let sql = format!(
            "SELECT {}, min(at_ms), {groups} FROM {schema}.history WHERE {range} AND kind IN ({kinds}) GROUP BY {groups}",
            sums.join(", ")
        );
        for row in self.scan(&sql)? {
            let mut sums = Sums {
                calls: row.number(0)?,
                spent: row.number(1)?,
                charged: row.number(2)?,
                tokens_input: row.number(3)?,
                tokens_output: row.number(4)?,
                tokens_cache_read: row.number(5)?,
                tokens_cache_write: row.number(6)?,
                estimated: row.number(7)?,
                spent_with_estimate: row.number(8)?,
                over_estimate: row.number(9)?,
                denied: row.number(10)?,
                ..Sums::default()
            };
            if row.text(first_group + 1).is_some() {
                sums = sums.as_unmeasured();
            }
            if row.text(first_group + 2).is_some() {
                sums = sums.as_refunded();
            }
            visit(Line {
                at_ms: row.number(first_group - 1)?,
                unit: unit_of(row.number(first_group)?),
                sums,
                value: &|at| row.text(first_field + at).map(restored),
            });
        }
        let from = format!(
            "SELECT least(history_from_ms, (SELECT min(at_ms) FROM {schema}.history)) FROM {schema}.ledger"
        );
        self.noting(self.connection.row(&from))?.number(0)
    }

    fn memo(&self, key: &str) -> Result<Option<Memo>, Error> {
        let key = literal(&sql::key(key));
        let rows = self.rows(&format!(
            "SELECT keep_until_ms, record FROM {}.answers WHERE key = {key}",
            self.schema
        ))?;
        let memo = |row: &Row| Ok(Memo { keep_until_ms: row.number(0)?, remembered: row.json(1)? });
        rows.first().map(memo).transpose()
    }

    fn entry(&self, id: &str) -> Result<Option<Entry>, Error> {
        self.require_current("a refund")?;
        let found = self.entries(&history::with_ids(&[id.into()]))?;
        Ok(found.into_iter().find(|entry| *entry.id == *id))
    }

    fn feed(&self, position: u64, most: usize) -> Result<Vec<Entry>, Error> {
        self.entries(&format!(
            "seq >= {} AND {IN_FEED} ORDER BY seq LIMIT {most}",
            signed(position)
        ))
    }

    fn forgotten_position(&self) -> Result<u64, Error> {
        let sql = format!("SELECT forgotten_position FROM {}.ledger", self.schema);
        self.noting(self.connection.row(&sql))?.number(0)
    }

    #[cfg(feature = "cli")]
    fn changes(&self, range: Window) -> Result<Vec<Entry>, Error> {
        self.entries(&format!("{} AND account IS NOT NULL ORDER BY at_ms, seq", within(range)))
    }

    fn traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        self.find_traces(target)
    }

    fn active_holds(&self, target: &KeyValue) -> Result<Vec<ReservationId>, Error> {
        self.holds_with(target, "deadline_ms IS NOT NULL")
    }
}
