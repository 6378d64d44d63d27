//! Reads the columns of a result row.

use serde::de::DeserializeOwned;
use tokio_postgres::types::FromSql;

use crate::error::Error;
use crate::ledger::store::columns::failed;

pub(super) struct Row(pub(super) tokio_postgres::Row);

impl Row {
    fn get<'a, T: FromSql<'a>>(&'a self, column: usize) -> Option<T> {
        self.0.try_get(column).ok().flatten()
    }

    /// Reads a `text` column. Returns `None` if it is null.
    pub(super) fn text(&self, column: usize) -> Option<&str> {
        self.get(column)
    }

    pub(super) fn is_true(&self, column: usize) -> bool {
        self.get(column) == Some(true)
    }

    /// Reads a `bigint` column. Returns `None` if it is null or out of range.
    pub(super) fn optional_number<T: TryFrom<i64>>(&self, column: usize) -> Option<T> {
        self.get::<i64>(column)?.try_into().ok()
    }

    pub(super) fn number<T: TryFrom<i64>>(&self, column: usize) -> Result<T, Error> {
        self.optional_number(column).ok_or_else(|| failed("a number is missing or out of range"))
    }

    /// Parses a `text` column as JSON.
    pub(super) fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T, Error> {
        serde_json::from_str(self.text(column).unwrap_or_default()).map_err(failed)
    }
}
