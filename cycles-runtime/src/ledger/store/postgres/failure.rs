//! Tells an outage of the database from a mistake in the setup, and says what may follow each.

use std::time::Duration;

use crate::authority::timed_out;
use crate::error::{Error, ErrorKind};
use crate::text::causes;

/// What the driver says when the URL and the server do not agree. It has no type for these.
const MISTAKES: [&str; 5] = [
    "invalid configuration",
    "authentication error",
    "server does not support TLS",
    "certificate",
    "received fatal alert",
];

#[derive(Debug)]
pub(super) struct DatabaseFailure {
    pub(super) error: Error,
    pub(super) remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    None,
    /// The connection or the schema is gone. A new connection may work.
    Reconnect,
    /// It collided with another transaction, and wrote nothing.
    Repeat,
    /// It wrote nothing, and the cause may lie in only one of its requests.
    Split,
    /// It gave up waiting for a lock, and wrote nothing.
    AvoidLock,
}

impl DatabaseFailure {
    pub(super) fn timeout(after: Duration) -> Self {
        Self { error: timed_out(after), remedy: Remedy::None }
    }

    pub(super) fn mistake(problem: impl AsRef<str>) -> Self {
        Self { error: Error::new(ErrorKind::InvalidConfig, problem), remedy: Remedy::None }
    }
}

/// A row could not be read or written.
impl From<Error> for DatabaseFailure {
    fn from(error: Error) -> Self {
        Self { error, remedy: Remedy::Split }
    }
}

impl From<tokio_postgres::Error> for DatabaseFailure {
    fn from(cause: tokio_postgres::Error) -> Self {
        let Self { error, remedy } = Self::judge(&cause);
        Self { error: error.with_source(cause), remedy }
    }
}

impl DatabaseFailure {
    fn judge(cause: &tokio_postgres::Error) -> Self {
        let Some(said) = cause.as_db_error() else {
            let message = causes(cause);
            if MISTAKES.iter().any(|words| message.contains(words)) {
                return Self::mistake(message);
            }
            return Self {
                error: Error::new(ErrorKind::Unreachable, message),
                remedy: Remedy::Reconnect,
            };
        };
        let (code, message) = (said.code().code(), said.message());
        // A lock timeout, or a statement timeout that was running while it waited.
        if ["55P03", "57014"].contains(&code) {
            let error = Error::locked(format!("PostgreSQL says: {message}"));
            return Self { error, remedy: Remedy::AvoidLock };
        }
        // PgBouncer gives one code for everything.
        let is_bad_login = ["authentication failed", "no such ", "unsupported startup"]
            .iter()
            .any(|words| code == "08P01" && message.contains(words));
        let (kind, remedy) = match (code.get(..2).unwrap_or_default(), code) {
            _ if is_bad_login => (ErrorKind::InvalidConfig, Remedy::None),
            // The login, the database's name, and rights.
            ("28" | "3D", _) | (_, "42501") => (ErrorKind::InvalidConfig, Remedy::None),
            // The connection, a shutdown, this client's own stall, and a primary that is now a standby.
            ("08" | "57" | "25", _) | (_, "53300") => (ErrorKind::Unreachable, Remedy::Reconnect),
            // No such schema, table or function.
            (_, "3F000" | "42P01" | "42883") => (ErrorKind::Storage, Remedy::Reconnect),
            // A deadlock, or a key that another has just taken.
            ("40", _) | (_, "23505") => (ErrorKind::Storage, Remedy::Repeat),
            // A value that is invalid or too large.
            ("22" | "54", _) => (ErrorKind::Storage, Remedy::Split),
            _ => (ErrorKind::Storage, Remedy::None),
        };
        Self { error: Error::new(kind, format!("PostgreSQL says: {message}")), remedy }
    }
}
