//! Gemini's Interactions API.

use super::{Certainty, ModelRequest, WireFormat, gemini};
use crate::meter::Route;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::models::Family;
use crate::meter::reply::{
    Field, Framing, ReplyParser, ReplyReader, ReplyState, Report, json_reader,
};
use crate::meter::request::{Bound, MediaKind, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Interactions;

impl Route {
    /// Gemini's Interactions API.
    pub const GEMINI_INTERACTIONS: Self = Self::in_format(FORMAT);
}

const MAX_OUTPUT_TOKENS: FieldPath = &["generation_config", "max_output_tokens"];

#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "system_instruction", "response_format", "response_mime_type", "store", "background", "labels",
    "safety_settings", "webhook_config",
];

#[derive(Debug)]
struct Interactions;

impl WireFormat for Interactions {
    fn provider(&self) -> &'static str {
        "gcp.gen_ai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        let before = path.strip_suffix("/interactions")?;
        Some(if before.ends_with("/v1beta") {
            Certainty::Possible
        } else {
            Certainty::OnlyAtAProvider
        })
    }

    /// Requests to an agent are not read: it chooses its own models and tools, and mostly runs in
    /// the background.
    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        request.body.get("model").is_string()
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Completion, request.body_bytes);
        bound.may_pass_uncounted = true;
        bound.output_media = vec![Item::OutputImage, Item::OutputVideo];
        bound.output.add_at(MAX_OUTPUT_TOKENS);
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            "input" => bound.read_each(value, read_content),
            "tools" => bound.read_tools(value, read_tool),
            "stream" => bound.is_streamed = value.is_true(),
            "generation_config" => {
                bound.output.read(MAX_OUTPUT_TOKENS, value.get("max_output_tokens"));
            }
            "response_modalities" => bound.read_output_modalities(value),
            "service_tier" => bound.read_tier(&value.text()),
            "previous_interaction_id" | "cached_content" => {
                bound.mark_if_set(value, Unbounded::StoredContext);
            }
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

/// Reads a turn, or one piece of its content.
fn read_content(bound: &mut Bound, piece: Json<'_>) {
    let [content, result, data, media_type, uri] =
        piece.pick(["content", "result", "data", "mime_type", "uri"]);
    bound.read_each(content, read_content);
    if result.is_array() {
        bound.read_each(result, read_content);
    }
    bound.read_media(MediaKind::of_media_type(&media_type.text()), data);
    bound.mark_if_set(uri, Unbounded::MediaByReference);
}

fn read_tool(bound: &mut Bound, tool: Json<'_>) {
    match &*tool.get("type").text() {
        "function" => {}
        "computer_use" => bound.add_client_tool(),
        _ => bound.mark(Unbounded::ServerTool),
    }
}

/// The sum of `count` in each of `entries` whose `key` has one of `values`.
fn sum_of(entries: Json<'_>, [key, count]: [&str; 2], values: &[&str]) -> u64 {
    let mut sum = 0_u64;
    entries.for_each_item(|entry| {
        let [kind, count] = entry.pick([key, count]);
        if values.contains(&&*kind.text()) {
            sum = sum.saturating_add(Count::from(count).0);
        }
    });
    sum
}

fn usage_in(counts: Json<'_>) -> Usage {
    let [input, tool_use, cached, output, thought] = counts
        .pick([
            "total_input_tokens",
            "total_tool_use_tokens",
            "total_cached_tokens",
            "total_output_tokens",
            "total_thought_tokens",
        ])
        .map(|count| Count::from(count).0);
    let mut usage = Usage::new(input + tool_use, output);
    usage.add(Item::Reasoning, thought);
    usage.split(Item::Input, Item::CacheRead, cached);
    let lists = counts.pick([
        "input_tokens_by_modality",
        "cached_tokens_by_modality",
        "output_tokens_by_modality",
    ]);
    for (modalities, uncached, cached, output) in [
        (&["audio"][..], Item::InputAudio, Item::CacheReadAudio, Item::OutputAudio),
        (&["image", "document"], Item::InputImage, Item::CacheReadImage, Item::OutputImage),
        (&["video"], Item::InputVideo, Item::CacheReadVideo, Item::OutputVideo),
    ] {
        let [sent, read, written] =
            lists.map(|list| sum_of(list, ["modality", "tokens"], modalities));
        usage.split(Item::CacheRead, cached, read);
        usage.split(Item::Input, uncached, sent.saturating_sub(read));
        usage.split(Item::Output, output, written);
    }
    usage
}

#[derive(Default)]
struct Reply {
    report: Report,
    searches: u64,
    is_running: bool,
}

impl Reply {
    const INTERACTION: [Field<Self>; 4] = Self::interaction_fields();

    /// An interaction is the whole reply, or a field of an event.
    const fn interaction_fields() -> [Field<Self>; 4] {
        [
            Field::value("model", |reply, name| reply.report.read_model(name)),
            Field::value("service_tier", |reply, name| reply.report.read_tier(name)),
            Field::value("status", Self::read_status),
            Field::value("usage", Self::read_usage),
        ]
    }

    fn read_status(&mut self, status: Json<'_>) {
        self.is_running = matches!(&*status.text(), "in_progress" | "queued");
        if status.text() == "failed" {
            self.report.state = ReplyState::Failed;
        }
    }

    fn read_usage(&mut self, counts: Json<'_>) {
        self.report.usage = usage_in(counts);
        let uses_of = |tool| sum_of(counts.get("grounding_tool_count"), ["type", "count"], &[tool]);
        self.searches = uses_of("google_search");
        if uses_of("google_maps") > 0 {
            self.report.uncounted_fee = Some(gemini::MAPS_TOOL);
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &{
        let [model, tier, status, usage] = Self::interaction_fields();
        [
            Field::value("delta", |reply: &mut Self, delta| {
                if delta.get("type").text().starts_with("thought") {
                    reply.report.seen.read_reasoning(delta);
                } else {
                    reply.report.seen.read(delta);
                }
            }),
            Field::value("error", |reply, error| reply.report.read_error(error)),
            Field::object("interaction", &Self::INTERACTION),
            model,
            tier,
            status,
            usage,
        ]
    };

    fn end_document(&mut self, _: Framing) {
        if !self.is_running && self.report.usage.tokens() > 0 {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }

    fn take_report(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        let family = Family::of(report.model.as_deref().unwrap_or_default());
        report.usage.add(Item::WebSearch, family.search_fees_for(self.searches));
        report
    }
}
