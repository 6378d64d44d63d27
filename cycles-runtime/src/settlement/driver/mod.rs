//! Feeds inputs to the core, and performs its effects. The driver makes no decisions.

mod confirmation;
mod jobs;
mod outbox;
mod reserve;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

pub(crate) use outbox::Outbox;

use self::jobs::Caller;
use self::outbox::Watched;
use super::Finish;
use super::core::{Config, Core, Effect, Input, JobId, RetryPolicy, Unsettled, WaiterId};
use crate::error::Error;
use crate::executor::Executor;
use crate::in_flight::{Exit, Mark, Phase, Tracker};
use crate::journal::{JournalId, Writer};
use crate::lease::Leases;
use crate::occurrence::Reporter;
use crate::random::Generator;
use crate::sync::lock;
use crate::telemetry;
use crate::time::{Now, now_ms};
use crate::waiting::Queues;

/// The limit for all tenants together, so that a live commit never waits behind many page reads.
const MAX_CONCURRENT_PAGES: usize = 2;

pub(crate) struct Settler {
    pub(crate) executor: Executor,
    pub(crate) reporter: Reporter,
    pub(crate) tracker: Tracker,
    /// The timeout of one attempt.
    pub(crate) timeout: Duration,
    pub(crate) leases: Arc<Leases>,
    /// The busy calls that are waiting for settlements to free some budget.
    pub(crate) queues: Arc<Queues>,
    pub(crate) policy: RetryPolicy,
    state: Mutex<State>,
    pages: Semaphore,
    exit: Exit,
}

/// The core, and the objects that its ids refer to.
struct State {
    core: Core,
    callers: BTreeMap<JobId, Caller>,
    waiters: BTreeMap<WaiterId, oneshot::Sender<Result<(), Error>>>,
    last_waiter: u64,
    outboxes: HashMap<JournalId, Watched>,
    /// When the core's next tick is due, and the task that delivers it.
    alarm: Option<(Instant, AbortHandle)>,
}

impl Drop for State {
    fn drop(&mut self) {
        telemetry::pending(-self.core.pending_records().cast_signed());
    }
}

fn now(executor: &Executor) -> Now {
    Now { instant: executor.now(), unix_ms: now_ms() }
}

impl Settler {
    pub(crate) fn start(
        executor: &Executor,
        reporter: &Reporter,
        config: Config,
        writer: Option<Writer>,
    ) -> Arc<Self> {
        let tracker = Tracker::default();
        let state = State {
            core: Core::new(config, Generator::default(), now(executor)),
            callers: BTreeMap::new(),
            waiters: BTreeMap::new(),
            last_waiter: 0,
            outboxes: HashMap::new(),
            alarm: None,
        };
        let settler = Arc::new_cyclic(|settler: &Weak<Self>| {
            let (for_leases, for_exit) = (Weak::clone(settler), Weak::clone(settler));
            let on_answer = move || {
                if let Some(settler) = for_leases.upgrade() {
                    settler.record_result(None);
                }
            };
            let has_unsaved_spend = move |Mark(last)| {
                for_exit
                    .upgrade()
                    .is_some_and(|it| lock(&it.state).core.has_unsaved_spend(JobId::Call(last)))
            };
            let Config { policy, timeout, max_requests } = config;
            Self {
                leases: Leases::start(executor, reporter.clone(), timeout, max_requests, on_answer),
                queues: Queues::new(executor.clone()),
                exit: Exit::new(tracker.clone(), writer, has_unsaved_spend),
                executor: executor.clone(),
                reporter: reporter.clone(),
                tracker,
                timeout,
                policy,
                state: Mutex::new(state),
                pages: Semaphore::new(MAX_CONCURRENT_PAGES),
            }
        });
        settler.set_alarm(&mut lock(&settler.state));
        settler
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.state).core.is_closed()
    }

    /// Whether any of this client's calls is running or being settled.
    pub(crate) fn has_holds(&self) -> bool {
        let holds = |phase| matches!(phase, Phase::Running | Phase::RecordingShadow);
        self.tracker.any(self.tracker.mark(), holds) || lock(&self.state).core.has_jobs()
    }

    pub(crate) fn close(self: &Arc<Self>) {
        self.handle(Input::Close);
        self.queues.close();
    }

    pub(crate) fn begin_flush(self: &Arc<Self>, finish: Finish) {
        self.handle(Input::FlushBegan);
        if finish == Finish::Shutdown {
            self.close();
        }
    }

    pub(crate) fn retry_now(self: &Arc<Self>) {
        self.handle(Input::Flush);
    }

    pub(crate) fn end_flush(self: &Arc<Self>, finish: Finish) {
        self.handle(Input::FlushEnded(finish));
    }

    /// Whether a flush must keep waiting, for the calls up to `last` or for a journal scan.
    pub(crate) fn is_busy(&self, Mark(last): Mark) -> bool {
        let (state, last) = (lock(&self.state), JobId::Call(last));
        // A job that has ended keeps its caller until observers have been notified.
        state.core.is_busy(last)
            || state.callers.range(..=last).any(|(&job, _)| !state.core.is_resting(job))
    }

    pub(crate) fn unsettled(&self, Mark(last): Mark) -> Unsettled {
        lock(&self.state).core.unsettled(JobId::Call(last))
    }

    fn handle(self: &Arc<Self>, input: Input) {
        self.handle_and_ask(lock(&self.state), input, |_| ());
    }

    /// Passes an input to the core, and then runs `question` on it before any other input arrives.
    fn handle_and_ask<T>(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        input: Input,
        question: impl FnOnce(&Core) -> T,
    ) -> T {
        let pending_before = state.core.pending_records().cast_signed();
        let effects = state.core.handle(now(&self.executor), input);
        let answer = question(&state.core);
        let pending_change = state.core.pending_records().cast_signed() - pending_before;
        // Journal effects only queue work. Starting them under the lock keeps them in order across
        // threads.
        for effect in &effects {
            if let Effect::Journal(journal, op) = effect {
                self.start_journal_op(&state, journal, op);
            }
        }
        self.set_alarm(&mut state);
        // The other effects may run an observer, which may use the client, so unlock first.
        drop(state);
        if pending_change != 0 {
            telemetry::pending(pending_change);
        }
        for effect in effects {
            self.perform(effect);
        }
        answer
    }

    fn perform(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Send(job, authority, request, trace) => {
                self.send(job, authority, request, trace);
            }
            Effect::Journal(..) => {}
            Effect::Probe(probe) => self.probe(probe),
            Effect::Renew(group) => {
                let leases = Arc::clone(&self.leases);
                self.await_input(async move {
                    let outcome = leases.renew_expired(&group).await;
                    Input::Renewed(group, outcome)
                });
            }
            Effect::Wake(id, outcome) => {
                let waiter = lock(&self.state).waiters.remove(&id);
                if let Some(waiter) = waiter {
                    drop(waiter.send(outcome));
                }
            }
            Effect::Progress(job, progress) => self.notify_call(job, progress),
            Effect::Confirmed(job, response) => self.confirmed(&job, &response),
            Effect::Report(occurrence) => self.reporter.report(&occurrence),
        }
    }

    /// Runs `work` in the background, and passes its result to the core.
    fn await_input(self: &Arc<Self>, work: impl Future<Output = Input> + Send + 'static) {
        let settler = Arc::clone(self);
        self.executor.spawn(async move { settler.handle(work.await) });
    }

    /// Schedules the next tick. An alarm that is earlier than needed is left set, so that short
    /// calls do not each reschedule it.
    fn set_alarm(self: &Arc<Self>, state: &mut State) {
        let next = state.core.next_tick();
        if let Some((_, task)) = state.alarm.take_if(|(at, _)| next.is_none_or(|next| next < *at)) {
            task.abort();
        }
        if let (None, Some(at)) = (&state.alarm, next) {
            state.alarm = Some((at, self.executor.spawn_abortable(Arc::clone(self).tick_at(at))));
        }
    }

    async fn tick_at(self: Arc<Self>, at: Instant) {
        // Even a timer in the past can take a millisecond.
        if at > self.executor.now() {
            sleep_until(at).await;
        }
        let mut state = lock(&self.state);
        state.alarm.take_if(|(set_for, _)| *set_for == at);
        self.handle_and_ask(state, Input::Tick, |_| ());
    }
}
