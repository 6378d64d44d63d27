//! Connections that block their thread, and the pool that keeps them.
//!
//! Statements go as plain queries and leave nothing in the session, so a pooler in transaction mode
//! may give each transaction another server connection.

use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failure::{DatabaseFailure, Remedy};
use super::tls;
use crate::error::Error;
use crate::executor::no_thread;
use crate::ledger::DatabaseUrl;
use crate::ledger::store::columns::failed;
use crate::sync::lock;
use crate::text::causes;

/// Below the minute after which many load balancers drop a connection without a word.
const IDLE: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) statement: Duration,
}

pub(super) fn driver_config(url: &DatabaseUrl) -> Result<Config, String> {
    let mut config =
        Config::from_str(&url.expose_without(&tls::PARAMETERS)).map_err(|cause| causes(&cause))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err("the URL names no host".to_owned());
    }
    config.ssl_mode(tls::TlsMode::of(url)?.for_driver());
    Ok(config)
}

/// Runs a connection's I/O on the thread that waits for it.
struct Driver(Option<Runtime>);

impl Driver {
    fn wait<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, DatabaseFailure> {
        let done = self
            .0
            .as_ref()
            .and_then(|it| it.block_on(async { tokio::time::timeout(timeout, work).await.ok() }));
        Ok(done.ok_or_else(|| DatabaseFailure::timeout(timeout))??)
    }
}

/// A plain drop would panic on a thread of another runtime.
impl Drop for Driver {
    fn drop(&mut self) {
        self.0.take().map(Runtime::shutdown_background).unwrap_or_default();
    }
}

pub(super) struct Connection {
    client: Client,
    driver: Driver,
    timeout: Duration,
    /// The schema was found, and is of a format that this release knows.
    pub(super) has_schema: bool,
}

pub(super) struct Row(SimpleQueryRow);

impl Row {
    pub(super) fn text(&self, column: usize) -> Option<&str> {
        self.0.try_get(column).ok().flatten()
    }

    pub(super) fn number<T: FromStr>(&self, column: usize) -> Result<T, Error> {
        self.text(column)
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| failed("a number is missing or out of range"))
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T, Error> {
        serde_json::from_str(self.text(column).unwrap_or_default()).map_err(failed)
    }
}

impl Connection {
    fn open(url: &DatabaseUrl, timeouts: Timeouts) -> Result<Self, DatabaseFailure> {
        let mut config = driver_config(url).map_err(DatabaseFailure::mistake)?;
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("cycles");
        }
        if url.parameter("keepalives_idle").is_none() {
            config.keepalives_idle(KEEP_ALIVE);
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(KEEP_ALIVE);
        }
        let for_each_host = config.get_connect_timeout().copied().unwrap_or(timeouts.connect);
        config.connect_timeout(for_each_host);
        let hosts = u32::try_from(config.get_hosts().len().max(1)).unwrap_or(u32::MAX);
        let timeout = for_each_host.saturating_mul(hosts).max(timeouts.statement);

        let tls = tls::config(url).map_err(DatabaseFailure::mistake)?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let driver = Driver(Some(runtime.map_err(no_thread)?));
        let client = driver.wait(timeout, async {
            if let Some(tls) = tls {
                let (client, io) = config.connect(MakeRustlsConnect::new(tls)).await?;
                tokio::spawn(io);
                return Ok(client);
            }
            let (client, io) = config.ssl_mode(SslMode::Disable).connect(NoTls).await?;
            tokio::spawn(io);
            Ok(client)
        })?;
        Ok(Self { client, driver, timeout: timeouts.statement, has_schema: false })
    }

    /// Runs one or more statements in one round trip, and gives the rows of them all.
    pub(super) fn run(&self, sql: &str) -> Result<Vec<Row>, DatabaseFailure> {
        self.run_within(self.timeout, sql)
    }

    pub(super) fn run_within(
        &self,
        timeout: Duration,
        sql: &str,
    ) -> Result<Vec<Row>, DatabaseFailure> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(Row(row)),
            _ => None,
        };
        Ok(self
            .driver
            .wait(timeout, self.client.simple_query(sql))?
            .into_iter()
            .filter_map(row)
            .collect())
    }

    pub(super) fn row(&self, sql: &str) -> Result<Row, DatabaseFailure> {
        Ok(self.run(sql)?.pop().ok_or_else(|| failed("a row is missing"))?)
    }
}

pub(super) struct Pool {
    url: DatabaseUrl,
    timeouts: Timeouts,
    idle: Mutex<Vec<(Instant, Connection)>>,
}

impl Pool {
    pub(super) fn new(url: DatabaseUrl, timeouts: Timeouts) -> Self {
        Self { url, timeouts, idle: Mutex::default() }
    }

    pub(super) fn open(&self) -> Result<Connection, DatabaseFailure> {
        Connection::open(&self.url, self.timeouts)
    }

    /// Runs `work`, which must end any transaction that it begins, unless it fails. If a kept
    /// connection proves dead, it runs again on a new one.
    pub(super) fn with<T>(
        &self,
        mut work: impl FnMut(&mut Connection) -> Result<T, DatabaseFailure>,
    ) -> Result<T, DatabaseFailure> {
        let mut idle = lock(&self.idle);
        idle.retain(|(since, _)| since.elapsed() < IDLE);
        let kept = idle.pop();
        drop(idle);
        let mut attempt = |mut connection: Connection| {
            let outcome = work(&mut connection);
            match &outcome {
                Ok(_) => lock(&self.idle).push((Instant::now(), connection)),
                // Closing it rolls back. What broke it has probably broken the others.
                Err(_) => lock(&self.idle).clear(),
            }
            outcome
        };
        match kept.map(|(_, connection)| attempt(connection)) {
            None | Some(Err(DatabaseFailure { remedy: Remedy::Reconnect, .. })) => {
                attempt(self.open()?)
            }
            Some(outcome) => outcome,
        }
    }
}
