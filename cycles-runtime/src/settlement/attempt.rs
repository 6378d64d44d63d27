//! One attempt at a settlement, and acting on what the rules make of its answer.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use tokio::sync::oneshot::Receiver;

use super::rules::{self, Verdict};
use super::tracker::{Kept, Stage};
use super::{Job, Settler, Task};
use crate::authority::{Answer, Attempt, Request, Response};
use crate::error::{Error, ErrorKind};
use crate::journal::{Record, RecordMode};
use crate::occurrence::Occurrence;
use crate::random::random;
use crate::sync::lock;
use crate::time::{after, now_ms};

/// Unanswered spend is journaled after this long, which is well within the wait in `exit`.
const LATE: Duration = Duration::from_millis(250);

pub(super) type Written = Receiver<io::Result<()>>;

impl Job {
    pub(super) fn record(&self) -> Option<&Record> {
        match &self.task {
            Task::Spend(record) => Some(record),
            Task::Release { .. } => None,
        }
    }

    pub(super) fn actual(&self) -> Option<crate::protocol::Amount> {
        self.record()?.actual()
    }

    /// For a job that will not land soon. Its spend counts as uncovered once its hold lapses. Kept
    /// alive, the hold would take up the budget indefinitely.
    fn stop_heartbeat(&mut self) {
        (self.delivery.lease, self.delivery.on_end) = (None, None);
    }

    fn may_need_journal(&self) -> bool {
        !self.was_journaled && self.record().is_some() && self.delivery.route.journal().is_some()
    }

    fn request(&self) -> Result<Request, &'static str> {
        match &self.task {
            Task::Release { id, body, .. } => {
                Ok(Request::Release(Arc::clone(id), Arc::clone(body)))
            }
            Task::Spend(record) if rules::is_too_old_to_repeat(record, now_ms()) => {
                Err("its event is over 7 days old, so sending it again could charge it twice")
            }
            Task::Spend(record) => record.request(record.mode).ok_or("it has nothing to send"),
        }
    }
}

impl Settler {
    fn forget(&self, job: &Job) {
        if let Some((journal, record)) = job.delivery.route.journal().zip(job.record())
            && job.was_journaled
        {
            journal.remove(&record.id);
        }
        self.note_end(job);
    }

    /// A journal that fails or hangs is reported, and does not hold up the commit.
    pub(super) async fn await_journal(&self, job: &mut Job, written: Written) {
        job.was_journaled = true;
        let outcome = match tokio::time::timeout(self.timeout, written).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(io::Error::new(io::ErrorKind::TimedOut, "the write did not finish in time")),
        };
        job.kept = if outcome.is_ok() { Kept::InJournal } else { Kept::InMemory };
        if let (Err(cause), Some(journal)) = (outcome, job.delivery.route.journal()) {
            self.reporter.report(&journal.failure(&cause));
        }
    }

    pub(super) async fn rewrite(&self, job: &mut Job, change: impl FnOnce(&mut Record)) {
        let Task::Spend(record) = &mut job.task else { return };
        change(record);
        if let Some(written) = job.delivery.route.journal().map(|journal| journal.put(record)) {
            self.await_journal(job, written).await;
        }
    }

    /// Tries to settle the job with no waiting. A refusal changes nothing at the authority, so it is
    /// ignored here: the ordinary attempt that follows gets it again and acts on it.
    pub(super) fn lands_at_once(&self, job: &Job) -> bool {
        let answer =
            job.request().ok().and_then(|it| job.delivery.route.authority.answer_at_once(&it));
        answer.and_then(Result::ok).inspect(|response| self.landed(job, response)).is_some()
    }

    /// Gives the job back if it is to be attempted again at once.
    pub(super) fn attempt(
        self: &Arc<Self>,
        job: Box<Job>,
    ) -> impl Future<Output = Option<Box<Job>>> {
        self.attempt_while(job, None)
    }

    /// Like `attempt`, for a job whose record the journal may still be `writing`.
    pub(super) async fn attempt_while(
        self: &Arc<Self>,
        mut job: Box<Job>,
        writing: Option<Written>,
    ) -> Option<Box<Job>> {
        let request = match job.request() {
            Ok(request) => request,
            Err(reason) => {
                Box::pin(self.set_aside(job, reason.to_owned())).await;
                return None;
            }
        };
        let attempt = Attempt::new(job.delivery.trace, self.timeout);
        let answer = if let Some(writing) = writing {
            Box::pin(self.send_and_journal(&mut job, request, attempt, writing)).await
        } else if job.may_need_journal() {
            self.send_or_journal(&mut job, request, attempt).await
        } else {
            job.delivery.route.authority.send(request, attempt).await
        };
        self.heard(answer.as_ref().err());
        match answer {
            Ok(reply) => {
                self.landed(&job, &reply.body);
                None
            }
            // It was not sent. Reserves wait behind it, so the queue that it rejoins is shrinking.
            Err(error) if error.kind() == ErrorKind::Overloaded && !error.is_locked() => Some(job),
            Err(error) if job.record().is_some() => Box::pin(self.spend_failed(job, error)).await,
            Err(error) => {
                self.release_failed(job, error);
                None
            }
        }
    }

    /// Once the spend has landed, the journal is not waited for.
    async fn send_and_journal(
        &self,
        job: &mut Job,
        request: Request,
        attempt: Attempt,
        writing: Written,
    ) -> Answer {
        let authority = Arc::clone(&job.delivery.route.authority);
        let journaled = pin!(async {
            self.await_journal(job, writing).await;
            job.enter(Stage::First);
        });
        match select(journaled, authority.send(request, attempt)).await {
            Either::Left(((), answer)) => answer.await,
            Either::Right((Ok(reply), _)) => Ok(reply),
            Either::Right((failure, journaled)) => journaled.map(|()| failure).await,
        }
    }

    /// Sends spend that no journal has, and journals it if the answer is late or is a failure.
    async fn send_or_journal(&self, job: &mut Job, request: Request, attempt: Attempt) -> Answer {
        let authority = Arc::clone(&job.delivery.route.authority);
        let mut answer = authority.send(request, attempt);
        let early = match tokio::time::timeout(LATE, &mut answer).await {
            Ok(Ok(reply)) => return Ok(reply),
            early => early.ok(),
        };
        Box::pin(self.rewrite(job, |_| ())).await;
        job.enter(Stage::First);
        match early {
            Some(failure) => failure,
            None => answer.await,
        }
    }

    fn landed(&self, job: &Job, response: &Response) {
        self.forget(job);
        if let Some(outbox) = &job.delivery.route.outbox {
            outbox.set_authority(Arc::clone(&job.delivery.route.authority));
        }
        if let Some(receipted) = &job.receipted {
            receipted.landed(response);
        }
        self.report_landing(job, response);
        self.queues.wake(|| job.limits());
    }

    async fn spend_failed(self: &Arc<Self>, mut job: Box<Job>, error: Error) -> Option<Box<Job>> {
        let record = job.record()?;
        match rules::judge(&error, record.mode) {
            Verdict::Retry => self.retry(job, error),
            Verdict::Keep => {
                // The authority is known to be up, so its next answer must not wake this job at once.
                (job.needs_key, job.wakes) = (true, job.wakes.max(1));
                self.retain(job, error);
            }
            Verdict::Throttled(wait) => {
                let not_before_ms = Some(rules::floor_after(wait, now_ms()));
                job.floor = Some(after(self.executor.now(), wait));
                self.rewrite(&mut job, |record| record.not_before_ms = not_before_ms).await;
                self.retry(job, error);
            }
            Verdict::Expired if record.request(RecordMode::Event).is_some() => {
                job.delivery.lease = None;
                self.note_spend(&mut job, None);
                let to_event = |record: &mut Record| {
                    // The event's age counts from when it could first have been sent.
                    (record.mode, record.recorded_at_ms) = (RecordMode::Event, now_ms());
                    record.not_before_ms = None;
                };
                self.rewrite(&mut job, to_event).await;
                return Some(job);
            }
            Verdict::Expired => {
                self.set_aside(job, "its hold expired, and it has no fallback event".into()).await;
            }
            Verdict::Unknowable => {
                self.set_aside(job, format!("whether it was charged cannot be known: {error}"))
                    .await;
            }
            Verdict::AlreadyCharged => {
                self.forget(&job);
                let ((reservation_id, subject, action), actual) = (job.about(), job.actual());
                self.reporter.report(&Occurrence::AlreadyCharged {
                    reservation_id,
                    subject,
                    action,
                    actual,
                });
            }
            Verdict::NoRoom => return self.ask_for_less(job, error).await,
            Verdict::Unreadable => return self.drop_labels(job, error).await,
            Verdict::Refused => self.refused(job, error).await,
        }
        None
    }

    fn release_failed(self: &Arc<Self>, mut job: Box<Job>, error: Error) {
        match rules::judge(&error, RecordMode::Commit) {
            Verdict::Retry => self.retry(job, error),
            Verdict::Throttled(wait) => {
                job.floor = Some(after(self.executor.now(), wait));
                self.retry(job, error);
            }
            // The hold is gone, which is all that a release is for.
            Verdict::Expired => self.report_released(&job),
            _ => self.retain(job, error),
        }
    }

    pub(super) fn retry(self: &Arc<Self>, mut job: Box<Job>, error: Error) {
        job.excuse_from_receipts();
        job.failures = job.failures.saturating_add(1);
        let backoff = self.policy.backoff(job.failures, random());
        let Some(backoff) = backoff.filter(|_| self.has_room_for(&job, Stage::Retrying)) else {
            return self.retain(job, error);
        };
        let hold = job.cover();
        self.note_failure(&mut job, hold, &error);
        let floor = job.floor.map_or(Duration::ZERO, |floor| floor - self.executor.now());
        let delay = backoff.max(floor);
        if delay > self.policy.rest() {
            job.stop_heartbeat();
        }
        let (reservation_id, subject, action) = job.about();
        self.reporter.report(&Occurrence::Retry { reservation_id, subject, action, delay, error });
        self.enqueue(job, Stage::Retrying, delay);
    }

    /// Ends the job's round of retries. Spend rests until the next round, and a release is given up.
    pub(super) fn retain(self: &Arc<Self>, mut job: Box<Job>, error: Error) {
        job.excuse_from_receipts();
        let (reservation_id, subject, action) = job.about();
        if job.record().is_none() {
            return self.reporter.report(&Occurrence::ReleaseFailed {
                reservation_id,
                subject,
                action,
                error,
            });
        }
        // After a whole round without an answer, its heartbeat is not to be trusted either.
        let hold = job.cover().filter(|_| !(error.is_outage() && self.policy.enabled));
        self.note_failure(&mut job, hold, &error);
        job.rounds = job.rounds.saturating_add(1);
        if job.rounds > 1 {
            job.stop_heartbeat();
        }
        self.reporter.report(&Occurrence::Retained { reservation_id, subject, action, error });
        if self.has_room_for(&job, Stage::Resting) {
            self.enqueue(job, Stage::Resting, self.policy.rest());
        } else {
            self.let_go(&job);
        }
    }

    /// Gives up on a job in this process.
    pub(super) fn let_go(&self, job: &Job) {
        let Some(record) = job.record() else { return };
        if let Some(outbox) =
            job.delivery.route.outbox.as_ref().filter(|_| job.kept == Kept::InJournal)
        {
            outbox.journal.disown(&record.id);
            lock(&outbox.left_behind).insert(Arc::clone(&record.id));
        } else {
            let ((reservation_id, subject, action), actual) = (job.about(), job.actual());
            self.reporter.report(&Occurrence::Abandoned {
                reservation_id,
                subject,
                action,
                actual,
            });
        }
    }
}
