//! Classifies a database failure as an outage or a configuration error, and chooses how to recover.

use std::time::Duration;

use crate::authority::timed_out;
use crate::error::{Error, ErrorKind};
use crate::text::causes;

/// The driver's messages for a mismatch between the URL and the server. It has no error type for
/// these.
const CONFIG_ERRORS: [&str; 7] = [
    "invalid configuration",
    "authentication error",
    "server does not support TLS",
    "certificate",
    "received fatal alert",
    "peer is incompatible",
    "invalid dns name",
];

/// Poolers use one code for every error: `08P01` in PgBouncer, and `XX000` in others.
const POOLER_CODES: [&str; 2] = ["08P01", "XX000"];
/// A pooler's messages for a configuration error, at login or later.
const POOLER_CONFIG_ERRORS: [&str; 6] = [
    "authentication fail",
    "does not exist",
    "no pg_hba.conf entry",
    "no such ",
    "pooling mode",
    "user not found",
];
/// A pooler's messages when it is full or cannot reach the database. Any other refusal of a login
/// is a configuration error.
const POOLER_OUTAGES: [&str; 20] = [
    "circuit breaker",
    "connect failed",
    "connect to",
    "conn crashed",
    "connection refused",
    "disabled",
    "does not allow connections",
    "econnrefused",
    "exited",
    "max client",
    "no more connections",
    "server_login_retry",
    "shutdown",
    "shutting down",
    "terminat",
    "timed out",
    "timeout",
    "too many",
    "try again",
    "unavailable",
];

/// rustls's messages for a certificate in an older style.
const OLD_CERTIFICATES: [&str; 3] =
    ["UnsupportedCertVersion", "CaUsedAsEndEntity", "not valid for any names"];
const MAKE_A_CERTIFICATE: &str = "put the certificate of its issuer in sslrootcert, or make one of version 3 \
    that names the host: add `-extfile <(echo subjectAltName=DNS:HOST)` to `openssl x509 -req`";

fn has_any(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|words| message.contains(words))
}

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
    /// The server is read-only. After a failover, a new connection may find a writable one.
    FindPrimary,
    /// The transaction conflicted with another, and wrote nothing.
    Repeat,
    /// The transaction wrote nothing, and only one of its requests may be the cause.
    Split,
    /// The transaction timed out waiting for a lock, and wrote nothing.
    AvoidLock,
}

impl DatabaseFailure {
    pub(super) fn timeout(after: Duration) -> Self {
        Self { error: timed_out(after), remedy: Remedy::None }
    }

    pub(super) fn unreachable(problem: impl AsRef<str>) -> Self {
        Self { error: Error::new(ErrorKind::Unreachable, problem), remedy: Remedy::Reconnect }
    }

    pub(super) fn config_error(problem: impl AsRef<str>) -> Self {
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
        let Self { error, remedy } = Self::classify(&cause);
        Self { error: error.with_source(cause), remedy }
    }
}

impl DatabaseFailure {
    /// A login that the server refuses is a configuration error, unless the response indicates an
    /// outage.
    pub(super) fn at_login(cause: tokio_postgres::Error) -> Self {
        let Some(db_error) = cause.as_db_error() else { return cause.into() };
        let (code, message) = (db_error.code().code(), db_error.message().to_lowercase());
        let is_outage = if POOLER_CODES.contains(&code) {
            has_any(&message, &POOLER_OUTAGES) && !has_any(&message, &POOLER_CONFIG_ERRORS)
        } else {
            // Connection errors, lack of resources, startup or shutdown, and system errors.
            ["08", "53", "57", "58"].iter().any(|class| code.starts_with(class))
        };
        let message = format!("PostgreSQL says: {}", db_error.message());
        let failure =
            if is_outage { Self::unreachable(message) } else { Self::config_error(message) };
        Self { error: failure.error.with_source(cause), ..failure }
    }

    fn classify(cause: &tokio_postgres::Error) -> Self {
        let Some(db_error) = cause.as_db_error() else {
            return match causes(cause) {
                message if has_any(&message, &OLD_CERTIFICATES) => {
                    Self::config_error(format!("{message}; {MAKE_A_CERTIFICATE}"))
                }
                message if has_any(&message, &CONFIG_ERRORS) => Self::config_error(message),
                message => Self::unreachable(message),
            };
        };
        let (code, message) =
            (db_error.code().code(), format!("PostgreSQL says: {}", db_error.message()));
        let (kind, remedy) = match (code.get(..2).unwrap_or_default(), code) {
            // A lock timeout, or a statement timeout that expired while waiting for a lock.
            (_, "55P03" | "57014") => {
                return Self { error: Error::locked(message), remedy: Remedy::AvoidLock };
            }
            _ if POOLER_CODES.contains(&code)
                && has_any(&message.to_lowercase(), &POOLER_CONFIG_ERRORS) =>
            {
                (ErrorKind::InvalidConfig, Remedy::None)
            }
            // No such schema, table or function. If the whole schema is gone, a new connection
            // recreates it.
            (_, "3F000" | "42P01" | "42883") => (ErrorKind::InvalidConfig, Remedy::Reconnect),
            // The schema was just upgraded, so a format 1 function ran against the format 2 key.
            (_, "42P10") => (ErrorKind::Storage, Remedy::Repeat),
            // A bad login or database name, missing privileges, an altered table, or a server that
            // is not PostgreSQL.
            ("28" | "3D" | "42" | "0A", _) => (ErrorKind::InvalidConfig, Remedy::None),
            (_, "25006") => (ErrorKind::Unreachable, Remedy::FindPrimary),
            // A connection error, a shutdown, or a stall in this client.
            ("08" | "57" | "25", _) | (_, "53300") => (ErrorKind::Unreachable, Remedy::Reconnect),
            // A deadlock, or a key that another transaction has just inserted.
            ("40", _) | (_, "23505") => (ErrorKind::Storage, Remedy::Repeat),
            // A value that is invalid or too large.
            ("22" | "54", _) => (ErrorKind::Storage, Remedy::Split),
            _ => (ErrorKind::Storage, Remedy::None),
        };
        Self { error: Error::new(kind, message), remedy }
    }
}
