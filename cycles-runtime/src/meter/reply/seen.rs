//! Tracks the output seen in a stream, which is used to charge a stream that is cut off.

use std::time::Duration;

use tokio::time::Instant;

use crate::meter::json::Json;
use crate::meter::models::Family;

/// A shorter gap between pieces of an answer is not counted as reasoning.
const MIN_PAUSE: Duration = Duration::from_secs(2);
/// No format nests a delta's text deeper.
const MAX_DEPTH: u8 = 6;
/// Bytes of base64, for 24 kHz audio at 20 tokens a second.
const AUDIO_BYTES_PER_TOKEN: u64 = 3_200;

/// Text that came in pieces.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::meter) struct Pieces {
    count: u64,
    bytes: u64,
}

impl Pieces {
    fn add(&mut self, bytes: u64) {
        self.count += 1;
        self.bytes += bytes;
    }

    pub(in crate::meter) fn is_empty(self) -> bool {
        self.count == 0
    }

    /// Estimates the tokens. Many hosts send one token in each piece, and the others send more.
    pub(in crate::meter) fn tokens(self, family: &Family) -> u64 {
        self.count.max((10 * self.bytes).div_ceil(family.bytes_in_ten_tokens()))
    }
}

#[derive(Debug, Default)]
pub(in crate::meter) struct SeenOutput {
    pub(in crate::meter) answer: Pieces,
    /// It may be only a summary of what the model wrote.
    pub(in crate::meter) reasoning: Pieces,
    /// A block of reasoning has begun, whether or not it shows any text.
    pub(in crate::meter) has_reasoning_block: bool,
    /// Calls of the provider's own tools that have ended.
    pub(in crate::meter) searches: u64,
    pub(in crate::meter) other_tool_calls: u64,
    /// Images that a tool has begun to generate.
    pub(in crate::meter) images: u64,
    audio_bytes: u64,
    /// When the first and the latest pieces of the answer arrived.
    answered: Option<(Instant, Instant)>,
    pauses: Duration,
}

fn text_bytes(value: Json<'_>) -> Option<u64> {
    (value.is_string() && !value.is_empty()).then(|| value.len().saturating_sub(2))
}

impl SeenOutput {
    pub(in crate::meter) fn is_empty(&self) -> bool {
        self.answer.is_empty() && self.reasoning.is_empty()
    }

    pub(in crate::meter) fn audio_tokens(&self) -> u64 {
        self.audio_bytes / AUDIO_BYTES_PER_TOKEN
    }

    /// Counts a piece of the answer: text, or a delta in any format that contains text.
    pub(in crate::meter) fn read(&mut self, delta: Json<'_>) {
        self.read_within(delta, false, MAX_DEPTH);
    }

    pub(in crate::meter) fn read_reasoning(&mut self, delta: Json<'_>) {
        self.read_within(delta, true, MAX_DEPTH);
    }

    pub(in crate::meter) fn read_audio(&mut self, base64: Json<'_>) {
        self.audio_bytes += text_bytes(base64).unwrap_or(0);
    }

    fn read_within(&mut self, value: Json<'_>, is_reasoning: bool, depth: u8) {
        match (text_bytes(value), depth.checked_sub(1)) {
            (Some(bytes), _) if is_reasoning => self.reasoning.add(bytes),
            (Some(bytes), _) => self.add_to_answer(bytes),
            (None, Some(depth)) => value.for_each_item(|object| {
                object.for_each_field(|name, value| {
                    self.read_field(name, value, is_reasoning, depth);
                });
            }),
            (None, None) => {}
        }
    }

    /// The fields listed here exclude signatures, citations and tool results.
    fn read_field(&mut self, name: &str, value: Json<'_>, is_reasoning: bool, depth: u8) {
        match name {
            "content" | "text" | "refusal" | "transcript" | "generation" | "completion"
            | "outputText" | "tool_plan" | "name" | "arguments" | "partial_json" | "input"
            | "tool_calls" | "function" | "function_call" | "toolUse" | "message" | "delta"
            | "choices" | "outputs" | "contentBlockDelta" => {
                self.read_within(value, is_reasoning, depth);
            }
            "reasoning" | "reasoning_content" | "reasoningContent" | "thinking" => {
                self.read_within(value, true, depth);
            }
            "functionCall" => self.add_to_answer(value.len()),
            "audio" => {
                self.read_audio(value.get("data"));
                self.read_within(value, false, depth);
            }
            _ => {}
        }
    }

    pub(in crate::meter) fn add_to_answer(&mut self, bytes: u64) {
        let now = Instant::now();
        let (first, latest) = self.answered.unwrap_or((now, now));
        self.pauses += pause_in(now - latest);
        self.answered = Some((first, now));
        self.answer.add(bytes);
    }

    /// Returns the time since `sent` during which no answer was arriving.
    pub(in crate::meter) fn silence_since(&self, sent: Instant) -> Duration {
        match self.answered {
            Some((first, latest)) => (first - sent) + self.pauses + pause_in(latest.elapsed()),
            None => sent.elapsed(),
        }
    }
}

fn pause_in(gap: Duration) -> Duration {
    if gap < MIN_PAUSE { Duration::ZERO } else { gap }
}
