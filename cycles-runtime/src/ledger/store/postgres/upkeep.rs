//! Sweeping and forgetting, in small steps that any replica takes.

use super::Shared;
use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::sql::{self, BEGIN_WRITE, NOW_MS, account_key};
use super::transaction::{Sweep, Wanted};
use super::view::account;
use crate::ledger::rows::{KEEP_FINISHED_MS, Times};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::columns::signed;

/// How many committed and released holds are remembered.
const KEEP: u64 = 1_000_000;
const STEP: u64 = 2_000;

impl Shared {
    /// Gives whether more may be left.
    pub(super) fn upkeep(&self, connection: &Connection) -> Result<bool, DatabaseFailure> {
        let transaction =
            self.begin(connection, &Wanted { sweep: Sweep::Any, ..Wanted::default() })?;
        let has_more = transaction.overdue.len() == SWEEP_STEP;
        self.commit(connection, transaction, None)?;
        Ok(self.prune(connection)? || has_more)
    }

    /// One replica does it at a time. It passes over locked rows, so it waits for nobody.
    fn prune(&self, connection: &Connection) -> Result<bool, DatabaseFailure> {
        let (schema, clock) = (&self.address.schema, sql::number(self.given_time()));
        let header = connection.run(&format!(
            "{BEGIN_WRITE}; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
             SELECT seen_ms, horizon_ms, forgotten_ms, coalesce({clock}, {NOW_MS}) FROM {schema}.ledger FOR UPDATE SKIP LOCKED"
        ))?;
        let Some(header) = header.iter().find(|row| row.text(3).is_some()) else {
            return connection.run("ROLLBACK").map(|_| false);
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
        // The call of an expired hold may still be running, so that goes only by age.
        let most = connection.row(&format!(
            "WITH old AS (SELECT id FROM {schema}.holds WHERE created_ms < {finished} AND finished_ms < {finished} LIMIT {STEP}),
                settled AS (SELECT id, seq FROM {schema}.holds WHERE created_ms >= {forgotten} AND status >= 2
                    ORDER BY created_ms, seq LIMIT {STEP}),
                surplus AS (SELECT id FROM settled
                    WHERE seq < (SELECT seq FROM {schema}.holds ORDER BY created_ms DESC, seq DESC LIMIT 1) - {KEEP}),
                holds AS (DELETE FROM {schema}.holds WHERE id = ANY (ARRAY(TABLE old UNION TABLE surplus)) RETURNING created_ms),
                answers AS (DELETE FROM {schema}.answers WHERE key = ANY (ARRAY(SELECT key FROM {schema}.answers
                    WHERE keep_until_ms < {horizon} LIMIT {STEP} FOR UPDATE SKIP LOCKED)) RETURNING 1),
                entries AS (DELETE FROM {schema}.history WHERE ctid = ANY (ARRAY(SELECT ctid FROM {schema}.history
                    WHERE at_ms < {history} LIMIT {STEP})) RETURNING 1)
             UPDATE {schema}.ledger SET seen_ms = {seen}, horizon_ms = {horizon},
                forgotten_ms = greatest(forgotten_ms, (SELECT max(created_ms) FROM holds)),
                history_from_ms = greatest(history_from_ms, (SELECT {history} FROM entries LIMIT 1))
             RETURNING greatest((SELECT count(*) FROM holds), (SELECT count(*) FROM answers), (SELECT count(*) FROM entries))"
        ))?;
        let has_more =
            self.drop_emptied_accounts(connection, horizon)? || most.number::<u64>(0)? >= STEP;
        connection.run("COMMIT").map(|_| has_more)
    }

    /// Gives whether more may be left.
    fn drop_emptied_accounts(
        &self,
        connection: &Connection,
        horizon_ms: i64,
    ) -> Result<bool, DatabaseFailure> {
        let schema = &self.address.schema;
        let due = connection.run(&format!(
            "SELECT path, unit, record FROM {schema}.accounts WHERE droppable_ms < {horizon_ms} LIMIT {SWEEP_STEP} FOR UPDATE SKIP LOCKED"
        ))?;
        let (mut kept, mut dropped, mut segments, mut owners) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in &due {
            let (id, account) = account(row)?;
            if account.empty_from_ms().is_none() {
                // It comes due again after it is next written.
                kept.push(account_key(&id));
                continue;
            }
            dropped.push(account_key(&id));
            segments.extend(id.segments().map(sql::key));
            owners.resize(segments.len(), account_key(&id));
        }
        if !due.is_empty() {
            let [kept, dropped, segments, owners] =
                [kept, dropped, segments, owners].map(sql::array);
            connection.run(&format!(
                "UPDATE {schema}.accounts SET droppable_ms = NULL WHERE id = ANY ({kept});
                 DELETE FROM {schema}.accounts WHERE id = ANY ({dropped});
                 DELETE FROM {schema}.segments WHERE (segment, account) IN (SELECT * FROM unnest({segments}::text[], {owners}::text[]))"
            ))?;
        }
        Ok(due.len() == SWEEP_STEP)
    }
}
