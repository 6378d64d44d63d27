//! The location of a ledger in PostgreSQL: its URL and its schema.

mod parameters;
mod service;
mod url;

use std::fmt;

#[cfg(feature = "postgres")]
pub(super) use parameters::{Parameters, user_file};
pub(crate) use url::DatabaseUrl;

/// A schema name that means the same in SQL whether or not it is quoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SchemaName(String);

impl SchemaName {
    pub(crate) fn new(name: &str) -> Result<Self, &'static str> {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !(1..=63).contains(&name.len()) || name.starts_with("pg_") {
            return Err("write 1 to 63 of a-z, 0-9 and _, not starting with pg_");
        }
        Ok(Self(name.to_owned()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for SchemaName {
    fn default() -> Self {
        Self("cycles".to_owned())
    }
}

/// Formats the name as a quoted SQL identifier.
impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

/// One ledger's database and schema.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) url: DatabaseUrl,
    pub(crate) schema: SchemaName,
}

impl Address {
    /// Returns the name that the ledger would have without the `PG*` variables, if they change it.
    pub(crate) fn former_name(&self) -> Option<String> {
        Some(format!("{} (schema {})", self.url.former_name()?, self.schema.as_str()))
    }
}

/// A journal's directory is named after this text, so the text must not change.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (schema {})", self.url, self.schema.as_str())
    }
}
