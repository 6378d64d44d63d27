//! Tells an outage of the database from a mistake in the setup, and says what may follow each.

use std::time::Duration;

use crate::authority::timed_out;
use crate::error::{Error, ErrorKind};
use crate::text::causes;

/// What the driver says when the URL and the server do not agree. It has no type for these.
const MISTAKES: [&str; 7] = [
    "invalid configuration",
    "authentication error",
    "server does not support TLS",
    "certificate",
    "received fatal alert",
    "peer is incompatible",
    "invalid dns name",
];

/// Poolers give one code for everything: PgBouncer `08P01`, and others `XX000`.
const POOLER_CODES: [&str; 2] = ["08P01", "XX000"];
/// What a pooler says of a mistake, at any point.
const POOLER_MISTAKES: [&str; 6] = [
    "authentication fail",
    "does not exist",
    "no pg_hba.conf entry",
    "no such ",
    "pooling mode",
    "user not found",
];
/// What a pooler says when it is full, or cannot reach the database. Whatever else refuses a login is a mistake.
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

/// What rustls says of a certificate that was made in an older way.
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
    /// The server takes no writes. After a failover, a new connection may find one that does.
    FindPrimary,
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

    pub(super) fn unreachable(problem: impl AsRef<str>) -> Self {
        Self { error: Error::new(ErrorKind::Unreachable, problem), remedy: Remedy::Reconnect }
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
    /// A server that answers a login and refuses it has found a mistake, unless it says otherwise.
    pub(super) fn at_login(cause: tokio_postgres::Error) -> Self {
        let Some(said) = cause.as_db_error() else { return cause.into() };
        let (code, message) = (said.code().code(), said.message().to_lowercase());
        let is_outage = if POOLER_CODES.contains(&code) {
            has_any(&message, &POOLER_OUTAGES) && !has_any(&message, &POOLER_MISTAKES)
        } else {
            // The connection, resources, a start or a shutdown, and the operating system.
            ["08", "53", "57", "58"].iter().any(|class| code.starts_with(class))
        };
        let message = format!("PostgreSQL says: {}", said.message());
        let failure = if is_outage { Self::unreachable(message) } else { Self::mistake(message) };
        Self { error: failure.error.with_source(cause), ..failure }
    }

    fn judge(cause: &tokio_postgres::Error) -> Self {
        let Some(said) = cause.as_db_error() else {
            return match causes(cause) {
                message if has_any(&message, &OLD_CERTIFICATES) => {
                    Self::mistake(format!("{message}; {MAKE_A_CERTIFICATE}"))
                }
                message if has_any(&message, &MISTAKES) => Self::mistake(message),
                message => Self::unreachable(message),
            };
        };
        let (code, message) = (said.code().code(), format!("PostgreSQL says: {}", said.message()));
        let (kind, remedy) = match (code.get(..2).unwrap_or_default(), code) {
            // A lock timeout, or a statement timeout that ran while it waited.
            (_, "55P03" | "57014") => {
                return Self { error: Error::locked(message), remedy: Remedy::AvoidLock };
            }
            _ if POOLER_CODES.contains(&code)
                && has_any(&message.to_lowercase(), &POOLER_MISTAKES) =>
            {
                (ErrorKind::InvalidConfig, Remedy::None)
            }
            // No such schema, table or function. If the whole schema is gone, a new connection makes it anew.
            (_, "3F000" | "42P01" | "42883") => (ErrorKind::InvalidConfig, Remedy::Reconnect),
            // The function of format 1 has met the key of format 2, since the schema has just been upgraded.
            (_, "42P10") => (ErrorKind::Storage, Remedy::Repeat),
            // The login, the database's name, rights, an altered table, and a server that is not PostgreSQL.
            ("28" | "3D" | "42" | "0A", _) => (ErrorKind::InvalidConfig, Remedy::None),
            (_, "25006") => (ErrorKind::Unreachable, Remedy::FindPrimary),
            // The connection, a shutdown, and this client's own stall.
            ("08" | "57" | "25", _) | (_, "53300") => (ErrorKind::Unreachable, Remedy::Reconnect),
            // A deadlock, or a key that another has just taken.
            ("40", _) | (_, "23505") => (ErrorKind::Storage, Remedy::Repeat),
            // A value that is invalid or too large.
            ("22" | "54", _) => (ErrorKind::Storage, Remedy::Split),
            _ => (ErrorKind::Storage, Remedy::None),
        };
        Self { error: Error::new(kind, message), remedy }
    }
}
