//! Anthropic's Messages API, at its own host and on other clouds.

use serde::Deserialize;

use super::{Certainty, ModelRequest, WireFormat, reported_cost};
use crate::meter::Route;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::reply::{
    Field, Framing, OtherUsage, ReplyParser, ReplyReader, ReplyState, Report, UsedBy, json_reader,
    name_in,
};
use crate::meter::request::{Bound, MediaKind, Operation, Region, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};
use crate::wildcard::matches_any;

pub(super) const FORMAT: &dyn WireFormat = &Messages;

impl Route {
    /// Anthropic's Messages API.
    pub const ANTHROPIC_MESSAGES: Self = Self::in_format(FORMAT);
}

const MAX_TOKENS: FieldPath = &["max_tokens"];

/// Anthropic's own fields, and then those of other hosts.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "temperature", "top_p", "top_k", "tool_choice", "metadata", "stop_sequences", "billing_policy",
    "diagnostics", "fallback_credit_token", "inference_geo", "output_config", "output_format",
    "server_timeout_minutes", "service_tier",

    "anthropic_version", "anthropic_beta", "provider", "session_id", "trace", "user",
];

/// Anthropic defines these tools, and the caller runs them. Each type ends in a date.
const CLIENT_TOOLS: &[&str] = &["bash_2*", "computer_2*", "memory_2*", "text_editor_2*", "wait_2*"];

/// A refusal that comes before any output is free if it has one of these categories, or none. From
/// Anthropic's page "Refusals and fallback pricing".
const FREE_REFUSALS: [&str; 4] = ["", "cyber", "cryptanalysis", "general_harms"];
const MAX_REFUSALS: usize = 16;
/// What a model writes around a call of a tool, which is billed and which no delta shows.
const TOOL_USE_BYTES: u64 = 100;

#[derive(Debug)]
struct Messages;

impl WireFormat for Messages {
    fn provider(&self) -> &'static str {
        "anthropic"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        if path.ends_with("/v1/messages") {
            return Some(Certainty::Possible);
        }
        let is_on_vertex = (path.ends_with(":rawPredict") || path.ends_with(":streamRawPredict"))
            && path.contains("/publishers/anthropic/")
            && !path.contains("count-tokens");
        is_on_vertex.then_some(Certainty::Certain)
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Completion, request.body_bytes);
        request.body.for_each_field(|name, value| read_field(&mut bound, name, value));
        if let Some(model) = request.target.model() {
            bound.model = model;
        }
        bound.output.add_at(MAX_TOKENS);
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

fn read_field(bound: &mut Bound, name: &str, value: Json<'_>) {
    match name {
        "model" => bound.read_model(value),
        "messages" | "system" => bound.read_each(value, read_block),
        "tools" => bound.read_tools(value, read_tool),
        "stream" => bound.is_streamed = value.is_true(),
        "max_tokens" => bound.output.read(MAX_TOKENS, value),
        "thinking" => read_thinking(bound, value),
        "cache_control" => bound.read_cache_options(value),
        "speed" => bound.read_tier(&value.text()),
        "inference_geo" if is_one_region(value) => bound.region = Region::One,
        "inference_geo" if value.is_set() => bound.region = Region::Any,
        "fallbacks" if value.is_array() => bound.read_each(value, read_fallback),
        "fallbacks" | "models" => bound.mark_if_set(value, Unbounded::ChoiceOfModels),
        "thread" if value.get("type").text() == "create" => {}
        "thread" | "container" => bound.mark_if_set(value, Unbounded::StoredContext),
        "resumption" => bound.mark_if_set(value.get("token"), Unbounded::StoredContext),
        "compaction" => bound.mark_if_set(value, Unbounded::Compaction),
        "context_management" => read_context_management(bound, value),
        "mcp_servers" | "plugins" => bound.mark_if_set(value, Unbounded::ServerTool),
        _ => bound.expect_among(BOUNDED_FIELDS, name),
    }
}

pub(super) fn read_thinking(bound: &mut Bound, thinking: Json<'_>) {
    let [kind, budget] = thinking.pick(["type", "budget_tokens"]);
    if kind.is_string() {
        bound.reasons = Some(kind.text() != "disabled");
    }
    bound.output.read_thinking_budget(&["thinking", "budget_tokens"], budget);
}

fn is_one_region(inference_geo: Json<'_>) -> bool {
    !matches!(&*inference_geo.text(), "" | "global" | "not_available")
}

fn read_fallback(bound: &mut Bound, fallback: Json<'_>) {
    let [model, limit, thinking] = fallback.pick(["model", "max_tokens", "thinking"]);
    bound.add_fallback(model, limit);
    // If the fallback has no limit, its thinking budget must stay under the request's limit.
    if let (true, Some(budget)) = (limit.is_null(), thinking.get("budget_tokens").count()) {
        bound.output.at_least(budget.saturating_add(1));
    }
}

/// Clearing old content only shortens the prompt.
pub(super) fn read_context_management(bound: &mut Bound, options: Json<'_>) {
    options.get("edits").for_each_item(|edit| {
        if !edit.get("type").text().starts_with("clear_") {
            bound.mark(Unbounded::Compaction);
        }
    });
}

/// Reads a message, or one block of its content.
fn read_block(bound: &mut Bound, block: Json<'_>) {
    block.for_each_field(|name, value| match name {
        "content" => bound.read_each(value, read_block),
        "source" => read_source(bound, value),
        "cache_control" => bound.read_cache_options(value),
        "signature" | "data" | "encrypted_content" => bound.text.leave_out(value),
        "file_id" => bound.mark_if_set(value, Unbounded::MediaByReference),
        "tool" if value.get("type").text() == "tool_definition" => {
            bound.read_each(value.get("definition"), read_tool);
        }
        _ => {}
    });
}

/// Reads the source of an image or a document. A search result's source is only a label.
pub(super) fn read_source(bound: &mut Bound, source: Json<'_>) {
    let [kind, media_type, data, content] = source.pick(["type", "media_type", "data", "content"]);
    match &*kind.text() {
        "text" => {}
        "content" => bound.read_each(content, read_block),
        "url" | "file" => bound.mark(Unbounded::MediaByReference),
        _ => bound.read_media(MediaKind::of_media_type(&media_type.text()), data),
    }
}

pub(super) fn read_tool(bound: &mut Bound, tool: Json<'_>) {
    let [kind, cache_control] = tool.pick(["type", "cache_control"]);
    bound.read_cache_options(cache_control);
    match &*kind.text() {
        "" | "custom" | "function" => {}
        kind if matches_any(CLIENT_TOOLS, kind) => bound.add_client_tool(),
        _ => bound.mark(Unbounded::ServerTool),
    }
}

/// The usage of a message, or of one of its iterations.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Option<Count>,
    cache_read_input_tokens: Option<Count>,
    cache_creation_input_tokens: Option<Count>,
    cache_creation: Option<CacheCreation>,
    output_tokens: Option<Count>,
    server_tool_use: Option<ServerToolUse>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Count,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct ServerToolUse {
    web_search_requests: Count,
}

impl Counts {
    /// Replaces the counts that a later event of the stream contains.
    fn update(&mut self, newer: Self) {
        // A gateway may send zeros for the input that it reported at the start.
        if newer.usage().input_tokens() > 0 {
            self.input_tokens = newer.input_tokens.or(self.input_tokens);
            self.cache_read_input_tokens =
                newer.cache_read_input_tokens.or(self.cache_read_input_tokens);
            self.cache_creation_input_tokens =
                newer.cache_creation_input_tokens.or(self.cache_creation_input_tokens);
            self.cache_creation = newer.cache_creation.or(self.cache_creation);
        }
        self.output_tokens = newer.output_tokens.or(self.output_tokens);
        self.server_tool_use = newer.server_tool_use.or(self.server_tool_use);
    }

    fn usage(&self) -> Usage {
        let count = |count: Option<Count>| count.unwrap_or_default().0;
        let mut usage = Usage::new(count(self.input_tokens), count(self.output_tokens));
        usage.add(Item::CacheRead, count(self.cache_read_input_tokens));
        usage.add(Item::CacheWrite, count(self.cache_creation_input_tokens));
        let lifetimes = self.cache_creation.unwrap_or_default();
        usage.split(Item::CacheWrite, Item::LongCacheWrite, lifetimes.ephemeral_1h_input_tokens.0);
        usage.add(Item::WebSearch, self.server_tool_use.unwrap_or_default().web_search_requests.0);
        usage
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IterationKind {
    Message,
    /// The last iteration of a fallback model's attempt.
    FallbackMessage,
    /// Any other iteration, such as compaction or an advisor. No other count includes its tokens.
    Other,
}

struct Iteration {
    kind: IterationKind,
    model: Option<String>,
    usage: Usage,
}

impl Iteration {
    fn read(entry: Json<'_>) -> Self {
        let [kind, model] = entry.pick(["type", "model"]);
        let kind = match &*kind.text() {
            "message" => IterationKind::Message,
            "fallback_message" => IterationKind::FallbackMessage,
            _ => IterationKind::Other,
        };
        Self {
            kind,
            model: name_in(model),
            usage: entry.parse::<Counts>().unwrap_or_default().usage(),
        }
    }

    fn billed_apart(&self) -> OtherUsage {
        let used_by = self.model.clone().map_or(UsedBy::RequestedModel, UsedBy::Model);
        OtherUsage { used_by, usage: self.usage }
    }
}

/// An empty reply can count one token of output.
fn has_output(usage: &Usage) -> bool {
    usage.output_tokens() > 1
}

fn is_free_refusal(details: Json<'_>) -> bool {
    FREE_REFUSALS.contains(&&*details.get("category").text())
}

#[derive(Default)]
struct Reply {
    report: Report,
    counts: Counts,
    iterations: Vec<Iteration>,
    /// The current document contains the message's final counts.
    has_last_counts: bool,
    /// For each model that declined and fell back, whether its refusal is free if it had no output.
    handovers_are_free: Vec<bool>,
    ends_in_free_refusal: bool,
}

impl Reply {
    const BLOCK: &[Field<Self>] = &[
        Field::value("trigger", |reply, trigger| {
            if reply.handovers_are_free.len() < MAX_REFUSALS {
                reply.handovers_are_free.push(is_free_refusal(trigger));
            }
        }),
        Field::value("type", |reply, kind| match &*kind.text() {
            "thinking" | "redacted_thinking" => reply.report.seen.has_reasoning_block = true,
            "tool_use" | "server_tool_use" => reply.report.seen.add_to_answer(TOOL_USE_BYTES),
            "web_search_tool_result" => reply.report.seen.searches += 1,
            kind if kind.ends_with("_tool_result") => reply.report.seen.other_tool_calls += 1,
            _ => {}
        }),
    ];

    fn read_delta(&mut self, delta: Json<'_>) {
        self.report.seen.read(delta);
        let details = delta.get("stop_details");
        if !details.is_null() {
            self.read_stop_details(details);
        }
    }

    fn read_usage(&mut self, usage: Json<'_>) {
        let Some(counts) = usage.parse() else { return };
        self.counts.update(counts);
        self.report.cost = reported_cost::in_usage(usage).or(self.report.cost);
        let [iterations, speed, region] = usage.pick(["iterations", "speed", "inference_geo"]);
        self.report.read_tier(speed);
        self.report.is_regional |= is_one_region(region);
        if iterations.is_set() {
            self.iterations.clear();
            iterations.for_each_item(|entry| self.iterations.push(Iteration::read(entry)));
        }
    }

    fn read_stop_details(&mut self, details: Json<'_>) {
        self.ends_in_free_refusal =
            details.get("type").text() == "refusal" && is_free_refusal(details);
    }

    /// Returns the billed attempts before `last`. The top-level counts cover only `last`.
    fn declined_attempts(&self, last: &Iteration) -> Vec<OtherUsage> {
        // Earlier turns of the last attempt's own tool loop are in the top-level counts.
        let had_one_turn = last.usage.tokens() == self.counts.usage().tokens();
        let was_declined = |iteration: &&Iteration| {
            iteration.kind == IterationKind::Message
                && iteration
                    .model
                    .as_ref()
                    .map_or(had_one_turn, |model| Some(model) != last.model.as_ref())
        };
        let declined: Vec<&Iteration> = self.iterations.iter().filter(was_declined).collect();
        let mut billed = Vec::new();
        for (number, turns) in declined.chunk_by(|a, b| a.model == b.model).enumerate() {
            let is_free = self.handovers_are_free.get(number).copied().unwrap_or(true);
            if !is_free || turns.iter().any(|turn| has_output(&turn.usage)) {
                billed.extend(turns.iter().map(|turn| turn.billed_apart()));
            }
        }
        billed
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("delta", Self::read_delta),
        Field::value("usage", |reply, usage| {
            reply.read_usage(usage);
            reply.has_last_counts = usage.get("output_tokens").is_set();
        }),
        Field::value("model", |reply, name| reply.report.read_model(name)),
        Field::value("stop_details", Self::read_stop_details),
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::object("content", Self::BLOCK),
        Field::object("content_block", Self::BLOCK),
        Field::object(
            "message",
            &[
                Field::value("model", |reply, name| reply.report.read_model(name)),
                Field::value("usage", Self::read_usage),
            ],
        ),
    ];

    fn end_document(&mut self, _: Framing) {
        if std::mem::take(&mut self.has_last_counts) && self.counts.usage().tokens() > 0 {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }

    fn take_report(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        report.usage = self.counts.usage();
        if let Some(last) =
            self.iterations.iter().rfind(|it| it.kind == IterationKind::FallbackMessage)
        {
            report.other_usage = self.declined_attempts(last);
            // A stream began with the name of the first model.
            report.model = last.model.clone().or(report.model);
        }
        let others = self.iterations.iter().filter(|it| it.kind == IterationKind::Other);
        report.other_usage.extend(others.map(Iteration::billed_apart));
        if self.ends_in_free_refusal && !has_output(&report.usage) {
            report.usage = Usage::default();
            report.state = ReplyState::Failed;
        }
        report
    }
}
