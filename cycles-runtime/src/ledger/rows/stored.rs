//! The stored forms of the protocol's types, so that a change on the wire changes no storage
//! format.
//!
//! Each type has a mirror here with its stored fields. A field that the mirror lacks is a compile
//! error. Rows refer to this module with `#[serde(with = "stored")]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::protocol::{
    Action, Amount, Caps, CommitRequest, DecisionRequest, EventCreateRequest, Metadata, Metrics,
    OveragePolicy, ReleaseRequest, ReservationCreateRequest, ReservationExtendRequest, Subject,
    Unit, is_default,
};

pub(super) trait Stored: Sized {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error>;
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
}

pub(super) fn serialize<S: Serializer>(value: &impl Stored, to: S) -> Result<S::Ok, S::Error> {
    value.write(to)
}

pub(super) fn deserialize<'de, T: Stored, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::read(from)
}

macro_rules! stored_as {
    ($($type:ty: $twin:ident,)*) => {$(
        impl Stored for $type {
            fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                $twin::serialize(self, to)
            }

            fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $twin::deserialize(from)
            }
        }
    )*};
}
stored_as! {
    Caps: StoredCaps,
    CommitRequest: StoredCommit,
    DecisionRequest: StoredQuestion,
    EventCreateRequest: StoredEvent,
    Metrics: StoredMetrics,
    OveragePolicy: StoredPolicy,
    ReleaseRequest: StoredRelease,
    ReservationCreateRequest: StoredReserve,
    ReservationExtendRequest: StoredExtend,
}

macro_rules! stored_as_its_content {
    ($($pointer:ident),*) => {$(
        impl<T: Stored> Stored for $pointer<T> {
            fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                T::write(self, to)
            }

            fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                T::read(from).map(Self::new)
            }
        }
    )*};
}
stored_as_its_content!(Arc, Box);

impl<T: Stored> Stored for Option<T> {
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Some(value) => value.write(to),
            None => to.serialize_none(),
        }
    }

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(bound = "")]
        struct Present<T: Stored>(#[serde(deserialize_with = "T::read")] T);

        Ok(Option::<Present<T>>::deserialize(from)?.map(|present| present.0))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unit", rename_all = "SCREAMING_SNAKE_CASE")]
enum StoredUnit {
    UsdMicrocents,
    Tokens,
    Credits,
    RiskPoints,
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OveragePolicy", rename_all = "SCREAMING_SNAKE_CASE")]
enum StoredPolicy {
    Reject,
    AllowIfAvailable,
    AllowWithOverdraft,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Amount")]
struct StoredAmount {
    #[serde(with = "StoredUnit")]
    unit: Unit,
    amount: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Subject")]
struct StoredSubject {
    #[serde(skip_serializing_if = "is_default")]
    tenant: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    workspace: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    app: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    workflow: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    toolset: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    dimensions: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Action")]
struct StoredAction {
    kind: String,
    name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    tags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Metrics")]
struct StoredMetrics {
    #[serde(skip_serializing_if = "is_default")]
    tokens_input: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    tokens_output: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    latency_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    model_version: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    custom: Metadata,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Caps")]
struct StoredCaps {
    #[serde(skip_serializing_if = "is_default")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    max_steps_remaining: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    tool_allowlist: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    tool_denylist: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    cooldown_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReservationCreateRequest")]
struct StoredReserve {
    idempotency_key: String,
    #[serde(with = "StoredSubject")]
    subject: Subject,
    #[serde(with = "StoredAction")]
    action: Action,
    #[serde(with = "StoredAmount")]
    estimate: Amount,
    #[serde(skip_serializing_if = "is_default")]
    ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    grace_period_ms: Option<u64>,
    #[serde(default, with = "self", skip_serializing_if = "is_default")]
    overage_policy: Option<OveragePolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    dry_run: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    metadata: Metadata,
    #[serde(skip)]
    is_shadow: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DecisionRequest")]
struct StoredQuestion {
    idempotency_key: String,
    #[serde(with = "StoredSubject")]
    subject: Subject,
    #[serde(with = "StoredAction")]
    action: Action,
    #[serde(with = "StoredAmount")]
    estimate: Amount,
    #[serde(default, skip_serializing_if = "is_default")]
    metadata: Metadata,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CommitRequest")]
struct StoredCommit {
    idempotency_key: String,
    #[serde(with = "StoredAmount")]
    actual: Amount,
    #[serde(default, with = "self", skip_serializing_if = "Option::is_none")]
    metrics: Option<Metrics>,
    #[serde(default, skip_serializing_if = "is_default")]
    metadata: Metadata,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EventCreateRequest")]
struct StoredEvent {
    idempotency_key: String,
    #[serde(with = "StoredSubject")]
    subject: Subject,
    #[serde(with = "StoredAction")]
    action: Action,
    #[serde(with = "StoredAmount")]
    actual: Amount,
    #[serde(default, with = "self", skip_serializing_if = "is_default")]
    overage_policy: Option<OveragePolicy>,
    #[serde(default, with = "self", skip_serializing_if = "Option::is_none")]
    metrics: Option<Metrics>,
    #[serde(skip_serializing_if = "is_default")]
    client_time_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    metadata: Metadata,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReleaseRequest")]
struct StoredRelease {
    idempotency_key: String,
    #[serde(skip_serializing_if = "is_default")]
    reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReservationExtendRequest")]
struct StoredExtend {
    idempotency_key: String,
    extend_by_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    metadata: Metadata,
}
