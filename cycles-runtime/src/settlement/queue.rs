//! The jobs that wait for another attempt, and the task that starts them in turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::tracker::{Kept, Mark, Stage};
use super::{Job, Settler, Task};
use crate::authority::Group;
use crate::error::{Error, ErrorKind};
use crate::sync::lock;
use crate::time::{after, notified_by};

const MOST_AT_ONCE: usize = 16;
/// While live calls are being made, retries start no closer together than this.
const PACE: Duration = Duration::from_millis(2);
/// How long that pacing lasts after a live call starts.
const BUSY_FOR: Duration = Duration::from_millis(50);

// A journaled job that finds the queue this long is left to a later scan, which itself waits
// for room. Resting jobs leave first, so that they never keep a scan from going on.
const ROOM_TO_REST: usize = 512;
pub(super) const ROOM_TO_SCAN: usize = 1_024;
const ROOM_TO_RETRY: usize = 4_096;
/// Spend that no journal holds is never dropped. With this much of it, new calls are refused.
const MOST_QUEUED: usize = 10_000;

/// When a job is due, and its number.
type Key = (Instant, u64);

pub(super) struct Queue {
    waiting: BTreeMap<Key, (Box<Job>, Stage)>,
    /// The jobs between rounds, and since when. An answer from the authority makes them due sooner.
    resting: BTreeMap<Key, Instant>,
    /// When the queue was made. As a due time, it puts a job before all others.
    began: Instant,
    count: u64,
    running: usize,
    scheduling: bool,
}

impl Job {
    fn is_only_copy(&self) -> bool {
        matches!(self.task, Task::Spend(_)) && self.kept == Kept::InMemory
    }
}

impl Queue {
    pub(super) fn new(began: Instant) -> Self {
        let (waiting, resting) = Default::default();
        Self { waiting, resting, began, count: 0, running: 0, scheduling: false }
    }

    fn is_full(&self) -> bool {
        let only_copies = || self.waiting.values().filter(|(job, _)| job.is_only_copy()).count();
        self.waiting.len() >= MOST_QUEUED && only_copies() >= MOST_QUEUED
    }

    fn push(&mut self, job: Box<Job>, stage: Stage, due: Instant) -> Key {
        job.enter(stage);
        self.count += 1;
        let key = (due.max(job.floor.unwrap_or(due)), self.count);
        self.waiting.insert(key, (job, stage));
        key
    }

    fn take_if<F: Fn(&Job, Stage) -> bool>(
        &mut self,
        chosen: F,
    ) -> impl Iterator<Item = Box<Job>> + use<F> {
        let (taken, left): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.waiting).into_iter().partition(|(_, (j, s))| chosen(j, *s));
        self.waiting = left;
        self.resting.retain(|key, _| !taken.contains_key(key));
        taken.into_values().map(|(job, _)| job)
    }
}

/// Lets live calls go first.
struct Pacer {
    seen: Mark,
    busy_until: Instant,
    next_start: Instant,
}

impl Pacer {
    fn observe(&mut self, mark: Mark, now: Instant) {
        if std::mem::replace(&mut self.seen, mark) != mark {
            self.busy_until = now + BUSY_FOR;
        }
    }

    fn started_one(&mut self, now: Instant) {
        self.next_start = if now < self.busy_until { now + PACE } else { now };
    }
}

impl Settler {
    pub(super) fn queued(&self) -> usize {
        lock(&self.queue).waiting.len()
    }

    pub(crate) fn admit(&self) -> Result<(), Error> {
        if self.is_closed() {
            return Err(Error::new(ErrorKind::ShutDown, "the client is shut down"));
        }
        if lock(&self.queue).is_full() {
            let message = format!(
                "{MOST_QUEUED} commits are unsettled and no journal holds them; \
                 new calls are refused until the authority takes some"
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    pub(super) fn has_room_for(&self, job: &Job, stage: Stage) -> bool {
        job.is_only_copy()
            || self.queued() < if stage == Stage::Resting { ROOM_TO_REST } else { ROOM_TO_RETRY }
    }

    pub(super) fn enqueue(self: &Arc<Self>, job: Box<Job>, stage: Stage, delay: Duration) {
        let (mut queue, now) = (lock(&self.queue), self.executor.now());
        let key = queue.push(job, stage, after(now, delay));
        if stage == Stage::Resting && self.policy.enabled {
            queue.resting.insert(key, now);
        }
        drop(queue);
        self.keep_scheduling();
    }

    /// Makes resting jobs due early. Each time that a job is woken, its minimum rest grows.
    pub(super) fn wake_resting(self: &Arc<Self>) {
        let mut queue = lock(&self.queue);
        if queue.resting.is_empty() {
            return;
        }
        for (key, since) in std::mem::take(&mut queue.resting) {
            if let Some((mut job, stage)) = queue.waiting.remove(&key) {
                let due = after(since, self.policy.least_rest(job.wakes));
                job.wakes = job.wakes.saturating_add(1);
                queue.push(job, stage, due);
            }
        }
        drop(queue);
        self.keep_scheduling();
        self.scan_left_behind();
    }

    /// Puts first the jobs that calls in `groups` are waiting for.
    pub(super) fn hurry_awaited(self: &Arc<Self>, groups: &[Group]) {
        let (mut queue, now) = (lock(&self.queue), self.executor.now());
        let uncovered = lock(&self.uncovered);
        let is_awaited = |job: &Job, _| {
            job.record().is_some_and(|record| uncovered.is_awaited_by(&record.id, groups))
        };
        let first = queue.began;
        for mut job in queue.take_if(is_awaited) {
            job.floor.take_if(|floor| *floor <= now);
            queue.push(job, Stage::Retrying, first);
        }
        drop((uncovered, queue));
        self.keep_scheduling();
    }

    /// Makes every job due now, or as soon as its server allows, with a fresh round ahead of it.
    pub(super) fn hurry(self: &Arc<Self>) {
        let now = self.executor.now();
        let mut queue = lock(&self.queue);
        for mut job in queue.take_if(|_, _| true) {
            job.failures = 0;
            queue.push(job, Stage::Retrying, now);
        }
        drop(queue);
        self.keep_scheduling();
    }

    pub(super) fn let_go_of(&self, chosen: impl Fn(&Job, Stage) -> bool) {
        let jobs = lock(&self.queue).take_if(chosen);
        for job in jobs {
            self.let_go(&job);
        }
    }

    /// Wakes the scheduler, or starts it again if it ended with a closed client.
    pub(super) fn keep_scheduling(self: &Arc<Self>) {
        if std::mem::replace(&mut lock(&self.queue).scheduling, true) {
            self.wake.notify_one();
        } else {
            self.executor.spawn(Arc::clone(self).schedule());
        }
    }

    async fn schedule(self: Arc<Self>) {
        let now = self.executor.now();
        let mut pacer = Pacer { seen: self.tracker.mark(), busy_until: now, next_start: now };
        let mut next_scan = after(now, self.policy.rest());
        loop {
            let now = self.executor.now();
            if self.is_closed() && self.is_finished() {
                return;
            }
            if now >= next_scan {
                next_scan = after(now, self.policy.rest());
                if !self.is_closed() {
                    self.forget_idle(now);
                    self.scan_all();
                }
            }
            pacer.observe(self.tracker.mark(), now);
            let next_job = self.start_due(&mut pacer, now);
            notified_by(&self.wake, Some(next_job.map_or(next_scan, |at| at.min(next_scan)))).await;
        }
    }

    /// For a closed client: lets go of resting jobs, and ends scheduling if no others are left.
    fn is_finished(&self) -> bool {
        // A shutdown in progress may yet give them another round.
        if !self.is_flushing() {
            self.let_go_of(|_, stage| stage == Stage::Resting);
        }
        let mut queue = lock(&self.queue);
        queue.scheduling = !queue.waiting.is_empty();
        !queue.scheduling
    }

    /// Starts the jobs that are due, and gives when the next could start. At the concurrency limit it
    /// gives `None`, since a job that finishes wakes the scheduler.
    fn start_due(self: &Arc<Self>, pacer: &mut Pacer, now: Instant) -> Option<Instant> {
        loop {
            let mut queue = lock(&self.queue);
            // No pacing during a catch-up, since live calls are waiting for these very jobs.
            let (most, earliest) = match self.hurrying.load(Ordering::SeqCst) {
                0 => (MOST_AT_ONCE, pacer.next_start),
                _ => (MOST_AT_ONCE.max(self.max_requests / 2), now),
            };
            let free = queue.running < most;
            let first = queue.waiting.first_entry().filter(|_| free)?;
            let due = first.key().0.max(earliest);
            if due > now {
                return Some(due);
            }
            let (key, (job, stage)) = first.remove_entry();
            queue.resting.remove(&key);
            queue.running += 1;
            drop(queue);
            pacer.started_one(now);
            self.executor.spawn(Arc::clone(self).take_turn(job, stage));
        }
    }

    async fn take_turn(self: Arc<Self>, mut job: Box<Job>, stage: Stage) {
        if stage == Stage::Resting {
            job.failures = 0;
            job.enter(Stage::Retrying);
        }
        if let Some(outbox) = job.delivery.route.outbox.as_ref().filter(|_| job.needs_key) {
            job.delivery.route.authority = outbox.newest_authority();
        }
        Arc::clone(&self).pursue(job).await;
        lock(&self.queue).running -= 1;
        self.wake.notify_one();
    }
}

#[cfg(test)]
mod tests;
