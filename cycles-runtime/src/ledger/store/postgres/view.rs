//! The database as a reader sees it: one snapshot, which holds up no writer.

use std::cell::Cell;
use std::time::Duration;

use foldhash::HashMap;

use super::Shared;
use super::connection::{Connection, Row};
use super::failure::DatabaseFailure;
use super::sql::{self, NOW_MS, account_key, literal, restored, storable};
use super::transaction::hold;
use crate::error::Error;
use crate::ledger::SchemaName;
use crate::ledger::history::Sums;
use crate::ledger::key::Key;
use crate::ledger::period::{QUARTER_HOUR_MS, Window};
use crate::ledger::read::{Field, HistoryScan, Line, Scan, Summary, View};
use crate::ledger::rows::{Account, AccountId, Reservation};
#[cfg(feature = "cli")]
use crate::ledger::store::Change;
use crate::ledger::store::columns::{add_held, signed, unit_of};
use crate::ledger::store::history::column;

/// A report may have months of charges to add up.
const REPORT_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct ReadTransaction<'a> {
    connection: &'a Connection,
    schema: &'a SchemaName,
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
        super::schema::require_known(begun.number(1)?)?;
        Ok(Self { connection, schema, now_ms: begun.number(0)?, failure: Cell::new(None) })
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

    #[cfg(feature = "cli")]
    pub(super) fn changes(&self, range: Window) -> Result<Vec<Change>, Error> {
        let sql = format!(
            "SELECT at_ms, kind, account, unit, amount, key FROM {}.history WHERE {} AND account IS NOT NULL ORDER BY at_ms, seq",
            self.schema,
            within(range)
        );
        let change = |row: &Row| {
            Ok(Change {
                at_ms: row.number(0)?,
                kind: row.text(1).unwrap_or_default().to_owned(),
                account: AccountId {
                    path: row.text(2).unwrap_or_default().into(),
                    unit: unit_of(row.number(3)?),
                },
                amount: row.number(4).ok(),
                key: row.text(5).map(|key| restored(key).into_owned()),
            })
        };
        self.noting(self.connection.run_within(REPORT_TIMEOUT, &sql))?.iter().map(change).collect()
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
        const SUMS: [&str; 9] = [
            "count(*)",
            "sum(amount)",
            "sum(charged)",
            "sum(tokens_input)",
            "sum(tokens_output)",
            "sum(estimate)",
            "sum(amount) FILTER (WHERE estimate IS NOT NULL)",
            "count(*) FILTER (WHERE amount > estimate)",
            "count(*) FILTER (WHERE kind = 'denied')",
        ];
        let field = |field: &Field| match field {
            Field::Key(Key::Dimension(name)) => {
                format!("dimensions ->> {}", literal(&storable(name)))
            }
            _ => column(field).to_owned(),
        };
        let mut groups: Vec<String> =
            scan.fields.iter().map(field).chain(["unit".to_owned()]).collect();
        // Every period, in every zone, starts on a quarter hour.
        groups.extend(scan.is_by_time.then(|| format!("at_ms / {QUARTER_HOUR_MS}")));
        let sums = SUMS.map(|sum| format!("least(coalesce({sum}, 0), {})", u64::MAX)).join(", ");
        let (schema, groups, range) = (self.schema, groups.join(", "), within(scan.range));
        let kinds = if scan.is_shadow { "'shadow', 'denied'" } else { "'charge'" };
        let sql = format!(
            "SELECT {sums}, min(at_ms), {groups} FROM {schema}.history WHERE {range} AND kind IN ({kinds}) GROUP BY {groups}"
        );
        let first_field = SUMS.len() + 1;
        for row in self.noting(self.connection.run_within(REPORT_TIMEOUT, &sql))? {
            let sums = Sums {
                calls: row.number(0)?,
                spent: row.number(1)?,
                charged: row.number(2)?,
                tokens_input: row.number(3)?,
                tokens_output: row.number(4)?,
                estimated: row.number(5)?,
                spent_with_estimate: row.number(6)?,
                over_estimate: row.number(7)?,
                denied: row.number(8)?,
            };
            let unit = unit_of(row.number(first_field + scan.fields.len())?);
            visit(Line {
                at_ms: row.number(SUMS.len())?,
                unit,
                sums,
                value: &|at| row.text(first_field + at).map(restored),
            });
        }
        let from = format!(
            "SELECT least(history_from_ms, (SELECT min(at_ms) FROM {schema}.history)) FROM {schema}.ledger"
        );
        self.noting(self.connection.row(&from))?.number(0)
    }
}
