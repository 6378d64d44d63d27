//! What the test binaries share.

#![expect(clippy::missing_panics_doc, clippy::must_use_candidate, reason = "only tests call these")]

pub mod database;
mod manual;
pub mod provider;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cycles_runtime::protocol::{Action, Balance, ReservationCreateRequest};
use cycles_runtime::testing::{Fault, LoopbackServer, Operation, Received, TestKit};
use cycles_runtime::{
    Amount, Budget, Client, ClientBuilder, Error, Occurrence, Overage, Subject, cycles,
};
use serde_json::{Value, json};

/// Long enough that only a fault reaches it.
pub const PATIENCE: Duration = Duration::from_mins(1);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Fails the test instead of hanging it.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the awaited condition never came")
}

/// Waits for a condition that nothing signals.
pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(ms(2)).await;
        }
    })
    .await;
}

/// The folder of the protocol's own files.
pub fn spec_dir() -> PathBuf {
    let dir =
        PathBuf::from(std::env::var_os("CYCLES_SPEC_DIR").expect("CYCLES_SPEC_DIR is not set"));
    assert!(dir.join("cycles-protocol-v0.yaml").is_file(), "{} has no spec", dir.display());
    dir
}

pub fn spec_yaml(name: &str) -> Value {
    serde_yaml_ng::from_str(&std::fs::read_to_string(spec_dir().join(name)).unwrap()).unwrap()
}

/// Holds `estimate` tokens and spends `actual`.
#[cycles(estimate = estimate, actual = |spent| *spent, unit = "tokens", action_kind = "test")]
#[expect(clippy::missing_errors_doc, reason = "it fails only by being refused")]
pub async fn spend(estimate: u64, actual: u64) -> Result<u64, Error> {
    Ok(actual)
}

pub fn tokens(limit: u64) -> Budget {
    Budget::new("tenant:test", Amount::tokens(limit))
}

pub fn reserve_request(estimate: u64) -> ReservationCreateRequest {
    let subject = Subject::new().tenant("test");
    ReservationCreateRequest::new(subject, Action::new("test", "raw"), Amount::tokens(estimate))
}

pub fn error_reply(status: u16, code: &str) -> Fault {
    let body = json!({ "error": code, "message": "scripted", "request_id": "req-1" });
    Fault::reply(status, &[], body.to_string())
}

/// Retries within milliseconds.
pub fn quick(builder: ClientBuilder) -> ClientBuilder {
    builder.retry_initial_delay(ms(2)).retry_max_delay(ms(20))
}

/// Questions that tests ask of a kit.
pub trait Inspect {
    fn operations(&self) -> Vec<Operation>;
    fn sent(&self, operation: Operation) -> Vec<Received>;
    fn charges(&self) -> Vec<u64>;
    /// Every occurrence but `Reserved`, which nearly every call starts with.
    fn news(&self) -> Vec<Occurrence>;
    /// The name of the variant of each of those.
    fn reported(&self) -> Vec<String>;
    fn wait_for(&self, operation: Operation, count: usize) -> impl Future<Output = ()>;
    fn wait_until_reported(&self, variant: &str) -> impl Future<Output = ()>;
    fn balance(&self, scope: &str) -> impl Future<Output = Balance>;
    /// What `tenant:test` has spent, and what it holds.
    fn spent_and_held(&self) -> impl Future<Output = (u64, u64)>;
}

fn is_news(occurrence: &Occurrence) -> bool {
    !matches!(occurrence, Occurrence::Reserved { .. })
}

fn variant(occurrence: &Occurrence) -> String {
    format!("{occurrence:?}").split(' ').next().unwrap().to_owned()
}

impl Inspect for TestKit {
    fn operations(&self) -> Vec<Operation> {
        self.requests().iter().map(|request| request.operation).collect()
    }

    fn sent(&self, operation: Operation) -> Vec<Received> {
        self.requests().into_iter().filter(|request| request.operation == operation).collect()
    }

    fn charges(&self) -> Vec<u64> {
        self.committed().iter().map(|entry| entry.amount.amount).collect()
    }

    fn news(&self) -> Vec<Occurrence> {
        self.occurrences().into_iter().filter(is_news).collect()
    }

    fn reported(&self) -> Vec<String> {
        self.news().iter().map(variant).collect()
    }

    async fn wait_for(&self, operation: Operation, count: usize) {
        let enough =
            |all: &[Received]| all.iter().filter(|r| r.operation == operation).count() >= count;
        soon(self.wait_for_requests(enough)).await;
    }

    async fn wait_until_reported(&self, name: &str) {
        soon(self.wait_for_occurrences(|all| all.iter().any(|seen| variant(seen) == name))).await;
    }

    async fn balance(&self, scope: &str) -> Balance {
        self.balances().await.unwrap().into_iter().find(|b| b.scope_path == scope).unwrap()
    }

    async fn spent_and_held(&self) -> (u64, u64) {
        let balance = self.balance("tenant:test").await;
        (balance.spent.unwrap().amount, balance.reserved.unwrap().amount)
    }
}

/// What a client without a kit has reported.
#[derive(Debug, Default)]
pub struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub fn watch(&self, builder: ClientBuilder) -> ClientBuilder {
        let all = Arc::clone(&self.0);
        builder.observer(move |occurrence| {
            all.lock().unwrap().extend(is_news(occurrence).then(|| variant(occurrence)));
        })
    }

    /// The name of each occurrence's variant.
    pub fn reported(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A kit's ledger behind real HTTP, and a folder for journals.
#[derive(Debug)]
pub struct Served {
    pub kit: TestKit,
    pub server: LoopbackServer,
    pub dir: tempfile::TempDir,
}

impl Served {
    pub fn new(limit: u64) -> Self {
        Self::of(TestKit::new([tokens(limit)]))
    }

    pub fn of(kit: TestKit) -> Self {
        Self { server: kit.serve().unwrap(), kit, dir: tempfile::tempdir().unwrap() }
    }

    /// With the journal off.
    pub fn client(&self) -> Client {
        quick(self.server.client_builder()).build().unwrap()
    }

    pub fn journaled(&self) -> ClientBuilder {
        self.server.client_builder().journal_enabled(true).journal_dir(self.dir.path())
    }

    /// The journal's files with this extension.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let mut files = files_under(self.dir.path());
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        files
    }

    pub fn records(&self) -> Vec<Value> {
        records_under(self.dir.path())
    }
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        paths.flat_map(|p| if p.is_dir() { files_under(&p) } else { vec![p] }).collect();
    files.sort();
    files
}

pub fn records_under(dir: &Path) -> Vec<Value> {
    let files =
        files_under(dir).into_iter().filter(|path| path.extension().is_some_and(|e| e == "json"));
    files.filter_map(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok()).collect()
}

/// Runs `test` on the embedded ledger, and then on a server over loopback HTTP.
pub async fn on_both_authorities(budgets: &[Budget], test: impl AsyncFn(&TestKit, &Client)) {
    let kit = TestKit::new(budgets.to_vec());
    test(&kit, kit.client()).await;
    let served = Served::of(TestKit::new(budgets.to_vec()));
    test(&served.kit, &served.client()).await;
}

/// Monday 2028-02-28, 10:30 UTC, in a leap year.
pub fn monday() -> SystemTime {
    SystemTime::UNIX_EPOCH + secs(1_835_346_600)
}

pub fn builder_with(budgets: &[Budget]) -> ClientBuilder {
    budgets.iter().cloned().fold(Client::builder().tenant("test"), ClientBuilder::budget)
}

/// A kit that keeps the reference server's rules.
pub fn like_a_server(budgets: &[Budget]) -> TestKit {
    TestKit::from_builder(builder_with(budgets).ledger_overage(Overage::AllowIfAvailable)).unwrap()
}

/// Runs `test` on each of the ledger's stores, from [`monday`] on. PostgreSQL is among them if
/// `CYCLES_TEST_POSTGRES_URL` is set.
pub fn in_every_store(
    builder: ClientBuilder,
    test: impl AsyncFn(&TestKit),
) -> impl Future<Output = ()> {
    Box::pin(async move {
        let dir = tempfile::tempdir().unwrap();
        let schema = database::Schema::if_available();
        let in_database = schema.as_ref().map(|schema| schema.of(builder.clone()));
        let others = [builder.clone(), builder.ledger_path(dir.path().join("ledger.db"))];
        for builder in others.into_iter().chain(in_database) {
            let kit = TestKit::from_builder(builder).unwrap();
            kit.set_time(monday());
            test(&kit).await;
        }
    })
}

/// A kit whose ledger is the file at `path`.
pub fn on_file(path: &Path, budget: Budget) -> TestKit {
    TestKit::from_builder(quick(builder_with(&[budget])).ledger_path(path)).unwrap()
}
