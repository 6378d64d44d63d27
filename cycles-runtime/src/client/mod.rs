//! The client: a cheap handle on an authority, its settings and its background work.

pub(crate) mod account;
mod api;
pub(crate) mod assemble;
mod blocking;
mod builder;
mod default;
mod feed;
mod gauges;
mod operator;
#[cfg(feature = "meter")]
pub(crate) mod prices;
pub(crate) mod report;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;

pub use account::{BudgetAccount, Standing};
pub use api::Api;
pub use builder::ClientBuilder;
pub use default::{run_left, set_default_client};
pub use feed::{FeedAccount, FeedCharge, FeedEntry, FeedKind, FeedPage, FeedQuery};
pub use report::{Report, ReportRow, SpendQuery};

use self::assemble::{Backend, Purpose};
use crate::authority::http::ApiKey;
use crate::call::context::{Context, Scoped};
use crate::call::{Engine, Host, ReserveBuilder, RunLimits};
use crate::config::{Config, Storage};
use crate::error::{Error, ErrorKind};
use crate::flush::{self, FlushReport};
use crate::occurrence::Occurrence;
use crate::protocol::{Amount, Subject, limits};
use crate::settlement::{Finish, Route};

/// A client that enforces budgets through a Cycles server or an embedded ledger. Clones are cheap
/// and share all state.
///
/// Requests, heartbeats and retries run on a background thread, so you can build a client before
/// any async runtime exists and use it from any number of runtimes.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) core: Arc<Core>,
    pub(crate) route: Route,
    pub(crate) defaults: Subject,
}

/// What derived clients share.
pub(crate) struct Core {
    pub(crate) engine: Engine,
    pub(crate) backend: Backend,
    pub(crate) config: Config,
    pub(crate) purpose: Purpose,
    #[cfg(feature = "meter")]
    pub(crate) pricing: crate::pricing::Pricing,
}

impl Host for Inner {
    fn engine(&self) -> &Engine {
        &self.core.engine
    }

    fn route(&self) -> &Route {
        &self.route
    }

    fn defaults(&self) -> &Subject {
        &self.defaults
    }
}

impl Client {
    /// Creates a builder with only the default settings. [`ClientBuilder::load`] also reads the
    /// configuration file and variables.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Builds a client from `cycles.toml` and the `CYCLES_*` variables.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`ClientBuilder::build`].
    pub fn load() -> Result<Self, Error> {
        ClientBuilder::with_config(Config::load(None)).build()
    }

    /// Logs the startup warnings.
    pub(crate) fn announce(&self) {
        crate::telemetry::describe();
        for message in self.startup_notices() {
            self.0.core.engine.settler.reporter.report(&Occurrence::Notice { message });
        }
    }

    pub(crate) fn startup_notices(&self) -> Vec<String> {
        let notices = self.0.core.config.notices();
        #[cfg(feature = "meter")]
        let notices = [notices, self.0.core.pricing.latest().notices()].concat();
        notices
    }

    pub(crate) fn into_host(self) -> Arc<dyn Host> {
        self.0
    }

    fn derive(&self, route: Route, mut defaults: Subject) -> Self {
        defaults.fill_from(&self.0.defaults);
        Self(Arc::new(Inner { core: Arc::clone(&self.0.core), route, defaults }))
    }

    /// Returns a client that uses the levels and dimensions set in `subject` as its defaults.
    ///
    /// The new client keeps this client's other defaults, API key and journal. For another tenant
    /// on a server, use [`for_tenant`](Self::for_tenant).
    #[must_use]
    pub fn with_subject(&self, subject: Subject) -> Self {
        self.derive(self.0.route.clone(), subject)
    }

    /// Returns a client for another tenant, which shares this client's connections and workers.
    ///
    /// The first client created for a tenant starts replaying that tenant's journal. The embedded
    /// ledger ignores `api_key`.
    ///
    /// # Errors
    ///
    /// Fails if the tenant is not a valid subject value, or if the key cannot be sent.
    pub fn for_tenant(&self, tenant: &str, api_key: &str) -> Result<Self, Error> {
        limits::subject_value("tenant", tenant).map_err(Error::invalid)?;
        let key = match (ApiKey::new(api_key), &self.0.core.backend) {
            (Err(problem), Backend::Server(_)) => {
                return Err(Error::new(ErrorKind::InvalidConfig, format!("`api_key`: {problem}")));
            }
            (key, _) => key.ok(),
        };
        Ok(self.derive(self.0.core.route(Some(tenant), key), Subject::new().tenant(tenant)))
    }

    /// Uses this client for the calls made inside `future`.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        let host = self.clone().into_host();
        Scoped::deriving(move |around| around.with_host(host), future.into_future())
    }

    /// Like [`scope`](Self::scope), but also applies `limits` to all those calls together.
    ///
    /// The run starts when `future` is first polled. Once a limit is reached, the next call is
    /// refused with [`RunCeiling`](ErrorKind::RunCeiling); a running call is never stopped. Calls
    /// in a nested run also count against the outer run.
    ///
    /// ```
    /// # use cycles_runtime::{Amount, Budget, Client, Error, RunLimits, cycles};
    /// #[cycles(estimate = 100, unit = "tokens")]
    /// async fn step() -> Result<(), Error> {
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
    /// # let client = Client::builder().tenant("acme").budget(budget).build()?;
    /// let agent = async {
    ///     let mut steps = 0;
    ///     while step().await.is_ok() {
    ///         steps += 1;
    ///     }
    ///     steps
    /// };
    /// assert_eq!(client.run(RunLimits::new().max_steps(3), agent).await, 3);
    /// # Ok(()) }
    /// ```
    pub fn run<F: IntoFuture>(&self, limits: RunLimits, future: F) -> Scoped<F::IntoFuture> {
        let host = self.clone().into_host();
        Scoped::deriving(move |around| around.with_run(host, limits), future.into_future())
    }

    /// Like [`scope`](Self::scope), for the calls that `stream` makes as it is polled.
    ///
    /// Like [`inherit_stream`](crate::inherit_stream), this also captures the current run, trace
    /// and call, so you can return the stream from a request handler.
    pub fn scope_stream<S: Stream>(&self, stream: S) -> Scoped<S> {
        Context::current().with_host(self.clone().into_host()).carry_into(stream)
    }

    /// Like [`scope_stream`](Self::scope_stream), but also limits those calls as [`run`](Self::run)
    /// does.
    pub fn run_stream<S: Stream>(&self, limits: RunLimits, stream: S) -> Scoped<S> {
        let (host, here) = (self.clone().into_host(), Context::current());
        Scoped::deriving(move |around| here.over(around).with_run(host, limits), stream)
    }

    /// Reserves `estimate` manually, for work that is not a single function.
    ///
    /// ```
    /// # use cycles_runtime::{Amount, Budget, Client, Error};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
    /// # let client = Client::builder().tenant("acme").budget(budget).build()?;
    /// let guard = client.reserve(Amount::tokens(500)).agent("ada").action_name("m-2").await?;
    /// // The work goes here. The hold is kept alive meanwhile.
    /// guard.commit(420).await;
    /// # Ok(()) }
    /// ```
    pub fn reserve(&self, estimate: impl Into<Amount>) -> ReserveBuilder {
        ReserveBuilder::new(self.clone().into_host(), estimate.into())
    }

    /// Returns the low-level protocol API. Each operation sends one request, with no heartbeat,
    /// journal or retry.
    #[must_use]
    pub fn api(&self) -> Api {
        Api(self.clone())
    }

    /// Sends all pending settlements now, retrying until `timeout`, and reports any that remain.
    ///
    /// A timeout of `None` uses `retry.flush_timeout`. The flush also covers derived clients.
    pub async fn flush(&self, timeout: impl Into<Option<Duration>>) -> FlushReport {
        self.finish(Finish::Flush, timeout.into()).await
    }

    /// Refuses new calls in this client and derived clients, waits for running calls, and flushes.
    ///
    /// Spend that is still unconfirmed after `timeout` stays in the journal for the next start.
    pub async fn shutdown(&self, timeout: impl Into<Option<Duration>>) -> FlushReport {
        self.finish(Finish::Shutdown, timeout.into()).await
    }

    async fn finish(&self, finish: Finish, timeout: Option<Duration>) -> FlushReport {
        let Core { engine, config, .. } = &*self.0.core;
        flush::start(
            &engine.settler,
            finish,
            timeout.unwrap_or(config.settings.flush_timeout.value),
        )
        .await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("authority", &self.0.core.authority_name())
            .field("defaults", &self.0.defaults)
            .finish_non_exhaustive()
    }
}

impl Core {
    pub(crate) fn authority_name(&self) -> String {
        match (&self.backend, self.config.settings.storage()) {
            (Backend::Unconfigured, _) => "none, so every call is refused".to_owned(),
            (Backend::Server(server), _) => {
                format!("server {}", server.connections.base().written())
            }
            (Backend::Ledger(_), Storage::Database(address)) => {
                format!("embedded ledger in {address}")
            }
            (Backend::Ledger(_), Storage::File(path)) => {
                format!("embedded ledger in {}", path.display())
            }
            (Backend::Ledger(_), Storage::Memory) => "embedded ledger in memory".to_owned(),
        }
    }
}
