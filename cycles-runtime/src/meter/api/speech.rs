//! OpenAI's text to speech, which other hosts copy.

use super::{Certainty, ModelRequest, WireFormat, reported_cost};
use crate::meter::Route;
use crate::meter::json::{Count, Json};
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, billed_whole_reader};
use crate::meter::request::{Bound, Forecast, Operation};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Speech;

impl Route {
    /// OpenAI's text to speech.
    pub const OPENAI_SPEECH: Self = Self::in_format(FORMAT);
}

/// OpenAI prices `gpt-4o-mini-tts` at $0.015 a minute and $12 per million tokens, which implies
/// 1,250 tokens a minute.
const AUDIO_TOKENS_PER_MINUTE: u64 = 1_250;
/// Bytes of UTF-8 text, at 150 words a minute.
const BYTES_SPOKEN_PER_MINUTE: u64 = 900;
/// The hold has a margin because speech can be slower than that.
const HOLD_FACTOR: u64 = 2;

#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "input", "speed", "voice", "instructions", "response_format", "stream_format",
    "language", "provider", "sample_rate", "stream", "voice_id",
];

#[derive(Debug)]
struct Speech;

impl WireFormat for Speech {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        path.ends_with("/audio/speech").then_some(Certainty::Certain)
    }

    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        request.body.get("input").is_string()
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Speech, request.body_bytes);
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        bound.name_model_if_unnamed(request.target.model());
        *bound.forecast_mut() = forecast(request.body);
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        billed_whole_reader(Events::default())
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 25 to 400")]
fn speed_in_percent(speed: Json<'_>) -> u64 {
    (speed.number().unwrap_or(1.0).clamp(0.25, 4.0) * 100.0) as u64
}

fn forecast(body: Json<'_>) -> Forecast {
    let [input, instructions, speed] = body.pick(["input", "instructions", "speed"]);
    let text = input.parse::<String>().unwrap_or_default();
    let (bytes, characters) = (text.len() as u64, text.chars().count() as u64);
    let audio_tokens = (bytes * AUDIO_TOKENS_PER_MINUTE * 100)
        .div_ceil(BYTES_SPOKEN_PER_MINUTE * speed_in_percent(speed));
    let prompt_bytes = bytes + if instructions.is_string() { instructions.len() } else { 0 };
    Forecast {
        known: Usage::of([(Item::Character, characters)]),
        likely: Some(Usage::of([
            (Item::Input, prompt_bytes.div_ceil(4)),
            (Item::OutputAudio, audio_tokens),
        ])),
        held: Usage::of([
            (Item::Character, characters.max(1)),
            (Item::OutputAudio, audio_tokens * HOLD_FACTOR),
        ]),
        worst_case: None,
        unbounded_tokens: Some("speech that is billed by the token"),
    }
}

/// Only a stream of events counts its tokens.
#[derive(Default)]
struct Events {
    report: Report,
}

impl ReplyParser for Events {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("error", |events, error| events.report.read_error(error)),
        Field::value("usage", |events, usage| {
            let [input, output] = usage.pick(["input_tokens", "output_tokens"]).map(Count::from);
            events.report.usage =
                Usage::of([(Item::Input, input.0), (Item::OutputAudio, output.0)]);
            events.report.cost = reported_cost::in_usage(usage);
        }),
    ];

    fn end_document(&mut self, _: Framing) {}

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
