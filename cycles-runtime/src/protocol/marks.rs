//! Metadata keys through which a client gives the authority extra facts about a charge or a hold.

use serde_json::Value;

use super::{EventCreateRequest, Metadata, limits};

const ACTUAL_SOURCE: &str = "actual_source";
const ESTIMATE: &str = "estimate";
const PROVIDER: &str = "gen_ai.provider.name";
const SUPERSEDES: &str = "supersedes_reservation_ids";

/// Marks the amount as estimated instead of measured.
pub(crate) fn mark_as_estimated(metadata: &mut Metadata) {
    metadata.insert(ACTUAL_SOURCE.into(), ESTIMATE.into());
}

pub(crate) fn is_estimated(metadata: &Metadata) -> bool {
    metadata.get(ACTUAL_SOURCE).is_some_and(|source| source == ESTIMATE)
}

/// Records the provider that served the model.
pub(crate) fn mark_provider(metadata: &mut Metadata, provider: &str) {
    metadata.insert(PROVIDER.into(), provider.into());
}

pub(crate) fn provider_in(metadata: &Metadata) -> Option<&str> {
    metadata.get(PROVIDER)?.as_str().filter(|name| name.len() <= limits::MODEL_CHARS)
}

/// Marks a hold or a charge as replacing these holds, so that they are not also charged on expiry.
pub(crate) fn mark_as_superseding<'a>(metadata: &mut Metadata, ids: impl Iterator<Item = &'a str>) {
    metadata.insert(SUPERSEDES.into(), ids.collect());
}

pub(crate) fn superseded_ids(metadata: &Metadata) -> impl Iterator<Item = &str> {
    let ids = metadata.get(SUPERSEDES).and_then(Value::as_array);
    ids.into_iter().flatten().filter_map(Value::as_str)
}

impl EventCreateRequest {
    /// The keys for the call that an event belongs to, and for why it is not a commit. The official
    /// SDKs write these too.
    pub(crate) const RECOVERED_ID: &str = "recovered_reservation_id";
    pub(crate) const RECOVERY_REASON: &str = "recovery_reason";
    pub(crate) const HOLD_EXPIRED: &str = "commit_after_reservation_expired";

    /// Returns the id of the expired reservation whose commit this event replaces.
    pub(crate) fn expired_hold(&self) -> Option<&str> {
        let id = self.metadata.get(Self::RECOVERED_ID)?.as_str()?;
        let reason = self.metadata.get(Self::RECOVERY_REASON);
        let is_id = (1..=limits::KEY_CHARS).contains(&id.len());
        (is_id && reason.is_none_or(|reason| reason == Self::HOLD_EXPIRED)).then_some(id)
    }

    /// Returns the id that the embedded ledger will assign to the charge for a guarded call's
    /// event, so that a receipt can include the id before the charge is confirmed.
    pub(crate) fn expected_id(&self) -> Option<String> {
        let of_key = || format!("evt_{}", self.idempotency_key);
        let of_key = self.metadata.contains_key(Self::RECOVERY_REASON).then(of_key);
        self.expired_hold().map(str::to_owned).or(of_key)
    }
}
