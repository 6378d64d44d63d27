//! Waits for pending settlements, and counts those that remain.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::error::Error;
use crate::in_flight::{Mark, Phase};
use crate::journal::{Journal, Listed};
use crate::settlement::{Finish, Settler};
use crate::time::{after, now_ms};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long past its timeout a flush may wait for the disk, to count the journal for its report.
const TIME_TO_COUNT: Duration = Duration::from_secs(1);

/// What remained unsettled after [`Client::flush`](crate::Client::flush) or
/// [`shutdown`](crate::Client::shutdown).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlushReport {
    /// Commits that the ledger or server has not confirmed, including those of dropped replies that
    /// the meter is still reading. Commits that are in the journal are sent again later.
    pub pending: usize,
    /// Holds that are not yet released. They expire on their own.
    pub releases: usize,
    /// Calls that have not finished.
    pub calls_in_flight: usize,
    /// Set-aside records, which need an operator: they were refused, are unreadable, or have an
    /// unknown outcome.
    pub set_aside: usize,
    /// Why the journal could not be counted. If this is set, more commits may be pending.
    pub journal_error: Option<String>,
    /// A shutdown timed out while calls were still in flight.
    calls_cut_short: bool,
}

impl FlushReport {
    /// Whether no commit or release is left to send and, after a shutdown, no call is running.
    ///
    /// Records that are [`set_aside`](Self::set_aside) do not count, since no flush can settle
    /// them.
    #[must_use]
    pub fn is_settled(&self) -> bool {
        let nothing_to_send = self.pending == 0 && self.releases == 0;
        nothing_to_send && self.journal_error.is_none() && !self.calls_cut_short
    }
}

impl fmt::Display for FlushReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pending, releases, calls_in_flight, set_aside, journal_error, .. } = self;
        write!(f, "commits pending: {pending}, releases pending: {releases}, ")?;
        write!(f, "calls in flight: {calls_in_flight}, records set aside: {set_aside}")?;
        journal_error.as_ref().map_or(Ok(()), |error| write!(f, "; journal not counted: {error}"))
    }
}

/// Counts of the records in the journals.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) pending: usize,
    pub(crate) set_aside: usize,
}

/// Starts a flush immediately. The flush continues if the returned future is dropped.
pub(crate) fn start(
    settler: &Arc<Settler>,
    finish: Finish,
    limit: Duration,
) -> impl Future<Output = FlushReport> + use<> {
    settler.begin_flush(finish);
    let (flushing, mark) = (Arc::clone(settler), settler.tracker.mark());
    // A flush does not wait for the records of later calls. A shutdown has no later calls.
    let until_ms = if finish == Finish::Flush { now_ms() } else { u64::MAX };
    let flushed = settler.executor.spawn(async move {
        let report =
            settle_by(&flushing, after(Instant::now(), limit), finish, mark, until_ms).await;
        flushing.end_flush(finish);
        report
    });
    let settler = Arc::clone(settler);
    async move {
        let ended = |error: Error| report(&settler, mark, Err(error.to_string()));
        let report = flushed.await.unwrap_or_else(ended);
        let calls_cut_short = finish == Finish::Shutdown && report.calls_in_flight > 0;
        FlushReport { calls_cut_short, ..report }
    }
}

async fn settle_by(
    settler: &Arc<Settler>,
    deadline: Instant,
    finish: Finish,
    mark: Mark,
    until_ms: u64,
) -> FlushReport {
    let is_awaited = |phase| match phase {
        Phase::Waiting | Phase::Running | Phase::Holding => finish == Finish::Shutdown,
        Phase::Reserving | Phase::Reading | Phase::RecordingShadow => true,
    };
    let halfway = deadline - (deadline - Instant::now()) / 2;
    loop {
        settler.retry_now();
        // Calls are checked before jobs, since each call stays tracked until it has a job.
        while settler.tracker.any(mark, is_awaited) || settler.is_busy(mark) {
            if finish == Finish::Shutdown && Instant::now() >= halfway {
                settler.tracker.stop_reading();
            }
            if Instant::now() >= deadline {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        let counted = async {
            for journal in settler.journals().into_iter().filter(Journal::is_located) {
                drop(journal.checkpoint().await);
            }
            backlog(settler, until_ms).await
        };
        let time_left = deadline.saturating_duration_since(Instant::now());
        let backlog = timeout(time_left + TIME_TO_COUNT, counted).await;
        let backlog = backlog.unwrap_or_else(|_| Err("the disk did not answer in time".into()));
        let report = report(settler, mark, backlog);
        let again = after(Instant::now(), settler.policy.initial_delay);
        if report.pending == 0 || !settler.policy.enabled || again >= deadline {
            return report;
        }
        tokio::time::sleep_until(again).await;
    }
}

/// Whether a record was written after `until_ms`. A record dated in the future does not count: it
/// comes from a clock that was ahead, not from a later call.
fn is_later(recorded_at_ms: u64, until_ms: u64, now_ms: u64) -> bool {
    recorded_at_ms > until_ms && recorded_at_ms <= now_ms
}

/// Counts the records written up to `until_ms`, without changing the journals.
pub(crate) async fn backlog(settler: &Settler, until_ms: u64) -> Result<Backlog, String> {
    let mut backlog = Backlog::default();
    for journal in settler.journals() {
        drop(journal.writer().caught_up().await);
        let counted = settler.executor.spawn_blocking(move || {
            let listed = journal.list(|listed| match listed {
                Listed::Pending(it) if is_later(it.recorded_at_ms, until_ms, now_ms()) => {}
                Listed::Pending(_) => backlog.pending += 1,
                Listed::SetAside(_) => backlog.set_aside += 1,
            });
            listed.map(|()| backlog).map_err(|cause| journal.failure(&cause).to_string())
        });
        backlog = counted.await.map_err(|ended| ended.to_string())??;
    }
    Ok(backlog)
}

/// Builds the report from the journals' counts and the work that is only in memory.
pub(crate) fn report(
    settler: &Settler,
    mark: Mark,
    backlog: Result<Backlog, String>,
) -> FlushReport {
    let count = |is: &dyn Fn(Phase) -> bool| settler.tracker.count(mark, is);
    let calls_in_flight =
        count(&|phase| matches!(phase, Phase::Reserving | Phase::Waiting | Phase::Running));
    let [reading, releasing] =
        [Phase::Reading, Phase::RecordingShadow].map(|it| count(&|phase| phase == it));
    let jobs = settler.unsettled(mark);
    let on_disk = backlog.clone().unwrap_or_default();
    FlushReport {
        pending: reading + jobs.in_memory + on_disk.pending.max(jobs.in_journal),
        releases: releasing + jobs.releases,
        calls_in_flight,
        set_aside: on_disk.set_aside + jobs.set_aside_in_memory,
        journal_error: backlog.err(),
        calls_cut_short: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_record_is_one_from_after_the_flush_began_and_not_from_the_future() {
        assert_eq!(
            [9, 10, 11, 20, 21].map(|at| is_later(at, 10, 20)),
            [false, false, true, true, false]
        );
    }
}
