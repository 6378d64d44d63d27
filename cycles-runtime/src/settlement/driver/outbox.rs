//! Performs the core's operations on each tenant's journal, and forgets journals that are idle.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::{Settler, State};
use crate::authority::Authority;
use crate::authority::http::ApiKey;
use crate::journal::{Journal, JournalId, Listed};
use crate::settlement::core::{Input, JournalOp};
use crate::sync::lock;

/// Long enough that the slow hash that names a returning tenant's directory is seldom recomputed.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Unlocated,
    Located,
    /// The journal has been listed, so new calls count the spend in it.
    Read,
}

/// An owner's journal. The owner is usually a tenant.
pub(crate) struct Outbox {
    pub(in crate::settlement) journal: Journal,
    readiness: watch::Sender<Readiness>,
    /// Notified when a call is waiting for the journal to be read.
    wanted: Notify,
}

/// An outbox that scans and flushes include.
pub(super) struct Watched {
    outbox: Arc<Outbox>,
    key: Option<ApiKey>,
    used: Instant,
}

impl Outbox {
    fn new(journal: Journal, readiness: Readiness) -> Arc<Self> {
        Arc::new(Self { journal, readiness: watch::Sender::new(readiness), wanted: Notify::new() })
    }

    pub(super) fn is_read(&self) -> bool {
        *self.readiness.borrow() == Readiness::Read
    }

    async fn reaches(&self, readiness: Readiness) {
        drop(self.readiness.subscribe().wait_for(|now| *now >= readiness).await);
    }
}

impl Settler {
    /// Returns the outbox of `journal`'s owner. A new owner or a new `key` starts a replay.
    pub(crate) fn serve(
        self: &Arc<Self>,
        journal: Journal,
        key: Option<ApiKey>,
        authority: &Arc<dyn Authority>,
    ) -> Arc<Outbox> {
        let (id, used) = (journal.id(), self.executor.now());
        let mut state = lock(&self.state);
        let known = state.outboxes.remove(&id);
        let is_new = known.as_ref().is_none_or(|known| known.key != key);
        let outbox =
            known.map_or_else(|| Outbox::new(journal, Readiness::Unlocated), |it| it.outbox);
        state.outboxes.insert(id.clone(), Watched { outbox: Arc::clone(&outbox), key, used });
        if is_new {
            self.handle_and_ask(state, Input::Serve(id, Arc::clone(authority)), |_| ());
        }
        outbox
    }

    /// Returns an outbox that is not replayed until a flush.
    pub(crate) fn inspect(
        self: &Arc<Self>,
        journal: Journal,
        authority: &Arc<dyn Authority>,
    ) -> Arc<Outbox> {
        let (id, outbox) = (journal.id(), Outbox::new(journal, Readiness::Read));
        let watched = Watched { outbox: Arc::clone(&outbox), key: None, used: self.executor.now() };
        lock(&self.state).outboxes.insert(id.clone(), watched);
        self.handle(Input::Inspect(id, Arc::clone(authority)));
        outbox
    }

    pub(crate) fn journals(&self) -> Vec<Journal> {
        lock(&self.state).outboxes.values().map(|it| it.outbox.journal.clone()).collect()
    }

    pub(super) fn start_journal_op(
        self: &Arc<Self>,
        state: &State,
        id: &JournalId,
        op: &JournalOp,
    ) {
        let Some(Watched { outbox, .. }) = state.outboxes.get(id) else { return };
        let (journal, limit) = (&outbox.journal, self.timeout);
        match *op {
            JournalOp::Write(job, ref record) => {
                let (written, journal) = (journal.put(record), journal.clone());
                self.await_input(async move {
                    let late = || {
                        io::Error::new(io::ErrorKind::TimedOut, "the write did not finish in time")
                    };
                    let outcome = timeout(limit, written).await.ok().and_then(Result::ok);
                    let outcome = outcome.unwrap_or_else(|| Err(late()));
                    Input::Written(job, outcome.map_err(|cause| journal.failure(&cause).into()))
                });
            }
            JournalOp::Remove(ref record) => journal.remove(record),
            JournalOp::Disown(ref record) => journal.disown(record),
            JournalOp::SetAside(job, ref record) => {
                let moved = journal.set_aside(record);
                self.await_input(async move {
                    Input::MovedAside(
                        job,
                        timeout(limit, moved).await.ok().and_then(Result::ok).flatten(),
                    )
                });
            }
            JournalOp::Open => drop(self.executor.spawn(Arc::clone(self).open(Arc::clone(outbox)))),
            JournalOp::Scan(ref from) => {
                self.executor.spawn(Arc::clone(self).read_page(journal.clone(), from.clone()));
            }
        }
    }

    async fn open(self: Arc<Self>, outbox: Arc<Outbox>) {
        outbox.journal.locate(outbox.wanted.notified()).await;
        outbox.readiness.send_replace(Readiness::Located);
        let (settler, journal) = (Arc::clone(&self), outbox.journal.clone());
        let list = move || {
            for occurrence in journal.recover() {
                settler.reporter.report(&occurrence);
            }
            // Read errors are ignored here, since a later scan reports them.
            drop(journal.list(|listed| {
                if let Listed::Pending(record) = listed {
                    settler.handle(Input::Found(journal.id(), record));
                }
            }));
        };
        drop(self.executor.spawn_blocking(list).await);
        self.handle(Input::Opened(outbox.journal.id()));
        outbox.readiness.send_replace(Readiness::Read);
    }

    async fn read_page(self: Arc<Self>, journal: Journal, from: Option<Vec<PathBuf>>) {
        let turn = self.pages.acquire().await;
        let page = journal.scan(from).await.ok();
        drop(turn);
        let is_empty = page.as_ref().is_some_and(|page| page.found_nothing);
        self.handle(Input::Page(journal.id(), page));
        self.forget_if_idle(&journal.id(), is_empty);
    }

    /// Forgets an owner that has had no client, no job and no file for `FORGET_AFTER`.
    fn forget_if_idle(&self, id: &JournalId, is_empty: bool) {
        let (mut state, now) = (lock(&self.state), self.executor.now());
        let Some(Watched { outbox, used, .. }) = state.outboxes.get_mut(id) else { return };
        if Arc::strong_count(outbox) > 1 || !is_empty {
            *used = now;
        }
        if now - *used >= FORGET_AFTER && state.core.forget_journal(id) {
            state.outboxes.remove(id);
        }
    }

    /// Waits until the journal has been read. A disk that hangs is reported, and does not block the
    /// call.
    pub(super) async fn await_reading(&self, outbox: &Outbox) {
        outbox.wanted.notify_one();
        outbox.reaches(Readiness::Located).await;
        if timeout(self.timeout, outbox.reaches(Readiness::Read)).await.is_err() {
            let cause = io::Error::other("it could not be read in time");
            self.reporter.report(&outbox.journal.failure(&cause));
        }
    }
}
