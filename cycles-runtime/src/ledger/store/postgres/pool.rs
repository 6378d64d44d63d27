//! A pool of idle connections.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::connect::Connector;
use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::sql::script;
use crate::sync::lock;

/// Less than the minute after which many load balancers silently drop an idle connection.
const IDLE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    connector: Connector,
    idle: Mutex<Vec<(Instant, Arc<Connection>)>>,
}

impl Pool {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, idle: Mutex::default() }
    }

    pub(super) async fn open(&self) -> Result<Arc<Connection>, DatabaseFailure> {
        Box::pin(self.connector.open()).await.map(Arc::new)
    }

    fn take_idle(&self) -> Option<Arc<Connection>> {
        let mut idle = lock(&self.idle);
        idle.retain(|(since, _)| since.elapsed() < IDLE);
        idle.pop().map(|(_, connection)| connection)
    }

    /// Returns a connection to the pool. It must not be in a transaction.
    pub(super) fn keep(&self, connection: Arc<Connection>) {
        lock(&self.idle).push((Instant::now(), connection));
    }

    /// Runs `work`, and returns the connection together with the result. If a pooled connection
    /// turns out to be dead, `work` runs again on a new one.
    pub(super) async fn check_out<T, F>(
        &self,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<(Arc<Connection>, T), DatabaseFailure>
    where
        F: Future<Output = Result<T, DatabaseFailure>>,
    {
        let mut kept = self.take_idle();
        loop {
            let was_kept = kept.is_some();
            let connection = match kept.take() {
                Some(connection) => connection,
                None => self.open().await?,
            };
            let failure = match work(Arc::clone(&connection)).await {
                Ok(output) => return Ok((connection, output)),
                Err(failure) => failure,
            };
            if failure.remedy == Remedy::AvoidLock
                && connection.run(script("ROLLBACK")).await.is_ok()
            {
                self.keep(connection);
                return Err(failure);
            }
            // Closing the connection rolls back. Whatever broke it has probably broken the idle
            // ones.
            lock(&self.idle).clear();
            if !was_kept || !matches!(failure.remedy, Remedy::Reconnect | Remedy::FindPrimary) {
                return Err(failure);
            }
        }
    }

    /// Like `check_out`, for work that ends any transaction that it begins, unless it fails.
    pub(super) async fn with<T, F>(
        &self,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, DatabaseFailure>
    where
        F: Future<Output = Result<T, DatabaseFailure>>,
    {
        let (connection, output) = self.check_out(work).await?;
        self.keep(connection);
        Ok(output)
    }
}
