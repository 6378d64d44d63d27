//! Recording what was spent: commits, events and their metrics.

use serde::{Deserialize, Serialize};

use super::limits::Invalid;
use super::{
    Action, Amount, Balance, EvidenceRef, Metadata, OveragePolicy, Subject, is_default, limits,
    nullable,
};
use crate::random::unique;

/// Measurements that go with a charge.
///
/// ```
/// # use cycles_runtime::Metrics;
/// let metrics = Metrics::new().tokens_input(1200_u32).tokens_output(80_u32).model_version("m-2");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The number of input tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_input: Option<u64>,
    /// The number of output tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_output: Option<u64>,
    /// How long the work took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u64>,
    /// The model that answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_version: Option<String>,
    /// Your own measurements.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub custom: Metadata,
}

impl Metrics {
    /// The keys of `custom` that the meter sets, and that the ledger's history keeps.
    pub(crate) const CACHE_READ_TOKENS: &str = "cache_read_tokens";
    pub(crate) const CACHE_WRITE_TOKENS: &str = "cache_write_tokens";

    /// Creates an empty set of metrics.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of input tokens. A negative count is omitted.
    #[must_use]
    pub fn tokens_input(mut self, tokens: impl TryInto<u64>) -> Self {
        self.tokens_input = tokens.try_into().ok();
        self
    }

    /// Sets the number of output tokens. A negative count is omitted.
    #[must_use]
    pub fn tokens_output(mut self, tokens: impl TryInto<u64>) -> Self {
        self.tokens_output = tokens.try_into().ok();
        self
    }

    /// Sets the model that answered.
    #[must_use]
    pub fn model_version(mut self, model: impl Into<String>) -> Self {
        self.model_version = Some(model.into());
        self
    }

    /// Adds your own measurement.
    #[must_use]
    pub fn custom(mut self, key: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.custom.insert(key.into(), value.into());
        self
    }

    pub(crate) fn custom_count(&self, key: &str) -> Option<u64> {
        self.custom.get(key)?.as_u64()
    }

    /// Takes whatever `newer` sets.
    pub(crate) fn update(&mut self, newer: Self) {
        self.tokens_input = newer.tokens_input.or(self.tokens_input);
        self.tokens_output = newer.tokens_output.or(self.tokens_output);
        self.latency_ms = newer.latency_ms.or(self.latency_ms);
        self.model_version = newer.model_version.or(self.model_version.take());
        self.custom.extend(newer.custom);
    }

    pub(crate) fn tokens(&self) -> Option<u64> {
        [self.tokens_input, self.tokens_output].into_iter().flatten().reduce(u64::saturating_add)
    }

    /// Clamps values to what the reference server accepts (32-bit counts, lengths in UTF-16), so
    /// that a metric never causes a commit to be refused.
    pub(crate) fn clamp(&mut self) {
        let counts = [&mut self.tokens_input, &mut self.tokens_output, &mut self.latency_ms];
        for count in counts.into_iter().flatten() {
            *count = (*count).min(limits::METRIC);
        }
        if let Some(model) = &mut self.model_version {
            limits::shorten(model, limits::MODEL_CHARS);
        }
    }

    fn check(&self) -> Result<(), Invalid> {
        let Self { tokens_input, tokens_output, latency_ms, model_version, .. } = self;
        for (field, count) in [
            ("tokens_input", tokens_input),
            ("tokens_output", tokens_output),
            ("latency_ms", latency_ms),
        ] {
            limits::within(field, count.unwrap_or(0), &(0..=limits::METRIC))?;
        }
        limits::length(
            "model_version",
            model_version.as_deref().unwrap_or_default(),
            limits::MODEL_CHARS,
        )
    }
}

/// A request to turn a hold into a charge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommitRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// The amount spent.
    pub actual: Amount,
    /// Measurements of the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    /// Free-form metadata to record with the request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl CommitRequest {
    /// The metadata key for the uncharged excess, in a commit that was reduced to its hold.
    pub(crate) const UNCHARGED: &str = "uncharged_overage";

    /// Creates a request with a new idempotency key.
    #[must_use]
    pub fn new(actual: Amount) -> Self {
        Self { idempotency_key: unique(), actual, metrics: None, metadata: Metadata::new() }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        self.metrics.iter().try_for_each(Metrics::check)?;
        self.actual.check("actual")
    }
}

/// The status of a commit that worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum CommitStatus {
    /// The charge is made.
    Committed,
}

/// The response to a [`CommitRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommitResponse {
    /// Always committed.
    pub status: CommitStatus,
    /// What was charged: less than was spent if a budget could not cover it.
    pub charged: Amount,
    /// The part of the hold that was released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Amount>,
    /// The budgets' balances afterwards.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
    /// A reference to signed evidence of this response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}

/// A request to charge without a hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventCreateRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// Who is charged.
    pub subject: Subject,
    /// What the charge is for.
    pub action: Action,
    /// The amount spent.
    pub actual: Amount,
    /// What happens if a budget cannot cover it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overage_policy: Option<OveragePolicy>,
    /// Measurements of the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    /// When it happened, for information only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_time_ms: Option<u64>,
    /// Free-form metadata to record with the request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl EventCreateRequest {
    /// Creates a request with a new idempotency key.
    #[must_use]
    pub fn new(subject: Subject, action: Action, actual: Amount) -> Self {
        Self {
            idempotency_key: unique(),
            subject,
            action,
            actual,
            overage_policy: None,
            metrics: None,
            client_time_ms: None,
            metadata: Metadata::new(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        self.subject.check()?;
        self.action.check()?;
        self.metrics.iter().try_for_each(Metrics::check)?;
        self.actual.check("actual")
    }
}

/// The status of an event that worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum EventStatus {
    /// The charge is made.
    Applied,
}

/// The response to an [`EventCreateRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventCreateResponse {
    /// Always applied.
    pub status: EventStatus,
    /// The event's id.
    pub event_id: String,
    /// What was charged, if a budget could not cover it all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charged: Option<Amount>,
    /// The budgets' balances afterwards.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub balances: Vec<Balance>,
}
