//! Gets every commit and release to its authority, whatever becomes of the caller.
//!
//! Each is a *job*. A job is retried with backoff up to the policy's limit, which makes one *round*.
//! After a failed round a release is given up, and spend *rests*: it waits longer, and then starts
//! another round. Spend that is still owed is kept in `uncovered`, so that new calls allow for it.

mod attempt;
mod catch_up;
mod exit;
mod flush;
mod health;
mod landing;
mod outbox;
mod probe;
mod queue;
#[cfg(feature = "meter")]
mod reading;
mod receipt;
mod refusal;
mod replay;
mod rules;
mod tracker;
mod uncovered;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::time::Instant;

pub(crate) use flush::Finish;
pub use flush::FlushReport;
pub(crate) use health::FailedReserve;
pub(crate) use outbox::Outbox;
pub(crate) use probe::Asking;
#[cfg(feature = "proxy")]
pub(crate) use reading::Reading;
pub use receipt::ReceiptLine;
pub(crate) use receipt::{Collector, Receipts};
pub(crate) use rules::RetryPolicy;
pub(crate) use tracker::{Phase, Tracked, Tracker};

use self::catch_up::CatchUp;
use self::exit::Exit;
use self::health::Health;
use self::outbox::Watched;
use self::queue::Queue;
use self::receipt::Receipted;
use self::tracker::{Kept, Stage};
use self::uncovered::Uncovered;
use crate::authority::{Authority, Group, Journaling, ReservationId};
use crate::blocking::{Thread, this_thread};
use crate::executor::{Executor, Started};
use crate::journal::{Journal, JournalId, Record, Writer};
use crate::lease::{Lease, Leases};
use crate::occurrence::Reporter;
use crate::protocol::trace::Trace;
use crate::protocol::{ReleaseRequest, ReservationCreateRequest};
use crate::waiting::Queues;

/// Where one client's requests go, and where its spend is written down first.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) outbox: Option<Arc<Outbox>>,
}

impl Route {
    pub(crate) fn journal(&self) -> Option<&Journal> {
        self.outbox.as_ref().map(|outbox| &outbox.journal)
    }
}

/// What settling a call takes: where to send it, and what to keep going until it lands.
pub(crate) struct Delivery {
    pub(crate) route: Route,
    pub(crate) trace: Trace,
    pub(crate) tracked: Tracked,
    /// Kept while a commit is retried.
    pub(crate) lease: Option<Lease>,
    /// Closes when the settlement has landed or is given up, or its heartbeat is stopped.
    pub(crate) on_end: Option<oneshot::Sender<()>>,
}

impl Delivery {
    pub(crate) fn new(route: Route, trace: Trace, tracked: Tracked) -> Self {
        Self { route, trace, tracked, lease: None, on_end: None }
    }

    fn without_lease(self) -> Self {
        Self { lease: None, ..self }
    }
}

/// What a caller waits for once its work is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settle {
    /// The first attempt at the commit, so that balances show it.
    #[default]
    Await,
    /// Only the journal.
    Background,
}

struct Job {
    delivery: Delivery,
    task: Task,
    kept: Kept,
    /// The journal was given its record, whether or not it could write it.
    was_journaled: bool,
    /// Failed attempts in this round.
    failures: u32,
    /// The server asked not to be tried before this.
    floor: Option<Instant>,
    /// The server has turned its API key down.
    needs_key: bool,
    /// Its spend has been entered in `Uncovered`.
    is_noted: bool,
    /// How many rounds it has failed.
    rounds: u32,
    /// How often an answer to another request has cut its rest short.
    wakes: u32,
    receipted: Option<Box<Receipted>>,
}

enum Task {
    Spend(Record),
    Release { id: ReservationId, body: Arc<ReleaseRequest>, reserve: Arc<ReservationCreateRequest> },
}

impl Job {
    fn new(delivery: Delivery, task: Task) -> Self {
        Self {
            delivery,
            task,
            kept: Kept::InMemory,
            was_journaled: false,
            failures: 0,
            floor: None,
            needs_key: false,
            is_noted: false,
            rounds: 0,
            wakes: 0,
            receipted: None,
        }
    }

    fn id(&self) -> String {
        match &self.task {
            Task::Spend(record) => record.reservation_id(),
            Task::Release { id, .. } => id.to_string(),
        }
    }

    /// Lets any receipt that has it go on without it.
    fn excuse_from_receipts(&mut self) {
        if let Some(receipted) = &mut self.receipted {
            receipted.stop_waiting();
        }
    }

    fn enter(&self, stage: Stage) {
        self.delivery.tracked.enter(match self.task {
            Task::Spend(_) => Phase::Spending(stage, self.kept),
            Task::Release { .. } => Phase::Releasing,
        });
    }
}

pub(crate) struct Settler {
    pub(crate) executor: Executor,
    pub(crate) reporter: Reporter,
    pub(crate) tracker: Tracker,
    /// For one attempt.
    pub(crate) timeout: Duration,
    pub(crate) leases: Arc<Leases>,
    /// The calls that wait for settlements to make room.
    pub(crate) queues: Arc<Queues>,
    policy: RetryPolicy,
    max_requests: usize,
    queue: Mutex<Queue>,
    wake: Notify,
    health: Mutex<Health>,
    uncovered: Mutex<Uncovered>,
    /// Signalled when uncovered spend lands, fails or is dropped.
    progress: Notify,
    catch_ups: Mutex<HashMap<Group, CatchUp>>,
    /// How many catch-ups are under way. While any is, retries are not paced.
    hurrying: AtomicUsize,
    outboxes: Mutex<HashMap<JournalId, Watched>>,
    pages: Semaphore,
    /// Set when the client is shut down or gone. Jobs finish their round, and no new one starts.
    closed: AtomicBool,
    flushes: AtomicUsize,
    /// Set halfway through a shutdown, so that replies being read in the background are settled.
    stop_reading: watch::Sender<bool>,
    /// Spend that needs an operator, and that no journal holds.
    set_aside_in_memory: AtomicUsize,
    exit: Exit,
}

impl Settler {
    pub(crate) fn start(
        executor: &Executor,
        reporter: &Reporter,
        policy: RetryPolicy,
        timeout: Duration,
        max_requests: usize,
        writer: Option<Writer>,
    ) -> Arc<Self> {
        let tracker = Tracker::default();
        let leases = |settler: &Weak<Self>| {
            let settler = Weak::clone(settler);
            let on_answer = move || drop(settler.upgrade().inspect(|settler| settler.heard(None)));
            Leases::start(executor, reporter.clone(), timeout, max_requests, on_answer)
        };
        let settler = Arc::new_cyclic(|settler| Self {
            leases: leases(settler),
            queues: Queues::new(executor.clone()),
            exit: Exit::new(tracker.clone(), writer),
            queue: Mutex::new(Queue::new(executor.now())),
            executor: executor.clone(),
            reporter: reporter.clone(),
            tracker,
            timeout,
            policy,
            max_requests,
            health: Mutex::default(),
            uncovered: Mutex::default(),
            progress: Notify::new(),
            catch_ups: Mutex::default(),
            hurrying: AtomicUsize::new(0),
            pages: Semaphore::new(replay::MOST_PAGES_AT_ONCE),
            wake: Notify::new(),
            outboxes: Mutex::default(),
            closed: AtomicBool::new(false),
            flushes: AtomicUsize::new(0),
            stop_reading: watch::Sender::new(false),
            set_aside_in_memory: AtomicUsize::new(0),
        });
        settler.keep_scheduling();
        settler
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    /// Whether any of this client's calls is running or being settled.
    pub(crate) fn has_holds(&self) -> bool {
        let holds =
            |phase| matches!(phase, Phase::Running | Phase::Spending(..) | Phase::Releasing);
        self.tracker.any(self.tracker.mark(), holds)
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.queues.close();
        self.wake.notify_one();
    }

    /// Writes the spend down and sends it. Dropping the result stops neither.
    pub(crate) fn spend(
        self: &Arc<Self>,
        delivery: Delivery,
        record: Record,
        settle: Settle,
        receipts: &Receipts,
    ) -> Started<()> {
        let journaling = delivery.route.authority.capabilities().journaling;
        // An authority that is known to hang is not waited for.
        let is_hung = self.outage_refusal().is_some();
        let journals_first = journaling != Journaling::WhenLate || is_hung;
        let journal = delivery.route.journal().filter(|_| journals_first);
        let written = journal.map(|journal| journal.put(&record));
        let journal_only = (is_hung || (settle == Settle::Background && journals_first))
            .then(|| journal.map(|journal| journal.writer().caught_up()));
        let mut job =
            Job { receipted: receipts.add(&record), ..Job::new(delivery, Task::Spend(record)) };
        if is_hung {
            job.excuse_from_receipts();
        }
        let attempted = self.begin(job, written);
        if journaling != Journaling::Never {
            self.exit.guard();
        }
        match journal_only {
            None => attempted,
            // With no journal and no runtime, nothing else would keep the program from ending first.
            Some(None) if !is_hung && this_thread() == Thread::Waiting => attempted,
            Some(None) => Started::Finished(Some(())),
            Some(Some(written)) => {
                let timeout = self.timeout;
                self.executor
                    .spawn(async move { drop(tokio::time::timeout(timeout, written).await) })
            }
        }
    }

    pub(crate) fn release(
        self: &Arc<Self>,
        delivery: Delivery,
        id: ReservationId,
        reserve: Arc<ReservationCreateRequest>,
        reason: &str,
    ) -> Started<()> {
        let task = Task::Release { id, body: Arc::new(ReleaseRequest::new(reason)), reserve };
        self.begin(Job::new(delivery.without_lease(), task), None)
    }

    /// Resolves after the first attempt.
    fn begin(self: &Arc<Self>, job: Job, mut written: Option<attempt::Written>) -> Started<()> {
        if self.lands_at_once(&job) {
            return Started::Finished(Some(()));
        }
        let mut job = Box::new(job);
        if job.delivery.lease.as_ref().is_none_or(|lease| lease.expiry().at <= self.executor.now())
        {
            self.note_spend(&mut job, None);
        }
        job.enter(Stage::First);
        let (settler, capabilities) =
            (Arc::clone(self), job.delivery.route.authority.capabilities());
        capabilities.start(&self.executor, async move {
            let writing = written.take_if(|_| capabilities.journaling == Journaling::Meanwhile);
            if let Some(written) = written {
                Box::pin(settler.await_journal(&mut job, written)).await;
                job.enter(Stage::First);
            }
            let Some(job) = settler.attempt_while(job, writing).await else { return };
            let fallback = Box::pin(Arc::clone(&settler).pursue(job));
            if capabilities.is_local {
                fallback.await;
            } else {
                settler.executor.spawn(fallback);
            }
        })
    }

    /// Attempts the job until it ends or is queued. A commit may become an event or a smaller commit.
    async fn pursue(self: Arc<Self>, mut job: Box<Job>) {
        while let Some(next) = self.attempt(job).await {
            job = next;
        }
    }
}
