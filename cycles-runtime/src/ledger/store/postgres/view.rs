//! Read-only access to the database, through one snapshot that blocks no writer.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Shared;
use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::{self, IN_FEED};
use super::row::Row;
use super::schema::format_of;
use super::sql::{self, NOW_MS, Query, account_key, query, restored, script, storable};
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

/// Its methods block the reader's thread.
pub(super) struct ReadTransaction<'a> {
    shared: &'a Shared,
    connection: Arc<Connection>,
    pub(super) schema: &'a SchemaName,
    pub(super) format: Format,
    pub(super) now_ms: u64,
    /// The failure, if any, that made the connection unusable.
    failure: Cell<Option<DatabaseFailure>>,
}

/// Reads `path, unit::bigint, record`.
pub(super) fn account(row: &Row) -> Result<(AccountId, Account), Error> {
    let id =
        AccountId { path: row.text(0).unwrap_or_default().into(), unit: unit_of(row.number(1)?) };
    Ok((id, row.json(2)?))
}

fn within(Window { start_ms, end_ms }: Window) -> String {
    format!("at_ms >= {} AND at_ms < {}", signed(start_ms), signed(end_ms))
}

impl<'a> ReadTransaction<'a> {
    /// Returns `None` if there is no ledger yet.
    pub(super) fn begin(shared: &'a Shared) -> Result<Option<Self>, DatabaseFailure> {
        let schema = &shared.address.schema;
        let begin = |connection: Arc<Connection>| async move {
            if shared.known_format(&connection, shared.max_lock_wait()).await?.is_none() {
                return Ok(None);
            }
            let begin = script(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '1min'",
            );
            let header = query(format!(
                "SELECT coalesce($1, {NOW_MS}), (SELECT version::bigint FROM {schema}.cycles_format)"
            ));
            Ok(connection
                .pipeline(&[begin, header.number(shared.given_time()).into()])
                .await?
                .pop())
        };
        let (connection, header) = shared.executor.block_on(shared.pool.check_out(begin))?;
        let Some(header) = header else {
            shared.pool.keep(connection);
            return Ok(None);
        };
        let (now_ms, format) = (header.number(0)?, format_of(header.number(1)?)?);
        Ok(Some(Self { shared, connection, schema, format, now_ms, failure: Cell::new(None) }))
    }

    pub(super) fn end(self) -> Result<(), DatabaseFailure> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.shared.executor.block_on(self.connection.run(script("COMMIT")))?;
        self.shared.pool.keep(self.connection);
        Ok(())
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, DatabaseFailure>>) -> Result<T, Error> {
        self.shared.executor.block_on(work).map_err(|failure| {
            let error = failure.error.clone();
            self.failure.set(Some(failure));
            error
        })
    }

    fn rows(&self, query: Query) -> Result<Vec<Row>, Error> {
        self.wait(self.connection.run(query))
    }

    /// Like `rows`, for a query that may read a whole table.
    pub(super) fn scan(&self, query: Query) -> Result<Vec<Row>, Error> {
        self.wait(self.connection.run_within(SCAN_TIMEOUT, query))
    }

    /// `which` is the SQL that follows `WHERE`.
    fn entries(&self, which: &str) -> Result<Vec<Entry>, Error> {
        let rows = self.scan(history::select(self.schema, self.format, which))?;
        rows.iter().map(history::entry).collect()
    }

    pub(super) fn require_current(&self, feature: &str) -> Result<(), Error> {
        if self.format == Format::Current { Ok(()) } else { Err(needs_upgrade(feature)) }
    }
}

impl View for ReadTransaction<'_> {
    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        let select = query(format!("SELECT seq, record FROM {}.holds WHERE id = $1", self.schema));
        self.rows(select.text(sql::key(id)))?.first().map(|row| hold(row, 0)).transpose()
    }

    fn reservations(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Summary<'_>),
    ) -> Result<(), Error> {
        let (beyond, order) = if scan.newest_first { ("<", "DESC") } else { (">", "ASC") };
        let has_key = if scan.key.is_some() { "key = $1" } else { "true" };
        let after = scan.after.map(|(ms, seq)| {
            format!("AND (created_ms, seq) {beyond} ({}, {})", signed(ms), signed(seq))
        });
        let select = query(format!(
            "SELECT seq, record FROM {}.holds WHERE {has_key} {} ORDER BY created_ms {order}, seq {order} LIMIT {}",
            self.schema,
            after.unwrap_or_default(),
            scan.most
        ));
        let rows = self.rows(select.text(sql::key(scan.key.unwrap_or_default())))?;
        rows.iter().try_for_each(|row| hold(row, 0).map(|hold| visit(hold.summary())))
    }

    fn account(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        let select = query(format!("SELECT record FROM {}.accounts WHERE id = $1", self.schema));
        self.rows(select.text(account_key(id)))?.first().map(|row| row.json(0)).transpose()
    }

    fn accounts(
        &self,
        segment: Option<&str>,
        after: Option<&AccountId>,
        most: usize,
    ) -> Result<Vec<(AccountId, Account)>, Error> {
        let schema = self.schema;
        let which = match segment {
            Some(_) => format!(
                "id = ANY (ARRAY(SELECT account FROM {schema}.segments
                 WHERE segment = $1 AND account > $2 ORDER BY account LIMIT {most}))"
            ),
            None => "id > $2".to_owned(),
        };
        let select = query(format!(
            "SELECT path, unit::bigint, record FROM {schema}.accounts WHERE {which} ORDER BY id LIMIT {most}"
        ))
        .text(sql::key(segment.unwrap_or_default()))
        .text(after.map(account_key).unwrap_or_default());
        self.rows(select)?.iter().map(account).collect()
    }

    fn overdue(&self, now_ms: u64) -> Result<HashMap<AccountId, u64>, Error> {
        let select =
            query(format!("SELECT record FROM {}.holds WHERE deadline_ms < $1", self.schema));
        let mut held = HashMap::default();
        for row in self.rows(select.number(now_ms))? {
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
        .map(|sum| format!("least(coalesce({sum}, 0), {})::text", u64::MAX));
        let mut dimensions = Vec::new();
        let field = |field: &Field| match field {
            Field::Key(Key::Dimension(name)) => {
                dimensions.push(storable(name).into_owned());
                format!("dimensions ->> $1[{}]", dimensions.len())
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
        let select = query(format!(
            "SELECT {}, min(at_ms), {groups} FROM {schema}.history WHERE {range} AND kind IN ({kinds}) GROUP BY {groups}",
            sums.join(", ")
        ));
        for row in self.scan(select.texts(dimensions))? {
            // A sum may be too large for `bigint`, so it comes as text.
            let mut sums = Sums {
                calls: row.json(0)?,
                spent: row.json(1)?,
                charged: row.json(2)?,
                tokens_input: row.json(3)?,
                tokens_output: row.json(4)?,
                tokens_cache_read: row.json(5)?,
                tokens_cache_write: row.json(6)?,
                estimated: row.json(7)?,
                spent_with_estimate: row.json(8)?,
                over_estimate: row.json(9)?,
                denied: row.json(10)?,
                ..Sums::default()
            };
            if row.optional_number::<i64>(first_group + 1).is_some() {
                sums = sums.as_unmeasured();
            }
            if row.optional_number::<i64>(first_group + 2).is_some() {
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
        self.wait(self.connection.row(query(from)))?.number(0)
    }

    fn memo(&self, key: &str) -> Result<Option<Memo>, Error> {
        let select =
            format!("SELECT keep_until_ms, record FROM {}.answers WHERE key = $1", self.schema);
        let rows = self.rows(query(select).text(sql::key(key)))?;
        let memo = |row: &Row| Ok(Memo { keep_until_ms: row.number(0)?, remembered: row.json(1)? });
        rows.first().map(memo).transpose()
    }

    fn entry(&self, id: &str) -> Result<Option<Entry>, Error> {
        self.require_current("a refund")?;
        let rows = self.scan(history::select_by_ids(self.schema, self.format, &[id.into()]))?;
        let found = rows.iter().map(history::entry).collect::<Result<Vec<_>, _>>()?;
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
        self.wait(self.connection.row(query(sql)))?.number(0)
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
