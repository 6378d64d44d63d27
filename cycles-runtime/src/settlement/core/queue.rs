//! Schedules retries: when each waiting job is due, and how many run at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::job::{Journaled, State, Write};
use super::{Core, Cover, Effect, Job, JobId, JournalOp, Progress, Task};
use crate::authority::Group;
use crate::error::{Error, ErrorKind};
use crate::occurrence::Occurrence;
use crate::schedule::{Key, Schedule};
use crate::time::after;

const MAX_CONCURRENT_RETRIES: usize = 16;
/// The minimum interval between the starts of retries while live calls are being made.
const PACE: Duration = Duration::from_millis(2);
/// How long that pacing lasts after a live call starts.
const BUSY_FOR: Duration = Duration::from_millis(50);

/// Spend that is not in a journal is never dropped. When this many such jobs are queued, new calls
/// are refused.
const MAX_UNJOURNALED: usize = 10_000;

/// Limits on the queue's length. A journaled job that finds the queue at its limit is left to a
/// later scan, and a scan waits until the queue is below `to_scan`. Resting jobs have the lowest
/// limit, so that they never block a scan.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_field_names, reason = "each reads as a phrase")]
pub(crate) struct QueueLimits {
    pub(crate) to_rest: usize,
    pub(crate) to_scan: usize,
    pub(crate) to_retry: usize,
}

impl QueueLimits {
    pub(crate) const FULL_SIZE: Self = Self { to_rest: 512, to_scan: 1_024, to_retry: 4_096 };
}

pub(super) struct Queue {
    waiting: Schedule<JobId>,
    /// The resting jobs that a response from the authority wakes early, and when each began to
    /// rest.
    wakeable: BTreeMap<JobId, Instant>,
    /// The jobs that the queue has started, until they end or are queued again.
    pub(super) running: BTreeSet<JobId>,
    /// When the queue was created. Used as a due time, it puts a job ahead of all others.
    began: Instant,
    paced_until: Instant,
    next_paced_start: Instant,
}

impl Queue {
    pub(super) fn new(began: Instant) -> Self {
        let (waiting, wakeable, running) = Default::default();
        Self { waiting, wakeable, running, began, paced_until: began, next_paced_start: began }
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.items().len()
    }

    /// Paces retries for a while, so that a live call goes first.
    pub(super) fn start_pacing(&mut self, now: Instant) {
        self.paced_until = now + BUSY_FOR;
    }

    fn started(&mut self, job: JobId, now: Instant) {
        self.running.insert(job);
        self.next_paced_start = if now < self.paced_until { now + PACE } else { now };
    }

    fn has_capacity(&self, job: &Job, limit: usize) -> bool {
        job.is_only_copy() || self.len() < limit
    }
}

pub(super) fn shut_down() -> Error {
    Error::new(ErrorKind::ShutDown, "the client is shut down")
}

impl Core {
    /// Checks that a new call may begin.
    pub(crate) fn admit(&self) -> Result<(), Error> {
        if self.is_closed {
            return Err(shut_down());
        }
        let only_copies = self
            .queue
            .waiting
            .items()
            .filter(|id| self.jobs.get(id).is_some_and(|(job, _)| job.is_only_copy()));
        if self.queue.len() >= MAX_UNJOURNALED && only_copies.count() >= MAX_UNJOURNALED {
            let message = format!(
                "{MAX_UNJOURNALED} commits are unsettled and not in a journal; \
                 new calls are refused until the ledger or server confirms some of them"
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    pub(super) fn retry(&mut self, mut job: Box<Job>, error: Error) {
        job.backoff.failures = job.backoff.failures.saturating_add(1);
        let backoff = self.config.policy.backoff(job.backoff.failures, self.random.random());
        let Some(backoff) =
            backoff.filter(|_| self.queue.has_capacity(&job, self.queue_limits.to_retry))
        else {
            return self.end_round(job, error);
        };
        let now = self.now.instant;
        let delay = backoff
            .max(job.backoff.not_before.map_or(Duration::ZERO, |not_before| not_before - now));
        if delay > self.config.policy.rest() {
            self.give_up_holds(&mut job);
        }
        self.note_failure(&job, job.hold, &error);
        let (reservation_id, subject, action) = job.about();
        self.report(Occurrence::Retry { reservation_id, subject, action, delay, error });
        self.notify_call(&job, Progress::Delayed);
        self.enqueue(job, State::BackingOff, after(now, delay));
    }

    /// Ends a failed round. Spend rests until its next round. A release is abandoned, unless its
    /// hold would then be charged.
    pub(super) fn end_round(&mut self, mut job: Box<Job>, error: Error) {
        let (policy, now) = (self.config.policy, self.now.instant);
        let (reservation_id, subject, action) = job.about();
        let is_temporary = error.is_outage() || error.is_locked();
        if job.record().is_none() && !(is_temporary && job.is_only_copy()) {
            self.report(Occurrence::ReleaseFailed { reservation_id, subject, action, error });
            return self.end(&job);
        }
        job.backoff.failed_rounds = job.backoff.failed_rounds.saturating_add(1);
        if job.backoff.failed_rounds > 1 {
            self.give_up_holds(&mut job);
        }
        // After a whole round with no response, the heartbeat has probably failed too, so the hold
        // no longer counts as cover.
        let hold = job.hold.filter(|_| !(error.is_outage() && policy.enabled));
        self.note_failure(&job, hold, &error);
        self.report(Occurrence::Retained { reservation_id, subject, action, error });
        if self.is_stopped() || !self.queue.has_capacity(&job, self.queue_limits.to_rest) {
            return self.give_up(&job);
        }
        if policy.enabled {
            self.queue.wakeable.insert(job.id, now);
        }
        self.notify_call(&job, Progress::Delayed);
        self.enqueue(job, State::Resting, after(now, policy.rest()));
    }

    /// Releases the holds that the call grew by. The job's own hold covers it until it expires.
    fn give_up_holds(&mut self, job: &mut Job) {
        job.hold = job.hold.map(|hold| Cover { also_held: 0, ..hold });
        self.notify_call(job, Progress::GiveUpHolds);
    }

    /// Gives up on a job in this process.
    pub(super) fn give_up(&mut self, job: &Job) {
        if let Some((journal, record)) =
            job.journal_entry().filter(|_| job.journaled == Journaled::Yes)
        {
            self.leave_behind(&journal, &record.id);
            let op = JournalOp::Disown(Arc::clone(&record.id));
            self.effects.push(Effect::Journal(journal, op));
            return self.end(job);
        }
        let (reservation_id, subject, action) = job.about();
        self.report(match &job.task {
            Task::Spend(record) => {
                Occurrence::Abandoned { reservation_id, subject, action, actual: record.actual() }
            }
            Task::Release { .. } => {
                Occurrence::ReleaseFailed { reservation_id, subject, action, error: shut_down() }
            }
        });
        self.end(job);
    }

    pub(super) fn give_up_if_stopped(&mut self) {
        if self.is_stopped() {
            for job in self.take_queued(|_, state| matches!(state, State::Resting(_))) {
                self.give_up(&job);
            }
        }
    }

    pub(super) fn enqueue(&mut self, mut job: Box<Job>, state: fn(Key) -> State, due: Instant) {
        self.let_call_return(&mut job);
        self.queue.running.remove(&job.id);
        let key = self.queue.waiting.add(due.max(job.backoff.not_before.unwrap_or(due)), job.id);
        self.enter(job, state(key));
    }

    fn dequeue(&mut self, id: JobId) -> Option<(Box<Job>, State)> {
        let (job, state) = self.jobs.remove(&id)?;
        self.queue.waiting.remove(state.queued_as()?);
        self.queue.wakeable.remove(&id);
        Some((job, state))
    }

    #[expect(clippy::vec_box, reason = "a job stays in one box for its whole life")]
    pub(super) fn take_queued(&mut self, chosen: impl Fn(&Job, &State) -> bool) -> Vec<Box<Job>> {
        let is_chosen =
            |id: &JobId| self.jobs.get(id).is_some_and(|(job, state)| chosen(job, state));
        let ids: Vec<JobId> = self.queue.waiting.items().copied().filter(is_chosen).collect();
        ids.into_iter().filter_map(|id| Some(self.dequeue(id)?.0)).collect()
    }

    /// Makes resting jobs due early. A job's minimum rest grows each time it is woken.
    pub(super) fn wake_resting(&mut self) {
        if self.queue.wakeable.is_empty() {
            return;
        }
        for (id, since) in std::mem::take(&mut self.queue.wakeable) {
            if let Some((mut job, _)) = self.dequeue(id) {
                let due = after(since, self.config.policy.min_rest(job.backoff.wakes));
                job.backoff.wakes = job.backoff.wakes.saturating_add(1);
                self.enqueue(job, State::Resting, due);
            }
        }
        self.scan_left_behind();
    }

    /// Moves the jobs that calls in `groups` are waiting for to the front of the queue.
    pub(super) fn expedite_awaited(&mut self, groups: &[Group]) {
        let awaited = self.uncovered.awaited_by(groups);
        for mut job in
            self.take_queued(|job, _| job.record().is_some_and(|it| awaited.contains(&it.id)))
        {
            job.backoff.not_before.take_if(|not_before| *not_before <= self.now.instant);
            self.enqueue(job, State::BackingOff, self.queue.began);
        }
    }

    /// Makes every job due now, or as soon as its server allows, and starts a new round for it.
    pub(super) fn expedite_all(&mut self) {
        for mut job in self.take_queued(|_, _| true) {
            job.backoff.failures = 0;
            self.enqueue(job, State::BackingOff, self.now.instant);
        }
    }

    /// Returns when the next job can start, or `None` if none is queued or too many are running.
    pub(super) fn next_start(&self) -> Option<Instant> {
        // Retries are not paced during a catch-up, since live calls are waiting for these jobs.
        let (max_running, earliest) = if self.catch_ups.is_empty() {
            (MAX_CONCURRENT_RETRIES, self.queue.next_paced_start)
        } else {
            (MAX_CONCURRENT_RETRIES.max(self.config.max_requests / 2), self.queue.began)
        };
        let due = self.queue.waiting.next().filter(|_| self.queue.running.len() < max_running)?;
        Some(due.max(earliest))
    }

    pub(super) fn start_due(&mut self) {
        let now = self.now.instant;
        while self.next_start().is_some_and(|at| at <= now)
            && let Some((_, id)) = self.queue.waiting.pop_due(now)
            && let Some((mut job, state)) = self.dequeue(id)
        {
            if matches!(state, State::Resting(_)) {
                job.backoff.failures = 0;
            }
            let journal = job.journal.as_ref().and_then(|id| self.journals.get(id));
            if let Some(journal) = journal.filter(|_| job.backoff.needs_key) {
                job.authority = Arc::clone(&journal.authority);
            }
            self.queue.started(id, now);
            self.send(job, Write::Nothing);
        }
    }
}

#[cfg(test)]
mod tests;
