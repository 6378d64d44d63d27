//! The queue of requests for a store. Requests that wait together share a transaction and an fsync.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::columns::{check_storable, failed};
use super::participant::Participant;
use crate::authority::Attempt;
use crate::error::{Error, ErrorKind};
use crate::ledger::rules::{Op, Outcome, Stop};
use crate::occurrence::Occurrence;
use crate::sync::lock;

/// The limit on queued requests that start work. Requests that end work are never refused.
const MAX_WAITING: usize = 25_000;

/// Earlier variants are written first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Charging,
    Ending,
    Starting,
}

type Key = (Priority, u64);
type Answer = (Result<Outcome, Error>, Vec<Occurrence>);

pub(super) struct QueuedWrite {
    key: Key,
    pub(super) op: Op,
    pub(super) participant: Arc<Participant>,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) submitted: Instant,
    /// How long the request may wait for an account that another database session has locked.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) lock_wait: Duration,
    /// When a lock first blocked the request.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) blocked_since: Option<Instant>,
    done: oneshot::Sender<Answer>,
}

#[cfg(feature = "postgres")]
impl QueuedWrite {
    pub(super) fn refuse(self, error: Error) {
        drop(self.done.send((Err(error), Vec::new())));
    }
}

/// The result of one job in a transaction.
pub(super) struct Done {
    pub(super) outcome: Result<Outcome, Stop>,
    pub(super) occurrences: Vec<Occurrence>,
}

/// Fails each job with the same error.
#[cfg(feature = "sqlite")]
pub(super) fn fail(jobs: Vec<QueuedWrite>, error: &Error) -> Vec<(QueuedWrite, Done)> {
    let failure = || Done { outcome: Err(error.clone().into()), occurrences: Vec::new() };
    jobs.into_iter().map(|job| (job, failure())).collect()
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    gathered: Notify,
}

#[derive(Default)]
struct Waiting {
    jobs: BTreeMap<Key, QueuedWrite>,
    starting: usize,
    count: u64,
    is_draining: bool,
    /// The number of jobs at which to wake the writer.
    awaited: usize,
}

impl Waiting {
    fn push(&mut self, job: QueuedWrite) {
        self.starting += usize::from(job.key.0 == Priority::Starting);
        self.jobs.insert(job.key, job);
    }

    fn remove(&mut self, key: Key) -> Option<QueuedWrite> {
        let job = self.jobs.remove(&key)?;
        self.starting -= usize::from(key.0 == Priority::Starting);
        Some(job)
    }
}

/// A request's place in the queue. Dropping this removes the request from the queue.
pub(super) struct QueuePlace<'a> {
    queue: &'a Queue,
    participant: Arc<Participant>,
    key: Option<Key>,
    done: oneshot::Receiver<Answer>,
}

impl QueuePlace<'_> {
    pub(super) async fn outcome(&mut self) -> Result<Outcome, Error> {
        let (outcome, occurrences) =
            (&mut self.done).await.map_err(|_| failed("its writer has stopped"))?;
        self.key = None;
        self.participant.report(&occurrences);
        outcome
    }

    /// Like `outcome`, but leaves the queue if the caller goes away first.
    pub(super) async fn outcome_if_wanted(
        &mut self,
        attempt: &mut Attempt,
    ) -> Result<Outcome, Error> {
        match attempt.unless_abandoned(self.outcome()).await {
            Ok(outcome) => outcome,
            Err(dropped) if self.leave() => Err(dropped),
            // The request is being written, and its hold will have to be released.
            Err(_) => self.outcome().await,
        }
    }

    /// Leaves the queue. Returns false if it is too late, because the request is being written.
    pub(super) fn leave(&mut self) -> bool {
        self.key.take().is_some_and(|key| lock(&self.queue.waiting).remove(key).is_some())
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A guard that the single writer holds. If it is dropped unfinished, every queued request fails.
pub(super) struct WriterTurn(Option<Arc<Queue>>);

impl WriterTurn {
    /// Call this once [`Queue::first`] has returned `None`.
    pub(super) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for WriterTurn {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            let mut waiting = lock(&queue.waiting);
            *waiting = Waiting { count: waiting.count, ..Waiting::default() };
        }
    }
}

impl Queue {
    /// Queues `op`. If no writer is running, this calls `start_writer`, and that writer must
    /// continue until [`first`](Self::first) returns `None`.
    pub(super) fn submit(
        self: &Arc<Self>,
        op: Op,
        participant: Arc<Participant>,
        lock_wait: Duration,
        start_writer: impl FnOnce(WriterTurn),
    ) -> Result<QueuePlace<'_>, Error> {
        check_storable(&op)?;
        let priority = match (op.moves_money(), op.is_starting()) {
            (true, _) => Priority::Charging,
            (_, false) => Priority::Ending,
            (_, true) => Priority::Starting,
        };
        let mut waiting = lock(&self.waiting);
        if priority == Priority::Starting && waiting.starting >= MAX_WAITING {
            let message =
                format!("{MAX_WAITING} calls are waiting for the ledger; try again shortly");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        waiting.count += 1;
        let (key, (sender, done)) = ((priority, waiting.count), oneshot::channel());
        waiting.push(QueuedWrite {
            key,
            op,
            participant: Arc::clone(&participant),
            submitted: Instant::now(),
            lock_wait,
            blocked_since: None,
            done: sender,
        });
        let was_draining = std::mem::replace(&mut waiting.is_draining, true);
        let is_gathered = waiting.jobs.len() == waiting.awaited;
        drop(waiting);
        if is_gathered {
            self.gathered.notify_waiters();
        }
        if !was_draining {
            start_writer(WriterTurn(Some(Arc::clone(self))));
        }
        Ok(QueuePlace { queue: self, participant, key: Some(key), done })
    }

    /// Returns the priority and client of the next request. If there is none, the calling writer is
    /// recorded as stopped.
    pub(super) fn first(&self) -> Option<(Priority, Arc<Participant>)> {
        let mut waiting = lock(&self.waiting);
        let first =
            waiting.jobs.values().next().map(|job| (job.key.0, Arc::clone(&job.participant)));
        waiting.is_draining = first.is_some();
        first
    }

    pub(super) fn take(&self, from: Priority, max: usize) -> Vec<QueuedWrite> {
        let mut waiting = lock(&self.waiting);
        let mut jobs = waiting.jobs.range((from, 0)..).map(|(_, job)| job).take(max).peekable();
        let keys: Vec<Key> = match jobs.next_if(|job| job.op.needs_own_transaction()) {
            Some(alone) => vec![alone.key],
            None => {
                jobs.take_while(|job| !job.op.needs_own_transaction()).map(|job| job.key).collect()
            }
        };
        keys.into_iter().filter_map(|key| waiting.remove(key)).collect()
    }

    #[cfg(feature = "postgres")]
    pub(super) fn len(&self) -> usize {
        lock(&self.waiting).jobs.len()
    }

    /// Waits until there are `count` jobs, for no longer than `max`.
    #[cfg(feature = "postgres")]
    pub(super) async fn gather(&self, count: usize, max: Duration) {
        let gathered = self.gathered.notified();
        lock(&self.waiting).awaited = count;
        if self.len() < count {
            drop(tokio::time::timeout(max, gathered).await);
        }
    }

    /// Like `put_back`, for a caller other than the writer.
    #[cfg(feature = "postgres")]
    pub(super) fn resubmit(
        self: &Arc<Self>,
        jobs: Vec<QueuedWrite>,
        start_writer: impl FnOnce(WriterTurn),
    ) {
        let mut waiting = lock(&self.waiting);
        let needs_writer = !jobs.is_empty() && !std::mem::replace(&mut waiting.is_draining, true);
        for job in jobs {
            waiting.push(job);
        }
        drop(waiting);
        if needs_writer {
            start_writer(WriterTurn(Some(Arc::clone(self))));
        }
    }

    /// Requeues a job at its original position.
    pub(super) fn put_back(&self, job: QueuedWrite) {
        lock(&self.waiting).push(job);
    }

    /// Sends a job's result. Returns the occurrences that no caller will report, which the writer
    /// must.
    #[must_use]
    pub(super) fn answer(
        &self,
        job: QueuedWrite,
        Done { outcome, occurrences }: Done,
    ) -> Vec<Occurrence> {
        let outcome = match outcome {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Refused(error)) => Err(error),
            Err(Stop::Unswept) => {
                self.put_back(job);
                return occurrences;
            }
        };
        job.done
            .send((outcome, occurrences))
            .err()
            .map_or_else(Vec::new, |(_, unreported)| unreported)
    }
}
