//! The store in PostgreSQL, which machines share.

mod connection;
mod drain;
mod erase;
mod failure;
mod feed;
mod history;
#[cfg(feature = "cli")]
mod import;
mod save;
mod schema;
mod sql;
mod tls;
mod transaction;
#[cfg(feature = "cli")]
mod upgrade;
mod upkeep;
mod view;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

pub(crate) use self::connection::Timeouts;

use self::connection::{Connection, Pool};
use self::drain::Chores;
use self::failure::{DatabaseFailure, Remedy};
use self::view::ReadTransaction;
use super::Memory;
use super::columns::failed;
use super::participant::Participant;
use super::queue::Queue;
use crate::authority::{Attempt, timed_out};
use crate::error::{Error, ErrorKind};
use crate::ledger::read::Reader;
use crate::ledger::rules::{Op, Outcome};
use crate::ledger::{Address, DatabaseUrl, Opening, Setup};
use crate::occurrence::Occurrence;

/// With the one that writes, a client has five connections at most.
const MOST_READERS: usize = 4;

/// What a client's threads share.
struct Shared {
    address: Address,
    participant: Arc<Participant>,
    pool: Pool,
    queue: Arc<Queue>,
    readers: Arc<Semaphore>,
    chores: Mutex<Chores>,
    /// What to report once no row is locked.
    news: Mutex<Vec<Occurrence>>,
    /// How many have been written.
    batches: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

/// Refuses a URL that no connection could be made with.
pub(in crate::ledger) fn check(url: &DatabaseUrl) -> Result<(), String> {
    connection::driver_config(url).map(drop)
}

impl Shared {
    /// The time that stands in for the database's.
    fn given_time(&self) -> Option<u64> {
        let setup = &self.participant.setup;
        setup.is_clock_scripted.then(|| (setup.clock)())
    }

    fn naming(&self, failure: DatabaseFailure) -> Error {
        failure.error.with_note(&format!("the ledger is {}", self.address))
    }

    /// Runs `work` on one snapshot, or on none if there is no ledger yet.
    fn look<T>(
        &self,
        work: impl FnOnce(Option<&ReadTransaction<'_>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut work = Some(work);
        let looked = self.pool.with(|connection: &mut Connection| {
            let snapshot = self
                .has_schema(connection)?
                .then(|| ReadTransaction::begin(self, connection))
                .transpose()?;
            let seen = work.take().map(|work| work(snapshot.as_ref()));
            let ended = snapshot.map_or(Ok(()), ReadTransaction::end);
            ended
                .map(|()| seen)
                .map_err(|failure| DatabaseFailure { remedy: Remedy::None, ..failure })
        });
        looked
            .map_err(|failure| self.naming(failure))?
            .unwrap_or_else(|| Err(failed("it was read twice")))
    }
}

impl Database {
    /// It connects when it is first used.
    pub(in crate::ledger) fn new(
        setup: Arc<Setup>,
        address: Address,
        timeouts: Timeouts,
        opening: Opening,
    ) -> Self {
        Self(Arc::new(Shared {
            pool: Pool::new(address.url.clone(), timeouts),
            address,
            participant: Arc::new(Participant::new(setup, opening)),
            queue: Arc::default(),
            readers: Arc::new(Semaphore::new(MOST_READERS)),
            chores: Mutex::default(),
            news: Mutex::default(),
            batches: 0.into(),
        }))
    }

    pub(in crate::ledger) async fn write(
        &self,
        op: Op,
        mut attempt: Attempt,
    ) -> Result<Outcome, Error> {
        let (shared, writer, timeout) = (&*self.0, Arc::clone(&self.0), attempt.timeout);
        let batches = shared.batches.load(Ordering::SeqCst);
        let mut place =
            shared.queue.submit(op, Arc::clone(&shared.participant), move || writer.drain())?;
        if let Ok(outcome) =
            tokio::time::timeout(timeout, place.outcome_if_wanted(&mut attempt)).await
        {
            return outcome;
        }
        if shared.batches.load(Ordering::SeqCst) == batches {
            return Err(timed_out(timeout).with_note(&format!("the ledger is {}", shared.address)));
        }
        if !place.leave() {
            // The database is answering, and this is the batch that it is working on.
            return place.outcome().await;
        }
        let message = "this client is overloaded: more calls are waiting for the ledger than it can write in time";
        Err(Error::new(ErrorKind::Overloaded, message))
    }

    /// Runs work that blocks, on a thread of its own.
    async fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = Arc::clone(&self.0);
        let turn = Arc::clone(&shared.readers).acquire_owned().await.map_err(failed)?;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&shared)
        });
        done.await.map_err(failed)?
    }

    pub(in crate::ledger) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.apart(|shared| {
            let setup = &*shared.participant.setup;
            shared.look(|snapshot| match snapshot {
                Some(snapshot) => work(&Reader::at(snapshot, setup, snapshot.now_ms)),
                None => work(&Reader::new(&Memory::keeping(0, (setup.clock)()), setup)),
            })
        })
        .await
    }

    /// Tries all that a client needs to do, and keeps none of it. Gives the server's version.
    #[cfg(feature = "cli")]
    pub(crate) async fn rehearse(&self) -> Result<String, Error> {
        self.apart(|shared| {
            shared
                .pool
                .with(|connection| shared.rehearse(connection))
                .map_err(|failure| shared.naming(failure))
        })
        .await
    }
}
