//! Takes up the records in a journal, a page at a time, so that memory stays bounded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::queue::ROOM_TO_SCAN;
use super::tracker::{Kept, Phase, Stage, Ticket};
use super::{Claim, Job, Route, Settler, Task, rules};
use crate::authority::Authority;
use crate::journal::{Journal, Record};
use crate::protocol::trace::Trace;
use crate::sync::lock;
use crate::time::{after, now_ms};

const WAIT_FOR_ROOM: Duration = Duration::from_millis(10);

/// One owner's journal, and the way to its server.
pub(crate) struct Outbox {
    pub(super) journal: Journal,
    /// With the API key that was last given or last worked. It serves replay, and retries whose
    /// own key was turned down.
    newest: Mutex<Arc<dyn Authority>>,
    scanning: AtomicBool,
}

impl Outbox {
    pub(super) fn newest_authority(&self) -> Arc<dyn Authority> {
        Arc::clone(&lock(&self.newest))
    }

    pub(crate) fn set_authority(&self, authority: Arc<dyn Authority>) {
        *lock(&self.newest) = authority;
    }
}

impl Settler {
    /// Includes `journal` in every later scan and flush.
    pub(crate) fn watch(&self, journal: Journal, authority: Arc<dyn Authority>) -> Arc<Outbox> {
        let outbox = Outbox { journal, newest: Mutex::new(authority), scanning: false.into() };
        let outbox = Arc::new(outbox);
        lock(&self.outboxes).push(Arc::clone(&outbox));
        outbox
    }

    /// With retries off, only a flush replays.
    pub(crate) fn replay(self: &Arc<Self>, outbox: &Arc<Outbox>) {
        if self.policy.enabled {
            self.scan(Arc::clone(outbox));
        }
    }

    pub(super) fn scan_all(self: &Arc<Self>) {
        let outboxes = lock(&self.outboxes).clone();
        for outbox in outboxes {
            self.scan(outbox);
        }
    }

    fn scan(self: &Arc<Self>, outbox: Arc<Outbox>) {
        if !outbox.scanning.swap(true, Ordering::SeqCst) {
            let ticket = self.tracker.old(Phase::Scanning);
            self.executor.spawn(Arc::clone(self).page_through(outbox, ticket));
        }
    }

    async fn page_through(self: Arc<Self>, outbox: Arc<Outbox>, _ticket: Ticket) {
        let wanted = || !self.is_closed() || self.is_flushing();
        let mut from = None;
        while let Ok(page) = outbox.journal.scan(from).await {
            page.occurrences.iter().for_each(|occurrence| self.reporter.report(occurrence));
            for record in page.records {
                if wanted() {
                    self.adopt(&outbox, record);
                } else {
                    outbox.journal.disown(&record.id);
                }
            }
            while self.queued() >= ROOM_TO_SCAN && wanted() {
                tokio::time::sleep(WAIT_FOR_ROOM).await;
            }
            from = page.rest.filter(|_| wanted());
            if from.is_none() {
                break;
            }
        }
        outbox.scanning.store(false, Ordering::SeqCst);
    }

    fn adopt(self: &Arc<Self>, outbox: &Arc<Outbox>, record: Record) {
        let floor = after(self.executor.now(), rules::floor_left(&record, now_ms()));
        let claim = Claim {
            route: Route { authority: outbox.newest_authority(), outbox: Some(Arc::clone(outbox)) },
            trace: Trace::fresh(),
            ticket: self.tracker.old(Phase::Spending(Stage::Retrying, Kept::InJournal)),
            lease: None,
        };
        let mut job = Box::new(Job::new(claim, Task::Spend(record)));
        (job.kept, job.floor) = (Kept::InJournal, Some(floor));
        self.enqueue(job, Stage::Retrying, Duration::ZERO);
    }
}
