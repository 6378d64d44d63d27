//! The requests that a record can send, and the simpler forms to try when one is refused.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::authority::Body;
use crate::protocol::{
    Action, Amount, CommitRequest, EventCreateRequest, Metadata, OveragePolicy,
    ReservationCreateRequest, Subject,
};

/// Why spend is charged as an event.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    HoldExpired,
    AfterSettlement,
    DuringOutage,
    WithoutHold,
}

impl Reason {
    fn word(self) -> &'static str {
        match self {
            Self::HoldExpired => EventCreateRequest::HOLD_EXPIRED,
            Self::AfterSettlement => "spend_after_settlement",
            Self::DuringOutage => "spend_during_outage",
            Self::WithoutHold => "spend_without_hold",
        }
    }
}

/// Builds the event that charges what `commit` would have charged to reservation `id`.
pub(super) fn event_for(
    id: &str,
    reserve: &ReservationCreateRequest,
    commit: CommitRequest,
    reason: Reason,
) -> EventCreateRequest {
    let CommitRequest { idempotency_key, actual, metrics, mut metadata } = commit;
    metadata.insert(EventCreateRequest::RECOVERED_ID.into(), id.into());
    metadata.insert(EventCreateRequest::RECOVERY_REASON.into(), reason.word().into());
    EventCreateRequest {
        idempotency_key,
        subject: reserve.subject.clone(),
        action: reserve.action.clone(),
        actual,
        // An event has no hold, so under `Reject` all of it would be overage.
        overage_policy: reserve.overage_policy.filter(|&policy| policy != OveragePolicy::Reject),
        metrics,
        client_time_ms: None,
        metadata,
    }
}

/// A stored commit or event without its labels, which may be too deep to parse.
#[derive(Deserialize)]
pub(super) struct Essentials {
    idempotency_key: String,
    pub(super) actual: Amount,
    pub(super) subject: Option<Subject>,
    pub(super) action: Option<Action>,
    overage_policy: Option<OveragePolicy>,
    metrics: Option<IgnoredAny>,
    metadata: Option<IgnoredAny>,
}

impl Essentials {
    pub(super) fn of<T: serde::Serialize>(body: &Body<T>) -> Option<Self> {
        serde_json::from_str(&serde_json::to_string(body).ok()?).ok()
    }

    pub(super) fn had_labels(&self) -> bool {
        self.metrics.is_some() || self.metadata.is_some()
    }

    pub(super) fn commit(self) -> Body<CommitRequest> {
        let Self { idempotency_key, actual, .. } = self;
        let commit =
            CommitRequest { idempotency_key, actual, metrics: None, metadata: Metadata::new() };
        Body::Typed(Arc::new(commit))
    }

    pub(super) fn event(self) -> Option<Body<EventCreateRequest>> {
        let Self { idempotency_key, actual, subject, action, overage_policy, .. } = self;
        Some(Body::Typed(Arc::new(EventCreateRequest {
            idempotency_key,
            subject: subject?,
            action: action?,
            actual,
            overage_policy,
            metrics: None,
            client_time_ms: None,
            metadata: Metadata::new(),
        })))
    }
}
