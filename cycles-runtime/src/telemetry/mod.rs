//! Reports counters and gauges through the `metrics` crate.
//!
//! No label comes from a call's subject or its action's name, since those may contain user ids.

#![expect(clippy::cast_precision_loss, reason = "a gauge is a float")]

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use metrics::{
    SharedString, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::protocol::{Amount, Balance, Metrics, ReservationCreateRequest};
use crate::sync::lock;

pub(crate) const IS_ON: bool = true;
/// The limit on distinct action kinds and models, together. Further values are labeled `other`.
const MAX_LABEL_VALUES: usize = 500;

/// Describes the metrics. A recorder only receives descriptions after it is installed, so this is
/// called again periodically.
pub(crate) fn describe() {
    describe_counter!("cycles_calls_total", "Guarded calls, by how they ended.");
    describe_counter!("cycles_spend_total", "What calls spent, in their unit.");
    describe_counter!("cycles_tokens_total", "Tokens that calls reported.");
    describe_histogram!(
        "cycles_authority_duration_seconds",
        metrics::Unit::Seconds,
        "How long the ledger or server took to answer a request."
    );
    describe_gauge!(
        "cycles_pending_records",
        "Records of spend that is not yet charged, and that failed or has no hold."
    );
    describe_gauge!("cycles_budget_limit", "A budget's limit with its credit, in its unit.");
    describe_gauge!("cycles_budget_spent", "What a budget has spent in this period, in its unit.");
    describe_gauge!("cycles_budget_left", "The budget available to new calls, in its unit.");
    pending(0);
}

fn bounded(value: &str) -> SharedString {
    static SEEN: LazyLock<Mutex<HashSet<Arc<str>>>> = LazyLock::new(Mutex::default);
    let mut seen = lock(&SEEN);
    if !seen.contains(value) && seen.len() < MAX_LABEL_VALUES {
        seen.insert(value.into());
    }
    seen.get(value).map_or("other".into(), |value| Arc::clone(value).into())
}

fn mode(call: &ReservationCreateRequest) -> &'static str {
    if call.is_shadow { "shadow" } else { "enforce" }
}

pub(crate) fn call_ended(
    call: &ReservationCreateRequest,
    outcome: &'static str,
    amount: Option<Amount>,
    metrics: &Metrics,
) {
    counter!("cycles_calls_total", "outcome" => outcome, "action_kind" => bounded(&call.action.kind), "mode" => mode(call)).increment(1);
    let model = metrics.model_version.as_deref();
    if let Some(amount) = amount {
        spent(call, amount, model);
    }
    for (direction, tokens) in [("input", metrics.tokens_input), ("output", metrics.tokens_output)]
    {
        if let Some(tokens) = tokens {
            counter!("cycles_tokens_total", "direction" => direction, "model" => bounded(model.unwrap_or_default()), "mode" => mode(call)).increment(tokens);
        }
    }
}

pub(crate) fn spent(call: &ReservationCreateRequest, amount: Amount, model: Option<&str>) {
    let (kind, model) = (bounded(&call.action.kind), bounded(model.unwrap_or_default()));
    counter!("cycles_spend_total", "unit" => amount.unit.as_str(), "action_kind" => kind, "model" => model, "mode" => mode(call)).increment(amount.amount);
}

/// Adjusts the count of pending records, which covers all clients in the process.
pub(crate) fn pending(change: isize) {
    static COUNT: Mutex<usize> = Mutex::new(0);
    let mut count = lock(&COUNT);
    *count = count.saturating_add_signed(change);
    gauge!("cycles_pending_records").set(*count as f64);
}

pub(crate) fn budget(name: &str, balance: &Balance) {
    let labels =
        [("budget", name.to_owned()), ("unit", balance.remaining.unit.as_str().to_owned())];
    let number = |amount: Option<Amount>| amount.map_or(0.0, |amount| amount.amount as f64);
    gauge!("cycles_budget_limit", &labels).set(number(balance.allocated));
    gauge!("cycles_budget_spent", &labels).set(number(balance.spent) + number(balance.debt));
    gauge!("cycles_budget_left", &labels).set(balance.remaining.amount as f64);
}

/// Times one request to an authority.
pub(crate) struct Timer(&'static str, Instant);

impl Timer {
    pub(crate) fn start(operation: &'static str) -> Self {
        Self(operation, Instant::now())
    }

    pub(crate) fn stop<T>(self, outcome: T) -> T {
        histogram!("cycles_authority_duration_seconds", "operation" => self.0)
            .record(self.1.elapsed());
        outcome
    }
}
