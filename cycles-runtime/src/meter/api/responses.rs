//! OpenAI's Responses API.

use serde::Deserialize;

use super::{Certainty, ModelRequest, WireFormat, image_tool, reported_cost};
use crate::meter::Route;
use crate::meter::hosts::Quirk;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::reply::{
    Field, Framing, ReplyParser, ReplyReader, ReplyState, Report, json_reader,
};
use crate::meter::request::{Bound, MediaKind, Operation, Tier, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, ServiceTier, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Responses;

impl Route {
    /// OpenAI's Responses API.
    pub const OPENAI_RESPONSES: Self = Self::in_format(FORMAT);
}

const MAX_OUTPUT_TOKENS: FieldPath = &["max_output_tokens"];
pub(super) const MIN_OUTPUT_LIMIT: u64 = 16;
const COMPACT_PATH: &str = "/responses/compact";

/// OpenAI's own fields, and then those of other hosts.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "temperature", "top_p", "store", "include", "instructions", "text", "tool_choice", "user",
    "access_programs", "background", "background_options", "image", "max_tool_calls", "metadata", "moderation",
    "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "storage_routing",
    "stream_options", "top_logprobs", "truncation",

    "client_metadata", "debug", "frequency_penalty", "image_config", "presence_penalty", "provider", "session_id",
    "stop", "top_k", "trace",
];

#[derive(Debug)]
struct Responses;

impl WireFormat for Responses {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        (path.ends_with("/responses") || path.ends_with(COMPACT_PATH))
            .then_some(Certainty::Possible)
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Completion, request.body_bytes);
        bound.output_media = vec![Item::OutputImage];
        if request.target.host.has(Quirk::MayDefaultToPriority) {
            bound.tier = Tier::Possibly(ServiceTier::Priority);
        }
        request.body.for_each_field(|name, value| read_field(&mut bound, name, value));
        if let Some(deployment) = request.target.model() {
            bound.model = deployment;
        }
        bound.output.at_least(MIN_OUTPUT_LIMIT);
        if request.target.path.ends_with(COMPACT_PATH) {
            bound.mark(Unbounded::Output("compaction, which takes no limit"));
        } else {
            bound.output.add_at(MAX_OUTPUT_TOKENS);
        }
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

fn read_field(bound: &mut Bound, name: &str, value: Json<'_>) {
    match name {
        "model" => bound.read_model(value),
        "input" => bound.read_each(value, read_item),
        "tools" => bound.read_tools(value, read_tool),
        "stream" => bound.is_streamed = value.is_true(),
        "max_output_tokens" => bound.output.read(MAX_OUTPUT_TOKENS, value),
        "service_tier" => bound.read_tier(&value.text()),
        "modalities" => bound.read_output_modalities(value),
        "cache_control" | "prompt_cache_options" => bound.read_cache_options(value),
        "reasoning" => read_reasoning(bound, value),
        "previous_response_id" | "conversation" | "prompt" | "preset" => {
            bound.mark_if_set(value, Unbounded::StoredContext);
        }
        "context_management" => bound.mark_if_set(value, Unbounded::Compaction),
        "multi_agent" => bound.mark_if_set(value.get("enabled"), Unbounded::ServerTool),
        "plugins" | "search_parameters" => bound.mark_if_set(value, Unbounded::ServerTool),
        "models" | "fallbacks" => bound.mark_if_set(value, Unbounded::ChoiceOfModels),
        _ => bound.expect_among(BOUNDED_FIELDS, name),
    }
}

pub(super) fn read_reasoning(bound: &mut Bound, reasoning: Json<'_>) {
    let [mode, effort, budget, enabled] =
        reasoning.pick(["mode", "effort", "max_tokens", "enabled"]);
    if enabled.is_true() || budget.count() > Some(0) {
        bound.reasons.get_or_insert(true);
    }
    bound.read_reasoning_effort(effort);
    if mode.text() == "pro" {
        bound.mark(Unbounded::ProMode);
    }
    bound.output.read_thinking_budget(&["reasoning", "max_tokens"], budget);
}

/// Reads one item of the input.
pub(super) fn read_item(bound: &mut Bound, item: Json<'_>) {
    let [kind, id, content, output, tools, encrypted] =
        item.pick(["type", "id", "content", "output", "tools", "encrypted_content"]);
    // The provider fills these in from what it has stored.
    let is_stored = match &*kind.text() {
        "" => id.is_set() && content.is_null(),
        "reasoning" => id.is_set() && !encrypted.is_set() && !content.is_set(),
        "item_reference"
        | "compaction"
        | "web_search_call"
        | "file_search_call"
        | "image_generation_call" => true,
        "compaction_trigger" => return bound.mark(Unbounded::Compaction),
        "mcp_list_tools" => return,
        _ => false,
    };
    if is_stored {
        bound.mark(Unbounded::StoredContext);
    }
    if encrypted.is_string() {
        bound.text.leave_out(encrypted);
    }
    bound.read_each(content, read_part);
    bound.read_each(output, read_part);
    bound.read_each(tools, read_tool);
}

fn read_part(bound: &mut Bound, part: Json<'_>) {
    part.for_each_field(|name, value| match name {
        "image_url" => bound.read_media(Some(MediaKind::Image), value),
        "file_data" | "video_url" => bound.read_media(Some(MediaKind::DocumentOrVideo), value),
        "input_audio" => bound.read_media(Some(MediaKind::Audio), value.get("data")),
        "file_id" | "file_url" => bound.mark_if_set(value, Unbounded::MediaByReference),
        "cache_control" | "prompt_cache_breakpoint" => bound.read_cache_options(value),
        _ => {}
    });
}

fn read_tool(bound: &mut Bound, tool: Json<'_>) {
    let [kind, tools, execution, environment] =
        tool.pick(["type", "tools", "execution", "environment"]);
    match &*kind.text() {
        "function" | "custom" => {}
        "namespace" => bound.read_each(tools, read_tool),
        "apply_patch" | "local_shell" | "computer" | "computer_use_preview" => {
            bound.add_client_tool();
        }
        _ if execution.text() == "client" || environment.get("type").text() == "local" => {
            bound.add_client_tool();
        }
        kind => {
            if kind == "image_generation" {
                bound.image_tool = Some(image_tool::in_request(tool));
            }
            bound.mark(Unbounded::ServerTool);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Count,
    output_tokens: Count,
    total_tokens: Count,
    input_tokens_details: Option<Breakdown>,
    output_tokens_details: Option<Breakdown>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Breakdown {
    cached_tokens: Count,
    cache_write_tokens: Count,
    cache_write_tokens_details: Option<CacheLifetimes>,
    audio_tokens: Count,
    image_tokens: Count,
    reasoning_tokens: Count,
    // Perplexity's names.
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct CacheLifetimes {
    ttl_12h_tokens: Count,
}

impl Counts {
    fn usage(&self) -> Usage {
        let input = self.input_tokens_details.unwrap_or_default();
        let output = self.output_tokens_details.unwrap_or_default();
        let lifetimes = input.cache_write_tokens_details.unwrap_or_default();
        // Some hosts show thinking only in the total.
        let all_output =
            self.total_tokens.0.saturating_sub(self.input_tokens.0).max(self.output_tokens.0);
        let mut usage = Usage::new(self.input_tokens.0, all_output);
        usage.split(
            Item::Input,
            Item::CacheRead,
            input.cached_tokens.0.max(input.cache_read_input_tokens.0),
        );
        usage.split(
            Item::Input,
            Item::CacheWrite,
            input.cache_write_tokens.0.max(input.cache_creation_input_tokens.0),
        );
        usage.split(Item::CacheWrite, Item::LongCacheWrite, lifetimes.ttl_12h_tokens.0);
        usage.split(Item::Input, Item::InputAudio, input.audio_tokens.0);
        usage.split(Item::Input, Item::InputImage, input.image_tokens.0);
        usage.split(Item::Output, Item::OutputAudio, output.audio_tokens.0);
        usage.split(Item::Output, Item::OutputImage, output.image_tokens.0);
        usage.split(Item::Output, Item::Reasoning, output.reasoning_tokens.0);
        usage
    }
}

/// The searches that have a fee, in the response being read.
#[derive(Default)]
struct Searches {
    web: u64,
    file: u64,
    /// The provider's own count, which overrides `web`.
    billed_web: Option<u64>,
}

#[derive(Clone, Copy, Default)]
enum DeltaKind {
    #[default]
    Answer,
    Reasoning,
    Audio,
}

#[derive(Default)]
struct Reply {
    report: Report,
    /// The kind of delta in the current event.
    delta_kind: DeltaKind,
    /// The usage in the current document.
    usage: Option<Usage>,
    searches: Searches,
    /// The fee of the output item being read, unless it turns out to be free.
    item_fee: Option<Item>,
    is_item_free: bool,
    images: image_tool::Drawn,
}

impl Reply {
    const RESPONSE: [Field<Self>; 8] = Self::response_fields();

    /// A response is the whole reply, or a field of an event.
    const fn response_fields() -> [Field<Self>; 8] {
        const ITEM: &[Field<Reply>] = &[
            Field::value("type", Reply::read_item_type),
            Field::value("quality", |reply, quality| reply.images.read_quality(quality)),
            Field::value("size", |reply, size| reply.images.read_size(size)),
            Field::value("status", |reply, status| reply.images.read_status(status)),
            // Opening a page, or finding text in one, has no fee.
            Field::object(
                "action",
                &[Field::value("type", |reply, kind| reply.is_item_free = kind.text() != "search")],
            ),
        ];
        const TOOL: &[Field<Reply>] =
            &[Field::value("model", |reply, name| reply.images.read_model(name))];
        [
            Field::value("model", |reply, name| reply.report.read_model(name)),
            Field::value("service_tier", |reply, name| reply.report.read_tier(name)),
            Field::value("error", |reply, error| reply.report.read_error(error)),
            Field::value("status", |reply, status| reply.fail_if(status.text() == "failed")),
            Field::value("usage", |reply, usage| {
                reply.usage = usage.parse::<Counts>().map(|counts| counts.usage());
                reply.report.cost = reported_cost::in_usage(usage);
            }),
            Field::value("tool_usage", |reply, tools| {
                reply.searches.billed_web = tools.get("web_search").get("num_requests").count();
                reply.images.read_usage(tools.get("image_gen"));
            }),
            Field::object("tools", TOOL),
            Field::object_then("output", ITEM, Self::end_item),
        ]
    }

    fn fail_if(&mut self, has_failed: bool) {
        if has_failed {
            self.report.state = ReplyState::Failed;
        }
    }

    fn read_event_type(&mut self, kind: Json<'_>) {
        let kind = kind.text();
        self.delta_kind = match &*kind {
            "response.audio.delta" => DeltaKind::Audio,
            _ if kind.starts_with("response.reasoning") => DeltaKind::Reasoning,
            _ => DeltaKind::Answer,
        };
        match &*kind {
            "error" | "response.failed" | "response.error" => self.fail_if(true),
            "response.web_search_call.completed" => self.report.seen.searches += 1,
            kind if kind.ends_with("_call.completed") => self.report.seen.other_tool_calls += 1,
            "response.image_generation_call.generating" => self.report.seen.images += 1,
            _ => {}
        }
    }

    fn read_delta(&mut self, delta: Json<'_>) {
        match self.delta_kind {
            DeltaKind::Answer => self.report.seen.read(delta),
            DeltaKind::Reasoning => self.report.seen.read_reasoning(delta),
            DeltaKind::Audio => self.report.seen.read_audio(delta),
        }
    }

    fn read_item_type(&mut self, kind: Json<'_>) {
        match &*kind.text() {
            "web_search_call" => self.item_fee = Some(Item::WebSearch),
            "file_search_call" => self.item_fee = Some(Item::FileSearch),
            "image_generation_call" => self.item_fee = Some(Item::GeneratedImage),
            // A container is billed per session, which many responses can share.
            "code_interpreter_call" => {
                self.report.uncounted_fee = Some("a code interpreter's container");
            }
            _ => {}
        }
    }

    fn end_item(&mut self) {
        self.images.end_item(self.item_fee == Some(Item::GeneratedImage));
        match (self.item_fee.take(), std::mem::take(&mut self.is_item_free)) {
            (Some(Item::WebSearch), false) => self.searches.web += 1,
            (Some(Item::FileSearch), _) => self.searches.file += 1,
            _ => {}
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &{
        let [model, tier, error, status, usage, tool_usage, tools, output] =
            Self::response_fields();
        [
            Field::value("type", Self::read_event_type),
            Field::value("delta", Self::read_delta),
            Field::object("response", &Self::RESPONSE),
            model,
            tier,
            error,
            status,
            usage,
            tool_usage,
            tools,
            output,
        ]
    };

    fn end_document(&mut self, _: Framing) {
        let searches = std::mem::take(&mut self.searches);
        let images = std::mem::take(&mut self.images);
        let Some(mut usage) = self.usage.take().filter(|usage| usage.tokens() > 0) else { return };
        usage.add(Item::WebSearch, searches.billed_web.unwrap_or(searches.web));
        usage.add(Item::FileSearch, searches.file);
        self.report.usage = usage;
        self.report.drawn = images.into_report();
        self.report.finish();
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
