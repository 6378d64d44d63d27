//! Sweeps expired holds and prunes old rows, in small steps that any replica can run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Shared;
use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::history::IN_FEED;
use super::save::delete_accounts;
use super::schema::format_of;
use super::sql::{NOW_MS, account_key, begin_write, query, script};
use super::transaction::{Sweep, Wanted};
use super::view::account;
use crate::error::Error;
use crate::ledger::rows::{Format, KEEP_FINISHED_MS, Times};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::columns::signed;
use crate::ledger::store::history::forgettable;
use crate::sync::lock;

/// How many committed and released holds are kept. The history shows that an older one was charged.
const KEEP: u64 = 250_000;
/// The format 1 history has no index of ids, so it cannot show that an older hold was charged.
const KEEP_IN_FORMAT_1: u64 = 1_000_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STEP: u64 = 2_000;

impl Shared {
    pub(super) async fn do_upkeep_if_due(self: &Arc<Self>) {
        let is_due = {
            let writer_state = lock(&self.writer_state);
            let is_pausing =
                writer_state.upkeep_failed.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE);
            writer_state.is_upkeep_due && !is_pausing
        };
        if !is_due {
            return;
        }
        match self.pool.with(|connection| self.upkeep(connection)).await {
            Ok(has_more) => lock(&self.writer_state).is_upkeep_due = has_more,
            Err(failure) => {
                lock(&self.writer_state).upkeep_failed = Some(Instant::now());
                if failure.remedy == Remedy::AvoidLock {
                    drop(self.note_locks(&self.nothing_wanted()).await);
                }
            }
        }
    }

    /// Runs one step of upkeep. Returns whether more work may be left.
    async fn upkeep(&self, connection: Arc<Connection>) -> Result<bool, DatabaseFailure> {
        let wanted = Wanted { sweep: Sweep::Any, ..self.nothing_wanted() };
        self.known_format(&connection, self.lock_waits().holder).await?;
        let mut transaction = self.begin(&connection, &wanted).await?;
        let has_more = transaction.overdue.len() == SWEEP_STEP;
        let warnings = std::mem::take(&mut transaction.rows.changes.occurrences);
        self.commit(&connection, transaction, None).await?;
        lock(&self.pending_reports).extend(warnings);
        Ok(self.prune(&connection).await? || has_more)
    }

    /// Only one replica prunes at a time. It skips locked rows, so it never waits.
    async fn prune(&self, connection: &Connection) -> Result<bool, DatabaseFailure> {
        let schema = &self.address.schema;
        let begin = begin_write(self.lock_waits().holder);
        let begin = format!("{begin}; SET LOCAL enable_seqscan = off; SET LOCAL jit = off");
        let header = query(format!(
            "SELECT seen_ms, horizon_ms, forgotten_ms, coalesce($1, {NOW_MS}),
                (SELECT version::bigint FROM {schema}.cycles_format) FROM {schema}.ledger FOR UPDATE SKIP LOCKED"
        ));
        let statements = [script(begin), header.number(self.given_time()).into()];
        let Some(header) = connection.pipeline(&statements).await?.pop() else {
            return connection.run(script("ROLLBACK")).await.map(|_| false);
        };
        let mut times = Times {
            seen_ms: header.number(0)?,
            horizon_ms: header.number(1)?,
            forgotten_ms: header.number(2)?,
        };
        times.observe(header.number(3)?);
        let before = |age_ms| signed(times.horizon_ms.saturating_sub(age_ms));
        let [horizon, finished, history] =
            [0, KEEP_FINISHED_MS, self.participant.setup.keep_history_ms].map(before);
        let [seen, forgotten] = [times.seen_ms, times.forgotten_ms].map(signed);
        let (keep, is_forgotten) = match format_of(header.number(4)?)? {
            Format::Current => {
                let position = self.forget_feed(connection, history.unsigned_abs(), times).await?;
                (KEEP, format!("(seq <= {position} OR NOT {IN_FEED})"))
            }
            Format::Schema1 => (KEEP_IN_FORMAT_1, "true".to_owned()),
        };
        // The call of an expired hold may still be running, so such a hold is pruned only by age.
        let delete = query(format!(
            "WITH old AS (SELECT id FROM {schema}.holds WHERE created_ms < {finished} AND finished_ms < {finished} LIMIT {STEP}),
                settled AS (SELECT id, seq FROM {schema}.holds WHERE created_ms >= {forgotten} AND status >= 2
                    ORDER BY created_ms, seq LIMIT {STEP}),
                surplus AS (SELECT id FROM settled
                    WHERE seq < (SELECT seq FROM {schema}.holds ORDER BY created_ms DESC, seq DESC LIMIT 1) - {keep}),
                holds AS (DELETE FROM {schema}.holds WHERE id = ANY (ARRAY(TABLE old UNION TABLE surplus)) RETURNING created_ms),
                answers AS (DELETE FROM {schema}.answers WHERE key = ANY (ARRAY(SELECT key FROM {schema}.answers
                    WHERE keep_until_ms < {horizon} LIMIT {STEP} FOR UPDATE SKIP LOCKED)) RETURNING 1),
                entries AS (DELETE FROM {schema}.history WHERE ctid = ANY (ARRAY(SELECT ctid FROM {schema}.history
                    WHERE at_ms < {history} AND {is_forgotten} LIMIT {STEP})) RETURNING 1)
             UPDATE {schema}.ledger SET seen_ms = {seen}, horizon_ms = {horizon},
                forgotten_ms = greatest(forgotten_ms, (SELECT max(created_ms) FROM holds)),
                history_from_ms = greatest(history_from_ms, (SELECT {history} FROM entries LIMIT 1))
             RETURNING greatest((SELECT count(*) FROM holds), (SELECT count(*) FROM answers), (SELECT count(*) FROM entries))"
        ));
        let most_deleted: u64 = connection.row(delete).await?.number(0)?;
        let has_more =
            self.drop_emptied_accounts(connection, horizon).await? || most_deleted >= STEP;
        connection.run(script("COMMIT")).await.map(|_| has_more)
    }

    /// Returns the position up to which the feed is now pruned.
    async fn forget_feed(
        &self,
        connection: &Connection,
        before_ms: u64,
        times: Times,
    ) -> Result<u64, DatabaseFailure> {
        let schema = &self.address.schema;
        let oldest = query(format!(
            "SELECT seq, at_ms FROM {schema}.history WHERE {IN_FEED} AND seq > (SELECT forgotten_position FROM {schema}.ledger)
                AND EXISTS (SELECT FROM {schema}.history WHERE at_ms < {before_ms}) ORDER BY seq LIMIT {STEP}"
        ));
        let rows = connection.run(oldest).await?;
        let oldest = rows.iter().map(|row| Ok((row.number(0)?, row.number(1)?)));
        let position = forgettable(&oldest.collect::<Result<Vec<_>, Error>>()?, before_ms, times);
        let update = query(format!(
            "UPDATE {schema}.ledger SET forgotten_position = coalesce($1, forgotten_position) RETURNING forgotten_position"
        ));
        Ok(connection.row(update.number(position)).await?.number(0)?)
    }

    /// Returns whether more accounts may be due.
    async fn drop_emptied_accounts(
        &self,
        connection: &Connection,
        horizon_ms: i64,
    ) -> Result<bool, DatabaseFailure> {
        let schema = &self.address.schema;
        let due = query(format!(
            "SELECT path, unit::bigint, record FROM {schema}.accounts WHERE droppable_ms < {horizon_ms} LIMIT {SWEEP_STEP} FOR UPDATE SKIP LOCKED"
        ));
        let due = connection.run(due).await?;
        let due = due.iter().map(account).collect::<Result<Vec<_>, _>>()?;
        // An account that is not empty becomes due again after it is next written.
        let (dropped, kept): (Vec<_>, Vec<_>) =
            due.iter().partition(|(_, it)| it.empty_from_ms().is_some());
        if !due.is_empty() {
            let dropped: Vec<_> = dropped.iter().map(|(id, _)| id).collect();
            let keep = query(format!(
                "UPDATE {schema}.accounts SET droppable_ms = NULL WHERE id = ANY ($1)"
            ));
            let keep = keep.texts(kept.iter().map(|(id, _)| account_key(id)));
            connection.pipeline(&[keep.into(), delete_accounts(schema, &dropped)]).await?;
        }
        Ok(due.len() == SWEEP_STEP)
    }
}
