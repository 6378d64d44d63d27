//! Creating, extending and releasing a reservation.

use serde::{Deserialize, Serialize};

use super::limits::Invalid;
use super::{
    Action, Amount, Balance, Caps, Decision, EvidenceRef, Metadata, Subject, is_default, limits,
    nullable,
};
use crate::random::unique;

/// What happens when the actual cost is above the estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum OveragePolicy {
    /// The commit is refused. A guarded call then commits the amount that it held, and reports the
    /// excess.
    Reject,
    /// The charge is capped at what the budgets have left. A budget that cannot cover it blocks new
    /// reservations. This is the default.
    AllowIfAvailable,
    /// What a budget cannot cover becomes debt, up to its overdraft limit.
    AllowWithOverdraft,
}

/// A request to hold an estimate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationCreateRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// Who is charged.
    pub subject: Subject,
    /// What the charge is for.
    pub action: Action,
    /// How much to hold.
    pub estimate: Amount,
    /// How long to hold it: 1 second to 24 hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// How long after expiry a commit is still accepted: at most 60 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_ms: Option<u64>,
    /// What happens when the actual cost exceeds the estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overage_policy: Option<OveragePolicy>,
    /// Whether to return a decision without holding anything.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Free-form metadata to record with the request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// Marks a dry run whose call runs anyway. Only the embedded ledger sees this.
    #[serde(skip)]
    pub(crate) is_shadow: bool,
}

impl ReservationCreateRequest {
    /// Creates a request with a new idempotency key and the server's defaults.
    #[must_use]
    pub fn new(subject: Subject, action: Action, estimate: Amount) -> Self {
        Self::with_key(unique(), subject, action, estimate)
    }

    pub(crate) fn with_key(
        idempotency_key: String,
        subject: Subject,
        action: Action,
        estimate: Amount,
    ) -> Self {
        Self {
            idempotency_key,
            subject,
            action,
            estimate,
            ttl_ms: None,
            grace_period_ms: None,
            overage_policy: None,
            dry_run: false,
            is_shadow: false,
            metadata: Metadata::new(),
        }
    }

    pub(crate) fn ttl_or_default(&self) -> u64 {
        self.ttl_ms.unwrap_or(limits::DEFAULT_TTL_MS)
    }

    pub(crate) fn grace_or_default(&self) -> u64 {
        self.grace_period_ms.unwrap_or(limits::DEFAULT_GRACE_MS)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        self.subject.check()?;
        self.action.check()?;
        self.estimate.check("estimate")?;
        limits::within("ttl_ms", self.ttl_or_default(), &limits::TTL_MS)?;
        limits::within("grace_period_ms", self.grace_or_default(), &limits::GRACE_MS)
    }
}

/// The response to a [`ReservationCreateRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationCreateResponse {
    /// The decision.
    pub decision: Decision,
    /// The reservation's id. A dry run has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// The amount held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Amount>,
    /// When the hold expires, by the server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at_ms: Option<u64>,
    /// The time that the hold had left when this response was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_ttl_ms: Option<u64>,
    /// The subject's narrowest scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_path: Option<String>,
    /// The subject's scopes, widest first.
    #[serde(default, deserialize_with = "nullable")]
    pub affected_scopes: Vec<String>,
    /// The caps of an [`AllowWithCaps`](Decision::AllowWithCaps).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caps: Option<Caps>,
    /// The budgets' balances, including this hold.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
    /// The reason for a denial. Servers may add new reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
    /// How long to wait before retrying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// A reference to signed evidence of this response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}

/// A request to extend a hold's expiry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationExtendRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// What to add to the current expiry.
    pub extend_by_ms: u64,
    /// Free-form metadata to record with the request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl ReservationExtendRequest {
    /// Creates a request with a new idempotency key.
    #[must_use]
    pub fn new(extend_by_ms: u64) -> Self {
        Self { idempotency_key: unique(), extend_by_ms, metadata: Metadata::new() }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        limits::within("extend_by_ms", self.extend_by_ms, &limits::EXTEND_MS)
    }
}

/// The status of an extension that worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ExtendStatus {
    /// The hold is still active.
    Active,
}

/// The response to a [`ReservationExtendRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationExtendResponse {
    /// Always active.
    pub status: ExtendStatus,
    /// The new expiry, by the server's clock.
    pub expires_at_ms: u64,
    /// The time that the hold had left when this response was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_ttl_ms: Option<u64>,
    /// The balances of the budgets that the hold is on.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
}

/// A request to release a hold without charging it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// The reason for the release, in at most 256 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ReleaseRequest {
    /// Creates a request with a new idempotency key.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { idempotency_key: unique(), reason: Some(reason.into()) }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        limits::length("reason", self.reason.as_deref().unwrap_or_default(), limits::REASON_CHARS)
    }
}

/// The status of a release that worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ReleaseStatus {
    /// The hold is gone.
    Released,
}

/// The response to a [`ReleaseRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseResponse {
    /// Always released.
    pub status: ReleaseStatus,
    /// The amount released.
    pub released: Amount,
    /// The budgets' balances afterwards.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
    /// A reference to signed evidence of this response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}
