//! The task that writes the queued requests, one batch at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Shared;
use super::failure::{DatabaseFailure, Remedy};
use crate::ledger::store::queue::{Priority, QueuedWrite, WriterTurn};
use crate::ledger::working_set::Rows;
use crate::sync::lock;

/// A larger batch would lock other replicas out of a shared account for longer, for little gain.
const MAX_BATCH_SIZE: usize = 128;
const MAX_BATCH_DELAY: Duration = Duration::from_millis(2);
const MAX_CONFLICT_RETRIES: usize = 4;

impl Shared {
    pub(super) fn start_writer(self: &Arc<Self>, turn: WriterTurn) {
        let shared = Arc::clone(self);
        self.executor.spawn(async move {
            shared.drain().await;
            turn.finish();
        });
    }

    async fn drain(self: &Arc<Self>) {
        while self.queue.first().is_some() {
            let jobs = self.queue.take(Priority::Charging, MAX_BATCH_SIZE);
            let (began, taken) = (Instant::now(), jobs.len());
            let waiting = self.write(jobs).await;
            let (took, busy) = (began.elapsed(), taken + waiting);
            self.do_upkeep_if_due().await;
            self.report_pending().await;
            // Callers that just got a response often send another request immediately. Without this
            // short wait they would miss the next transaction, and every transaction would be half
            // full.
            if busy > 1 {
                let max_wait = (took / 4).min(MAX_BATCH_DELAY);
                self.queue.gather(busy.min(MAX_BATCH_SIZE), max_wait).await;
            }
        }
    }

    /// An observer may be slow or use the client, so it is not called on the shared executor.
    async fn report_pending(&self) {
        let pending_reports = std::mem::take(&mut *lock(&self.pending_reports));
        if !pending_reports.is_empty() {
            let participant = Arc::clone(&self.participant);
            drop(self.executor.spawn_blocking(move || participant.report(&pending_reports)).await);
        }
    }

    /// Writes `jobs` in one transaction, or in several if that fails. Returns how many other
    /// requests were queued just before the last job was answered.
    async fn write(self: &Arc<Self>, jobs: Vec<QueuedWrite>) -> usize {
        let (began, mut batches) = (Instant::now(), vec![jobs]);
        let (mut collisions, mut waiting) = (0, 0);
        while let Some(jobs) = batches.pop() {
            let jobs = lock(&self.locked).hold_back(jobs);
            self.refuse_overdue();
            if jobs.is_empty() {
                continue;
            }
            let failure = match self.pool.with(|connection| self.batch(connection, &jobs)).await {
                Ok(done) => {
                    self.answers.fetch_add(1, Ordering::SeqCst);
                    (collisions, waiting) = (0, self.queue.len());
                    self.report_pending().await;
                    for (job, done) in jobs.into_iter().zip(done) {
                        let mut unreported = self.queue.answer(job, done);
                        lock(&self.pending_reports).append(&mut unreported);
                    }
                    continue;
                }
                Err(failure) => failure,
            };
            match failure.remedy {
                Remedy::Repeat if collisions < MAX_CONFLICT_RETRIES => {
                    collisions += 1;
                    batches.push(jobs);
                }
                Remedy::Split if jobs.len() > 1 => {
                    batches.extend(jobs.into_iter().rev().map(|job| vec![job]));
                }
                Remedy::AvoidLock => batches.extend(self.avoid_lock(jobs, failure, began).await),
                _ => {
                    let error = self.with_address(self.as_config_error_if_never_written(failure));
                    self.answers.fetch_add(u64::from(!error.is_outage()), Ordering::SeqCst);
                    for job in jobs {
                        job.refuse(error.clone());
                    }
                }
            }
        }
        waiting
    }

    /// If this client has written before, a read-only server means a failover. Otherwise the URL
    /// names the wrong server.
    fn as_config_error_if_never_written(&self, failure: DatabaseFailure) -> DatabaseFailure {
        let has_written = lock(&self.writer_state).held_locks_for.is_some();
        if failure.remedy != Remedy::FindPrimary || has_written {
            return failure;
        }
        DatabaseFailure::config_error(format!("{}; name the primary in the URL", failure.error))
    }

    /// Finds the lock that blocked a batch first attempted at `began`. Returns the batches to try
    /// next, in reverse order.
    async fn avoid_lock(
        self: &Arc<Self>,
        mut jobs: Vec<QueuedWrite>,
        failure: DatabaseFailure,
        began: Instant,
    ) -> Vec<Vec<QueuedWrite>> {
        self.answers.fetch_add(1, Ordering::SeqCst);
        let mut wanted = self.nothing_wanted();
        for job in &jobs {
            wanted.add(&job.op, &Rows::default());
        }
        let locked_accounts = self.note_locks(&wanted).await;
        let (now, error) = (Instant::now(), self.with_address(failure));
        for job in &mut jobs {
            job.blocked(began);
        }
        let batch_size = jobs.len();
        jobs = lock(&self.locked).hold_back(jobs);
        // If the lock was on another request's account, the rest get an attempt without that
        // request.
        let is_explained = jobs.len() < batch_size;
        for job in jobs.extract_if(.., |job| !is_explained && job.gives_up(now)) {
            job.refuse(error.clone());
        }
        match locked_accounts {
            // The lock was just released, or is on some other row that only one request may need.
            Ok(0) if jobs.len() > 1 => {
                let later = jobs.split_off(jobs.len() / 2);
                vec![later, jobs]
            }
            Ok(0) if now - began > self.lock_waits().holder * 2 => {
                for job in jobs {
                    lock(&self.locked).defer(job, now);
                }
                self.watch_locks();
                Vec::new()
            }
            // If the search failed, either a whole table is locked or the next attempt will report
            // the error.
            _ => vec![jobs],
        }
    }
}
