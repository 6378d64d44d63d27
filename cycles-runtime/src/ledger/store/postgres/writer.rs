//! The task that writes what is waiting, one batch after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Shared;
use super::failure::Remedy;
use crate::ledger::store::queue::{Done, Priority, QueuedWrite, WriterTurn, fail};
use crate::sync::lock;

/// A larger one would keep other replicas from a shared account for longer, and gain little.
const MOST_IN_A_BATCH: usize = 128;
const LONGEST_GATHERING: Duration = Duration::from_millis(2);
const MOST_COLLISIONS: usize = 4;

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
            let jobs = self.queue.take(Priority::Charging, MOST_IN_A_BATCH);
            let began = Instant::now();
            let written = self.write(jobs).await;
            let (took, busy) = (began.elapsed(), written.len() + self.queue.len());
            self.report_news().await;
            for (job, done) in written {
                let mut unheard = self.queue.answer(job, done);
                lock(&self.news).append(&mut unheard);
            }
            self.do_upkeep_if_due().await;
            self.report_news().await;
            // Callers that were just answered often ask again at once. Without this short wait, they
            // would miss the next transaction, and each would be half full.
            if busy > 1 {
                let most = (took / 4).min(LONGEST_GATHERING);
                self.queue.gather(busy.min(MOST_IN_A_BATCH), most).await;
            }
        }
    }

    /// An observer may be slow or use the client, so it is not called on the executor that all share.
    async fn report_news(&self) {
        let news = std::mem::take(&mut *lock(&self.news));
        if !news.is_empty() {
            let participant = Arc::clone(&self.participant);
            drop(self.executor.spawn_blocking(move || participant.report(&news)).await);
        }
    }

    async fn write(&self, jobs: Vec<QueuedWrite>) -> Vec<(QueuedWrite, Done)> {
        let (mut written, mut batches, mut collisions) = (Vec::new(), vec![jobs], 0);
        while let Some(jobs) = batches.pop().filter(|jobs| !jobs.is_empty()) {
            let failure = match self.pool.with(|connection| self.batch(connection, &jobs)).await {
                Ok(done) => {
                    self.batches.fetch_add(1, Ordering::SeqCst);
                    written.extend(jobs.into_iter().zip(done));
                    collisions = 0;
                    continue;
                }
                Err(failure) => failure,
            };
            match failure.remedy {
                Remedy::Repeat if collisions < MOST_COLLISIONS => {
                    collisions += 1;
                    batches.push(jobs);
                }
                Remedy::Split if jobs.len() > 1 => {
                    batches.extend(jobs.into_iter().rev().map(|job| vec![job]));
                }
                _ => written.extend(fail(jobs, &self.naming(failure))),
            }
        }
        written
    }
}
