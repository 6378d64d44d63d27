//! Makes every decision about settlement, as a state machine with no I/O, clock, lock or thread.
//!
//! [`Core::handle`] takes the time and an [`Input`], and returns the [`Effect`]s to perform. The
//! result of an effect comes back as another input, and [`Core::next_tick`] returns when the next
//! timer is due.
//!
//! A commit, event or release is a *job*. A job is retried with backoff up to the policy's limit,
//! which makes one *round*. After a failed round, spend *rests*: it waits for longer, and then
//! starts another round. A release is abandoned instead, unless its hold would be charged.

mod attempt;
mod catch_up;
mod health;
mod job;
mod messages;
mod probe;
mod queue;
mod refusal;
mod replay;
mod rules;
mod uncovered;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use catch_up::{Waiter, WaiterId};
pub(crate) use health::{Began, FailedReserve, Outage};
pub(super) use job::{Cover, Job, JobId, Task};
pub(super) use messages::{Effect, Input, JournalOp, Progress};
pub(super) use probe::Probe;
pub(crate) use probe::ProbeTarget;
pub(super) use queue::QueueLimits;
pub(crate) use rules::RetryPolicy;

use self::catch_up::CatchUp;
use self::health::Health;
use self::job::{Journaled, State};
use self::queue::Queue;
use self::replay::Replay;
use self::uncovered::Uncovered;
use super::Finish;
use crate::authority::Group;
use crate::journal::JournalId;
use crate::occurrence::Occurrence;
use crate::random::Generator;
use crate::schedule::Schedule;
use crate::time::{Now, after};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) policy: RetryPolicy,
    /// The timeout of one attempt.
    pub(crate) timeout: Duration,
    pub(crate) max_requests: usize,
}

enum Timer {
    /// The job has no response yet, so its spend must now be journaled.
    Late(JobId),
    /// A catch-up has waited long enough to send its spend again.
    CatchUp(Group),
    /// Time to probe the authority, if the outage with this number is still in progress.
    Probe(u64, ProbeTarget),
}

/// Counts of the jobs that are not confirmed.
#[derive(Debug, Default)]
pub(crate) struct Unsettled {
    pub(crate) in_journal: usize,
    pub(crate) in_memory: usize,
    pub(crate) releases: usize,
    pub(crate) set_aside_in_memory: usize,
}

pub(super) struct Core {
    config: Config,
    pub(super) queue_limits: QueueLimits,
    random: Generator,
    /// The time of the latest input.
    now: Now,
    effects: Vec<Effect>,
    timers: Schedule<Timer>,
    /// A job is removed while it is handled, and is then either reinserted with a state or ended.
    jobs: BTreeMap<JobId, (Box<Job>, State)>,
    queue: Queue,
    health: Health,
    uncovered: Uncovered,
    catch_ups: BTreeMap<Group, CatchUp>,
    journals: BTreeMap<JournalId, Replay>,
    /// The files that each scan has yet to read.
    unread_pages: Vec<(JournalId, Vec<PathBuf>)>,
    /// The number of records that scans have loaded.
    replayed: u64,
    /// When the journals are next scanned or, for a closed client, its resting jobs are given up.
    next_upkeep: Option<Instant>,
    /// The client is shut down or dropped. Jobs finish their round, and no new round starts.
    is_closed: bool,
    flushes: usize,
    /// The number of set-aside records that are not in any journal.
    set_aside_in_memory: usize,
}

impl Core {
    pub(super) fn new(config: Config, random: Generator, now: Now) -> Self {
        Self {
            config,
            queue_limits: QueueLimits::FULL_SIZE,
            random,
            now,
            effects: Vec::new(),
            timers: Schedule::default(),
            jobs: BTreeMap::new(),
            queue: Queue::new(now.instant),
            health: Health::default(),
            uncovered: Uncovered::default(),
            catch_ups: BTreeMap::new(),
            journals: BTreeMap::new(),
            unread_pages: Vec::new(),
            replayed: 0,
            next_upkeep: Some(after(now.instant, config.policy.rest())),
            is_closed: false,
            flushes: 0,
            set_aside_in_memory: 0,
        }
    }

    pub(super) fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        self.now = now;
        self.uncovered.advance(now.instant);
        match input {
            Input::Settle(job, settle, capabilities) => self.begin(job, settle, capabilities),
            Input::CallDropped(job) => self.call_dropped(job),
            Input::Answered(job, answer, expiry) => self.answered(job, answer, expiry),
            Input::Written(job, outcome) => self.written(job, outcome),
            Input::MovedAside(job, path) => self.moved_aside(job, path),
            Input::Reserving => self.queue.start_pacing(now.instant),
            Input::Reserved(answer, first_sent) => self.reserved(&answer, first_sent),
            Input::ReserveRefused(error) => {
                self.call_answered();
                self.record_result(Some(&error));
            }
            Input::ReserveFailed(failure, target) => self.reserve_failed(&failure, target),
            Input::RunningInOutage(failure, target) => self.begin_outage(&failure, target),
            Input::RequestResult(error) => self.record_result(error.as_ref()),
            Input::Probed(probe, outcome) => self.probed(probe, outcome),
            Input::Waiting(group, id, waiter) => self.wait(group, id, waiter),
            Input::WaitedTooLong(group, id) => self.stop_waiting(&group, id),
            Input::Renewed(group, outcome) => self.end_catch_up(&group, &outcome),
            Input::Serve(journal, authority) => self.serve(journal, authority),
            Input::Inspect(journal, authority) => self.inspect(journal, authority),
            Input::Found(journal, record) => self.found(&journal, record),
            Input::Opened(journal) => self.opened(&journal),
            Input::Page(journal, page) => self.page_read(&journal, page),
            Input::FlushBegan => self.flushes += 1,
            Input::Flush => {
                self.expedite_all();
                self.scan_all();
            }
            Input::FlushEnded(finish) => self.end_flush(finish),
            Input::Close => (self.is_closed, self.next_upkeep) = (true, Some(now.instant)),
            Input::Tick => self.tick(),
        }
        self.continue_scans();
        std::mem::take(&mut self.effects)
    }

    /// Returns when [`Input::Tick`] is next due, or `None` once a closed client has nothing left to
    /// retry.
    pub(super) fn next_tick(&self) -> Option<Instant> {
        [self.next_upkeep, self.timers.next(), self.next_start()].into_iter().flatten().min()
    }

    fn tick(&mut self) {
        let now = self.now.instant;
        if self.next_upkeep.take_if(|at| *at <= now).is_some() {
            if !self.is_closed {
                self.next_upkeep = Some(after(now, self.config.policy.rest()));
                self.scan_all();
            }
            self.give_up_if_stopped();
        }
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Late(job) => self.journal_late(job),
                Timer::CatchUp(group) => self.continue_catch_up(&group),
                Timer::Probe(outage, target) => self.probe_outage(outage, target),
            }
        }
        self.start_due();
    }

    fn end_flush(&mut self, finish: Finish) {
        self.flushes = self.flushes.saturating_sub(1);
        if finish == Finish::Shutdown {
            for job in self.take_queued(|job, _| job.journaled == Journaled::Yes) {
                self.give_up(&job);
            }
        }
        self.give_up_if_stopped();
    }

    /// Whether the client is closed, with no shutdown in progress that could start another round.
    fn is_stopped(&self) -> bool {
        self.is_closed && self.flushes == 0
    }

    fn report(&mut self, occurrence: Occurrence) {
        self.effects.push(Effect::Report(Box::new(occurrence)));
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub(super) fn is_resting(&self, job: JobId) -> bool {
        matches!(self.jobs.get(&job), Some((_, State::Resting(_))))
    }

    /// Whether a flush has a scan to wait for, or a job up to `last` that is not resting.
    pub(super) fn is_busy(&self, last: JobId) -> bool {
        self.jobs.range(..=last).any(|(_, (_, state))| !matches!(state, State::Resting(_)))
            || self.journals.values().any(Replay::is_scanning)
    }

    /// Whether any spend up to `last` has been neither journaled nor attempted.
    pub(super) fn has_unsaved_spend(&self, last: JobId) -> bool {
        self.jobs.range(..=last).any(|(id, (job, state))| {
            job.is_only_copy() && state.queued_as().is_none() && !self.queue.running.contains(id)
        })
    }

    pub(super) fn unsettled(&self, last: JobId) -> Unsettled {
        let mut counts =
            Unsettled { set_aside_in_memory: self.set_aside_in_memory, ..Unsettled::default() };
        for (_, (job, _)) in self.jobs.range(..=last) {
            match (&job.task, job.journaled) {
                (Task::Release { .. }, _) => counts.releases += 1,
                (Task::Spend(_), Journaled::Yes) => counts.in_journal += 1,
                (Task::Spend(_), _) => counts.in_memory += 1,
            }
        }
        counts
    }
}
