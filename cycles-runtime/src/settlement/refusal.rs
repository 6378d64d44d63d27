//! Saves what can be saved of spend that the authority refused. Its record is never deleted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Job, Settler};
use crate::authority::{Attempt, Request, typed};
use crate::error::{Error, ErrorKind};
use crate::journal::{Record, RecordMode};
use crate::occurrence::Occurrence;
use crate::protocol::{Action, Amount, ReservationDetail};

impl Settler {
    /// Goes on with `plainer` in place of the job's record, if there is such a form.
    async fn try_instead(
        &self,
        mut job: Box<Job>,
        plainer: Option<Record>,
        refusal: Error,
    ) -> Option<Box<Job>> {
        let Some(plainer) = plainer else {
            self.refused(job, refusal).await;
            return None;
        };
        self.rewrite(&mut job, |record| *record = plainer).await;
        Some(job)
    }

    /// A commit goes on with the part that is held, and an event with the part that fits.
    pub(super) async fn ask_for_less(
        self: &Arc<Self>,
        job: Box<Job>,
        refusal: Error,
    ) -> Option<Box<Job>> {
        let record = job.record()?;
        let less = match record.mode {
            RecordMode::Event => record.taking_what_fits(),
            RecordMode::Commit => match self.held_for(&job, record).await {
                Ok(held) => record.cut_to(held),
                // The commit's next attempt finds the expiry too, and becomes an event.
                Err(error)
                    if error.is_outage() || error.kind() == ErrorKind::ReservationExpired =>
                {
                    self.retry(job, error);
                    return None;
                }
                // Its event charges it once the hold has expired.
                Err(error) => {
                    self.retain(
                        Box::new(Job { delivery: job.delivery.without_lease(), ..*job }),
                        error,
                    );
                    return None;
                }
            },
        };
        self.try_instead(job, less, refusal).await
    }

    async fn held_for(&self, job: &Job, record: &Record) -> Result<Amount, Error> {
        if let Some(held) = record.held() {
            return Ok(held);
        }
        let attempt = Attempt::new(job.delivery.trace, self.timeout);
        let answer =
            job.delivery.route.authority.send(Request::Get(Arc::clone(&record.id)), attempt);
        Ok(typed::<Arc<ReservationDetail>>(answer.await)?.reserved)
    }

    pub(super) async fn drop_labels(&self, job: Box<Job>, refusal: Error) -> Option<Box<Job>> {
        let bare = job.record()?.without_labels();
        if let Some(bare) = &bare {
            let action = bare.action().unwrap_or_else(Action::unknown);
            let reason = format!("its spend is sent again without metrics or metadata: {refusal}");
            self.reporter.report(&Occurrence::ValueIgnored { action, reason });
        }
        self.try_instead(job, bare, refusal).await
    }

    pub(super) async fn refused(&self, job: Box<Job>, error: Error) {
        let (actual, path) = (job.actual(), self.move_aside(&job).await);
        let (reservation_id, subject, action) = job.about();
        let reason = format!("it was refused: {error}");
        self.reporter.report(&Occurrence::CommitRefused {
            reservation_id,
            subject,
            action,
            actual,
            error,
        });
        if path.is_some() {
            let reservation_id = Some(job.id());
            self.reporter.report(&Occurrence::RecordSetAside { reservation_id, path, reason });
        }
    }

    pub(super) async fn set_aside(&self, job: Box<Job>, reason: String) {
        let (reservation_id, path) = (Some(job.id()), self.move_aside(&job).await);
        self.reporter.report(&Occurrence::RecordSetAside { reservation_id, path, reason });
    }

    /// Gives where the record is now. One that no journal holds is counted instead.
    async fn move_aside(&self, job: &Job) -> Option<PathBuf> {
        let path = match job.delivery.route.journal().zip(job.record()) {
            Some((journal, record)) => {
                let moved = tokio::time::timeout(self.timeout, journal.set_aside(&record.id)).await;
                moved.ok().and_then(Result::ok).flatten()
            }
            None => None,
        };
        self.note_end(job);
        self.set_aside_in_memory.fetch_add(usize::from(path.is_none()), Ordering::SeqCst);
        path
    }
}
