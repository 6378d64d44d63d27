//! Estimates the usage of a request whose reply was stopped or cut off before reporting it.

use tokio::time::Instant;

use super::Meter;
use super::dropped::DropPolicy;
use super::hosts::Host;
use super::models::Family;
use super::reply::{DrawnImages, Report};
use super::request::{Bound, ImageRequest, Operation};
use crate::pricing::{Item, Usage};
use crate::time::millis;

/// The input that one call of a provider's tool adds, near the mean of recorded requests.
const INPUT_TOKENS_PER_SEARCH: u64 = 10_000;
const INPUT_TOKENS_PER_OTHER_TOOL_CALL: u64 = 6_000;

/// What is known of a request when it is sent.
pub(super) struct Estimator {
    pub(super) operation: Operation,
    /// Zero if the request's forecast already contains all of its likely usage.
    input_tokens: u64,
    /// The cap on estimated tool results, which keeps the estimate within the bound.
    max_tool_tokens: u64,
    is_streamed: bool,
    family: Family,
    /// Whether the request turns reasoning on or off, if it specifies either.
    reasons: Option<bool>,
    replies: u64,
    /// The host's speed, which overrides the model's.
    tokens_per_second: Option<u64>,
    /// The output limit that the provider enforces, summed over all replies.
    output_limit: u64,
    /// The output that the hold pays for. No estimate exceeds it.
    held_output: u64,
    /// The likely length of a reply with no visible output, at a provider that bills all of it.
    unseen_reply: u64,
    tool_image: Option<ImageRequest>,
    sent: Instant,
}

/// The output bounds of one reply, as set at admission.
#[derive(Clone, Copy)]
pub(super) struct OutputBounds {
    /// The limit that the meter wrote into the request.
    pub(super) written: Option<u64>,
    pub(super) held: u64,
}

impl Estimator {
    pub(super) fn new(
        meter: &Meter,
        bound: &Bound,
        family: Family,
        host: &'static Host,
        output: OutputBounds,
    ) -> Self {
        let limit = bound.output.enforced().into_iter().chain(output.written).min();
        let limit = limit.unwrap_or(u64::MAX);
        let continues = DropPolicy::new(meter.time_to_finish, host).continues(bound.is_streamed);
        let has_forecast = bound.forecast.as_ref().is_some_and(|it| it.likely.is_some());
        let unseen = bound.likely_unseen_tokens(meter.assumed_input);
        let input_tokens = bound.likely_input_tokens(&family).saturating_add(unseen);
        Self {
            operation: bound.operation,
            input_tokens: if has_forecast { 0 } else { input_tokens },
            max_tool_tokens: meter.assumed_input().saturating_sub(unseen),
            is_streamed: bound.is_streamed,
            reasons: bound.reasons,
            replies: bound.replies,
            tokens_per_second: host.tokens_per_second,
            family,
            output_limit: limit.saturating_mul(bound.replies),
            held_output: output.held.min(limit).saturating_mul(bound.replies),
            unseen_reply: if continues {
                meter.likely_output().saturating_mul(bound.replies)
            } else {
                0
            },
            tool_image: bound.image_tool.as_ref().map(|tool| tool.image),
            sent: Instant::now(),
        }
    }

    /// Creates an estimator for a request that was never read. Only the reply's content counts.
    pub(super) fn of_unread() -> Self {
        Self {
            operation: Operation::Completion,
            input_tokens: 0,
            max_tool_tokens: 0,
            is_streamed: false,
            family: Family::of(""),
            reasons: None,
            replies: 1,
            tokens_per_second: None,
            output_limit: u64::MAX,
            held_output: 0,
            unseen_reply: 0,
            tool_image: None,
            sent: Instant::now(),
        }
    }

    pub(super) fn is_streamed(&self, report: &Report) -> bool {
        self.is_streamed || !report.seen.is_empty()
    }

    /// Whether the model may have written more than the stream shows.
    fn reasons_unseen(&self, report: &Report) -> bool {
        let answering = report.model.as_deref().map(Family::of);
        let is = |quirk: fn(&Family) -> bool| answering.iter().chain([&self.family]).any(quirk);
        let shows_reasoning = !report.seen.reasoning.is_empty();
        if report.seen.has_reasoning_block || shows_reasoning {
            return !shows_reasoning || is(Family::summarizes_reasoning);
        }
        self.reasons.unwrap_or_else(|| is(Family::reasons_unasked))
    }

    /// Estimates the output tokens, including reasoning.
    fn output_tokens(&self, report: &Report) -> u64 {
        let seen = &report.seen;
        let [answer, reasoning] = [seen.answer, seen.reasoning].map(|it| it.tokens(&self.family));
        let counted_reasoning = report.usage[Item::Reasoning];
        let shown = answer + if counted_reasoning > 0 { counted_reasoning } else { reasoning };
        let mut guessed = if seen.is_empty() { self.unseen_reply } else { 0 };
        if counted_reasoning == 0 && (!self.is_streamed(report) || self.reasons_unseen(report)) {
            let speed = self.tokens_per_second.unwrap_or_else(|| self.family.tokens_per_second());
            let speed = speed.saturating_mul(self.replies);
            let unseen = millis(seen.silence_since(self.sent)).saturating_mul(speed) / 1_000;
            guessed = guessed.max(answer.saturating_add(unseen));
        }
        shown.min(self.output_limit).max(guessed.min(self.held_output))
    }

    pub(super) fn likely_input(&self) -> Usage {
        Usage::new(self.input_tokens, 0)
    }

    /// Raises the counts of an unfinished reply to what it is likely to have used.
    pub(super) fn fill_in(&self, report: &mut Report) {
        let mut missing = Usage::default();
        if report.usage.input_tokens() == 0 {
            missing.add(Item::Input, self.input_tokens);
        }
        if self.operation == Operation::Completion {
            let Report { usage, seen, .. } = &*report;
            let output = self.output_tokens(report);
            missing.add(Item::Output, output.saturating_sub(usage.output_tokens()));
            let results = seen.searches * INPUT_TOKENS_PER_SEARCH
                + seen.other_tool_calls * INPUT_TOKENS_PER_OTHER_TOOL_CALL;
            missing.add(Item::Input, results.min(self.max_tool_tokens));
            missing.add(Item::OutputAudio, seen.audio_tokens().min(self.output_limit - output));
            missing.add(Item::WebSearch, seen.searches.saturating_sub(usage[Item::WebSearch]));
        }
        if let Some(image) = self.tool_image.filter(|_| report.seen.images > 0) {
            let images = (0..report.seen.images).map(|_| image).collect();
            report.drawn.get_or_insert(DrawnImages { model: None, images, usage: None });
        }
        if missing != Usage::default() {
            // The provider's running cost does not include the usage that is added here.
            report.cost = None;
        }
        report.usage.add_all(&missing);
    }
}
