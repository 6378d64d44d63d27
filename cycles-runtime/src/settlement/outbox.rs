//! Each tenant's journal: reading it once at the start, and forgetting it when it is idle.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Settler;
use super::uncovered::Spend;
use crate::authority::http::ApiKey;
use crate::authority::{Authority, ReservationId};
use crate::journal::{Journal, Listed};
use crate::sync::lock;

/// Long enough that the slow hash that names a returning tenant's folder is seldom repeated.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Unlocated,
    Located,
    /// New calls know of the spend in it.
    Read,
}

/// An owner's journal, with the authority that its records are sent to. The owner is usually a tenant.
pub(crate) struct Outbox {
    pub(super) journal: Journal,
    /// With the API key that was last given or last worked. It serves replay, and retries whose
    /// own key was turned down.
    newest: Mutex<Arc<dyn Authority>>,
    readiness: watch::Sender<Readiness>,
    /// A call is waiting for it to be read.
    wanted: Notify,
    pub(super) scanning: AtomicBool,
    pub(super) was_empty: AtomicBool,
    /// Journaled records that are in `Uncovered` and have no job. A scan takes them up.
    pub(super) left_behind: Mutex<HashSet<ReservationId>>,
}

/// An outbox that scans and flushes include.
pub(super) struct Watched {
    pub(super) outbox: Arc<Outbox>,
    key: Option<ApiKey>,
    used: Instant,
}

impl Outbox {
    fn new(journal: Journal, authority: &Arc<dyn Authority>, readiness: Readiness) -> Arc<Self> {
        Arc::new(Self {
            journal,
            newest: Mutex::new(Arc::clone(authority)),
            readiness: watch::Sender::new(readiness),
            wanted: Notify::new(),
            scanning: false.into(),
            was_empty: false.into(),
            left_behind: Mutex::default(),
        })
    }

    pub(super) fn newest_authority(&self) -> Arc<dyn Authority> {
        Arc::clone(&lock(&self.newest))
    }

    pub(super) fn set_authority(&self, authority: Arc<dyn Authority>) {
        *lock(&self.newest) = authority;
    }

    pub(super) fn is_read(&self) -> bool {
        *self.readiness.borrow() == Readiness::Read
    }

    async fn reaches(&self, readiness: Readiness) {
        drop(self.readiness.subscribe().wait_for(|now| *now >= readiness).await);
    }

    pub(super) async fn read(&self) {
        self.reaches(Readiness::Read).await;
    }
}

impl Settler {
    /// The outbox of `journal`'s owner. A new owner or a new `key` starts a replay.
    pub(crate) fn serve(
        self: &Arc<Self>,
        journal: Journal,
        key: Option<ApiKey>,
        authority: &Arc<dyn Authority>,
    ) -> Arc<Outbox> {
        let (mut outboxes, used) = (lock(&self.outboxes), self.executor.now());
        let outbox = match outboxes.get_mut(&journal.id()) {
            Some(known) if known.key == key => {
                known.used = used;
                return Arc::clone(&known.outbox);
            }
            Some(known) => Arc::clone(&known.outbox),
            None => {
                let outbox = Outbox::new(journal, authority, Readiness::Unlocated);
                self.executor.spawn(Arc::clone(self).read_first(Arc::clone(&outbox)));
                outbox
            }
        };
        let watched = Watched { outbox: Arc::clone(&outbox), key, used };
        outboxes.insert(outbox.journal.id(), watched);
        drop(outboxes);
        outbox.set_authority(Arc::clone(authority));
        // With retries off, only a flush replays.
        if self.policy.enabled {
            self.scan(Arc::clone(&outbox));
        }
        outbox
    }

    /// An outbox that is left as it is until a flush.
    pub(crate) fn inspect(&self, journal: Journal, authority: &Arc<dyn Authority>) -> Arc<Outbox> {
        let outbox = Outbox::new(journal, authority, Readiness::Read);
        let watched = Watched { outbox: Arc::clone(&outbox), key: None, used: self.executor.now() };
        lock(&self.outboxes).insert(outbox.journal.id(), watched);
        outbox
    }

    pub(super) fn outboxes(&self) -> Vec<Arc<Outbox>> {
        lock(&self.outboxes).values().map(|watched| Arc::clone(&watched.outbox)).collect()
    }

    /// Lets go of the owners that have no client, no job and no file.
    pub(super) fn forget_idle(&self, now: Instant) {
        lock(&self.outboxes).retain(|_, Watched { outbox, used, .. }| {
            if Arc::strong_count(outbox) > 1 || !outbox.was_empty.load(Ordering::SeqCst) {
                *used = now;
            }
            now - *used < FORGET_AFTER
        });
    }

    async fn read_first(self: Arc<Self>, outbox: Arc<Outbox>) {
        outbox.journal.locate(outbox.wanted.notified()).await;
        outbox.readiness.send_replace(Readiness::Located);
        let (settler, read) = (Arc::clone(&self), Arc::clone(&outbox));
        drop(self.executor.spawn_blocking(move || settler.note_records(&read)).await);
        outbox.readiness.send_replace(Readiness::Read);
    }

    /// It blocks. What cannot be read is left for a scan to report.
    fn note_records(&self, outbox: &Outbox) {
        for occurrence in outbox.journal.recover() {
            self.reporter.report(&occurrence);
        }
        let authority = outbox.newest_authority();
        drop(outbox.journal.list(|listed| {
            if let Listed::Pending(record) = listed
                && let Some(spend) = Spend::of(&record, &*authority)
            {
                lock(&self.uncovered).note(&record.id, &spend, None);
                lock(&outbox.left_behind).insert(record.id);
            }
        }));
    }

    /// A disk that hangs is reported, and does not stop the call.
    pub(super) async fn await_reading(&self, outbox: &Outbox) {
        outbox.wanted.notify_one();
        outbox.reaches(Readiness::Located).await;
        if tokio::time::timeout(self.timeout, outbox.read()).await.is_err() {
            let cause = std::io::Error::other("it could not be read in time");
            self.reporter.report(&outbox.journal.failure(&cause));
        }
    }
}
