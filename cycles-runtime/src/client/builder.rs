//! The one way to a client, whichever layers its settings come from.

use std::path::PathBuf;
use std::time::Duration;

use super::Client;
use super::assemble::{self, Purpose};
use crate::call::{Mode, OnOutage, RunLimits};
use crate::config::{Config, Source};
use crate::error::Error;
use crate::ledger::{Budget, OnExpiry, Opening, Overage};
use crate::money::Price;
use crate::occurrence::{Occurrence, Reporter};
use crate::price_entry::{PriceEntry, Selector};
use crate::protocol::{Amount, Level, level_setters};

/// Configures a [`Client`].
///
/// Weakest first, the layers are: defaults, the file, `CYCLES_*` variables, and calls on this
/// builder. Each method names its key in `cycles.toml`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) config: Config,
    pub(crate) reporter: Reporter,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $method:ident($type:ty) => $field:ident;)*) => {$(
        $(#[$doc])*
        pub fn $method(mut self, value: $type) -> Self {
            self.config.settings.$field.set(value);
            self
        }
    )*};
}

impl ClientBuilder {
    /// Starts from the file that `CYCLES_CONFIG` names, else `./cycles.toml` if there is one, and
    /// then the `CYCLES_*` variables.
    ///
    /// # Errors
    ///
    /// [`InvalidConfig`](crate::ErrorKind::InvalidConfig), listing all that could not be read.
    pub fn load() -> Result<Self, Error> {
        Self::readable(Config::load(None))
    }

    /// Starts from one file, and reads no variables.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::readable(Config::from_file(path.into()))
    }

    fn readable(config: Config) -> Result<Self, Error> {
        config.readable().map(|()| Self::with_config(config))
    }

    pub(crate) fn with_config(config: Config) -> Self {
        Self { config, reporter: Reporter::default() }
    }

    fn with_level(mut self, level: Level, value: String) -> Self {
        self.config.settings.level(level).set(Some(value));
        self
    }

    level_setters!("Sets the default");

    /// `server.base_url`: uses the Cycles server there instead of the embedded ledger. The URL may
    /// have a path, and does not include `/v1`.
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.base_url.key, url.as_ref(), &Source::Builder);
        self
    }

    /// The server's API key. It never comes from the file, and is never shown or stored.
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.api_key.key, key.as_ref(), &Source::Builder);
        self
    }

    /// Sends requests through `client`, for a proxy or TLS of your own. The read timeout still
    /// holds. Build it with `redirect(Policy::none())`, or a redirect takes the API key along.
    pub fn http_client(mut self, client: reqwest::Client) -> Self {
        self.config.http_client = Some(client);
        self
    }

    setters! {
        /// `mode`: whether limits refuse calls, or only report that they would.
        mode(Mode) => mode;
        /// `on_outage`: whether calls are refused or run when the authority is down. Running
        /// needs an [`outage_limit`](Self::outage_limit).
        on_outage(OnOutage) => on_outage;
        /// `server.connect_timeout`: the longest wait for a connection. 2 s by default.
        connect_timeout(Duration) => connect_timeout;
        /// `server.read_timeout`: the longest one attempt takes in all. 5 s by default.
        read_timeout(Duration) => read_timeout;
        /// `server.max_requests`: the most requests under way at once, with as many heartbeats
        /// again. 128 by default.
        max_requests(u64) => max_requests;
        /// `retry.enabled`: whether settlements are retried without a flush. On by default.
        retry_enabled(bool) => retry_enabled;
        /// `retry.max_attempts`: the retries in one round. 5 by default.
        retry_max_attempts(u64) => max_attempts;
        /// `retry.initial_delay`: the wait before the first retry. 500 ms by default.
        retry_initial_delay(Duration) => initial_delay;
        /// `retry.multiplier`: how much each wait grows. 2 by default.
        retry_multiplier(f64) => multiplier;
        /// `retry.max_delay`: the longest wait; rounds are twice this apart. 30 s by default.
        retry_max_delay(Duration) => max_delay;
        /// `retry.flush_timeout`: the timeout of a flush that is given none. 10 s by default.
        retry_flush_timeout(Duration) => flush_timeout;
        /// `ledger.overage`: what the embedded ledger does with spend above a hold, for calls that
        /// name no policy. It charges in full by default.
        ledger_overage(Overage) => overage;
        /// `ledger.on_expiry`: what the embedded ledger does with a hold whose process never settles it.
        ledger_on_expiry(OnExpiry) => on_expiry;
        /// `ledger.keep_history`: how long the embedded ledger keeps each charge. 90 days by default.
        ledger_keep_history(Duration) => keep_history;
        /// `journal.enabled`: whether spend is written down until a server or a stored ledger has
        /// it. On by default.
        journal_enabled(bool) => journal_enabled;
        /// `journal.sync`: whether the journal survives power loss as well as a crash. On by
        /// default.
        journal_sync(bool) => journal_sync;
    }

    /// `wait`: how long a call that [is busy](Error::is_busy) waits for room, unless it or its meter
    /// says otherwise. By default only a soft limit's requests wait.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.config.settings.wait.set(Some(wait));
        self
    }

    /// `outage_limit`: the most that calls may spend in one outage under [`OnOutage::Allow`], in
    /// this client and those derived from it. A call in another unit is refused.
    pub fn outage_limit(mut self, limit: impl Into<Amount>) -> Self {
        self.config.settings.outage_limit.set(Some(limit.into()));
        self
    }

    /// `journal.dir`: where the journal is. By default it is `~/.runcycles/commit-journal` for a
    /// server or a database, and beside the file of a ledger.
    pub fn journal_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.config.settings.journal_dir.set(Some(dir.into()));
        self
    }

    /// `[[budget]]`: adds a budget to the embedded ledger, replacing any of the same name.
    /// An unnamed one replaces any with its scope, unit, `per` and `when`.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.config.add_budget(budget, &Source::Builder);
        self
    }

    /// `[[price]]`: gives the meter the price of a model, in place of any that it has. Letter case
    /// does not count. A name with `*` for any text is for the models that no list has.
    pub fn price(mut self, model: impl AsRef<str>, price: Price) -> Self {
        self.config.add_price(Selector::of_model(model.as_ref()), price.into(), &Source::Builder);
        self
    }

    /// `[[price]]` with `like`: gives a model, such as a deployment of your own, all of another's rates.
    pub fn price_like(mut self, model: impl AsRef<str>, like: impl AsRef<str>) -> Self {
        let entry = PriceEntry { like: Some(like.as_ref().to_lowercase()), rates: Vec::new() };
        self.config.add_price(Selector::of_model(model.as_ref()), entry, &Source::Builder);
        self
    }

    /// `meter.price_data`: a file of prices that is asked before the bundled ones, and read again
    /// when it changes. `cycles prices update` writes it.
    pub fn meter_price_data(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.settings.price_data.set(Some(path.into()));
        self
    }

    /// `ledger.path`: keeps the embedded ledger in this file, which processes may share. It needs
    /// the `sqlite` feature.
    pub fn ledger_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.settings.ledger_path.set(Some(path.into()));
        self
    }

    /// `ledger.url`: keeps the embedded ledger in this PostgreSQL database, which machines may
    /// share. It needs the `postgres` feature, and takes the place of `ledger.path`.
    pub fn ledger_url(mut self, url: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.ledger_url.key, url.as_ref(), &Source::Builder);
        self
    }

    /// Supplies the database's password for each new connection, for one that rotates, such as a
    /// cloud provider's access token. It comes before any other password.
    ///
    /// It runs on a background thread, inside a tokio runtime, and has half of `server.read_timeout` to
    /// answer. Its error or silence refuses the call as [`InvalidConfig`](crate::ErrorKind::InvalidConfig).
    ///
    /// ```
    /// let builder = cycles_runtime::Client::builder()
    ///     .ledger_password(|| async { std::fs::read_to_string("/run/secrets/database") });
    /// ```
    pub fn ledger_password<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.config.ledger_password = Some(crate::ledger::PasswordSource::new(fetch));
        self
    }

    /// `ledger.schema`: the schema that the ledger has to itself in that database. `cycles` by default.
    pub fn ledger_schema(mut self, name: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.ledger_schema.key, name.as_ref(), &Source::Builder);
        self
    }

    /// `[run]`: the default ceilings of each run. Calls outside any run count against one that
    /// lasts as long as the client.
    pub fn run_limits(mut self, limits: RunLimits) -> Self {
        let settings = &mut self.config.settings;
        limits.steps.inspect(|&most| settings.max_steps.set(Some(most)));
        limits.tokens.inspect(|&most| settings.max_tokens.set(Some(most)));
        limits.cost.inspect(|&most| settings.max_cost.set(Some(most)));
        limits.duration.inspect(|&most| settings.max_duration.set(Some(most)));
        self
    }

    /// Adds a function that is told every [`Occurrence`], from start-up notices on.
    ///
    /// It may be called on any thread, also the one that keeps this client's leases, so it should
    /// not block. One that does stalls no other client.
    pub fn observer(mut self, observer: impl Fn(&Occurrence) + Send + Sync + 'static) -> Self {
        self.reporter.add(observer);
        self
    }

    /// Makes the client, reports its notices, and starts replaying its journal. It needs no
    /// runtime, and does not wait for a server or a database.
    ///
    /// With neither a server nor a budget it succeeds, and the client refuses every call.
    ///
    /// # Errors
    ///
    /// [`InvalidConfig`](crate::ErrorKind::InvalidConfig), listing every problem, or
    /// [`Storage`](crate::ErrorKind::Storage) if the ledger's file cannot be used.
    pub fn build(self) -> Result<Client, Error> {
        assemble::client(self, Purpose::Serve, Opening::Now).inspect(Client::announce)
    }
}
