//! Gets every commit and release to its authority, whatever becomes of the caller.

mod attempt;
mod exit;
mod flush;
mod queue;
mod refusal;
mod replay;
mod rules;
mod tracker;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use flush::Finish;
pub use flush::FlushReport;
pub(crate) use replay::Outbox;
pub(crate) use rules::RetryPolicy;
pub(crate) use tracker::{Phase, Ticket, Tracker};

use self::exit::Exit;
use self::queue::Queue;
use self::tracker::{Kept, Stage};
use crate::authority::{Authority, Reach, ReservationId};
use crate::executor::{Executor, Started};
use crate::journal::{Journal, Record, Writer};
use crate::lease::Lease;
use crate::occurrence::Reporter;
use crate::protocol::ReleaseRequest;
use crate::protocol::trace::Trace;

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

/// A call's share of the client, which passes to its settlement.
pub(crate) struct Claim {
    pub(crate) route: Route,
    pub(crate) trace: Trace,
    pub(crate) ticket: Ticket,
    /// Kept while a commit is retried.
    pub(crate) lease: Option<Lease>,
}

impl Claim {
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
    claim: Claim,
    task: Task,
    kept: Kept,
    /// In this round.
    failures: u32,
    /// The server asked not to be tried before this.
    floor: Option<Instant>,
    /// The server has turned its API key down.
    needs_key: bool,
}

enum Task {
    Spend(Record),
    Release(ReservationId, Arc<ReleaseRequest>),
}

impl Job {
    fn new(claim: Claim, task: Task) -> Self {
        Self { claim, task, kept: Kept::InMemory, failures: 0, floor: None, needs_key: false }
    }

    fn id(&self) -> String {
        match &self.task {
            Task::Spend(record) => record.reservation_id(),
            Task::Release(id, _) => id.to_string(),
        }
    }

    fn enter(&self, stage: Stage) {
        self.claim.ticket.enter(match self.task {
            Task::Spend(_) => Phase::Spending(stage, self.kept),
            Task::Release(..) => Phase::Releasing,
        });
    }
}

pub(crate) struct Settler {
    pub(crate) executor: Executor,
    pub(crate) reporter: Reporter,
    pub(crate) tracker: Tracker,
    /// For one attempt.
    pub(crate) timeout: Duration,
    policy: RetryPolicy,
    queue: Mutex<Queue>,
    wake: Notify,
    outboxes: Mutex<Vec<Arc<Outbox>>>,
    /// Set when the client is shut down or gone. Jobs finish their round, and no new one starts.
    closed: AtomicBool,
    flushes: AtomicUsize,
    /// Spend that needs an operator, and that no journal holds.
    set_aside_in_memory: AtomicUsize,
    exit: Exit,
}

impl Settler {
    pub(crate) fn start(
        executor: Executor,
        reporter: Reporter,
        policy: RetryPolicy,
        timeout: Duration,
        writer: Option<Writer>,
    ) -> Arc<Self> {
        let tracker = Tracker::default();
        let settler = Arc::new(Self {
            exit: Exit::new(tracker.clone(), writer),
            executor,
            reporter,
            tracker,
            timeout,
            policy,
            queue: Mutex::default(),
            wake: Notify::new(),
            outboxes: Mutex::default(),
            closed: AtomicBool::new(false),
            flushes: AtomicUsize::new(0),
            set_aside_in_memory: AtomicUsize::new(0),
        });
        settler.keep_scheduling();
        settler
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }

    /// Writes the spend down and sends it. Dropping the result stops neither.
    pub(crate) fn spend(
        self: &Arc<Self>,
        claim: Claim,
        record: Record,
        settle: Settle,
    ) -> Started<()> {
        let reach = claim.route.authority.reach();
        let written = claim.route.journal().map(|journal| journal.put(&record));
        // A ledger in a file is its own journal, so there the attempt is what to wait for.
        let journal_only = (settle == Settle::Background && reach != Reach::File)
            .then(|| claim.route.journal().map(|journal| journal.writer().caught_up()));
        let attempted = self.begin(Job::new(claim, Task::Spend(record)), written);
        if reach != Reach::Memory {
            self.exit.guard();
        }
        match journal_only {
            None => attempted,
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
        claim: Claim,
        id: ReservationId,
        reason: &str,
    ) -> Started<()> {
        let task = Task::Release(id, Arc::new(ReleaseRequest::new(reason)));
        self.begin(Job::new(claim.without_lease(), task), None)
    }

    /// Resolves after the first attempt.
    fn begin(self: &Arc<Self>, job: Job, written: Option<attempt::Written>) -> Started<()> {
        if let Some(lease) = &job.claim.lease {
            lease.begin_settling();
        }
        if self.lands_at_once(&job) {
            return Started::Finished(Some(()));
        }
        let mut job = Box::new(job);
        job.enter(Stage::First);
        let (settler, reach) = (Arc::clone(self), job.claim.route.authority.reach());
        reach.start(&self.executor, async move {
            if let Some(written) = written {
                Box::pin(settler.await_journal(&mut job, written)).await;
                job.enter(Stage::First);
            }
            let Some(job) = settler.attempt(job).await else { return };
            let fallback = Box::pin(Arc::clone(&settler).pursue(job));
            if reach == Reach::Network {
                settler.executor.spawn(fallback);
            } else {
                fallback.await;
            }
        })
    }

    /// Attempts the job, and then each other form that it takes.
    async fn pursue(self: Arc<Self>, mut job: Box<Job>) {
        while let Some(next) = self.attempt(job).await {
            job = next;
        }
    }
}
