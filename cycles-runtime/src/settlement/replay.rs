//! Takes up the records in a journal, a page at a time, so that memory stays bounded.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::queue::ROOM_TO_SCAN;
use super::tracker::{Kept, Phase, Stage, Tracked};
use super::uncovered::Setback;
use super::{Delivery, Job, Outbox, Route, Settler, Task, rules};
use crate::journal::{Page, Record};
use crate::protocol::trace::Trace;
use crate::sync::lock;
use crate::time::{after, now_ms};

const WAIT_FOR_ROOM: Duration = Duration::from_millis(10);
/// Of all tenants together, so that a live commit never waits behind many.
pub(super) const MOST_PAGES_AT_ONCE: usize = 2;

impl Settler {
    pub(super) fn scan_all(self: &Arc<Self>) {
        for outbox in self.outboxes() {
            self.scan(outbox);
        }
    }

    /// Scans the journals that are known to hold records which no job has.
    pub(super) fn scan_left_behind(self: &Arc<Self>) {
        for outbox in self.outboxes() {
            if !lock(&outbox.left_behind).is_empty() {
                self.scan(outbox);
            }
        }
    }

    pub(super) fn scan(self: &Arc<Self>, outbox: Arc<Outbox>) {
        if !outbox.scanning.swap(true, Ordering::SeqCst) {
            let tracked = self.tracker.old(Phase::Scanning);
            self.executor.spawn(Arc::clone(self).page_through(outbox, tracked));
        }
    }

    async fn read_page(&self, outbox: &Outbox, from: Option<Vec<PathBuf>>) -> Option<Page> {
        let _turn = self.pages.acquire().await;
        outbox.journal.scan(from).await.ok()
    }

    async fn page_through(self: Arc<Self>, outbox: Arc<Outbox>, _tracked: Tracked) {
        outbox.read().await;
        let wanted = || !self.is_closed() || self.is_flushing();
        let mut unseen = std::mem::take(&mut *lock(&outbox.left_behind));
        let mut from = None;
        while let Some(page) = self.read_page(&outbox, from).await {
            outbox.was_empty.store(page.found_nothing, Ordering::SeqCst);
            page.occurrences.iter().for_each(|occurrence| self.reporter.report(occurrence));
            for record in page.records {
                unseen.remove(&record.id);
                if wanted() {
                    self.adopt(&outbox, record);
                } else {
                    outbox.journal.disown(&record.id);
                }
            }
            from = page.rest.filter(|_| wanted());
            if from.is_none() {
                break;
            }
            while self.queued() >= ROOM_TO_SCAN && wanted() {
                tokio::time::sleep(WAIT_FOR_ROOM).await;
            }
        }
        // Another process has settled these, or they cannot be read.
        for id in unseen {
            lock(&self.uncovered).remove(&id);
        }
        self.progress.notify_waiters();
        outbox.scanning.store(false, Ordering::SeqCst);
    }

    fn adopt(self: &Arc<Self>, outbox: &Arc<Outbox>, record: Record) {
        let wait = rules::floor_left(&record, now_ms());
        let delivery = Delivery {
            route: Route { authority: outbox.newest_authority(), outbox: Some(Arc::clone(outbox)) },
            trace: Trace::fresh(),
            tracked: self.tracker.old(Phase::Spending(Stage::Retrying, Kept::InJournal)),
            lease: None,
            on_end: None,
        };
        lock(&outbox.left_behind).remove(&record.id);
        let id = Arc::clone(&record.id);
        let mut job = Box::new(Job::new(delivery, Task::Spend(record)));
        (job.kept, job.floor) = (Kept::InJournal, Some(after(self.executor.now(), wait)));
        job.was_journaled = true;
        self.note_spend(&mut job, None);
        if wait >= self.timeout {
            lock(&self.uncovered).failed(&id, Setback::TurnedAway, self.executor.now());
        }
        self.enqueue(job, Stage::Retrying, Duration::ZERO);
    }
}
