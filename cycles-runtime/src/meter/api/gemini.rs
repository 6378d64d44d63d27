//! Google's Gemini API, at its own host and on Vertex: generation and embeddings.
//!
//! A request may spell each field in camel case or in snake case.

use serde::Deserialize;

use super::{Certainty, ModelRequest, WireFormat};
use crate::meter::Route;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::models::Family;
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, json_reader};
use crate::meter::request::{Bound, MediaKind, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, ServiceTier, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Gemini;

impl Route {
    /// Gemini's `generateContent`. The model is the one after `/models/` in the path, or else the
    /// body's `model`.
    pub const GEMINI: Self = Self::in_format(FORMAT);
}

/// The paths of the output limit for each spelling of the config: first in the same spelling, then
/// in the other.
const IN_CAMEL_CASE: [FieldPath; 2] =
    [&["generationConfig", "maxOutputTokens"], &["generationConfig", "max_output_tokens"]];
const IN_SNAKE_CASE: [FieldPath; 2] =
    [&["generation_config", "max_output_tokens"], &["generation_config", "maxOutputTokens"]];
pub(super) const MAPS_TOOL: &str = "grounding with Google Maps";
/// How a request to Vertex asks for a tier.
const TIER_HEADER: &str = "x-vertex-ai-llm-shared-request-type";

#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "safetySettings", "safety_settings", "toolConfig", "tool_config", "labels", "store",
    "cacheControl", "cache_control", "modelArmorConfig", "model_armor_config", "outputConfig", "output_config",
    "embedContentConfig", "embed_content_config", "outputDimensionality", "output_dimensionality",
    "taskType", "task_type", "title", "autoTruncate", "auto_truncate",
];

#[derive(Debug)]
struct Gemini;

fn operation_at(path: &str) -> Option<Operation> {
    match path.rsplit_once(':')?.1 {
        "generateContent" | "streamGenerateContent" => Some(Operation::Completion),
        "embedContent" | "batchEmbedContents" => Some(Operation::Embedding),
        _ => None,
    }
}

impl WireFormat for Gemini {
    fn provider(&self) -> &'static str {
        "gcp.gen_ai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        operation_at(path).map(|_| Certainty::Certain)
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let operation = operation_at(&request.target.path).unwrap_or(Operation::Completion);
        let mut bound = Bound::new(operation, request.body_bytes);
        bound.output_media = vec![Item::OutputImage, Item::OutputVideo];
        if operation == Operation::Completion {
            bound.output.add_at(IN_CAMEL_CASE[0]);
        }
        bound.is_streamed = request.target.path.ends_with(":streamGenerateContent");
        if let Some(tier) = request.headers.get(TIER_HEADER).and_then(|tier| tier.to_str().ok()) {
            bound.read_tier(tier);
        }
        request.body.for_each_field(|name, value| read_field(&mut bound, name, value));
        if let Some(model) = request.target.model() {
            bound.model = model;
        }
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply { model_in_path: target.model(), ..Reply::default() })
    }
}

fn read_field(bound: &mut Bound, name: &str, value: Json<'_>) {
    match name {
        "model" => bound.read_model(value),
        "contents" | "content" | "requests" | "systemInstruction" | "system_instruction" => {
            bound.read_each(value, read_part);
        }
        "tools" => bound.read_tools(value, read_tool),
        "generationConfig" => read_config(bound, value, IN_CAMEL_CASE),
        "generation_config" => read_config(bound, value, IN_SNAKE_CASE),
        "serviceTier" | "service_tier" => bound.read_tier(tier_name(&value.text())),
        "cachedContent" | "cached_content" | "continuationToken" | "continuation_token" => {
            bound.mark_if_set(value, Unbounded::StoredContext);
        }
        _ => bound.expect_among(BOUNDED_FIELDS, name),
    }
}

fn read_config(bound: &mut Bound, config: Json<'_>, limit_places: [FieldPath; 2]) {
    if bound.operation == Operation::Completion {
        bound.output.add_at(limit_places[0]);
    }
    config.for_each_field(|name, value| match name {
        "candidateCount" | "candidate_count" => bound.read_replies(value),
        "responseModalities" | "response_modalities" => bound.read_output_modalities(value),
        "thinkingConfig" | "thinking_config" => {
            let budgets = value.pick(["thinkingBudget", "thinking_budget"]);
            bound.reasons = value.is_set().then(|| budgets.iter().all(|it| it.count() != Some(0)));
        }
        "routingConfig" | "routing_config" => bound.mark_if_set(value, Unbounded::ChoiceOfModels),
        _ => {
            if let Some(place) = limit_places.into_iter().find(|place| place[1] == name) {
                bound.output.read(place, value);
            }
        }
    });
}

/// Reads one part of a prompt, or whatever holds such parts.
fn read_part(bound: &mut Bound, part: Json<'_>) {
    part.for_each_field(|name, value| match name {
        "content" | "parts" | "functionResponse" | "function_response" => {
            bound.read_each(value, read_part);
        }
        "inlineData" | "inline_data" => {
            let [camel_case, snake_case, data] = value.pick(["mimeType", "mime_type", "data"]);
            let media_type = if camel_case.is_null() { snake_case } else { camel_case };
            bound.read_media(MediaKind::of_media_type(&media_type.text()), data);
        }
        "thoughtSignature" | "thought_signature" => bound.text.leave_out(value),
        "fileData" | "file_data" => bound.mark_if_set(value, Unbounded::MediaByReference),
        _ => {}
    });
}

pub(super) fn read_tool(bound: &mut Bound, tool: Json<'_>) {
    tool.for_each_field(|name, value| {
        if !matches!(name, "functionDeclarations" | "function_declarations") {
            bound.mark_if_set(value, Unbounded::ServerTool);
        }
    });
}

/// The common name of a tier such as `ON_DEMAND_FLEX`. The standard one has none.
fn tier_name(tier: &str) -> &'static str {
    let tier = tier.to_ascii_lowercase();
    ["priority", "flex"].into_iter().find(|name| tier.ends_with(name)).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts<'a> {
    /// Cached tokens included.
    prompt_token_count: Count,
    cached_content_token_count: Count,
    tool_use_prompt_token_count: Count,
    candidates_token_count: Count,
    thoughts_token_count: Count,
    #[serde(borrow)]
    prompt_tokens_details: Json<'a>,
    /// The spelling that embedding replies use.
    prompt_token_details: Json<'a>,
    cache_tokens_details: Json<'a>,
    tool_use_prompt_tokens_details: Json<'a>,
    candidates_tokens_details: Json<'a>,
    service_tier: Json<'a>,
    traffic_type: Json<'a>,
}

/// Sums the tokens for `modalities` in a list of counts by modality.
fn tokens_of(details: Json<'_>, modalities: &[&str]) -> u64 {
    let mut tokens = 0_u64;
    details.for_each_item(|detail| {
        let [modality, count] = detail.pick(["modality", "tokenCount"]);
        if modalities.contains(&&*modality.text()) {
            tokens = tokens.saturating_add(count.count().unwrap_or(0));
        }
    });
    tokens
}

impl Counts<'_> {
    fn usage(&self) -> Usage {
        let input = self.prompt_token_count.0 + self.tool_use_prompt_token_count.0;
        let mut usage = Usage::new(input, self.candidates_token_count.0);
        usage.add(Item::Reasoning, self.thoughts_token_count.0);
        usage.split(Item::Input, Item::CacheRead, self.cached_content_token_count.0);
        for (modalities, uncached, cached, output) in [
            (&["AUDIO"][..], Item::InputAudio, Item::CacheReadAudio, Item::OutputAudio),
            (&["IMAGE", "DOCUMENT"], Item::InputImage, Item::CacheReadImage, Item::OutputImage),
            (&["VIDEO"], Item::InputVideo, Item::CacheReadVideo, Item::OutputVideo),
        ] {
            let sent = [
                self.prompt_tokens_details,
                self.prompt_token_details,
                self.tool_use_prompt_tokens_details,
            ];
            let sent = sent
                .into_iter()
                .map(|details| tokens_of(details, modalities))
                .fold(0, u64::saturating_add);
            let read = tokens_of(self.cache_tokens_details, modalities);
            usage.split(Item::CacheRead, cached, read);
            usage.split(Item::Input, uncached, sent.saturating_sub(read));
            usage.split(
                Item::Output,
                output,
                tokens_of(self.candidates_tokens_details, modalities),
            );
        }
        usage
    }
}

#[derive(Default)]
struct Reply {
    report: Report,
    model_in_path: Option<String>,
    searches: u64,
    /// The document being read has usage.
    has_new_usage: bool,
    has_finish_reason: bool,
}

impl Reply {
    fn read_usage(&mut self, usage: Json<'_>) {
        let Some(counts) = usage.parse::<Counts<'_>>() else { return };
        let tier =
            if counts.traffic_type.is_null() { counts.service_tier } else { counts.traffic_type };
        if tier.is_string() {
            self.report.tier =
                Some(ServiceTier::named(tier_name(&tier.text())).unwrap_or_default());
        }
        let usage = counts.usage();
        if usage.tokens() > 0 {
            self.report.usage = usage;
            self.has_new_usage = true;
        }
    }

    fn read_parts(&mut self, parts: Json<'_>) {
        parts.for_each_item(|part| {
            if part.get("thought").is_true() {
                self.report.seen.read_reasoning(part);
            } else {
                self.report.seen.read(part);
            }
        });
    }

    fn read_searches(&mut self, queries: Json<'_>) {
        let mut searches = 0;
        queries.for_each_item(|query| searches += u64::from(query.is_set()));
        self.searches = self.searches.max(searches);
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("usageMetadata", Self::read_usage),
        Field::value("modelVersion", |reply, name| reply.report.read_model(name)),
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::object(
            "candidates",
            &[
                Field::object("content", &[Field::value("parts", Self::read_parts)]),
                Field::value("finishReason", |reply, reason| {
                    reply.has_finish_reason |= reason.is_set();
                }),
                Field::object(
                    "groundingMetadata",
                    &[
                        Field::value("webSearchQueries", Self::read_searches),
                        Field::object(
                            "groundingChunks",
                            &[Field::value("maps", |reply, _| {
                                reply.report.uncounted_fee = Some(MAPS_TOOL);
                            })],
                        ),
                    ],
                ),
            ],
        ),
        Field::object(
            "promptFeedback",
            &[Field::value("blockReason", |reply, reason| {
                reply.has_finish_reason |= reason.is_set();
            })],
        ),
    ];

    fn end_document(&mut self, framing: Framing) {
        // Every chunk of a stream has a running total.
        let is_last = self.has_finish_reason || framing == Framing::Whole;
        if std::mem::take(&mut self.has_new_usage) && is_last {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }

    fn take_report(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        let model = report.model.as_deref().or(self.model_in_path.as_deref()).unwrap_or_default();
        let fees = Family::of(model).search_fees_for(self.searches);
        report.usage.add(Item::WebSearch, fees);
        report
    }
}
