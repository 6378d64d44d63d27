//! The metadata by which a client tells an authority more about a charge or a hold.

use serde_json::Value;

use super::{EventCreateRequest, Metadata, limits};

const ACTUAL_SOURCE: &str = "actual_source";
const ESTIMATE: &str = "estimate";
const PROVIDER: &str = "gen_ai.provider.name";
const SUPERSEDES: &str = "supersedes_reservation_ids";

/// Says that the amount stands in for one that was not measured.
pub(crate) fn mark_as_estimated(metadata: &mut Metadata) {
    metadata.insert(ACTUAL_SOURCE.into(), ESTIMATE.into());
}

pub(crate) fn is_estimated(metadata: &Metadata) -> bool {
    metadata.get(ACTUAL_SOURCE).is_some_and(|source| source == ESTIMATE)
}

/// Names who served the model.
pub(crate) fn mark_provider(metadata: &mut Metadata, provider: &str) {
    metadata.insert(PROVIDER.into(), provider.into());
}

pub(crate) fn provider_in(metadata: &Metadata) -> Option<&str> {
    metadata.get(PROVIDER)?.as_str().filter(|name| name.len() <= limits::MODEL_CHARS)
}

/// Says that a hold or a charge stands in for these holds, which must not be charged on expiry too.
pub(crate) fn mark_as_superseding<'a>(metadata: &mut Metadata, ids: impl Iterator<Item = &'a str>) {
    metadata.insert(SUPERSEDES.into(), ids.collect());
}

pub(crate) fn superseded_ids(metadata: &Metadata) -> impl Iterator<Item = &str> {
    let ids = metadata.get(SUPERSEDES).and_then(Value::as_array);
    ids.into_iter().flatten().filter_map(Value::as_str)
}

impl EventCreateRequest {
    /// The call that an event belongs to, and why it is no commit. The official SDKs write these too.
    pub(crate) const RECOVERED_ID: &str = "recovered_reservation_id";
    pub(crate) const RECOVERY_REASON: &str = "recovery_reason";
    pub(crate) const HOLD_EXPIRED: &str = "commit_after_reservation_expired";

    /// The reservation whose commit it stands in for.
    pub(crate) fn expired_hold(&self) -> Option<&str> {
        let id = self.metadata.get(Self::RECOVERED_ID)?.as_str()?;
        let reason = self.metadata.get(Self::RECOVERY_REASON);
        let is_id = (1..=limits::KEY_CHARS).contains(&id.len());
        (is_id && reason.is_none_or(|reason| reason == Self::HOLD_EXPIRED)).then_some(id)
    }

    /// The id that the embedded ledger gives the charge of a guarded call's event. A receipt can
    /// so name the charge before it has landed.
    pub(crate) fn expected_id(&self) -> Option<String> {
        let of_key = || format!("evt_{}", self.idempotency_key);
        let of_key = self.metadata.contains_key(Self::RECOVERY_REASON).then(of_key);
        self.expired_hold().map(str::to_owned).or(of_key)
    }
}
