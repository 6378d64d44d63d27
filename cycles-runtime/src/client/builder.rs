//! Builds a client from the layers of configuration.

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
/// Settings come from four layers, each overriding the ones before it: defaults, the file,
/// `CYCLES_*` variables, and calls on this builder. Each method's description starts with its key
/// in `cycles.toml`.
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
    /// Creates a builder from the configuration file and the `CYCLES_*` variables.
    ///
    /// The file is the one that `CYCLES_CONFIG` names, or otherwise `./cycles.toml` if it exists.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidConfig`](crate::ErrorKind::InvalidConfig), listing everything that could
    /// not be read.
    pub fn load() -> Result<Self, Error> {
        Self::readable(Config::load(None))
    }

    /// Creates a builder from one file, ignoring the `CYCLES_*` variables.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`load`](Self::load).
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

    /// `server.base_url`: uses the Cycles server at this URL instead of the embedded ledger. The
    /// URL may have a path, but must not include `/v1`.
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.base_url.key, url.as_ref(), &Source::Builder);
        self
    }

    /// Sets the server's API key. The key cannot be set in the file, and is never shown or stored.
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.api_key.key, key.as_ref(), &Source::Builder);
        self
    }

    /// Sends requests through `client`, so that you can use your own proxy or TLS settings.
    ///
    /// The read timeout still applies. Build the client with `redirect(Policy::none())`; otherwise
    /// a redirect forwards the API key.
    pub fn http_client(mut self, client: reqwest::Client) -> Self {
        self.config.http_client = Some(client);
        self
    }

    setters! {
        /// `mode`: whether limits refuse calls, or only report that they would.
        mode(Mode) => mode;
        /// `on_outage`: whether calls are refused or allowed when the ledger or server is down.
        /// Allowing them requires an [`outage_limit`](Self::outage_limit).
        on_outage(OnOutage) => on_outage;
        /// `server.connect_timeout`: the maximum time to wait for a connection. 2 s by default.
        connect_timeout(Duration) => connect_timeout;
        /// `server.read_timeout`: the maximum total time for one attempt. 5 s by default.
        read_timeout(Duration) => read_timeout;
        /// `server.max_requests`: the maximum number of concurrent requests. The same number of
        /// heartbeats may run in addition. 128 by default.
        max_requests(u64) => max_requests;
        /// `retry.enabled`: whether settlements are retried without a flush. On by default.
        retry_enabled(bool) => retry_enabled;
        /// `retry.max_attempts`: the number of retries in one round. 5 by default.
        retry_max_attempts(u64) => max_attempts;
        /// `retry.initial_delay`: the wait before the first retry. 500 ms by default.
        retry_initial_delay(Duration) => initial_delay;
        /// `retry.multiplier`: the factor by which each delay grows. 2 by default.
        retry_multiplier(f64) => multiplier;
        /// `retry.max_delay`: the maximum delay between retries. Rounds are twice this far apart.
        /// 30 s by default.
        retry_max_delay(Duration) => max_delay;
        /// `retry.flush_timeout`: the default timeout of a flush. 10 s by default.
        retry_flush_timeout(Duration) => flush_timeout;
        /// `ledger.overage`: how the embedded ledger handles spend above a hold, for calls that set
        /// no overage policy. It charges in full by default.
        ledger_overage(Overage) => overage;
        /// `ledger.on_expiry`: what the embedded ledger does with a hold whose process never settles it.
        ledger_on_expiry(OnExpiry) => on_expiry;
        /// `ledger.keep_history`: how long the embedded ledger keeps each charge. 90 days by default.
        ledger_keep_history(Duration) => keep_history;
        /// `journal.enabled`: whether spend is kept on disk until a server, a ledger file or a
        /// database confirms it. On by default.
        journal_enabled(bool) => journal_enabled;
        /// `journal.sync`: whether the journal survives power loss as well as a crash. On by
        /// default.
        journal_sync(bool) => journal_sync;
    }

    /// `wait`: how long a call that [is busy](Error::is_busy) waits for other calls' holds to end.
    /// A call or its meter can override this. By default, only requests under a soft limit wait.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.config.settings.wait.set(Some(wait));
        self
    }

    /// `outage_limit`: the total that calls may spend during one outage under [`OnOutage::Allow`].
    /// It is shared with derived clients. A call in a different unit is refused.
    pub fn outage_limit(mut self, limit: impl Into<Amount>) -> Self {
        self.config.settings.outage_limit.set(Some(limit.into()));
        self
    }

    /// `journal.dir`: the journal's directory. The default is `~/.runcycles/commit-journal` for a
    /// server or a database, and a directory next to the file for a ledger file.
    pub fn journal_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.config.settings.journal_dir.set(Some(dir.into()));
        self
    }

    /// `[[budget]]`: adds a budget to the embedded ledger, replacing any with the same name. An
    /// unnamed budget replaces one with the same scope, unit, `per` and `when`.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.config.add_budget(budget, &Source::Builder);
        self
    }

    /// `[[price]]`: sets the price that the meter uses for a model, overriding any other.
    ///
    /// The name is case-insensitive. It may contain `*` as a wildcard, and then applies only to
    /// models that are in no price list.
    pub fn price(mut self, model: impl AsRef<str>, price: Price) -> Self {
        self.config.add_price(Selector::of_model(model.as_ref()), price.into(), &Source::Builder);
        self
    }

    /// `[[price]]` with `like`: prices `model`, such as your own deployment, at all the rates of
    /// the model `like`.
    pub fn price_like(mut self, model: impl AsRef<str>, like: impl AsRef<str>) -> Self {
        let entry = PriceEntry { like: Some(like.as_ref().to_lowercase()), rates: Vec::new() };
        self.config.add_price(Selector::of_model(model.as_ref()), entry, &Source::Builder);
        self
    }

    /// `meter.price_data`: a price file that takes precedence over the bundled prices, and is
    /// reloaded when it changes. `cycles prices update` writes it.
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
    /// share. It needs the `postgres` feature, and overrides `ledger.path`.
    pub fn ledger_url(mut self, url: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.ledger_url.key, url.as_ref(), &Source::Builder);
        self
    }

    /// Fetches the database password for each new connection. Use this for a password that rotates,
    /// such as a cloud provider's access token. It overrides any other password.
    ///
    /// `fetch` runs on a background thread, inside a tokio runtime, and must finish within half of
    /// `server.read_timeout`. If it fails or times out, the call is refused with
    /// [`InvalidConfig`](crate::ErrorKind::InvalidConfig).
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

    /// `ledger.schema`: the database schema reserved for the ledger. `cycles` by default.
    pub fn ledger_schema(mut self, name: impl AsRef<str>) -> Self {
        self.config.read(self.config.settings.ledger_schema.key, name.as_ref(), &Source::Builder);
        self
    }

    /// `[run]`: the default limits for each run. Calls outside any run count against an implicit
    /// run that lasts as long as the client.
    pub fn run_limits(mut self, limits: RunLimits) -> Self {
        let settings = &mut self.config.settings;
        limits.steps.inspect(|&max| settings.max_steps.set(Some(max)));
        limits.tokens.inspect(|&max| settings.max_tokens.set(Some(max)));
        limits.cost.inspect(|&max| settings.max_cost.set(Some(max)));
        limits.duration.inspect(|&max| settings.max_duration.set(Some(max)));
        self
    }

    /// Adds a function that is called with every [`Occurrence`], including startup warnings.
    ///
    /// The observer may be called on any thread, including the one that sends this client's
    /// heartbeats, so it should not block. If it does block, other clients are not affected.
    pub fn observer(mut self, observer: impl Fn(&Occurrence) + Send + Sync + 'static) -> Self {
        self.reporter.add(observer);
        self
    }

    /// Builds the client, logs any startup warnings, and starts replaying the journal. This needs
    /// no async runtime, and does not wait for a server or a database.
    ///
    /// If neither a server nor a budget is configured, this succeeds, but the client refuses every
    /// call.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidConfig`](crate::ErrorKind::InvalidConfig), listing every problem, or
    /// with [`Storage`](crate::ErrorKind::Storage) if the ledger file cannot be used.
    pub fn build(self) -> Result<Client, Error> {
        assemble::client(self, Purpose::Serve, Opening::Now).inspect(Client::announce)
    }
}
