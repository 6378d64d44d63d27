//! Raising a schema from format 1 to format 2, while calls go on.
//!
//! All the slow work leaves a schema that still has format 1, and can be done again.

use std::time::Duration;

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::{IN_FEED, NEW_COLUMNS};
use super::schema::{FORMAT_VERSION, INDEXES};
use super::{Database, Shared};
use crate::error::Error;
use crate::ledger::rows::Format;

/// Calls queue behind a statement that waits for a table, and give up after 3 s themselves.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'";
/// For a statement that reads the whole history.
const SLOW: Duration = Duration::from_secs(6 * 3_600);

impl Shared {
    /// Copies into their columns what rows of format 1 keep in `key`.
    fn unpack(&self, which: &str) -> String {
        let (schema, columns) = (&self.address.schema, NEW_COLUMNS.join(", "));
        format!(
            "UPDATE {schema}.history SET ({columns}) =
                (SELECT {columns} FROM json_populate_record(NULL::{schema}.history, history.key::json))
             WHERE account IS NULL AND key IS NOT NULL AND id IS NULL AND {which}"
        )
    }

    fn upgrade(&self, connection: &Connection) -> Result<(), DatabaseFailure> {
        let schema = &self.address.schema;
        for statements in self.new_columns() {
            connection.run(&format!("{BEGIN}; {statements}; COMMIT"))?;
        }
        for (name, definition) in INDEXES {
            // A run that was cut short leaves an index that is not valid.
            connection
                .run_within(SLOW, &format!("DROP INDEX CONCURRENTLY IF EXISTS {schema}.{name}"))?;
            let create =
                format!("CREATE INDEX CONCURRENTLY {name} ON {schema}.history {definition}");
            connection.run_within(SLOW, &create)?;
        }
        let settled = self.settled_position(connection)?;
        connection.run_within(SLOW, &self.unpack("true"))?;
        // Every transaction reads the format, so the lock waits for those that took it to be 1.
        let raise = format!(
            "{BEGIN}; LOCK {schema}.cycles_format; {}; UPDATE {schema}.cycles_format SET version = {FORMAT_VERSION}; COMMIT",
            self.unpack(&format!("seq > {settled} AND {IN_FEED}"))
        );
        connection.run_within(SLOW, &raise).map(drop)
    }
}

impl Database {
    /// Gives false if there was nothing to raise.
    pub(crate) async fn upgrade(&self) -> Result<bool, Error> {
        self.apart(|shared| {
            if shared.look(|snapshot| Ok(snapshot.map(|it| it.format)))? != Some(Format::Schema1) {
                return Ok(false);
            }
            let upgraded = shared.pool.open().and_then(|connection| shared.upgrade(&connection));
            upgraded.map(|()| true).map_err(|failure| {
                shared
                    .naming(failure)
                    .with_note("replicas are not affected; run `cycles upgrade` again")
            })
        })
        .await
    }
}
