//! Error kinds and their protocol codes.

/// The category of an [`Error`](crate::Error). The first 17 variants are the protocol's error
/// codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A value is outside the protocol's bounds. The message names the field.
    InvalidRequest,
    /// The server does not accept the API key.
    Unauthorized,
    /// The API key belongs to another tenant, or lacks a permission.
    Forbidden,
    /// No budget covers the subject, or there is no such reservation.
    NotFound,
    /// A budget has less remaining than the call requested.
    BudgetExceeded,
    /// An operator has paused a budget.
    BudgetFrozen,
    /// An operator has closed a budget.
    BudgetClosed,
    /// The reservation expired.
    ReservationExpired,
    /// The reservation is already committed or released.
    ReservationFinalized,
    /// The idempotency key was used for a different request.
    IdempotencyMismatch,
    /// The budget uses a different unit.
    UnitMismatch,
    /// A budget is over its limit, or a charge would exceed its overdraft limit.
    OverdraftLimitExceeded,
    /// A budget has debt and no overdraft.
    DebtOutstanding,
    /// The reservation cannot be extended again.
    MaxExtensionsExceeded,
    /// The server is throttling requests.
    LimitExceeded,
    /// The tenant is closed.
    TenantClosed,
    /// The server failed.
    InternalError,
    /// The server denied the call for a reason that has no kind here; see `Error::code`.
    Denied,
    /// A run has reached one of its limits.
    RunCeiling,
    /// The call was a dry run, and would have been allowed.
    DryRun,
    /// Neither a server nor a budget is configured.
    NotConfigured,
    /// A setting is wrong. The message lists every problem.
    InvalidConfig,
    /// No reply arrived, or too much earlier spend is still unsettled.
    Unreachable,
    /// The reply does not follow the protocol. It may be a proxy's error page, for example.
    UnexpectedReply,
    /// The embedded ledger's file could not be read or written.
    Storage,
    /// The client was shut down.
    ShutDown,
    /// An error code from a newer server; see `Error::code`.
    Unknown,
    /// This client has more requests than it can send in time, or another database session has
    /// locked the call's account. The ledger or server is responding, so this is not an outage.
    Overloaded,
    /// The ledger or server is down, and calls have used up the `outage_limit`.
    OutageLimit,
}

/// Each protocol code, with the HTTP status that carries it.
const CODES: [(ErrorKind, &str, u16); 17] = [
    (ErrorKind::InvalidRequest, "INVALID_REQUEST", 400),
    (ErrorKind::Unauthorized, "UNAUTHORIZED", 401),
    (ErrorKind::Forbidden, "FORBIDDEN", 403),
    (ErrorKind::NotFound, "NOT_FOUND", 404),
    (ErrorKind::BudgetExceeded, "BUDGET_EXCEEDED", 409),
    (ErrorKind::BudgetFrozen, "BUDGET_FROZEN", 409),
    (ErrorKind::BudgetClosed, "BUDGET_CLOSED", 409),
    (ErrorKind::ReservationExpired, "RESERVATION_EXPIRED", 410),
    (ErrorKind::ReservationFinalized, "RESERVATION_FINALIZED", 409),
    (ErrorKind::IdempotencyMismatch, "IDEMPOTENCY_MISMATCH", 409),
    (ErrorKind::UnitMismatch, "UNIT_MISMATCH", 400),
    (ErrorKind::OverdraftLimitExceeded, "OVERDRAFT_LIMIT_EXCEEDED", 409),
    (ErrorKind::DebtOutstanding, "DEBT_OUTSTANDING", 409),
    (ErrorKind::MaxExtensionsExceeded, "MAX_EXTENSIONS_EXCEEDED", 409),
    (ErrorKind::LimitExceeded, "LIMIT_EXCEEDED", 429),
    (ErrorKind::TenantClosed, "TENANT_CLOSED", 409),
    (ErrorKind::InternalError, "INTERNAL_ERROR", 500),
];

/// The reason code of a dry run in cases where a live request gets `NOT_FOUND`.
const BUDGET_NOT_FOUND: &str = "BUDGET_NOT_FOUND";

impl ErrorKind {
    /// The kind that prints as `name` with `{:?}`.
    #[cfg(feature = "meter")]
    pub(crate) fn named(name: &str) -> Option<Self> {
        let own = [
            Self::Denied,
            Self::RunCeiling,
            Self::DryRun,
            Self::NotConfigured,
            Self::InvalidConfig,
            Self::Unreachable,
            Self::UnexpectedReply,
            Self::Storage,
            Self::ShutDown,
            Self::Unknown,
            Self::Overloaded,
            Self::OutageLimit,
        ];
        CODES.iter().map(|row| row.0).chain(own).find(|kind| format!("{kind:?}") == name)
    }

    pub(crate) fn from_code(code: &str) -> Option<Self> {
        CODES.iter().find(|row| row.1 == code).map(|row| row.0)
    }

    /// The kind of a denial's `reason_code`.
    pub(crate) fn from_reason(reason: &str) -> Self {
        match reason {
            BUDGET_NOT_FOUND => Self::NotFound,
            _ => Self::from_code(reason).unwrap_or(Self::Denied),
        }
    }

    pub(crate) fn reason(self) -> Option<&'static str> {
        if self == Self::NotFound { Some(BUDGET_NOT_FOUND) } else { self.code() }
    }

    pub(crate) fn code(self) -> Option<&'static str> {
        CODES.iter().find(|row| row.0 == self).map(|row| row.1)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn http_status(self) -> u16 {
        CODES.iter().find(|row| row.0 == self).map_or(500, |row| row.2)
    }
}
