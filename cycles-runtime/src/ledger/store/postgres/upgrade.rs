//! Upgrades a schema from format 1 to format 2 while calls continue.
//!
//! Every slow step leaves the schema in format 1, and can be repeated.

use std::time::Duration;

use super::failure::DatabaseFailure;
use super::history::{IN_FEED, NEW_COLUMNS};
use super::schema::{INDEXES, Index};
use super::sql::script;
use super::{Database, Shared};
use crate::error::Error;
use crate::ledger::rows::Format;

/// Calls queue behind a statement that waits for a table lock, so it must time out before they do.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'";
/// The timeout for a statement that reads the whole history.
const SLOW_TIMEOUT: Duration = Duration::from_secs(6 * 3_600);

impl Shared {
    /// Returns the SQL that copies the fields which format 1 stores in `key` into their own
    /// columns.
    fn unpack(&self, which: &str) -> String {
        let (schema, columns) = (&self.address.schema, NEW_COLUMNS.join(", "));
        format!(
            "UPDATE {schema}.history SET ({columns}) =
                (SELECT {columns} FROM json_populate_record(NULL::{schema}.history, history.key::json))
             WHERE account IS NULL AND key IS NOT NULL AND id IS NULL AND {which}"
        )
    }

    async fn upgrade(&self) -> Result<(), DatabaseFailure> {
        let connection = self.pool.open().await?;
        let schema = &self.address.schema;
        for statements in self.additions() {
            connection.run(script(format!("{BEGIN}; {statements}; COMMIT"))).await?;
        }
        for Index { kind, name, on } in INDEXES {
            // An interrupted run leaves an invalid index.
            let drop_old = format!("DROP INDEX CONCURRENTLY IF EXISTS {schema}.{name}");
            connection.run_within(SLOW_TIMEOUT, script(drop_old)).await?;
            let create = format!("CREATE {kind} CONCURRENTLY {name} ON {schema}.{on}");
            connection.run_within(SLOW_TIMEOUT, script(create)).await?;
        }
        let settled = self.settled_position(&connection).await?;
        connection.run_within(SLOW_TIMEOUT, script(self.unpack("true"))).await?;
        // Every transaction reads the format, so this lock waits for those that saw format 1. They
        // lock the accounts first, so use the same order.
        let raise = format!(
            "{BEGIN}; LOCK {schema}.accounts, {schema}.cycles_format; {}; {}; COMMIT",
            self.unpack(&format!("seq > {settled} AND {IN_FEED}")),
            self.switch_to_format_2()
        );
        connection.run_within(SLOW_TIMEOUT, script(raise)).await.map(drop)
    }
}

impl Database {
    /// Returns false if there was nothing to upgrade.
    pub(crate) async fn upgrade(&self) -> Result<bool, Error> {
        if self.run(|shared| async move { shared.format().await }).await? != Some(Format::Schema1) {
            return Ok(false);
        }
        let upgraded = self.run(|shared| async move { shared.upgrade().await }).await;
        upgraded.map(|()| true).map_err(|error| {
            error.with_note("replicas are not affected; run `cycles upgrade` again")
        })
    }
}
