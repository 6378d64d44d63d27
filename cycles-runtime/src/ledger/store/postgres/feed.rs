//! Finds how far the feed is final, given that transactions commit out of order.
//!
//! An entry's position is its `seq`, which a transaction takes from a sequence before it commits.
//! So a reader that sees one position may not yet see an earlier one. However, the transaction that
//! took the earlier position has held a lock on the sequence since then. Once every transaction
//! that holds such a lock now has ended, no earlier entry can appear. Writers do no extra work for
//! this, and never wait for a reader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::IN_FEED;
use super::sql::{Query, query};
use super::{Database, Shared};
use crate::error::{Error, ErrorKind};
use crate::ledger::rows::Format;
use crate::ledger::rules::needs_upgrade;

/// A call's transaction ends in milliseconds. Only `cycles migrate` writes for longer.
const MAX_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(100);

impl Shared {
    /// Builds a query for the transactions that may be adding to the history and match `which`.
    fn history_writers(&self, which: &str) -> Query {
        query(format!(
            "SELECT virtualtransaction FROM pg_locks WHERE locktype = 'relation' AND mode = 'RowExclusiveLock'
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND relation = pg_get_serial_sequence($1, 'seq')::regclass AND {which}"
        ))
        .text(format!("{}.history", self.address.schema))
    }

    /// Returns the latest final position: no new entry can appear at or before it.
    pub(super) async fn settled_position(
        &self,
        connection: &Connection,
    ) -> Result<u64, DatabaseFailure> {
        let latest = query(format!(
            "SELECT coalesce(max(seq), 0), pg_is_in_recovery() FROM {}.history WHERE {IN_FEED}",
            self.address.schema
        ));
        let found =
            connection.pipeline(&[latest.into(), self.history_writers("true").into()]).await?;
        let Some((latest, writing)) = found.split_first() else { return Ok(0) };
        if latest.is_true(1) {
            return Err(DatabaseFailure::config_error(
                "a standby cannot determine how far the feed is final; read it from the primary",
            ));
        }
        let still_writing = || {
            self.history_writers("virtualtransaction = ANY ($2)")
                .texts(writing.iter().filter_map(|row| row.text(0)))
        };
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while !writing.is_empty() && !connection.run(still_writing()).await?.is_empty() {
            if began.elapsed() > MAX_WAIT {
                let message = "a long transaction, such as that of `cycles migrate`, is still \
                    adding to the history; read the feed again later";
                return Err(Error::new(ErrorKind::Overloaded, message).into());
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
        Ok(latest.number(0)?)
    }
}

impl Database {
    pub(in crate::ledger) async fn settled_position(&self) -> Result<u64, Error> {
        self.run(|shared| async move {
            let shared = &*shared;
            let find = |connection: Arc<Connection>| async move {
                shared.settled_position(&connection).await
            };
            match shared.format().await? {
                None => Ok(0),
                Some(Format::Schema1) => Err(needs_upgrade("the feed").into()),
                Some(Format::Current) => shared.pool.with(find).await,
            }
        })
        .await
    }
}
