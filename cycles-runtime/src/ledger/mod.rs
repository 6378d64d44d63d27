//! The embedded ledger: the reference server's rules, over memory or a file.

mod account;
mod admit;
mod books;
mod budget;
#[cfg(feature = "sqlite")]
mod file;
mod finish;
mod memory;
mod period;
mod plan;
mod read;
#[cfg(feature = "sqlite")]
mod sqlite;
mod standing;
mod store;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;

#[cfg(any(feature = "cli", feature = "testing"))]
pub(crate) use account::Account;
pub use budget::Budget;
pub(crate) use budget::canonical_scope;
pub use period::Period;
pub(crate) use period::timestamp;
pub(crate) use plan::Plan;
pub(crate) use standing::Standing;

use self::books::Books;
use self::memory::Memory;
use self::store::Store;
use crate::authority::{Answer, Attempt, Authority, Reach, Request, Response};
use crate::error::Error;
use crate::executor::{Executor, Started};
use crate::protocol::Reply;
use crate::sync::lock;

/// Unix time in milliseconds.
pub(crate) type WallClock = Arc<dyn Fn() -> u64 + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Changes nothing and creates no file.
    Read,
    Write,
}

/// When a ledger's file is opened, which may mean waiting for another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Now,
    AtFirstUse,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    plan: Arc<Plan>,
    clock: WallClock,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory(Arc<Mutex<Memory>>),
    #[cfg(feature = "sqlite")]
    File(file::LedgerFile),
}

impl Ledger {
    /// It remembers the last `keep_finished` finished reservations.
    pub(crate) fn in_memory(plan: Plan, clock: WallClock, keep_finished: usize) -> Self {
        let memory = Arc::new(Mutex::new(Memory::keeping(keep_finished)));
        Self { plan: Arc::new(plan), clock, place: Place::Memory(memory) }
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn open(self, path: &Path, access: Access, opening: Opening) -> Result<Self, Error> {
        if opening == Opening::AtFirstUse {
            return Ok(Self { place: Place::File(file::LedgerFile::unopened(path)?), ..self });
        }
        // A reader of a file that is not there yet sees an unused ledger.
        Ok(match file::LedgerFile::open(path, access)? {
            Some(file) => Self { place: Place::File(file), ..self },
            None => self,
        })
    }

    #[cfg(not(feature = "sqlite"))]
    #[expect(clippy::unused_self, reason = "it has the signature of the one that works")]
    pub(crate) fn open(self, path: &Path, _: Access, _: Opening) -> Result<Self, Error> {
        let message = format!(
            "`ledger.path` is {}, but this program was built without the `sqlite` feature of \
             cycles-runtime; turn the feature on, or remove the path to keep budgets in memory",
            path.display()
        );
        Err(Error::new(crate::error::ErrorKind::InvalidConfig, message))
    }

    /// Runs `work` as one transaction. On a file it waits for the lock as long as it takes.
    #[cfg_attr(not(feature = "sqlite"), expect(clippy::unused_async))]
    async fn with<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Books<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match &self.place {
            Place::Memory(memory) => self.within(&mut *lock(memory), access, work),
            #[cfg(feature = "sqlite")]
            Place::File(file) => {
                let ledger = self.clone();
                let work = move |store: &mut dyn Store| ledger.within(store, access, work);
                Box::pin(file.transact(access, work)).await
            }
        }
    }

    /// Like `with`, for a caller on any thread.
    fn start<T: Send + 'static>(
        &self,
        executor: &Executor,
        access: Access,
        work: impl FnOnce(&mut Books<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Started<Result<T, Error>> {
        let ledger = self.clone();
        self.reach().start(executor, async move { ledger.with(access, work).await })
    }

    /// Every exact budget, and every scope that has used a wildcard, by scope. It only reads.
    pub(crate) async fn survey(&self, executor: &Executor) -> Result<Vec<Standing>, Error> {
        self.start(executor, Access::Read, |books| books.survey()).await?
    }

    /// Rewrites the account of `scope` in `unit`, if it has a budget. Gives it before and after.
    #[cfg(any(feature = "cli", feature = "testing"))]
    pub(crate) async fn adjust(
        &self,
        executor: &Executor,
        scope: String,
        unit: crate::protocol::Unit,
        change: impl FnOnce(&mut Account) + Send + 'static,
    ) -> Result<Option<[crate::protocol::Balance; 2]>, Error> {
        self.start(executor, Access::Write, move |books| books.adjust(&scope, unit, change)).await?
    }

    #[cfg_attr(not(feature = "sqlite"), expect(clippy::unnecessary_wraps))]
    fn memory(&self) -> Option<&Mutex<Memory>> {
        match &self.place {
            Place::Memory(memory) => Some(memory),
            #[cfg(feature = "sqlite")]
            Place::File(_) => None,
        }
    }

    fn within<T>(
        &self,
        store: &mut dyn Store,
        access: Access,
        work: impl FnOnce(&mut Books<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut books = Books { store, plan: &self.plan, now_ms: (self.clock)() };
        if access == Access::Write {
            books.sweep()?;
        }
        work(&mut books)
    }
}

impl Authority for Ledger {
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer> {
        let access = match request {
            Request::Get(_) | Request::List(_) | Request::Balances(_) => Access::Read,
            _ => Access::Write,
        };
        if let Some(memory) = self.memory() {
            let answer = self.within(&mut *lock(memory), access, |books| books.answer(&request));
            return Box::pin(std::future::ready(answer.map(Reply::bare)));
        }
        // A busy file is no reason to refuse a call. Anything else is retried if it times out.
        let timeout =
            if matches!(request, Request::Reserve(_)) { Duration::MAX } else { attempt.timeout };
        Box::pin(async move {
            let answer = self.with(access, move |books| books.answer(&request));
            let locked =
                |_| crate::authority::timed_out(timeout).with_note("the ledger's file is locked");
            tokio::time::timeout(timeout, answer).await.map_err(locked)?.map(Reply::bare)
        })
    }

    fn answer_at_once(&self, request: &Request) -> Option<Result<Response, Error>> {
        let mut memory = lock(self.memory()?);
        Some(self.within(&mut *memory, Access::Write, |books| books.answer_call(request)))
    }

    fn reach(&self) -> Reach {
        self.memory().map_or(Reach::File, |_| Reach::Memory)
    }
}
