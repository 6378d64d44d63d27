//! Waiting for what is pending to settle, and counting what is left.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Settler;
use crate::error::Error;
use crate::journal::{Journal, Listed};
use crate::settlement::Finish;
use crate::settlement::core::{Input, is_later};
use crate::settlement::tracker::{Mark, Phase};
use crate::sync::lock;
use crate::time::{after, now_ms};

const LOOK_EVERY: Duration = Duration::from_millis(2);
/// How long past its timeout a flush may wait for the disk, in order to report.
const TIME_TO_COUNT: Duration = Duration::from_secs(1);

/// What [`Client::flush`](crate::Client::flush) or [`shutdown`](crate::Client::shutdown) left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlushReport {
    /// Commits that have not landed, also of dropped replies that the meter is still reading. Those
    /// in the journal are sent again later.
    pub pending: usize,
    /// Holds not yet given back. They expire by themselves.
    pub releases: usize,
    /// Calls that have not finished.
    pub calls_in_flight: usize,
    /// Records that need an operator: refused, unreadable, or of unknown outcome.
    pub set_aside: usize,
    /// Why the journal could not be counted, in which case more may be pending.
    pub journal_error: Option<String>,
    /// A shutdown's time ran out on those calls.
    calls_cut_short: bool,
}

impl FlushReport {
    /// Whether no commit or release is left to send and, after a shutdown, no call is running.
    ///
    /// Records that are [`set_aside`](Self::set_aside) do not count, since no flush can settle them.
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

/// What the journals hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) pending: usize,
    pub(crate) set_aside: usize,
}

impl Settler {
    /// Starts at once, and goes on if the result is dropped.
    pub(crate) fn flush(
        self: &Arc<Self>,
        finish: Finish,
        limit: Duration,
    ) -> impl Future<Output = FlushReport> + use<> {
        self.handle(Input::FlushBegan);
        if finish == Finish::Shutdown {
            self.close();
        }
        let (settler, mark) = (Arc::clone(self), self.tracker.mark());
        // Records of later calls are not this flush's to wait for; after a shutdown there are none.
        let until_ms = if finish == Finish::Flush { now_ms() } else { u64::MAX };
        let flushed = self.executor.spawn(async move {
            let report =
                settler.settle_by(after(Instant::now(), limit), finish, mark, until_ms).await;
            settler.handle(Input::FlushEnded(finish));
            report
        });
        let settler = Arc::clone(self);
        async move {
            let ended = |error: Error| settler.report(mark, Err(error.to_string()));
            let report = flushed.await.unwrap_or_else(ended);
            let calls_cut_short = finish == Finish::Shutdown && report.calls_in_flight > 0;
            FlushReport { calls_cut_short, ..report }
        }
    }

    fn is_busy(&self, finish: Finish, mark: Mark) -> bool {
        let is_awaited = |phase| match phase {
            Phase::Waiting | Phase::Running | Phase::Holding => finish == Finish::Shutdown,
            Phase::Reserving | Phase::Reading | Phase::Releasing => true,
        };
        if self.tracker.any(mark, is_awaited) {
            return true;
        }
        // A job that has ended keeps its caller until observers have heard of it.
        let (state, last) = (lock(&self.state), mark.last_job());
        state.core.is_busy(last)
            || state.callers.range(..=last).any(|(&job, _)| !state.core.is_resting(job))
    }

    async fn settle_by(
        self: &Arc<Self>,
        deadline: Instant,
        finish: Finish,
        mark: Mark,
        until_ms: u64,
    ) -> FlushReport {
        let halfway = deadline - (deadline - Instant::now()) / 2;
        loop {
            self.handle(Input::Flush);
            while self.is_busy(finish, mark) {
                if finish == Finish::Shutdown && Instant::now() >= halfway {
                    self.stop_reading.send_replace(true);
                }
                if Instant::now() >= deadline {
                    break;
                }
                sleep(LOOK_EVERY).await;
            }
            let counted = async {
                for journal in self.journals().into_iter().filter(Journal::is_located) {
                    drop(journal.checkpoint().await);
                }
                self.backlog(until_ms).await
            };
            let time_left = deadline.saturating_duration_since(Instant::now());
            let backlog = timeout(time_left + TIME_TO_COUNT, counted).await;
            let backlog = backlog.unwrap_or_else(|_| Err("the disk did not answer in time".into()));
            let report = self.report(mark, backlog);
            let again = after(Instant::now(), self.config.policy.initial_delay);
            if report.pending == 0 || !self.config.policy.enabled || again >= deadline {
                return report;
            }
            tokio::time::sleep_until(again).await;
        }
    }

    /// Counts the records written up to `until_ms`. It only reads.
    pub(crate) async fn backlog(&self, until_ms: u64) -> Result<Backlog, String> {
        let mut backlog = Backlog::default();
        for journal in self.journals() {
            drop(journal.writer().caught_up().await);
            let counted = self.executor.spawn_blocking(move || {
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

    /// Adds what is only in memory to what the journals hold.
    pub(crate) fn report(&self, mark: Mark, backlog: Result<Backlog, String>) -> FlushReport {
        let count = |is: &dyn Fn(Phase) -> bool| self.tracker.count(mark, is);
        let calls_in_flight =
            count(&|phase| matches!(phase, Phase::Reserving | Phase::Waiting | Phase::Running));
        let [reading, releasing] =
            [Phase::Reading, Phase::Releasing].map(|it| count(&|phase| phase == it));
        let (state, on_disk) = (lock(&self.state), backlog.clone().unwrap_or_default());
        let jobs = state.core.unsettled(mark.last_job());
        FlushReport {
            pending: reading + jobs.in_memory + on_disk.pending.max(jobs.in_journal),
            releases: releasing + jobs.releases,
            calls_in_flight,
            set_aside: on_disk.set_aside + state.core.set_aside_in_memory,
            journal_error: backlog.err(),
            calls_cut_short: false,
        }
    }
}
