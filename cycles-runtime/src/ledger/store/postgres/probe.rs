//! Finds the accounts that another session has locked, and polls until they are free.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;

use super::Shared;
use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::locked::{RowLock, RowLocks};
use super::row::Row;
use super::sql::{NOW_MS, Query, begin_write, query, script};
use super::transaction::Wanted;
use crate::ledger::store::SWEEP_STEP;
use crate::sync::lock;

const PROBE_EVERY: Duration = Duration::from_millis(50);

type HoldsByAccount = HashMap<String, Vec<String>>;

impl Connection {
    /// Runs `query` in a transaction that is rolled back, and that waits `lock_wait` for a lock.
    async fn run_and_roll_back(
        &self,
        lock_wait: Duration,
        query: Query,
    ) -> Result<Vec<Row>, DatabaseFailure> {
        self.pipeline(&[script(begin_write(lock_wait)), query.into(), script("ROLLBACK")]).await
    }
}

impl Shared {
    /// Returns the locks that are now held on `accounts`, without waiting for any of them.
    async fn probe(
        &self,
        connection: &Connection,
        accounts: &[String],
    ) -> Result<RowLocks, DatabaseFailure> {
        let schema = &self.address.schema;
        let unavailable = query(format!(
            "SELECT wanted, holder::text,
                EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid = holder AND wait_event ~* '^(SyncRep|WAL)')
             FROM unnest($1) wanted LEFT JOIN LATERAL (SELECT xmax AS holder FROM {schema}.accounts WHERE id = wanted LIMIT 1) found ON true
             WHERE (SELECT true FROM {schema}.accounts WHERE id = wanted FOR UPDATE SKIP LOCKED) IS NULL"
        ));
        let rows = connection
            .run_and_roll_back(self.lock_waits().holder, unavailable.texts(accounts))
            .await?;
        // A row that is being inserted is invisible. Only a conflicting insert detects it.
        let confirm = async |row: &Row| {
            let account = row.text(0).unwrap_or_default().to_owned();
            let holder = row.text(1).unwrap_or_default().to_owned();
            let lock = RowLock { holder, is_committing: row.is_true(2) };
            if !lock.holder.is_empty() {
                return Ok(Some((account, lock)));
            }
            let insert =
                format!("INSERT INTO {schema}.accounts (id) VALUES ($1) ON CONFLICT DO NOTHING");
            match connection.run_and_roll_back(Duration::ZERO, query(insert).text(&account)).await {
                Ok(_) => Ok(None),
                Err(failure) if failure.remedy == Remedy::AvoidLock => Ok(Some((account, lock))),
                Err(failure) => Err(failure),
            }
        };
        let confirmed = join_all(rows.iter().map(confirm).collect::<Vec<_>>()).await;
        confirmed.into_iter().filter_map(Result::transpose).collect()
    }

    /// Returns the locks on the accounts that a transaction for `wanted` may need, and those
    /// accounts' holds.
    async fn find_locks(
        &self,
        connection: Arc<Connection>,
        wanted: &Wanted,
    ) -> Result<(RowLocks, HoldsByAccount), DatabaseFailure> {
        let (schema, wait) = (&self.address.schema, self.lock_waits().holder);
        let needed = query(format!(
            "SELECT unnest($1) UNION SELECT unnest(accounts) FROM {schema}.holds WHERE id = ANY ($2)
             UNION SELECT unnest(accounts) FROM (
                SELECT accounts FROM {schema}.holds
                WHERE deadline_ms < (SELECT coalesce($3, {NOW_MS})) AND NOT accounts && $4
                ORDER BY deadline_ms LIMIT {SWEEP_STEP}) overdue"
        ))
        .texts(wanted.accounts.keys())
        .texts(&wanted.holds)
        .number(self.given_time())
        .texts(&wanted.locked);
        let needed = connection.run_and_roll_back(wait, needed).await?;
        let needed: Vec<String> =
            needed.iter().filter_map(|row| row.text(0)).map(Into::into).collect();
        let locks = self.probe(&connection, &needed).await?;

        let holds = query(format!(
            "SELECT account, id FROM {schema}.holds, unnest(accounts) account
             WHERE (deadline_ms IS NOT NULL OR id = ANY ($1)) AND account = ANY ($2)"
        ))
        .texts(&wanted.holds)
        .texts(locks.keys());
        let mut holds_by_account = HoldsByAccount::default();
        for row in connection.run_and_roll_back(wait, holds).await? {
            let [account, id] =
                [0, 1].map(|column| row.text(column).unwrap_or_default().to_owned());
            holds_by_account.entry(account).or_default().push(id);
        }
        Ok((locks, holds_by_account))
    }

    /// Records which accounts are locked, after a transaction for `wanted` timed out on a lock.
    /// Returns how many there are.
    pub(super) async fn note_locks(
        self: &Arc<Self>,
        wanted: &Wanted,
    ) -> Result<usize, DatabaseFailure> {
        let (locks, mut holds) =
            self.pool.with(|connection| self.find_locks(connection, wanted)).await?;
        let count = locks.len();
        for (account, row_lock) in locks {
            let holds = holds.remove(&account).unwrap_or_default();
            lock(&self.locked).add(account, row_lock, holds, Instant::now());
        }
        self.watch_locks();
        Ok(count)
    }

    /// Starts the task that probes the locked accounts, if there are some and it is not running.
    pub(super) fn watch_locks(self: &Arc<Self>) {
        let mut locked = lock(&self.locked);
        if !locked.is_empty() && !std::mem::replace(&mut locked.is_watched, true) {
            self.executor.spawn(watch(Arc::downgrade(self)));
        }
    }

    /// Requeues the requests whose accounts are now free. Returns whether any lock is left to
    /// watch.
    async fn release_free_accounts(self: &Arc<Self>) -> bool {
        let accounts = lock(&self.locked).keys();
        let probe = |connection: Arc<Connection>| {
            let accounts = &accounts;
            async move { self.probe(&connection, accounts).await }
        };
        let locks = self.pool.with(probe).await;
        if locks.is_ok() {
            self.answers.fetch_add(1, Ordering::SeqCst);
        }
        // If the probe failed, release every request, so that its own transaction reports the
        // error.
        let locks = locks.unwrap_or_default();
        let released = lock(&self.locked).release(accounts, locks, Instant::now());
        self.queue.resubmit(released, |turn| self.start_writer(turn));
        self.refuse_overdue();

        let mut locked = lock(&self.locked);
        locked.is_watched = !locked.is_empty();
        locked.is_watched
    }

    pub(super) fn refuse_overdue(&self) {
        let overdue = lock(&self.locked).take_overdue(Instant::now());
        for (job, error) in overdue {
            job.refuse(self.with_address(error.into()));
        }
    }
}

/// It ends with the client, however long a lock lasts.
async fn watch(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(PROBE_EVERY).await;
        let Some(shared) = shared.upgrade() else { return };
        if !shared.release_free_accounts().await {
            return;
        }
    }
}
