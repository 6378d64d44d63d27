//! Reports a job that the authority has confirmed.

use crate::authority::Response;
use crate::journal::Record;
use crate::occurrence::{Occurrence, Reporter};
use crate::protocol::Amount;
use crate::settlement::core::{Job, Task};
use crate::waiting::Limit;

/// Returns the accounts that the job settles.
pub(super) fn limits(job: &Job) -> Vec<Limit> {
    let amount = match &job.task {
        Task::Spend(record) => record.actual(),
        Task::Release { reserve, .. } => Some(reserve.estimate),
    };
    let Some(Amount { unit, .. }) = amount else { return Vec::new() };
    let (_, subject, action) = job.about();
    let accounts = job.authority.accounts(&subject, &action, unit);
    accounts.into_iter().map(|path| Limit::Account(path, unit)).collect()
}

pub(super) fn report(reporter: &Reporter, job: &Job, response: &Response) {
    let actual = job.actual();
    let metrics = || job.record().and_then(Record::metrics).unwrap_or_default();
    let charged = match response {
        Response::Commit(commit) => Some(commit.charged),
        Response::Event(event) => event.charged.or(actual),
        _ => None,
    };
    if matches!(response, Response::Event(_)) || reporter.wants_routine_events() {
        let (reservation_id, subject, action) = job.about();
        reporter.report(&match (&job.task, response) {
            (Task::Release { reserve, .. }, _) => {
                Occurrence::Released { reservation_id, subject, action, estimate: reserve.estimate }
            }
            (Task::Spend(record), Response::Commit(commit)) => Occurrence::Committed {
                reservation_id,
                subject,
                action,
                estimate: record.held(),
                actual: actual.unwrap_or(commit.charged),
                metrics: metrics(),
                charged: commit.charged,
            },
            _ => Occurrence::RecoveredByEvent {
                reservation_id,
                subject,
                action,
                actual,
                metrics: metrics(),
                charged,
            },
        });
    }
    if let Some((actual, charged)) = actual.zip(charged)
        && charged.amount < actual.amount
    {
        let ((reservation_id, subject, action), metrics) = (job.about(), metrics());
        reporter.report(&Occurrence::Capped {
            reservation_id,
            subject,
            action,
            metrics,
            actual,
            charged,
        });
    }
}
