//! A private ledger for one test, which records requests and can inject faults.
//!
//! ```
//! use cycles_runtime::testing::{Fault, Operation, TestKit};
//! use cycles_runtime::{Amount, Error, ErrorKind, cycles};
//!
//! #[cycles(estimate = 100, actual = |words| *words, unit = "tokens")]
//! async fn count(text: &str) -> Result<usize, Error> {
//!     Ok(text.split(' ').count())
//! }
//!
//! # #[tokio::main] async fn main() {
//! let kit = TestKit::unlimited();
//! kit.scope(count("one two three")).await.unwrap();
//! assert_eq!(kit.committed()[0].amount, Amount::tokens(3));
//!
//! kit.script(Operation::Reserve, Fault::deny(ErrorKind::BudgetExceeded));
//! assert!(kit.scope(count("four")).await.unwrap_err().is_ceiling());
//! # }
//! ```

mod fault;
mod interceptor;
mod log;
mod server;

use std::fmt;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

pub use fault::{Fault, Gate};
pub use log::{Entry, Operation, Received};
pub use server::LoopbackServer;

use self::interceptor::{Direct, Interceptor};
use crate::call::context::Scoped;
use crate::client::assemble::{self, Backend, Embedded, Purpose};
use crate::client::{Client, ClientBuilder};
use crate::config::{Settings, Source};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::ledger::{AccountId, Adjustment, Budget, Opening, canonical_scope};
use crate::occurrence::Occurrence;
use crate::protocol::{Amount, Balance, Unit, limits};
use crate::sync::lock;
use crate::time::{millis, now_ms, unix_ms};

/// A client with its own ledger. It reads no file or variable and does not set the default client,
/// so tests can run in parallel.
///
/// If you create the kit inside a tokio runtime, its heartbeats, retries and expiry use that
/// runtime's clock, so they follow `tokio::time::pause`.
#[derive(Clone)]
pub struct TestKit {
    client: Client,
    /// For clients of the loopback server.
    builder: Arc<ClientBuilder>,
    interceptor: Arc<Interceptor>,
    clock: Arc<Clock>,
    occurrences: watch::Sender<Vec<Occurrence>>,
}

/// The ledger's wall clock: the runtime's, plus an offset that wraps.
struct Clock {
    executor: Executor,
    began: tokio::time::Instant,
    offset_ms: AtomicU64,
}

impl Clock {
    fn elapsed_ms(&self) -> u64 {
        millis(self.executor.now() - self.began)
    }

    fn now_ms(&self) -> u64 {
        let now = self.offset_ms.load(Ordering::SeqCst).wrapping_add(self.elapsed_ms());
        now.min(limits::AMOUNT)
    }
}

impl TestKit {
    /// Creates a kit with these budgets. Its client's tenant is `test`.
    ///
    /// # Panics
    ///
    /// Panics if a budget is invalid, which fails the test.
    pub fn new(budgets: impl IntoIterator<Item = Budget>) -> Self {
        let builder =
            budgets.into_iter().fold(Client::builder().tenant("test"), ClientBuilder::budget);
        Self::from_builder(builder).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Creates a kit in which every tenant has an unlimited budget in every unit.
    ///
    /// Through [`serve`](Self::serve), the limits appear as 2^53 - 1, the maximum that the
    /// TypeScript SDK accepts.
    #[must_use]
    pub fn unlimited() -> Self {
        Self::new(
            Unit::KNOWN.map(|unit| Budget::new("tenant:*", Amount::new(unit, limits::AMOUNT))),
        )
    }

    /// Creates a kit with the budgets and settings of `builder`, such as your program's own.
    ///
    /// The kit ignores the server, the journal, and any ledger path or URL set by a file or
    /// variable.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`ClientBuilder::build`].
    pub fn from_builder(builder: ClientBuilder) -> Result<Self, Error> {
        let occurrences = watch::Sender::new(Vec::new());
        let record = occurrences.clone();
        let mut builder =
            builder.observer(move |seen| record.send_modify(|all| all.push(seen.clone())));
        let (settings, defaults) = (&mut builder.config.settings, Settings::default());
        (settings.base_url, settings.api_key) = (defaults.base_url, defaults.api_key);
        if settings.ledger_path.source != Source::Builder {
            settings.ledger_path = defaults.ledger_path.clone();
        }
        if settings.ledger_url.source != Source::Builder {
            settings.ledger_url = defaults.ledger_url.clone();
            settings.ledger_schema = defaults.ledger_schema.clone();
        }
        builder.config.is_scripted = true;
        builder.config.check()?;

        let executor = Executor::ambient()?;
        let clock =
            Clock { began: executor.now(), executor: executor.clone(), offset_ms: now_ms().into() };
        let clock = Arc::new(clock);
        let time = Arc::clone(&clock);
        let ledger =
            assemble::ledger(&builder, Arc::new(move || time.now_ms()), usize::MAX, Opening::Now)?;
        let interceptor = Arc::new(Interceptor {
            ledger: ledger.clone(),
            executor: executor.clone(),
            log: watch::Sender::default(),
            script: Mutex::default(),
            rule: Mutex::default(),
        });
        let backend = Backend::Ledger(Embedded {
            ledger,
            authority: Arc::new(Direct(Arc::clone(&interceptor))),
            journal: None,
            former_journal: None,
        });
        let client = assemble::with_backend(backend, builder.clone(), &executor, Purpose::Serve)?;
        client.announce();
        builder.config.budgets.clear();
        let settings = &mut builder.config.settings;
        (settings.ledger_path, settings.overage) = (defaults.ledger_path, defaults.overage);
        (settings.ledger_url, settings.ledger_schema) =
            (defaults.ledger_url, defaults.ledger_schema);
        (settings.keep_history, settings.on_expiry) = (defaults.keep_history, defaults.on_expiry);
        Ok(Self { client, builder: Arc::new(builder), interceptor, clock, occurrences })
    }

    /// Returns the kit's client.
    #[must_use]
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Uses the kit's client for the calls made inside `future`.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        self.client.scope(future)
    }

    /// Uses the kit's client for the non-async functions that `work` calls.
    ///
    /// While those functions block the kit's runtime, no heartbeats or retries run. To test
    /// heartbeats or retries, create the kit in a non-async `#[test]`.
    pub fn scope_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.client.scope_blocking(work)
    }

    /// Serves this kit's ledger on a loopback port. Scripted faults and the request log apply there
    /// too.
    ///
    /// # Errors
    ///
    /// Fails if no port can be bound.
    pub fn serve(&self) -> std::io::Result<LoopbackServer> {
        LoopbackServer::start(Arc::clone(&self.interceptor), ClientBuilder::clone(&self.builder))
    }

    /// Applies `fault` to the next request for `operation` that has no fault yet.
    pub fn script(&self, operation: Operation, fault: Fault) {
        lock(&self.interceptor.script).entry(operation).or_default().push_back(fault);
    }

    /// Calls `rule` to choose a fault for each request that has no scripted one. Replaces any
    /// earlier rule.
    pub fn intercept(&self, rule: impl Fn(&Received) -> Option<Fault> + Send + Sync + 'static) {
        *lock(&self.interceptor.rule) = Some(Arc::new(rule));
    }

    /// Moves the ledger's clock forward, without clients noticing that time has passed.
    pub fn advance(&self, by: Duration) {
        self.clock.offset_ms.fetch_add(millis(by), Ordering::SeqCst);
    }

    /// Sets the ledger's clock, which keeps running from that time.
    pub fn set_time(&self, time: SystemTime) {
        let offset = unix_ms(time).wrapping_sub(self.clock.elapsed_ms());
        self.clock.offset_ms.store(offset, Ordering::SeqCst);
    }

    /// Returns every hold taken, in order.
    #[must_use]
    pub fn reserved(&self) -> Vec<Entry> {
        self.interceptor.log.borrow().reserved.clone()
    }

    /// Returns every charge, by commit or by event, in order.
    #[must_use]
    pub fn committed(&self) -> Vec<Entry> {
        self.interceptor.log.borrow().committed.clone()
    }

    /// Returns every hold released, in order.
    #[must_use]
    pub fn released(&self) -> Vec<Entry> {
        self.interceptor.log.borrow().released.clone()
    }

    /// Returns every request, in order of arrival.
    #[must_use]
    pub fn requests(&self) -> Vec<Received> {
        self.interceptor.log.borrow().requests.clone()
    }

    /// Waits until the requests so far satisfy `done`.
    pub async fn wait_for_requests(&self, mut done: impl FnMut(&[Received]) -> bool) {
        drop(self.interceptor.log.subscribe().wait_for(|log| done(&log.requests)).await);
    }

    /// Returns everything that the kit's clients have reported, in order.
    #[must_use]
    pub fn occurrences(&self) -> Vec<Occurrence> {
        self.occurrences.borrow().clone()
    }

    /// Waits until the occurrences so far satisfy `done`.
    pub async fn wait_for_occurrences(&self, mut done: impl FnMut(&[Occurrence]) -> bool) {
        drop(self.occurrences.subscribe().wait_for(|all| done(all)).await);
    }

    /// Returns the balance of every single-account budget and of every other account in use,
    /// ordered by path and unit.
    ///
    /// # Errors
    ///
    /// Fails if the ledger is in a file or a database that cannot be read.
    pub async fn balances(&self) -> Result<Vec<Balance>, Error> {
        let listed = self.interceptor.ledger.spawn_read(&self.interceptor.executor, |reader| {
            let mut balances = Vec::new();
            reader.accounts(&[], None, |standing| {
                balances.push(standing.balance());
                ControlFlow::Continue(())
            })?;
            balances.sort_by(|a, b| {
                (&a.scope_path, a.remaining.unit).cmp(&(&b.scope_path, b.remaining.unit))
            });
            Ok(balances)
        });
        listed.await?
    }

    /// Overwrites the spend, debt and over-limit flag of the budget for `scope` in `unit`.
    ///
    /// # Errors
    ///
    /// Fails if there is no such budget.
    pub async fn seed(&self, scope: &str, unit: Unit, seed: Seed) -> Result<(), Error> {
        let scope = canonical_scope(scope)?;
        if self.interceptor.ledger.plan().covering(&scope, unit).is_none() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{scope} has no budget in {unit}"),
            ));
        }
        let [spent, debt] = [seed.spent, seed.debt].map(|amount| amount.min(limits::AMOUNT));
        let change = Adjustment::Overwrite { spent, debt, over_limit: seed.is_over_limit };
        let id = AccountId { path: scope.into(), unit };
        self.client.operate(|ledger| ledger.adjust(id, change)).await.map(drop)
    }
}

/// A budget's initial usage; see [`TestKit::seed`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seed {
    /// What is spent.
    pub spent: u64,
    /// What is owed.
    pub debt: u64,
    /// Whether new reservations are blocked.
    pub is_over_limit: bool,
}

impl fmt::Debug for TestKit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestKit").field("client", &self.client).finish_non_exhaustive()
    }
}
