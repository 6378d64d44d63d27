//! Writes a batch of requests in one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Shared;
use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::sql::{query, script};
use super::transaction::{LockWaits, Sweep, Transaction, Wanted};
use crate::ledger::plan::OnExpiry;
use crate::ledger::rows::{Format, Hashing, Memo};
use crate::ledger::rules::{Op, Rules, needs_upgrade};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::participant::StoredPlan;
use crate::ledger::store::queue::{Done, QueuedWrite};
use crate::ledger::working_set::Rows;
use crate::occurrence::Occurrence;
use crate::random::Generator;
use crate::sync::lock;

/// Only refusals depend on expired holds, so without a refusal the sweep runs only this often.
const SWEEP_EVERY_MS: u64 = 1_000;
/// The minimum wait for the holder of a lock. Calls on other accounts are delayed by this much once
/// for each stuck account.
const MIN_HOLDER_WAIT: Duration = Duration::from_millis(100);

/// What the writer remembers from one batch to the next.
#[derive(Clone, Default)]
pub(super) struct WriterState {
    has_refused: bool,
    /// The time of the last sweep, by this process's clock.
    swept_ms: u64,
    pub(super) is_upkeep_due: bool,
    pub(super) upkeep_failed: Option<Instant>,
    /// How long the last batch held its locks, if there has been a batch.
    pub(super) held_locks_for: Option<Duration>,
    /// The ledger's `Hashing`, as it was last loaded.
    hashing: Option<Memo>,
    has_warned_of_expiry: bool,
}

impl Shared {
    pub(super) fn lock_waits(&self) -> LockWaits {
        // Other replicas are likely to be as far from the database as this one.
        let (like_ours, queue) =
            (lock(&self.writer_state).held_locks_for.unwrap_or_default() * 4, self.max_lock_wait());
        LockWaits { holder: like_ours.max(MIN_HOLDER_WAIT).min(queue / 4), queue }
    }

    pub(super) fn nothing_wanted(&self) -> Wanted {
        let locked = lock(&self.locked);
        Wanted { locked: locked.keys(), stuck_holders: locked.holders(), ..Wanted::default() }
    }

    pub(super) async fn batch(
        &self,
        connection: Arc<Connection>,
        jobs: &[QueuedWrite],
    ) -> Result<Vec<Done>, DatabaseFailure> {
        let connection = &*connection;
        self.create_if_missing(connection).await?;
        let (mut writer_state, setup) = (lock(&self.writer_state).clone(), &self.participant.setup);
        let (mut wanted, local_ms) = (self.nothing_wanted(), (setup.clock)());
        if writer_state.has_refused || local_ms.abs_diff(writer_state.swept_ms) >= SWEEP_EVERY_MS {
            (wanted.sweep, writer_state.swept_ms) = (Sweep::Near, local_ms);
        }
        let mut expected = Rows::default();
        expected
            .memos
            .extend(writer_state.hashing.clone().map(|it| (Hashing::MEMO_KEY.to_owned(), it)));
        let ops: Vec<&Op> = jobs.iter().map(|job| &job.op).collect();
        for op in &ops {
            wanted.add(op, &expected);
        }
        let mut transaction = self.begin(connection, &wanted).await?;
        let is_swept = wanted.sweep == Sweep::Near && transaction.overdue.len() < SWEEP_STEP;
        transaction.load_further(self, connection, &ops, wanted).await?;
        if setup.plan.on_expiry == OnExpiry::Charge
            && transaction.rows.format == Format::Schema1
            && !std::mem::replace(&mut writer_state.has_warned_of_expiry, true)
        {
            let message = format!(
                "ledger.on_expiry is not in force: {}",
                needs_upgrade("charging expired holds")
            );
            lock(&self.pending_reports).push(Occurrence::Notice { message });
        }
        let plan = self.check_for_changes(connection, &transaction).await?;
        let Transaction { rows, now_ms, .. } = &mut transaction;
        let mut done = Vec::with_capacity(jobs.len());
        let random = &mut Generator::default();
        for op in ops {
            let outcome =
                Rules { plan: &setup.plan, rows, random, now_ms: *now_ms, is_swept }.apply(op);
            done.push(Done { outcome, occurrences: std::mem::take(&mut rows.changes.occurrences) });
        }
        writer_state.has_refused = done.iter().any(|done| done.outcome.is_err());
        writer_state.hashing = rows.memos.get(Hashing::MEMO_KEY).cloned().or(writer_state.hashing);
        writer_state.is_upkeep_due |= rows.times.observe(*now_ms);
        let locked_at = transaction.locked_at;
        self.commit(connection, transaction, plan).await?;
        writer_state.held_locks_for = Some(locked_at.elapsed());
        *lock(&self.writer_state) = writer_state;
        Ok(done)
    }

    /// Begins a transaction, and ends the expired holds that it finds.
    pub(super) async fn begin(
        &self,
        connection: &Connection,
        wanted: &Wanted,
    ) -> Result<Transaction, DatabaseFailure> {
        let mut transaction =
            Transaction::load(self, connection, Some(self.lock_waits()), wanted).await?;
        let Transaction { rows, now_ms, overdue, .. } = &mut transaction;
        let plan = &self.participant.setup.plan;
        let random = &mut Generator::default();
        let mut rules = Rules { plan, rows, random, now_ms: *now_ms, is_swept: false };
        for id in overdue {
            rules.expire(id);
        }
        Ok(transaction)
    }

    pub(super) async fn commit(
        &self,
        connection: &Connection,
        transaction: Transaction,
        plan: Option<&StoredPlan>,
    ) -> Result<(), DatabaseFailure> {
        if !transaction.has_changes() && plan.is_none() {
            return connection.run(script("ROLLBACK")).await.map(drop);
        }
        let schema = &self.address.schema;
        let mut statements = transaction.save(schema)?;
        if let Some(StoredPlan { json, hash }) = plan {
            let update = query(format!("UPDATE {schema}.ledger SET plan = $1, plan_hash = $2"));
            statements.push(update.text(json).number(*hash).into());
        }
        statements.push(script("COMMIT"));
        connection.pipeline(&statements).await.map(drop).map_err(|failure| match failure.remedy {
            // The commit may have succeeded. Only the callers know whether their requests can be
            // retried.
            Remedy::Reconnect => DatabaseFailure { remedy: Remedy::None, ..failure },
            _ => failure,
        })
    }

    /// Queues notices about a replaced ledger or a differing plan. Returns any plan to store.
    async fn check_for_changes(
        &self,
        connection: &Connection,
        transaction: &Transaction,
    ) -> Result<Option<&StoredPlan>, DatabaseFailure> {
        if self.participant.sees_another_store(transaction.identity) {
            let message = format!(
                "the ledger {} was dropped or replaced, and calls now use the new one",
                self.address
            );
            lock(&self.pending_reports).push(Occurrence::Notice { message });
        }
        let mut stored = BTreeMap::new();
        if self.participant.has_new_difference(transaction.plan_hash) {
            let terms =
                format!("SELECT coalesce(plan, '{{}}') FROM {}.ledger", self.address.schema);
            stored = connection.row(query(terms)).await?.json(0)?;
        }
        let (notice, plan) =
            self.participant.compare_plans(&self.address, transaction.plan_hash, || Ok(stored))?;
        lock(&self.pending_reports).extend(notice);
        Ok(plan)
    }
}
