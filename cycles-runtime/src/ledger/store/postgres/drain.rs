//! The thread that writes what is waiting, one transaction for each batch.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Shared;
use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::sql::{self, BEGIN_LOAD};
use super::transaction::{Sweep, Transaction, Wanted};
use crate::ledger::plan::OnExpiry;
use crate::ledger::rows::{Format, Hashing, Memo, Rows};
use crate::ledger::rules::{Op, Rules, needs_upgrade};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::participant::StoredPlan;
use crate::ledger::store::queue::{Done, Priority, QueuedWrite, fail};
use crate::occurrence::Occurrence;
use crate::sync::lock;

/// A larger one would keep other replicas from a shared account for longer, and gain little.
const MOST_IN_A_BATCH: usize = 128;
const LONGEST_GATHERING: Duration = Duration::from_millis(2);
const MOST_COLLISIONS: usize = 4;
/// Only a refusal depends on expired holds. Without one, they are looked for this often.
const SWEEP_EVERY_MS: u64 = 1_000;

/// What the writing thread remembers from one batch to the next.
#[derive(Clone, Default)]
pub(super) struct Chores {
    has_refused: bool,
    /// By this process's clock.
    swept_ms: u64,
    is_upkeep_due: bool,
    /// The ledger's `Hashing`, when it was last loaded.
    hashing: Option<Memo>,
    has_warned_of_expiry: bool,
}

impl Shared {
    pub(super) fn drain(&self) {
        while self.queue.first().is_some() {
            let jobs = self.queue.take(Priority::Charging, MOST_IN_A_BATCH);
            let began = Instant::now();
            let written = self.write(jobs);
            let (took, busy) = (began.elapsed(), written.len() + self.queue.len());
            self.report_news();
            for (job, done) in written {
                self.queue.answer(job, done);
            }
            if std::mem::take(&mut lock(&self.chores).is_upkeep_due) {
                // If it fails, the next batch finds it due again.
                let has_more = self.pool.with(|connection| self.upkeep(connection));
                lock(&self.chores).is_upkeep_due = has_more.unwrap_or(false);
                self.report_news();
            }
            // Callers that were just answered often ask again at once. Without this short wait, they
            // would miss the next transaction, and each would be half full.
            if busy > 1 {
                self.queue.gather(busy.min(MOST_IN_A_BATCH), (took / 4).min(LONGEST_GATHERING));
            }
        }
    }

    fn report_news(&self) {
        let news = std::mem::take(&mut *lock(&self.news));
        self.participant.report(&news);
    }

    fn write(&self, jobs: Vec<QueuedWrite>) -> Vec<(QueuedWrite, Done)> {
        let mut collisions = 0;
        while !jobs.is_empty() {
            let failure = match self.pool.with(|connection| self.batch(connection, &jobs)) {
                Ok(done) => {
                    self.batches.fetch_add(1, Ordering::SeqCst);
                    return jobs.into_iter().zip(done).collect();
                }
                Err(failure) => failure,
            };
            match failure.remedy {
                Remedy::Repeat if collisions < MOST_COLLISIONS => collisions += 1,
                Remedy::Split if jobs.len() > 1 => {
                    return jobs.into_iter().flat_map(|job| self.write(vec![job])).collect();
                }
                _ => return fail(jobs, &self.naming(failure)),
            }
        }
        Vec::new()
    }

    fn batch(
        &self,
        connection: &mut Connection,
        jobs: &[QueuedWrite],
    ) -> Result<Vec<Done>, DatabaseFailure> {
        self.create_if_missing(connection)?;
        let (mut chores, setup) = (lock(&self.chores).clone(), &self.participant.setup);
        let (mut wanted, local_ms) = (Wanted::default(), (setup.clock)());
        if chores.has_refused || local_ms.abs_diff(chores.swept_ms) >= SWEEP_EVERY_MS {
            (wanted.sweep, chores.swept_ms) = (Sweep::Near, local_ms);
        }
        let mut expected = Rows::default();
        expected.memos.extend(chores.hashing.clone().map(|it| (Hashing::MEMO_KEY.to_owned(), it)));
        let ops: Vec<&Op> = jobs.iter().map(|job| &job.op).collect();
        for op in &ops {
            wanted.add(op, &expected);
        }
        let mut transaction = self.begin(connection, &wanted)?;
        let is_swept = wanted.sweep == Sweep::Near && transaction.overdue.len() < SWEEP_STEP;
        transaction.load_further(self, connection, &ops, wanted)?;
        if setup.plan.on_expiry == OnExpiry::Charge
            && transaction.rows.format == Format::Schema1
            && !std::mem::replace(&mut chores.has_warned_of_expiry, true)
        {
            let message = format!(
                "ledger.on_expiry is not in force: {}",
                needs_upgrade("charging expired holds")
            );
            lock(&self.news).push(Occurrence::Notice { message });
        }
        let plan = self.greet(connection, &transaction)?;
        let Transaction { rows, now_ms, .. } = &mut transaction;
        let mut done = Vec::with_capacity(jobs.len());
        for op in ops {
            let outcome = Rules { plan: &setup.plan, rows, now_ms: *now_ms, is_swept }.apply(op);
            done.push(Done { outcome, occurrences: std::mem::take(&mut rows.changes.occurrences) });
        }
        chores.has_refused = done.iter().any(|done| done.outcome.is_err());
        chores.hashing = rows.memos.get(Hashing::MEMO_KEY).cloned().or(chores.hashing);
        chores.is_upkeep_due |= rows.times.observe(*now_ms);
        self.commit(connection, transaction, plan)?;
        *lock(&self.chores) = chores;
        Ok(done)
    }

    /// Begins a transaction, and ends the expired holds that it finds.
    pub(super) fn begin(
        &self,
        connection: &Connection,
        wanted: &Wanted,
    ) -> Result<Transaction, DatabaseFailure> {
        let mut transaction = Transaction::load(self, connection, BEGIN_LOAD, wanted)?;
        let Transaction { rows, now_ms, overdue, .. } = &mut transaction;
        let plan = &self.participant.setup.plan;
        let mut rules = Rules { plan, rows, now_ms: *now_ms, is_swept: false };
        for id in overdue {
            rules.expire(id);
        }
        Ok(transaction)
    }

    pub(super) fn commit(
        &self,
        connection: &Connection,
        transaction: Transaction,
        plan: Option<&StoredPlan>,
    ) -> Result<(), DatabaseFailure> {
        if !transaction.has_changes() && plan.is_none() {
            return connection.run("ROLLBACK").map(drop);
        }
        let plan = plan.map(|StoredPlan { json, hash }| {
            format!(
                "UPDATE {}.ledger SET plan = {}, plan_hash = {hash};",
                self.address.schema,
                sql::literal(json)
            )
        });
        let statements = format!(
            "{}; {} COMMIT",
            transaction.save(&self.address.schema)?,
            plan.unwrap_or_default()
        );
        connection.run(&statements).map(drop).map_err(|failure| match failure.remedy {
            // It may have landed. Only those who asked know whether their requests can be repeated.
            Remedy::Reconnect => DatabaseFailure { remedy: Remedy::None, ..failure },
            _ => failure,
        })
    }

    /// Notes what the client has not yet been told of the ledger. Gives a plan to store.
    fn greet(
        &self,
        connection: &Connection,
        transaction: &Transaction,
    ) -> Result<Option<&StoredPlan>, DatabaseFailure> {
        let mut news = lock(&self.news);
        if self.participant.sees_another_store(transaction.identity) {
            let message = format!(
                "the ledger {} was dropped or replaced, and calls now use the new one",
                self.address
            );
            news.push(Occurrence::Notice { message });
        }
        let stored = || Transaction::stored_plan(self, connection);
        let (notice, plan) =
            self.participant.compare_plans(&self.address, transaction.plan_hash, stored)?;
        news.extend(notice);
        Ok(plan)
    }
}
