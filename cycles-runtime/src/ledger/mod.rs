//! The embedded ledger: one set of rules, over a store in memory, in a file or in PostgreSQL.

mod address;
mod budget;
mod history;
mod key;
mod key_value;
mod operator;
mod password;
mod period;
mod plan;
mod read;
mod rows;
mod rules;
mod scope;
mod store;
mod working_set;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use address::{Address, DatabaseUrl, SchemaName};
pub use budget::Budget;
pub(crate) use budget::{canonical_scope, percentage};
#[cfg(feature = "cli")]
pub(crate) use history::Change;
pub use history::ChangeKind;
pub(crate) use history::{Entry, Fact, RecordedCharge, Sums};
pub use key::Keys;
pub(crate) use key::{CallKeys, Key};
pub(crate) use key_value::{KeyValue, keys_in_path};
pub(crate) use password::PasswordSource;
pub use period::Period;
#[cfg(feature = "cli")]
pub(crate) use period::unix_ms;
pub(crate) use period::{Window, time_zone, timestamp};
pub(crate) use plan::{Identity, Plan, Planned, check_name, definition};
pub use plan::{OnExpiry, Overage};
pub(crate) use read::{Cursor, FeedScan, Field, Reader, SpendFilter, SpendGroup};
pub(crate) use rows::{Account, AccountId};
pub(crate) use rules::{Adjustment, Tally};
pub(crate) use scope::{filter_segments, has_segments, readable};

use self::rules::{Op, Outcome};
#[cfg(feature = "cli")]
pub(crate) use self::store::Copied;
use self::store::Memory;
#[cfg(feature = "postgres")]
pub(crate) use self::store::postgres::{Database, Timeouts};
#[cfg(feature = "sqlite")]
pub(crate) use self::store::sqlite::LedgerFile;
use crate::authority::{
    Answer, Attempt, Authority, Capabilities, Group, Request, Response, ShadowSpend,
};
use crate::error::{Error, ErrorKind};
use crate::executor::{Executor, Started};
use crate::occurrence::{Occurrence, Reporter};
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Balance, Reply, ReservationCreateRequest, Subject, Unit};
use crate::random::Generator;
use crate::telemetry;

/// How long a read waits for the sweep that precedes it.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(5);

/// Unix time in milliseconds.
pub(crate) type WallClock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// One client's settings for a ledger. Other clients of the same store may have different ones.
pub(crate) struct Setup {
    pub(crate) plan: Plan,
    pub(crate) clock: WallClock,
    /// Whether the clock is the test kit's, in which case it also replaces the database's clock.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) is_clock_scripted: bool,
    pub(crate) keep_history_ms: u64,
    pub(crate) reporter: Reporter,
}

/// When and how a ledger's file is opened, which may mean waiting for another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Now,
    AtFirstUse,
    /// The ledger is only inspected, and is not opened for writing until the first write.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    ToInspect,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    setup: Arc<Setup>,
    store: Store,
}

#[derive(Clone)]
enum Store {
    Memory(Arc<Memory>),
    #[cfg(feature = "sqlite")]
    File(LedgerFile),
    #[cfg(feature = "postgres")]
    Database(Database),
}

fn no_answer() -> Error {
    Error::new(ErrorKind::InternalError, "the ledger returned no response")
}

impl Outcome {
    fn answer(self) -> Result<Response, Error> {
        match self {
            Self::Answered(response) => Ok(response),
            _ => Err(no_answer()),
        }
    }
}

impl Ledger {
    /// Creates a ledger in memory, which remembers the last `keep_finished` finished reservations.
    pub(crate) fn in_memory(setup: Setup, keep_finished: usize, random: Generator) -> Self {
        let store =
            Store::Memory(Arc::new(Memory::keeping(keep_finished, (setup.clock)(), random)));
        Self { setup: Arc::new(setup), store }
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn in_file(
        setup: Setup,
        path: &std::path::Path,
        opening: Opening,
    ) -> Result<Self, Error> {
        let setup = Arc::new(setup);
        Ok(Self { store: Store::File(LedgerFile::open(Arc::clone(&setup), path, opening)?), setup })
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn in_database(
        setup: Setup,
        address: Address,
        password: Option<PasswordSource>,
        timeouts: Timeouts,
        opening: Opening,
    ) -> Result<Self, Error> {
        let setup = Arc::new(setup);
        let database = Database::new(Arc::clone(&setup), address, password, timeouts, opening)?;
        Ok(Self { store: Store::Database(database), setup })
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn file(&self) -> Option<&LedgerFile> {
        if let Store::File(file) = &self.store { Some(file) } else { None }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn database(&self) -> Option<&Database> {
        if let Store::Database(database) = &self.store { Some(database) } else { None }
    }

    #[cfg_attr(
        not(any(feature = "sqlite", feature = "postgres")),
        expect(irrefutable_let_patterns)
    )]
    fn memory(&self) -> Option<&Arc<Memory>> {
        if let Store::Memory(memory) = &self.store { Some(memory) } else { None }
    }

    #[cfg(feature = "meter")]
    pub(crate) fn now_ms(&self) -> u64 {
        (self.setup.clock)()
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.setup.plan
    }

    /// Notifies the store that the client is gone. Settlements in progress can continue.
    #[cfg_attr(not(feature = "sqlite"), expect(clippy::unused_self))]
    pub(crate) fn close(&self) {
        #[cfg(feature = "sqlite")]
        self.file().map(LedgerFile::close);
    }

    #[cfg_attr(
        not(any(feature = "sqlite", feature = "postgres")),
        expect(clippy::unused_async, unused_variables)
    )]
    async fn write(&self, op: Op, attempt: Attempt) -> Result<Outcome, Error> {
        match &self.store {
            Store::Memory(memory) => memory.write(&self.setup, &op),
            #[cfg(feature = "sqlite")]
            Store::File(file) => file.write(op, attempt).await,
            #[cfg(feature = "postgres")]
            Store::Database(database) => database.write(op, attempt).await,
        }
    }

    fn read_memory<T>(&self, memory: &Memory, work: impl FnOnce(&Reader<'_>) -> T) -> T {
        memory.sweep(&self.setup);
        work(&Reader::new(memory, &self.setup))
    }

    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(clippy::unused_async))]
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match &self.store {
            Store::Memory(memory) => self.read_memory(memory, work),
            #[cfg(feature = "sqlite")]
            Store::File(file) => file.read(work).await,
            #[cfg(feature = "postgres")]
            Store::Database(database) => database.read(work).await,
        }
    }

    /// Under [`OnExpiry::Charge`], sweeps expired holds so that the next read includes their
    /// charges. If the sweep cannot be written, the read continues without it.
    async fn charge_expired_holds(&self) {
        let mut before = None;
        while self.charges_on_expiry() {
            let overdue = self.read(|reader| reader.view.overdue(reader.now_ms)).await;
            let overdue = overdue.unwrap_or_default();
            // The sweep skips holds on a locked account, so stop when it makes no progress.
            if overdue.is_empty() || before.as_ref() == Some(&overdue) {
                break;
            }
            before = Some(overdue);
            if self.write(Op::Upkeep, Attempt::new(Trace::fresh(), SWEEP_TIMEOUT)).await.is_err() {
                break;
            }
        }
    }

    /// Runs a read for a caller on any thread. The read may be slow, so it runs on another thread.
    pub(crate) fn spawn_read<T: Send + 'static>(
        &self,
        executor: &Executor,
        work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Started<Result<T, Error>> {
        let ledger = self.clone();
        match self.memory().cloned() {
            Some(memory) => executor.spawn_blocking(move || ledger.read_memory(&memory, work)),
            None => executor.request(async move {
                ledger.charge_expired_holds().await;
                ledger.read(work).await
            }),
        }
    }

    /// Runs one of the operator's methods for a caller on any thread. Dropping the result does not stop it.
    pub(crate) async fn operate<T, F>(
        &self,
        executor: &Executor,
        method: impl FnOnce(Self) -> F,
    ) -> Result<T, Error>
    where
        T: Send + Unpin + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.capabilities().start(executor, method(self.clone())).await?
    }

    async fn answer(&self, request: Request, attempt: Attempt) -> Result<Response, Error> {
        match request {
            Request::Get(id) => self.read(move |it| Ok(Response::Get(it.get(&id)?.into()))).await,
            Request::List(query) => {
                self.read(move |it| Ok(Response::List(it.list(&query)?.into()))).await
            }
            Request::Balances(query) => {
                self.read(move |it| Ok(Response::Balances(it.balances(&query)?.into()))).await
            }
            _ => self.publish(
                self.write(self.report_notices(Op::of(&request, self.plan())?), attempt).await?,
            ),
        }
    }

    /// Returns the response, and updates the gauges of the single-account budgets in it.
    fn publish(&self, outcome: Outcome) -> Result<Response, Error> {
        let response = outcome.answer()?;
        let balances = match &response {
            Response::Commit(answer) if telemetry::IS_ON => &answer.balances[..],
            Response::Event(answer) if telemetry::IS_ON => &answer.balances,
            _ => &[],
        };
        for balance in balances {
            let budget = self.plan().covering(&balance.scope_path, balance.remaining.unit);
            if let Some(budget) = budget.filter(|budget| !budget.has_many_accounts()) {
                telemetry::budget(&budget.title(&balance.scope_path), balance);
            }
        }
        Ok(response)
    }

    /// Logs one warning for each budget that seems meant for the call of `op` but does not match
    /// it.
    fn report_notices(&self, mut op: Op) -> Op {
        self.notify(op.take_notices());
        op
    }

    fn notify(&self, notices: Vec<String>) {
        for message in notices {
            self.setup.reporter.report(&Occurrence::Notice { message });
        }
    }
}

impl Authority for Ledger {
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer> {
        let timer = telemetry::Timer::start(request.operation());
        Box::pin(async move { timer.stop(self.answer(request, attempt).await.map(Reply::bare)) })
    }

    fn answer_at_once(&self, request: &Request) -> Option<Result<Response, Error>> {
        let memory = self.memory().filter(|_| !matches!(request, Request::Get(_)))?;
        let (timer, op) =
            (telemetry::Timer::start(request.operation()), Op::of(request, self.plan()));
        let outcome = op.and_then(|op| memory.write(&self.setup, &self.report_notices(op)));
        Some(timer.stop(outcome.and_then(|outcome| self.publish(outcome))))
    }

    fn capabilities(&self) -> Capabilities {
        match self.store {
            Store::Memory(_) => Capabilities::MEMORY,
            #[cfg(feature = "sqlite")]
            Store::File(_) => Capabilities::FILE,
            #[cfg(feature = "postgres")]
            Store::Database(_) => Capabilities::DATABASE,
        }
    }

    fn charges_in_full(&self) -> bool {
        self.setup.plan.overage == Overage::ChargeInFull
    }

    fn charges_on_expiry(&self) -> bool {
        self.setup.plan.on_expiry == OnExpiry::Charge
    }

    fn group(&self, subject: &Subject, unit: Unit) -> Group {
        if self.setup.plan.spans_tenants { Group::any(unit) } else { Group::of(subject, unit) }
    }

    fn accounts(&self, subject: &Subject, action: &Action, unit: Unit) -> Vec<Arc<str>> {
        let cover = self.setup.plan.accounts(CallKeys { subject, action }, unit);
        cover.accounts.into_iter().map(|(id, _)| id.path).collect()
    }

    fn require_budget(&self, call: &ReservationCreateRequest) -> Result<(), Error> {
        let ReservationCreateRequest { subject, action, estimate, .. } = call;
        let cover = self.plan().accounts(CallKeys { subject, action }, estimate.unit);
        if cover.accounts.is_empty() {
            Err(self.plan().no_budget(&cover, estimate.unit))
        } else {
            Ok(())
        }
    }

    fn balances_of(
        &self,
        call: Arc<ReservationCreateRequest>,
        attempt: Attempt,
    ) -> BoxFuture<'_, Result<Vec<Balance>, Error>> {
        let keys = CallKeys { subject: &call.subject, action: &call.action };
        let cover = self.setup.plan.accounts(keys, call.estimate.unit);
        Box::pin(async move {
            match self.write(Op::Balances(cover), attempt).await? {
                Outcome::Balances(balances) => Ok(balances),
                _ => Err(no_answer()),
            }
        })
    }

    fn record_shadow(
        &self,
        spend: ShadowSpend,
        attempt: Attempt,
    ) -> Option<BoxFuture<'_, Result<(), Error>>> {
        let ReservationCreateRequest { subject, action, estimate, .. } = &*spend.request;
        let cover = self.setup.plan.accounts(CallKeys { subject, action }, estimate.unit);
        Some(Box::pin(async move {
            self.write(Op::EndShadow(spend.into(), cover), attempt).await.map(drop)
        }))
    }

    fn note_tokens(&self, call: &ReservationCreateRequest) {
        let ReservationCreateRequest { subject, action, estimate, .. } = call;
        self.notify(self.setup.plan.uncounted_tokens(CallKeys { subject, action }, estimate.unit));
    }
}
