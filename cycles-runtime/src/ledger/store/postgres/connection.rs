//! Runs statements on one connection.
//!
//! No statement is prepared or leaves session state, so a pooler in transaction mode may use a
//! different server connection for each transaction.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::AbortHandle;
use tokio_postgres::Client;

use super::failure::DatabaseFailure;
use super::row::Row;
use super::sql::{Parameter, Query, Statement};
use crate::ledger::rows::Format;
use crate::ledger::store::columns::failed;
use crate::sync::lock;

pub(super) struct Connection {
    client: Client,
    /// The task that reads and writes the socket.
    io: AbortHandle,
    /// The timeout for one round trip.
    timeout: Duration,
    /// The schema's format, once it is known.
    format: Mutex<Option<Format>>,
}

/// Closing the socket rolls back any transaction, even if the server is not responding.
impl Drop for Connection {
    fn drop(&mut self) {
        self.io.abort();
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, DatabaseFailure>>,
) -> Result<T, DatabaseFailure> {
    tokio::time::timeout(timeout, work).await.map_err(|_| DatabaseFailure::timeout(timeout))?
}

impl Connection {
    pub(super) fn new(
        client: Client,
        io: impl Future<Output: Send> + Send + 'static,
        timeout: Duration,
    ) -> Self {
        Self { client, io: tokio::spawn(io).abort_handle(), timeout, format: Mutex::default() }
    }

    pub(super) fn format(&self) -> Option<Format> {
        *lock(&self.format)
    }

    pub(super) fn set_format(&self, format: Option<Format>) {
        *lock(&self.format) = format;
    }

    /// The statement is sent when this is first polled.
    async fn send(&self, statement: &Statement) -> Result<Vec<Row>, DatabaseFailure> {
        match statement {
            Statement::Script(text) => {
                self.client.batch_execute(text).await?;
                Ok(Vec::new())
            }
            Statement::Query(Query { text, parameters }) => {
                let parameters: Vec<_> = parameters.iter().map(Parameter::typed).collect();
                let rows = self.client.query_typed(text, &parameters).await?;
                Ok(rows.into_iter().map(Row).collect())
            }
        }
    }

    /// Runs the statements in order and in one round trip, and returns all their rows.
    ///
    /// Statements after a failure are still sent. In a transaction they fail too, and `COMMIT`
    /// rolls back.
    pub(super) async fn pipeline(
        &self,
        statements: &[Statement],
    ) -> Result<Vec<Row>, DatabaseFailure> {
        let all = async {
            let mut rows = Vec::new();
            for outcome in join_all(statements.iter().map(|it| self.send(it))).await {
                rows.append(&mut outcome?);
            }
            Ok(rows)
        };
        within(self.timeout, all).await
    }

    pub(super) async fn run(
        &self,
        statement: impl Into<Statement>,
    ) -> Result<Vec<Row>, DatabaseFailure> {
        self.run_within(self.timeout, statement).await
    }

    pub(super) async fn run_within(
        &self,
        timeout: Duration,
        statement: impl Into<Statement>,
    ) -> Result<Vec<Row>, DatabaseFailure> {
        within(timeout, self.send(&statement.into())).await
    }

    pub(super) async fn row(&self, query: Query) -> Result<Row, DatabaseFailure> {
        Ok(self.run(query).await?.pop().ok_or_else(|| failed("a row is missing"))?)
    }
}
