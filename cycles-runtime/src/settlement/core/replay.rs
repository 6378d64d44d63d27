//! Loads the records in a journal, a page at a time, so that memory stays bounded.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::job::{Journaled, State};
use super::uncovered::FailureKind;
use super::{Core, Effect, Job, JobId, JournalOp, Task, rules};
use crate::authority::{Authority, ReservationId};
use crate::journal::{JournalId, Page, Record};
use crate::protocol::trace::Trace;
use crate::time::after;

/// The replay state of one journal.
pub(super) struct Replay {
    /// Uses the API key that was most recently supplied or accepted. Replayed records are sent
    /// through it, and so are retries whose own key was rejected.
    pub(super) authority: Arc<dyn Authority>,
    /// The journal's records that are in `Uncovered` and have no job. A scan loads them.
    left_behind: BTreeSet<ReservationId>,
    /// The records that were in `left_behind` when this scan began, and that it has not found yet.
    unseen: BTreeSet<ReservationId>,
    scan: Scan,
}

enum Scan {
    Opening {
        is_wanted: bool,
        /// The records written by this process's own calls. The listing may include them, but no
        /// scan returns them.
        written: BTreeSet<ReservationId>,
    },
    Idle,
    Reading,
}

impl Replay {
    fn new(authority: Arc<dyn Authority>, scan: Scan) -> Self {
        Self { authority, left_behind: BTreeSet::new(), unseen: BTreeSet::new(), scan }
    }

    pub(super) fn is_scanning(&self) -> bool {
        !matches!(self.scan, Scan::Idle | Scan::Opening { is_wanted: false, .. })
    }

    pub(super) fn note_write(&mut self, id: &ReservationId) {
        if let Scan::Opening { written, .. } = &mut self.scan {
            written.insert(Arc::clone(id));
        }
    }
}

impl Core {
    pub(super) fn serve(&mut self, id: JournalId, authority: Arc<dyn Authority>) {
        if let Some(known) = self.journals.get_mut(&id) {
            known.authority = authority;
        } else {
            self.journals.insert(
                id.clone(),
                Replay::new(
                    authority,
                    Scan::Opening { is_wanted: false, written: BTreeSet::new() },
                ),
            );
            self.effects.push(Effect::Journal(id.clone(), JournalOp::Open));
        }
        // With retries off, only a flush replays.
        if self.config.policy.enabled {
            self.scan(id);
        }
    }

    pub(super) fn inspect(&mut self, id: JournalId, authority: Arc<dyn Authority>) {
        self.journals.insert(id, Replay::new(authority, Scan::Idle));
    }

    /// Forgets a journal, unless it is in use. Returns whether it was forgotten.
    pub(crate) fn forget_journal(&mut self, id: &JournalId) -> bool {
        let is_used = self.journals.get(id).is_some_and(Replay::is_scanning)
            || self.jobs.values().any(|(job, _)| job.journal.as_ref() == Some(id));
        !is_used && self.journals.remove(id).is_some()
    }

    pub(super) fn found(&mut self, id: &JournalId, record: Record) {
        if let Some(journal) = self.journals.get_mut(id)
            && !matches!(&journal.scan, Scan::Opening { written, .. } if written.contains(&record.id))
        {
            self.uncovered.note(&record, &*journal.authority, None);
            if self.uncovered.contains(&record.id) {
                journal.left_behind.insert(record.id);
            }
        }
    }

    pub(super) fn opened(&mut self, id: &JournalId) {
        let Some(journal) = self.journals.get_mut(id) else { return };
        if let Scan::Opening { is_wanted: true, .. } =
            std::mem::replace(&mut journal.scan, Scan::Idle)
        {
            self.scan(id.clone());
        }
    }

    pub(super) fn leave_behind(&mut self, id: &JournalId, record: &ReservationId) {
        if let Some(journal) = self.journals.get_mut(id) {
            journal.left_behind.insert(Arc::clone(record));
        }
    }

    pub(super) fn scan_all(&mut self) {
        self.scan_where(|_| true);
    }

    /// Scans the journals that are known to contain records with no job.
    pub(super) fn scan_left_behind(&mut self) {
        self.scan_where(|journal| !journal.left_behind.is_empty());
    }

    fn scan_where(&mut self, is_chosen: fn(&Replay) -> bool) {
        let chosen = self.journals.iter().filter(|(_, journal)| is_chosen(journal));
        let ids: Vec<JournalId> = chosen.map(|(id, _)| id.clone()).collect();
        for id in ids {
            self.scan(id);
        }
    }

    fn scan(&mut self, id: JournalId) {
        let Some(journal) = self.journals.get_mut(&id) else { return };
        match &mut journal.scan {
            Scan::Opening { is_wanted, .. } => *is_wanted = true,
            Scan::Idle => {
                journal.unseen = std::mem::take(&mut journal.left_behind);
                journal.scan = Scan::Reading;
                self.effects.push(Effect::Journal(id, JournalOp::Scan(None)));
            }
            Scan::Reading => {}
        }
    }

    pub(super) fn page_read(&mut self, id: &JournalId, page: Option<Page>) {
        let Page { records, occurrences, rest, .. } = page.unwrap_or_default();
        for occurrence in occurrences {
            self.report(occurrence);
        }
        for record in records {
            self.adopt(id, record);
        }
        let is_stopped = self.is_stopped();
        let Some(journal) = self.journals.get_mut(id) else { return };
        if let Some(rest) = rest.filter(|_| !is_stopped) {
            return self.unread_pages.push((id.clone(), rest));
        }
        journal.scan = Scan::Idle;
        if is_stopped {
            return journal.left_behind.append(&mut journal.unseen);
        }
        // Another process has settled these, or they cannot be read.
        for record in std::mem::take(&mut journal.unseen) {
            self.uncovered.remove(&record, &[]);
        }
        self.review_catch_ups();
    }

    /// Reads the next page of each scan, once the queue is short enough.
    pub(super) fn continue_scans(&mut self) {
        if self.queue.len() < self.queue_limits.to_scan || self.is_stopped() {
            for (id, rest) in self.unread_pages.drain(..) {
                self.effects.push(Effect::Journal(id, JournalOp::Scan(Some(rest))));
            }
        }
    }

    fn adopt(&mut self, id: &JournalId, record: Record) {
        let (is_stopped, now) = (self.is_stopped(), self.now);
        let Some(journal) = self.journals.get_mut(id) else { return };
        if is_stopped {
            return self.effects.push(Effect::Journal(id.clone(), JournalOp::Disown(record.id)));
        }
        journal.unseen.remove(&record.id);
        journal.left_behind.remove(&record.id);
        self.replayed += 1;
        let (wait, record_id) =
            (rules::throttle_remaining(&record, now.unix_ms), Arc::clone(&record.id));
        let (authority, trace) =
            (Arc::clone(&journal.authority), Trace::from_random(self.random.random()));
        let task = Task::Spend(record);
        let mut job = Job::new(
            JobId::Replayed(self.replayed),
            task,
            authority,
            trace,
            Some(id.clone()),
            None,
        );
        (job.journaled, job.backoff.not_before) = (Journaled::Yes, Some(after(now.instant, wait)));
        self.note_spend(&job, None);
        if wait >= self.config.timeout {
            self.uncovered.failed(&record_id, FailureKind::Rejected, now.instant);
        }
        self.enqueue(job, State::BackingOff, now.instant);
    }
}
