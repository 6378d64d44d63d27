//! OpenAI's transcription and translation of audio, which other hosts copy.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Certainty, ModelRequest, WireFormat, reported_cost};
use crate::meter::Route;
use crate::meter::hosts::Quirk;
use crate::meter::json::{Count, Json};
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, billed_whole_reader};
use crate::meter::request::{AudioLength, Bound, Forecast, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Transcription;

impl Route {
    /// OpenAI's transcription and translation of audio.
    pub const OPENAI_TRANSCRIPTION: Self = Self::in_format(FORMAT);
}

/// The assumed length of audio that is given by URL.
const ASSUMED_SECONDS: u64 = 600;
/// Tokens per second of audio and of transcript. OpenAI counts ten for audio.
const LIKELY_RATES: [u64; 2] = [10, 4];
/// Gemini counts 32 for audio, and a transcript with speaker labels took 39.
const MAX_RATES: [u64; 2] = [32, 50];
/// The most that OpenAI's models write for one piece of audio, however short.
const OUTPUT_LIMIT: u64 = 2_000;

#[derive(Debug)]
struct Transcription;

fn minimum_seconds(target: &Target<'_>) -> u64 {
    if target.host.has(Quirk::BillsTenSecondsAtLeast) { 10 } else { 1 }
}

fn usage_of(seconds: u64, [audio, text]: [u64; 2]) -> Usage {
    Usage::of([
        (Item::Second, seconds),
        (Item::InputAudio, seconds.saturating_mul(audio)),
        (Item::Output, seconds.saturating_mul(text)),
    ])
}

/// Some routers take the audio as base64 in JSON.
fn length_of_inline(data: Json<'_>) -> AudioLength {
    let start = BASE64_STANDARD.decode(data.text_start()).unwrap_or_default();
    AudioLength::of_file(&start, data.len() / 4 * 3)
}

impl WireFormat for Transcription {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        let is_its_path =
            path.ends_with("/audio/transcriptions") || path.ends_with("/audio/translations");
        is_its_path.then_some(Certainty::Certain)
    }

    fn takes_forms(&self) -> bool {
        true
    }

    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        request.body.get("model").is_string() || !request.uploads.is_empty()
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Transcription, request.body_bytes);
        bound.read_model(request.body.get("model"));
        bound.name_model_if_unnamed(request.target.model());
        let inline = request.body.get("input_audio").get("data");
        let length = match request.uploads.iter().max_by_key(|upload| upload.bytes) {
            Some(upload) => AudioLength::of_file(&upload.start, upload.bytes),
            None if inline.is_string() => {
                bound.media.leave_out(inline.len());
                length_of_inline(inline)
            }
            None => {
                bound.mark(Unbounded::Output("media by reference"));
                AudioLength { likely_seconds: ASSUMED_SECONDS, max_seconds: ASSUMED_SECONDS }
            }
        };
        let [likely, max] = [length.likely_seconds, length.max_seconds]
            .map(|it| it.max(minimum_seconds(request.target)));
        let mut worst_case = usage_of(max, MAX_RATES);
        worst_case.add(Item::Output, OUTPUT_LIMIT);
        *bound.forecast_mut() = Forecast {
            likely: Some(usage_of(likely, LIKELY_RATES)),
            held: usage_of(likely, MAX_RATES),
            worst_case: Some(worst_case),
            ..Forecast::default()
        };
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        let reply = Reply { minimum_seconds: minimum_seconds(target), ..Reply::default() };
        billed_whole_reader(reply)
    }
}

#[derive(Default)]
struct Reply {
    report: Report,
    minimum_seconds: u64,
    /// The audio's length, and the seconds that are billed, each rounded up.
    duration: Option<u64>,
    billed_seconds: Option<u64>,
}

impl Reply {
    fn read_usage(&mut self, counts: Json<'_>) {
        // Mistral uses the field names of a chat completion.
        let either = |names| {
            counts.pick::<2>(names).into_iter().map(|it| Count::from(it).0).max().unwrap_or(0)
        };
        let input = either(["input_tokens", "prompt_tokens"]);
        let mut usage = Usage::of([
            (Item::InputAudio, input),
            (Item::Output, either(["output_tokens", "completion_tokens"])),
        ]);
        let text_tokens = Count::from(counts.get("input_token_details").get("text_tokens")).0;
        usage.split(Item::InputAudio, Item::Input, text_tokens);
        self.report.usage = usage;
        self.report.cost = reported_cost::in_usage(counts);
        self.billed_seconds =
            Some(either(["seconds", "prompt_audio_seconds"])).filter(|&it| it > 0);
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("usage", Self::read_usage),
        Field::value("duration", |reply, seconds| reply.duration = seconds.count()),
        Field::value("error", |reply, error| reply.report.read_error(error)),
    ];

    fn end_document(&mut self, _: Framing) {}

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }

    fn take_report(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        if let Some(seconds) = self.billed_seconds.or(self.duration) {
            report.usage.add(Item::Second, seconds.max(self.minimum_seconds));
        }
        report
    }
}
