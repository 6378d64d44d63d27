//! Amazon Bedrock's Converse API, whole or as a stream.

use serde::Deserialize;

use super::{Certainty, ModelRequest, WireFormat, anthropic, responses};
use crate::meter::Route;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::reply::{
    Field, Framing, ReplyParser, ReplyReader, Report, event_stream_reader, json_reader, name_in,
};
use crate::meter::request::{Bound, MediaKind, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Converse;

impl Route {
    /// Bedrock's Converse API. The model is the one after `/model/` in the path, or else the body's
    /// `model` or `modelId`.
    pub const BEDROCK_CONVERSE: Self = Self::in_format(FORMAT);
}

const STREAM_PATH: &str = "/converse-stream";
const MAX_TOKENS: FieldPath = &["inferenceConfig", "maxTokens"];

#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "additionalModelResponseFieldPaths", "guardrailConfig", "outputConfig", "performanceConfig",
    "projectIdentifier", "requestMetadata",
];

#[derive(Debug)]
struct Converse;

impl WireFormat for Converse {
    fn provider(&self) -> &'static str {
        "aws.bedrock"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        if path.ends_with(STREAM_PATH) {
            return Some(Certainty::Certain);
        }
        let before = path.strip_suffix("/converse")?;
        Some(if before.contains("/model/") { Certainty::Certain } else { Certainty::Possible })
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Completion, request.body_bytes);
        bound.is_streamed = request.target.path.ends_with(STREAM_PATH);
        bound.may_pass_uncounted = bound.is_streamed;
        bound.output.add_at(MAX_TOKENS);
        request.body.for_each_field(|name, value| read_field(&mut bound, name, value));
        if let Some(model) = request.target.model() {
            bound.model = model;
        }
        if bound.model.contains("openai.") {
            bound.output.at_least(responses::MIN_OUTPUT_LIMIT);
        }
        // A managed prompt has its own settings, and the request must not specify any.
        if request.target.path.contains(":prompt/") {
            bound.mark(Unbounded::StoredContext);
            bound.output.forbid_adding();
        }
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        let reader = json_reader(Reply::default());
        if target.path.ends_with(STREAM_PATH) { event_stream_reader(reader) } else { reader }
    }
}

fn read_field(bound: &mut Bound, name: &str, value: Json<'_>) {
    match name {
        "model" | "modelId" => bound.read_model(value),
        "messages" | "system" => bound.read_each(value, read_block),
        "toolConfig" => bound.read_tools(value.get("tools"), read_block),
        "inferenceConfig" => bound.output.read(MAX_TOKENS, value.get("maxTokens")),
        "additionalModelRequestFields" => read_models_own_fields(bound, value),
        "serviceTier" => bound.read_tier(&value.get("type").text()),
        "promptVariables" => bound.mark_if_set(value, Unbounded::StoredContext),
        _ => bound.expect_among(BOUNDED_FIELDS, name),
    }
}

fn read_models_own_fields(bound: &mut Bound, fields: Json<'_>) {
    const THINKING: FieldPath = &["additionalModelRequestFields", "thinking", "budget_tokens"];
    const REASONING: FieldPath =
        &["additionalModelRequestFields", "reasoning_config", "budget_tokens"];
    fields.for_each_field(|name, value| match name {
        "thinking" => {
            bound.reasons = value.is_set().then(|| value.get("type").text() != "disabled");
            bound.output.read_thinking_budget(THINKING, value.get("budget_tokens"));
        }
        "reasoning_config" => {
            bound.output.read_thinking_budget(REASONING, value.get("budget_tokens"));
        }
        "reasoningConfig" if value.get("maxReasoningEffort").text() == "high" => {
            bound.mark(Unbounded::Output("high reasoning effort, which takes no limit"));
            bound.output.forbid_adding();
        }
        "tools" => bound.read_each(value, anthropic::read_tool),
        "context_management" => anthropic::read_context_management(bound, value),
        _ => {}
    });
}

/// Reads a message, one block of its content, or a tool.
pub(super) fn read_block(bound: &mut Bound, block: Json<'_>) {
    block.for_each_field(|name, value| match name {
        "content" | "toolResult" | "guardContent" => bound.read_each(value, read_block),
        "image" => read_source(bound, MediaKind::Image, value),
        "audio" => read_source(bound, MediaKind::Audio, value),
        "document" if matches!(&*value.get("format").text(), "txt" | "md" | "csv" | "html") => {
            read_source(bound, MediaKind::Text, value);
        }
        "document" | "video" => read_source(bound, MediaKind::DocumentOrVideo, value),
        "cachePoint" => bound.read_cache_options(value),
        "systemTool" => bound.mark_if_set(value, Unbounded::ServerTool),
        _ => {}
    });
}

fn read_source(bound: &mut Bound, kind: MediaKind, media: Json<'_>) {
    let [bytes, location] = media.get("source").pick(["bytes", "s3Location"]);
    bound.read_media(Some(kind), bytes);
    bound.mark_if_set(location, Unbounded::MediaByReference);
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts<'a> {
    /// Excludes cached tokens.
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_write_input_tokens: Count,
    #[serde(borrow)]
    cache_details: Json<'a>,
}

impl Counts<'_> {
    fn usage(&self) -> Usage {
        let mut usage = Usage::new(self.input_tokens.0, self.output_tokens.0);
        usage.add(Item::CacheRead, self.cache_read_input_tokens.0);
        usage.add(Item::CacheWrite, self.cache_write_input_tokens.0);
        self.cache_details.for_each_item(|detail| {
            let [ttl, tokens] = detail.pick(["ttl", "inputTokens"]);
            if ttl.text() == "1h" {
                usage.split(Item::CacheWrite, Item::LongCacheWrite, tokens.count().unwrap_or(0));
            }
        });
        usage
    }
}

#[derive(Default)]
struct Reply {
    report: Report,
}

impl Reply {
    /// A prompt router reports the ARN of the model that it chose.
    fn read_router(&mut self, router: Json<'_>) {
        let arn = name_in(router.get("invokedModelId"));
        self.report.model = arn.and_then(|arn| arn.rsplit('/').next().map(str::to_owned));
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("usage", |reply, usage| {
            reply.report.usage = usage.parse::<Counts<'_>>().unwrap_or_default().usage();
        }),
        Field::value("delta", |reply, delta| reply.report.seen.read(delta)),
        Field::value("serviceTier", |reply, tier| reply.report.read_tier(tier.get("type"))),
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::object("trace", &[Field::value("promptRouter", Self::read_router)]),
    ];

    fn end_document(&mut self, _: Framing) {
        if self.report.usage.tokens() > 0 {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
