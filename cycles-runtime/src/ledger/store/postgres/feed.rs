//! Finding how far the feed is final, although transactions commit out of order.
//!
//! An entry's position is its `seq`, which a transaction draws before it commits. So a reader that
//! sees some position may not yet see an earlier one. But whoever drew the earlier one has had a lock
//! on the sequence since before then. Once those who have such a lock now are gone, nothing more can
//! appear before it. Writers do nothing for this, and never wait for a reader.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::IN_FEED;
use super::sql::{self, literal};
use super::{Database, Shared};
use crate::error::{Error, ErrorKind};

/// A call's transaction ends in milliseconds. Only `cycles migrate` writes for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Shared {
    /// The transactions that may be adding to the history.
    fn history_writers(&self) -> String {
        format!(
            "SELECT virtualtransaction FROM pg_locks WHERE locktype = 'relation' AND mode = 'RowExclusiveLock'
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND relation = pg_get_serial_sequence({}, 'seq')::regclass",
            literal(&format!("{}.history", self.address.schema))
        )
    }

    /// No entry can yet appear at or before the position that this gives.
    pub(super) fn settled_position(&self, connection: &Connection) -> Result<u64, DatabaseFailure> {
        let (schema, writers) = (&self.address.schema, self.history_writers());
        let found = connection.run(&format!(
            "SELECT coalesce(max(seq), 0), pg_is_in_recovery() FROM {schema}.history WHERE {IN_FEED}; {writers}"
        ))?;
        let Some((latest, writing)) = found.split_first() else { return Ok(0) };
        if latest.text(1) == Some("t") {
            return Err(DatabaseFailure::mistake(
                "a standby cannot tell how far the feed is final; read it from the primary",
            ));
        }
        let awaited = sql::array(writing.iter().filter_map(|row| row.text(0)));
        let still_writing = format!("{writers} AND virtualtransaction = ANY ({awaited})");
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while !writing.is_empty() && !connection.run(&still_writing)?.is_empty() {
            if began.elapsed() > LONGEST_WAIT {
                let message = "a transaction has long been adding to the history, as `cycles migrate` does; read the feed again later";
                return Err(Error::new(ErrorKind::Overloaded, message).into());
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(latest.number(0)?)
    }
}

impl Database {
    pub(in crate::ledger) async fn settled_position(&self) -> Result<u64, Error> {
        self.apart(|shared| {
            // A schema of format 1 has no index for the feed, so it is refused first.
            let has_feed = shared
                .look(|snapshot| snapshot.map(|it| it.require_current("the feed")).transpose())?;
            let settled = has_feed
                .map(|()| shared.pool.with(|connection| shared.settled_position(connection)));
            settled.unwrap_or(Ok(0)).map_err(|failure| shared.naming(failure))
        })
        .await
    }
}
