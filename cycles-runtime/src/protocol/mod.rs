//! The messages of the Cycles protocol, version 0.1.25, under the names its specification uses.
//!
//! Send them with [`Client::api`](crate::Client::api). Replies may contain fields and values from a
//! newer server: unknown fields are skipped, and unknown values become an `Unknown` variant. The
//! exception is the `status` that confirms a change: with an unknown value, the change is treated
//! as unconfirmed.

mod amount;
mod balance;
mod decision;
mod evidence;
pub(crate) mod id;
pub(crate) mod limits;
mod listing;
mod marks;
mod query;
mod reply;
mod reservation;
mod spend;
mod subject;
pub(crate) mod trace;

pub use amount::{Amount, SignedAmount, Unit};
pub use balance::{Balance, BalanceResponse};
pub use decision::{Caps, Decision, DecisionRequest, DecisionResponse};
pub use evidence::{Envelope, EvidenceRef, Jwk, Jwks, ReservationEvidence};
pub use listing::{ReservationDetail, ReservationListResponse, ReservationStatus};
pub use query::{BalanceQuery, Include, ReservationQuery, SortBy, SortDirection};
pub use reply::{Reply, ReplyInfo};
pub use reservation::{
    ExtendStatus, OveragePolicy, ReleaseRequest, ReleaseResponse, ReleaseStatus,
    ReservationCreateRequest, ReservationCreateResponse, ReservationExtendRequest,
    ReservationExtendResponse,
};
pub use spend::{
    CommitRequest, CommitResponse, CommitStatus, EventCreateRequest, EventCreateResponse,
    EventStatus, Metrics,
};
pub use subject::{Action, Subject};

pub(crate) use marks::{
    is_estimated, mark_as_estimated, mark_as_superseding, mark_provider, provider_in,
    superseded_ids,
};
pub(crate) use reply::ErrorResponse;
pub(crate) use subject::{Level, level_setters, scopes};

use serde::{Deserialize, Deserializer};

/// Free-form JSON attached to a request.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// Servers may either omit an absent field or write it as `null`.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
