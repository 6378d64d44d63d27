//! The PostgreSQL store, which several machines can share.

mod batch;
mod connect;
mod connection;
mod erase;
mod failure;
mod feed;
mod history;
#[cfg(feature = "cli")]
mod import;
mod locked;
mod pool;
mod probe;
mod row;
mod save;
mod schema;
mod sql;
mod transaction;
#[cfg(feature = "cli")]
mod upgrade;
mod upkeep;
mod view;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::sync::Semaphore;

pub(crate) use self::connect::Timeouts;
pub(in crate::ledger) use self::connect::check;

use self::batch::WriterState;
use self::connect::Connector;
use self::failure::DatabaseFailure;
use self::locked::LockedAccounts;
use self::pool::Pool;
use self::view::ReadTransaction;
use super::Memory;
use super::columns::failed;
use super::participant::Participant;
use super::queue::Queue;
use crate::authority::{Attempt, timed_out};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::ledger::read::Reader;
use crate::ledger::rules::{Op, Outcome};
use crate::ledger::{Address, Opening, PasswordSource, Setup};
use crate::occurrence::Occurrence;
use crate::random::Generator;

/// With one connection to write and one to probe locked accounts, a client has at most six.
const MAX_READERS: usize = 4;

/// The state that a client's tasks share.
struct Shared {
    address: Address,
    participant: Arc<Participant>,
    /// The process-wide executor, not the client's. A slow observer or a test's paused clock must
    /// not stall a transaction that holds locks.
    executor: Executor,
    timeouts: Timeouts,
    pool: Pool,
    queue: Arc<Queue>,
    readers: Arc<Semaphore>,
    writer_state: Mutex<WriterState>,
    /// Occurrences to report once no row is locked.
    pending_reports: Mutex<Vec<Occurrence>>,
    locked: Mutex<LockedAccounts>,
    /// How many times the database has responded to the writer or to a probe.
    answers: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

impl Shared {
    /// Returns the scripted time that replaces the database's clock in tests.
    fn given_time(&self) -> Option<u64> {
        let setup = &self.participant.setup;
        setup.is_clock_scripted.then(|| (setup.clock)())
    }

    /// Shorter than the statement timeout, so that the database gives up on a lock before this
    /// client gives up on the database, which would count as an outage.
    fn max_lock_wait(&self) -> Duration {
        self.timeouts.statement / 5 * 4
    }

    fn with_address(&self, failure: DatabaseFailure) -> Error {
        failure.error.with_note(&format!("the ledger is {}", self.address))
    }

    /// Stops a test's paused clock from auto-advancing until the result is dropped. Tokio does not
    /// advance the clock while a blocking task runs.
    fn hold_paused_clock(&self) -> Option<mpsc::Sender<()>> {
        self.participant.setup.is_clock_scripted.then(|| {
            let (holding, released) = mpsc::channel();
            tokio::task::spawn_blocking(move || released.recv());
            holding
        })
    }
}

impl Database {
    /// Creates the store, which connects when it is first used.
    pub(in crate::ledger) fn new(
        setup: Arc<Setup>,
        address: Address,
        password: Option<PasswordSource>,
        timeouts: Timeouts,
        opening: Opening,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            executor: Executor::shared()?,
            pool: Pool::new(Connector::new(address.url.parameters.clone(), password, timeouts)),
            address,
            timeouts,
            participant: Arc::new(Participant::new(setup, opening)),
            queue: Arc::default(),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            writer_state: Mutex::default(),
            pending_reports: Mutex::default(),
            locked: Mutex::default(),
            answers: 0.into(),
        })))
    }

    pub(in crate::ledger) async fn write(
        &self,
        op: Op,
        mut attempt: Attempt,
    ) -> Result<Outcome, Error> {
        let (shared, timeout) = (&self.0, attempt.timeout);
        let _clock = shared.hold_paused_clock();
        let answers = shared.answers.load(Ordering::SeqCst);
        let participant = Arc::clone(&shared.participant);
        let lock_wait = if op.waits_for_locks() && !attempt.blocks_other_calls {
            timeout.min(shared.timeouts.statement)
        } else {
            Duration::ZERO
        };
        let mut place =
            shared.queue.submit(op, participant, lock_wait, |turn| shared.start_writer(turn))?;
        if let Ok(outcome) =
            tokio::time::timeout(timeout, place.outcome_if_wanted(&mut attempt)).await
        {
            return outcome;
        }
        if shared.answers.load(Ordering::SeqCst) == answers {
            return Err(timed_out(timeout).with_note(&format!("the ledger is {}", shared.address)));
        }
        if !place.leave() {
            // The database is responding, and this request is being written or waiting for a lock.
            return place.outcome().await;
        }
        let message = "this client is overloaded: more calls are waiting for the ledger than it can write in time";
        Err(Error::new(ErrorKind::Overloaded, message))
    }

    /// Runs `work` on the store's executor, as one of its readers.
    async fn run<T, F>(&self, work: impl FnOnce(Arc<Shared>) -> F) -> Result<T, Error>
    where
        T: Send + Unpin + 'static,
        F: Future<Output = Result<T, DatabaseFailure>> + Send + 'static,
    {
        let shared = &self.0;
        let _clock = shared.hold_paused_clock();
        let _turn = shared.readers.acquire().await.map_err(failed)?;
        let outcome = shared.executor.spawn(work(Arc::clone(shared))).await?;
        outcome.map_err(|failure| shared.with_address(failure))
    }

    /// Runs `work` on one snapshot. It gets its own thread, since decoding up to a million rows
    /// would delay calls and heartbeats.
    pub(in crate::ledger) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = Arc::clone(&self.0);
        let turn = Arc::clone(&shared.readers).acquire_owned().await.map_err(failed)?;
        let read = move || {
            let (_turn, setup) = (turn, &*shared.participant.setup);
            let Some(snapshot) =
                ReadTransaction::begin(&shared).map_err(|it| shared.with_address(it))?
            else {
                return work(&Reader::new(
                    &Memory::keeping(0, (setup.clock)(), Generator::default()),
                    setup,
                ));
            };
            let seen = work(&Reader::at(&snapshot, setup, snapshot.now_ms));
            snapshot.end().map_err(|failure| shared.with_address(failure))?;
            seen
        };
        tokio::task::spawn_blocking(read).await.map_err(failed)?
    }
}
