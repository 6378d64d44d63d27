//! A call's `tracing` span, with OpenTelemetry's names for generative AI where it has them.
//!
//! The span is never entered, so `Span::current()` in a body remains the caller's span.

use tracing::field::{Empty, debug};
use tracing::{Span, Value};

use crate::error::Error;
use crate::protocol::{Amount, Metrics, ReservationCreateRequest};

/// Boxed, since most programs disable the span and may have thousands of running calls.
#[derive(Debug, Default)]
pub(super) struct CallSpan(Option<Box<Span>>);

fn operation(kind: &str) -> Option<&'static str> {
    match kind {
        "llm.completion" => Some("chat"),
        "llm.embedding" => Some("embeddings"),
        _ => kind.starts_with("tool.").then_some("execute_tool"),
    }
}

/// OpenTelemetry has no unsigned integers, and its bridge from `tracing` turns one into text.
fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl CallSpan {
    pub(super) fn begin(request: &ReservationCreateRequest) -> Self {
        let ReservationCreateRequest { subject, action, estimate, .. } = request;
        let (operation, name) = (operation(&action.kind), action.name.as_str());
        let span = tracing::info_span!(
            target: "cycles",
            "cycles.call",
            otel.name = operation.map_or_else(|| name.to_owned(), |it| format!("{it} {name}")),
            gen_ai.operation.name = operation,
            gen_ai.request.model = action.kind.starts_with("llm.").then_some(name),
            gen_ai.tool.name = action.kind.starts_with("tool.").then_some(name),
            gen_ai.agent.id = subject.agent.as_deref(),
            gen_ai.provider.name = Empty,
            gen_ai.response.model = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_write.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            "error.type" = Empty,
            cycles.scope = subject.scope_path(),
            cycles.unit = estimate.unit.as_str(),
            cycles.estimate = signed(estimate.amount),
            cycles.actual = Empty,
            cycles.reservation_id = Empty,
            cycles.outcome = Empty,
        );
        Self((!span.is_disabled()).then(|| Box::new(span)))
    }

    fn record(&self, field: &str, value: Option<impl Value>) {
        if let Some((span, value)) = self.0.as_ref().zip(value) {
            span.record(field, value);
        }
    }

    pub(super) fn resized(&self, estimate: u64) {
        self.record("cycles.estimate", Some(signed(estimate)));
    }

    pub(super) fn refused(&self, outcome: &str, error: &Error) {
        self.record("cycles.outcome", Some(outcome));
        self.record("error.type", (!error.is_ceiling()).then(|| debug(error.kind())));
    }

    pub(super) fn ended(
        &self,
        outcome: &str,
        id: Option<&str>,
        spent: Option<Amount>,
        metrics: &Metrics,
        provider: Option<&str>,
    ) {
        self.record("cycles.outcome", Some(outcome));
        self.record("error.type", matches!(outcome, "error" | "panic").then_some(outcome));
        self.record("cycles.reservation_id", id);
        self.record("cycles.actual", spent.map(|spent| signed(spent.amount)));
        self.record("gen_ai.provider.name", provider);
        self.record("gen_ai.response.model", metrics.model_version.as_deref());
        self.record("gen_ai.usage.input_tokens", metrics.tokens_input.map(signed));
        self.record("gen_ai.usage.output_tokens", metrics.tokens_output.map(signed));
        let custom = |key| metrics.custom_count(key).map(signed);
        self.record("gen_ai.usage.cache_read.input_tokens", custom(Metrics::CACHE_READ_TOKENS));
        // The conventions have had both names, and backends read one or the other.
        self.record("gen_ai.usage.cache_write.input_tokens", custom(Metrics::CACHE_WRITE_TOKENS));
        self.record(
            "gen_ai.usage.cache_creation.input_tokens",
            custom(Metrics::CACHE_WRITE_TOKENS),
        );
    }
}
