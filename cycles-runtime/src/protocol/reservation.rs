//! Taking, extending and giving back a hold.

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
    /// The commit is refused. A guarded call then commits what it held, and reports the rest.
    Reject,
    /// As much is charged as the budgets hold; one that falls short blocks new reservations.
    /// This is the default.
    AllowIfAvailable,
    /// What a budget cannot cover becomes debt, up to its overdraft limit.
    AllowWithOverdraft,
}

/// Asks to hold an estimate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationCreateRequest {
    /// Makes a repeat of this request harmless.
    pub idempotency_key: String,
    /// Who is charged.
    pub subject: Subject,
    /// For what.
    pub action: Action,
    /// How much to hold.
    pub estimate: Amount,
    /// How long to hold it: 1 second to 24 hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// How long after expiry a commit is still taken: at most 60 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_ms: Option<u64>,
    /// What a commit above the estimate does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overage_policy: Option<OveragePolicy>,
    /// Answer, but hold nothing.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Anything else worth recording.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// A dry run whose call runs anyway. Only the embedded ledger is told.
    #[serde(skip)]
    pub(crate) is_shadow: bool,
}

impl ReservationCreateRequest {
    /// A request with a fresh key and the server's defaults.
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

/// The answer to a [`ReservationCreateRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationCreateResponse {
    /// The answer.
    pub decision: Decision,
    /// Names the hold. A dry run has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// What is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Amount>,
    /// When the hold expires, by the server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at_ms: Option<u64>,
    /// How long the hold had left when this was written.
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
    /// The budgets, with this hold taken.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
    /// Why it is a denial. The set of reasons is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
    /// When to ask again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// Signed evidence of this answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}

/// Asks to keep a hold for longer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationExtendRequest {
    /// Makes a repeat of this request harmless.
    pub idempotency_key: String,
    /// What to add to the current expiry.
    pub extend_by_ms: u64,
    /// Anything else worth recording.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl ReservationExtendRequest {
    /// A request with a fresh key.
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
    /// The hold goes on.
    Active,
}

/// The answer to a [`ReservationExtendRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationExtendResponse {
    /// Always active.
    pub status: ExtendStatus,
    /// The new expiry, by the server's clock.
    pub expires_at_ms: u64,
    /// How long the hold had left when this was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_ttl_ms: Option<u64>,
    /// The budgets that the hold is on.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
}

/// Gives a hold back unspent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseRequest {
    /// Makes a repeat of this request harmless.
    pub idempotency_key: String,
    /// Why, in at most 256 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ReleaseRequest {
    /// A request with a fresh key.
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

/// The answer to a [`ReleaseRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseResponse {
    /// Always released.
    pub status: ReleaseStatus,
    /// What went back.
    pub released: Amount,
    /// The budgets afterwards.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
    /// Signed evidence of this answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}
