//! Charges as much as possible of spend that the authority refused. Its record is never deleted.

use std::path::PathBuf;
use std::sync::Arc;

use super::job::{AfterWrite, SetAside, State};
use super::{Core, Effect, Job, JobId, JournalOp, Task};
use crate::authority::{Request, Response};
use crate::error::{Error, ErrorKind};
use crate::journal::{Record, RecordMode};
use crate::occurrence::Occurrence;
use crate::protocol::{Action, Amount, ReservationDetail};

impl Core {
    /// Resends the job with `reduced` as its record, or sets the job aside if that is `None`.
    fn try_instead(&mut self, mut job: Box<Job>, reduced: Option<Record>, refusal: Error) {
        let Some(reduced) = reduced else { return self.set_aside(job, SetAside::Refused(refusal)) };
        job.task = Task::Spend(reduced);
        self.write(job, AfterWrite::SendAgain);
    }

    /// Reduces a commit to the amount that is held, or an event to the amount that fits.
    pub(super) fn ask_for_less(&mut self, job: Box<Job>, refusal: Error) {
        let less = match job.record().map(|record| (record, record.mode, record.held())) {
            Some((record, RecordMode::Event, _)) => record.with_allow_if_available(),
            Some((record, RecordMode::Commit, Some(held))) => record.capped_at(held),
            Some((record, RecordMode::Commit, None)) => {
                let request = Request::Get(Arc::clone(&record.id));
                return self.request(job, request, State::LookingUp(refusal));
            }
            None => None,
        };
        self.try_instead(job, less, refusal);
    }

    pub(super) fn looked_up(
        &mut self,
        mut job: Box<Job>,
        answer: Result<Response, Error>,
        refusal: Error,
    ) {
        let unit = job.actual().map(|actual| actual.unit);
        // A ledger that has charged an expired hold still accepts its commit, so its error includes
        // the amount that was held.
        let held_before_expiry = |error: Error| {
            let amount = error.figure("reserved").and_then(|amount| u64::try_from(amount).ok());
            unit.zip(amount).map(|(unit, amount)| Amount::new(unit, amount)).ok_or(error)
        };
        let reservation = answer.and_then(Arc::<ReservationDetail>::try_from);
        match reservation.map(|it| it.reserved).or_else(held_before_expiry) {
            Ok(held) => {
                let less = job.record().and_then(|record| record.capped_at(held));
                self.try_instead(job, less, refusal);
            }
            // The commit's next attempt also finds that the hold has expired, and becomes an event.
            // Sending the event now could charge twice, since another process may still commit the
            // held part.
            Err(error) if error.is_outage() || error.kind() == ErrorKind::ReservationExpired => {
                self.retry(job, error);
            }
            // The fallback event charges the spend once the hold has expired.
            Err(error) => {
                self.stop_heartbeat(&mut job);
                self.end_round(job, error);
            }
        }
    }

    pub(super) fn drop_labels(&mut self, job: Box<Job>, refusal: Error) {
        let bare = job.record().and_then(Record::without_labels);
        if let Some(bare) = &bare {
            let action = bare.action().unwrap_or_else(Action::unknown);
            let reason = format!("its spend is sent again without metrics or metadata: {refusal}");
            self.report(Occurrence::ValueIgnored { action, reason });
        }
        self.try_instead(job, bare, refusal);
    }

    pub(super) fn set_aside(&mut self, job: Box<Job>, cause: SetAside) {
        let Some((journal, record)) = job.journal_entry() else {
            return self.report_set_aside(&job, cause, None);
        };
        let op = JournalOp::SetAside(job.id, Arc::clone(&record.id));
        self.effects.push(Effect::Journal(journal, op));
        self.enter(job, State::MovingAside(cause));
    }

    pub(super) fn moved_aside(&mut self, id: JobId, path: Option<PathBuf>) {
        if let Some((job, State::MovingAside(cause))) = self.jobs.remove(&id) {
            self.report_set_aside(&job, cause, path);
        }
    }

    fn report_set_aside(&mut self, job: &Job, cause: SetAside, path: Option<PathBuf>) {
        self.note_end(job, &[]);
        self.set_aside_in_memory += usize::from(path.is_none());
        let (reservation_id, subject, action) = job.about();
        let set_aside_id = Some(reservation_id.clone());
        let reason = match cause {
            SetAside::Because(reason) => Some(reason),
            SetAside::Refused(error) => {
                let reason = path.is_some().then(|| format!("it was refused: {error}"));
                let actual = job.actual();
                self.report(Occurrence::CommitRefused {
                    reservation_id,
                    subject,
                    action,
                    actual,
                    error,
                });
                reason
            }
        };
        if let Some(reason) = reason {
            self.report(Occurrence::RecordSetAside { reservation_id: set_aside_id, path, reason });
        }
        self.end(job);
    }
}
