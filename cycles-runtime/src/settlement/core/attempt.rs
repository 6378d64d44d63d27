//! Makes one attempt at a job: journals it, sends it, and acts on the response.

use std::sync::Arc;
use std::time::Duration;

use super::job::{AfterWrite, CallAwaits, Journaled, SetAside, State, Write};
use super::rules::{self, Verdict};
use super::{Core, Effect, Job, JobId, JournalOp, Progress, Task, Timer};
use crate::authority::{Capabilities, Journaling, Request, Response};
use crate::error::{Error, ErrorKind};
use crate::journal::RecordMode;
use crate::lease::Expiry;
use crate::occurrence::Occurrence;
use crate::protocol::Balance;
use crate::settlement::Settle;
use crate::time::after;

/// Spend that has no response after this long is journaled. The delay is well below the time that
/// `in_flight::exit` waits.
const JOURNAL_AFTER: Duration = Duration::from_millis(250);

impl Core {
    pub(super) fn enter(&mut self, job: Box<Job>, state: State) {
        self.jobs.insert(job.id, (job, state));
    }

    pub(super) fn notify_call(&mut self, job: &Job, progress: Progress) {
        self.effects.push(Effect::Progress(job.id, progress));
    }

    /// Lets the call return. The program may then make its next call, which must count this spend.
    pub(super) fn let_call_return(&mut self, job: &mut Job) {
        if std::mem::replace(&mut job.call_awaits, CallAwaits::Nothing) != CallAwaits::Nothing {
            self.note_spend(job, job.hold);
            self.notify_call(job, Progress::MayReturn);
        }
    }

    pub(super) fn call_dropped(&mut self, id: JobId) {
        if let Some((job, state)) = self.jobs.remove(&id) {
            self.note_spend(&job, job.hold);
            self.enter(job, state);
        }
    }

    pub(super) fn begin(&mut self, mut job: Box<Job>, settle: Settle, authority: Capabilities) {
        job.call_awaits =
            if authority.is_local { CallAwaits::Fallback } else { CallAwaits::Attempt };
        if job.record().is_none() {
            return self.send(job, Write::Nothing);
        }
        if job.hold.is_none_or(|hold| hold.expiry.at <= self.now.instant) {
            self.note_spend(&job, None);
        }
        // The call does not wait for an authority that is known to hang.
        let is_hung = self.health.is_hung();
        let journals_late = authority.journaling == Journaling::WhenLate && !is_hung;
        if is_hung {
            self.notify_call(&job, Progress::Delayed);
        }
        if is_hung || (settle == Settle::Background && !journals_late) {
            job.call_awaits = CallAwaits::Write;
        }
        if job.journal.is_none() {
            if job.call_awaits == CallAwaits::Write {
                self.let_call_return(&mut job);
            }
            self.send(job, Write::Nothing);
        } else if journals_late {
            let timer = self.timers.add(self.now.instant + JOURNAL_AFTER, Timer::Late(job.id));
            self.send(job, Write::IfLate(timer));
        } else if authority.journaling == Journaling::Meanwhile {
            self.start_write(&mut job);
            self.send(job, Write::UnderWay);
        } else {
            self.write(job, AfterWrite::Send);
        }
    }

    /// Starts writing the job's record. Returns false if the job has no journal or no record.
    fn start_write(&mut self, job: &mut Job) -> bool {
        let Some((journal, record)) = job.journal_entry() else { return false };
        if let Some(replay) = self.journals.get_mut(&journal) {
            replay.note_write(&record.id);
        }
        self.effects.push(Effect::Journal(journal, JournalOp::Write(job.id, record.clone())));
        if job.journaled == Journaled::No {
            job.journaled = Journaled::Maybe;
        }
        true
    }

    pub(super) fn write(&mut self, mut job: Box<Job>, next: AfterWrite) {
        if self.start_write(&mut job) {
            self.enter(job, State::Writing(next));
        } else {
            self.proceed(job, next);
        }
    }

    pub(super) fn journal_late(&mut self, id: JobId) {
        if let Some((mut job, _)) = self.jobs.remove(&id) {
            self.start_write(&mut job);
            self.enter(job, State::Sending(Write::UnderWay));
        }
    }

    /// Handles the result of a journal write. A write that fails or times out is reported, and does
    /// not block the commit.
    pub(super) fn written(&mut self, id: JobId, outcome: Result<(), Box<Occurrence>>) {
        // The job is gone if its spend was confirmed before the write finished.
        let Some((mut job, state)) = self.jobs.remove(&id) else { return };
        job.journaled = if outcome.is_ok() { Journaled::Yes } else { Journaled::Maybe };
        if let Err(failure) = outcome {
            self.report(*failure);
        }
        if job.call_awaits == CallAwaits::Write {
            self.let_call_return(&mut job);
        }
        match state {
            State::Writing(next) => self.proceed(job, next),
            State::Sending(_) => self.enter(job, State::Sending(Write::Nothing)),
            other => self.enter(job, other),
        }
    }

    fn proceed(&mut self, mut job: Box<Job>, next: AfterWrite) {
        match next {
            AfterWrite::Send => self.send(job, Write::Nothing),
            AfterWrite::SendAgain => {
                if job.call_awaits == CallAwaits::Attempt {
                    self.let_call_return(&mut job);
                }
                self.send(job, Write::Nothing);
            }
            AfterWrite::HandleFailure(error) => self.handle_failure(job, error),
            AfterWrite::Retry(error) => self.retry(job, error),
        }
    }

    pub(super) fn send(&mut self, job: Box<Job>, write: Write) {
        let request = match &job.task {
            Task::Release { id, body, .. } => {
                Ok(Request::Release(Arc::clone(id), Arc::clone(body)))
            }
            Task::Spend(record) if rules::is_too_old_to_repeat(record, self.now.unix_ms) => {
                Err("its event is over 7 days old, so sending it again could charge it twice")
            }
            Task::Spend(record) => {
                record.request(record.mode).ok_or("it contains no request to send")
            }
        };
        match request {
            Ok(request) => self.request(job, request, State::Sending(write)),
            Err(reason) => {
                self.cancel_late_write(&write);
                self.set_aside(job, SetAside::Because(reason.into()));
            }
        }
    }

    pub(super) fn request(&mut self, job: Box<Job>, request: Request, state: State) {
        self.effects.push(Effect::Send(job.id, Arc::clone(&job.authority), request, job.trace));
        self.enter(job, state);
    }

    fn cancel_late_write(&mut self, write: &Write) {
        if let Write::IfLate(timer) = write {
            self.timers.remove(*timer);
        }
    }

    pub(super) fn answered(
        &mut self,
        id: JobId,
        answer: Result<Response, Error>,
        expiry: Option<Expiry>,
    ) {
        let Some((mut job, state)) = self.jobs.remove(&id) else { return };
        if let (Some(hold), Some(expiry)) = (&mut job.hold, expiry) {
            hold.expiry = expiry;
        }
        let write = match state {
            State::Sending(write) => write,
            State::LookingUp(refusal) => return self.looked_up(job, answer, refusal),
            other => return self.enter(job, other),
        };
        self.cancel_late_write(&write);
        self.record_result(answer.as_ref().err());
        match (answer, write) {
            (Ok(response), _) => self.confirmed(job, response),
            (Err(error), Write::Nothing) => self.handle_failure(job, error),
            (Err(error), Write::IfLate(_)) => self.write(job, AfterWrite::HandleFailure(error)),
            (Err(error), Write::UnderWay) => {
                self.enter(job, State::Writing(AfterWrite::HandleFailure(error)));
            }
        }
    }

    fn confirmed(&mut self, job: Box<Job>, response: Response) {
        if let Some(journal) = job.journal.as_ref().and_then(|id| self.journals.get_mut(id)) {
            journal.authority = Arc::clone(&job.authority);
        }
        let balances = match &response {
            Response::Commit(commit) => &commit.balances[..],
            Response::Event(event) => &event.balances,
            _ => &[],
        };
        self.forget(&job, balances);
        self.queue.running.remove(&job.id);
        self.effects.push(Effect::Confirmed(job, response));
    }

    /// Removes spend that has been charged from the journal and from `Uncovered`.
    fn forget(&mut self, job: &Job, balances: &[Balance]) {
        if let Some((journal, record)) =
            job.journal_entry().filter(|_| job.journaled != Journaled::No)
        {
            self.effects.push(Effect::Journal(journal, JournalOp::Remove(Arc::clone(&record.id))));
        }
        self.note_end(job, balances);
    }

    /// Ends an unconfirmed job that this process will not attempt again.
    pub(super) fn end(&mut self, job: &Job) {
        self.queue.running.remove(&job.id);
        self.notify_call(job, Progress::Ended);
    }

    fn handle_failure(&mut self, mut job: Box<Job>, error: Error) {
        // The request was never sent. Settlements have priority over reserves, so the queue that it
        // rejoins is shrinking.
        if error.kind() == ErrorKind::Overloaded && !error.is_locked() {
            return self.proceed(job, AfterWrite::SendAgain);
        }
        let mode = job.record().map_or(RecordMode::Commit, |record| record.mode);
        match (rules::classify(&error, mode), &mut job.task) {
            (Verdict::Retry, _) => self.retry(job, error),
            (Verdict::Throttled(wait), task) => {
                if let Task::Spend(record) = task {
                    record.not_before_ms = Some(rules::throttled_until_ms(wait, self.now.unix_ms));
                }
                job.backoff.not_before = Some(after(self.now.instant, wait));
                self.write(job, AfterWrite::Retry(error));
            }
            // The hold has expired, so the release has nothing left to do.
            (Verdict::Expired, Task::Release { reserve, .. }) => {
                let estimate = reserve.estimate;
                let (reservation_id, subject, action) = job.about();
                self.report(Occurrence::Released { reservation_id, subject, action, estimate });
                self.end(&job);
            }
            (_, Task::Release { .. }) => self.end_round(job, error),
            (Verdict::RetryNextRound, _) => {
                // The authority is known to be up, so its next response must not wake this job
                // immediately.
                (job.backoff.needs_key, job.backoff.wakes) = (true, job.backoff.wakes.max(1));
                self.end_round(job, error);
            }
            (Verdict::Expired, Task::Spend(record))
                if record.request(RecordMode::Event).is_some() =>
            {
                // The event's age is counted from the first moment at which it could have been
                // sent.
                (record.mode, record.recorded_at_ms) = (RecordMode::Event, self.now.unix_ms);
                record.not_before_ms = None;
                self.stop_heartbeat(&mut job);
                self.note_spend(&job, None);
                self.write(job, AfterWrite::SendAgain);
            }
            (Verdict::Expired, _) => {
                let reason = "its hold expired, and it has no fallback event";
                self.set_aside(job, SetAside::Because(reason.into()));
            }
            (Verdict::Unknowable, _) => {
                let reason = format!("whether it was charged cannot be known: {error}");
                self.set_aside(job, SetAside::Because(reason));
            }
            (Verdict::AlreadyCharged, _) => {
                self.forget(&job, &[]);
                let ((reservation_id, subject, action), actual) = (job.about(), job.actual());
                self.report(Occurrence::AlreadyCharged { reservation_id, subject, action, actual });
                self.end(&job);
            }
            (Verdict::OverBudget, _) => self.ask_for_less(job, error),
            (Verdict::InvalidRequest, _) => self.drop_labels(job, error),
            (Verdict::Refused, _) => self.set_aside(job, SetAside::Refused(error)),
        }
    }

    pub(super) fn stop_heartbeat(&mut self, job: &mut Job) {
        job.hold = None;
        self.notify_call(job, Progress::StopHeartbeat);
    }
}
