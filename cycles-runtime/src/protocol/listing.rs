//! Reservations as the ledger or server stores them.

use serde::{Deserialize, Serialize};

use super::{Action, Amount, Metadata, ReservationEvidence, Subject, is_default, nullable};

/// The state of a reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ReservationStatus {
    /// The reservation holds its estimate.
    Active,
    /// The reservation was charged.
    Committed,
    /// The reservation was released.
    Released,
    /// The reservation expired.
    Expired,
    /// A status from a newer server.
    #[serde(other)]
    Unknown,
}

/// One reservation. A list includes the fields named by [`Include`](super::Include) only on
/// request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationDetail {
    /// The reservation's id.
    pub reservation_id: String,
    /// The reservation's state.
    pub status: ReservationStatus,
    /// The key that created it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// Who is charged.
    pub subject: Subject,
    /// What the charge is for.
    pub action: Action,
    /// The estimate.
    pub reserved: Amount,
    /// The amount charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed: Option<Amount>,
    /// When it was made.
    pub created_at_ms: u64,
    /// When it expires.
    pub expires_at_ms: u64,
    /// When it was committed or released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalized_at_ms: Option<u64>,
    /// The subject's narrowest scope.
    pub scope_path: String,
    /// The subject's scopes, widest first.
    pub affected_scopes: Vec<String>,
    /// The metadata of the reserve request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// The metadata of the commit.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub committed_metadata: Metadata,
    /// Signed evidence of each step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<ReservationEvidence>,
}

/// One page of reservations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationListResponse {
    /// The rows of this page.
    pub reservations: Vec<ReservationDetail>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Whether there may be another page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_more: Option<bool>,
}
