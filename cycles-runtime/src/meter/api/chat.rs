//! OpenAI's chat completions and its older text completions, which most hosts copy and add to.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{
    Certainty, ModelRequest, WireFormat, anthropic, chat_counts, gemini, reported_cost, responses,
};
use crate::meter::Route;
use crate::meter::hosts::{Quirk, upstream_continues};
use crate::meter::json::{FieldPath, Json};
use crate::meter::models::Family;
use crate::meter::reply::{
    Field, Framing, ReplyParser, ReplyReader, ReplyState, Report, json_reader,
};
use crate::meter::request::{Bound, MediaKind, Operation, Tier, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, ServiceTier, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Chat;

impl Route {
    /// OpenAI's chat completions.
    pub const OPENAI_CHAT: Self = Self::in_format(FORMAT);
}

const MAX_TOKENS: FieldPath = &["max_tokens"];
const MAX_COMPLETION_TOKENS: FieldPath = &["max_completion_tokens"];
/// The default output limit of OpenAI's text completions.
const DEFAULT_TEXT_COMPLETION_TOKENS: u64 = 16;
/// The maximum number of choices that OpenAI allows in one request.
const MAX_CHOICES: usize = 128;

/// OpenAI's own fields, and then those of other hosts.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "temperature", "top_p", "tool_choice", "response_format", "user", "stop", "seed", "echo",
    "frequency_penalty", "presence_penalty", "function_call", "functions", "logit_bias", "logprobs", "metadata",
    "moderation", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention", "safety_identifier",
    "store", "suffix", "top_logprobs", "verbosity", "audio",

    "cache_prompt", "chat_template_kwargs", "citation_options", "clear_thinking", "compliance",
    "context_length_exceeded_behavior", "debug", "disable_reasoning", "disable_tool_validation", "documents",
    "enable_thinking", "exclude_domains", "guardrails", "image_config", "include_domains", "include_reasoning",
    "min_p", "prompt_mode", "provider", "random_seed", "reasoning_format", "repeat_penalty", "repetition_penalty",
    "safe_prompt", "search_context_size", "session_id", "top_a", "top_k", "trace", "transforms", "usage",
];

#[derive(Debug)]
struct Chat;

impl WireFormat for Chat {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        let before = path.strip_suffix("/completions")?;
        Some(if before.ends_with("/chat") { Certainty::Certain } else { Certainty::Possible })
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Completion, request.body_bytes);
        bound.output_media = vec![Item::OutputImage];
        if request.target.host.has(Quirk::MayDefaultToPriority) {
            bound.tier = Tier::Possibly(ServiceTier::Priority);
        }
        let mut related = RelatedFields::default();
        request
            .body
            .for_each_field(|name, value| read_field(&mut bound, &mut related, name, value));
        bound.name_model_if_unnamed(request.target.model());
        bound.replies = bound.replies.saturating_mul(count_prompts(related.prompt));
        let family = Family::of(&bound.model);
        read_limit(&mut bound, &related, request.target, &family);
        bound.is_streamed = related.stream.is_true();
        if bound.is_streamed && can_ask_for_usage(&related, request.target, &family) {
            bound.usage_option = Some(&["stream_options", "include_usage"]);
        }
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        let counts_reasoning_apart = target.host.has(Quirk::CountsReasoningApart);
        json_reader(Reply { counts_reasoning_apart, ..Reply::default() })
    }
}

/// The fields whose meaning depends on others, or on the host.
#[derive(Default)]
struct RelatedFields<'a> {
    max_tokens: Json<'a>,
    max_completion_tokens: Json<'a>,
    stream: Json<'a>,
    stream_options: Json<'a>,
    data_sources: Json<'a>,
    prediction: Json<'a>,
    prompt: Json<'a>,
}

fn read_field<'a>(bound: &mut Bound, related: &mut RelatedFields<'a>, name: &str, value: Json<'a>) {
    match name {
        "model" => bound.read_model(value),
        "messages" => bound.read_each(value, read_part),
        "tools" => bound.read_tools(value, read_tool),
        "max_tokens" => related.max_tokens = value,
        "max_completion_tokens" => related.max_completion_tokens = value,
        "min_tokens" | "min_completion_tokens" => bound.output.at_least(value.count().unwrap_or(0)),
        "stream" => related.stream = value,
        "stream_options" => related.stream_options = value,
        "prediction" => related.prediction = value,
        "prompt" => related.prompt = value,
        "n" | "best_of" => bound.read_replies(value),
        "service_tier" => bound.read_tier(&value.text()),
        "modalities" => bound.read_output_modalities(value),
        "cache_control" | "prompt_cache_options" => bound.read_cache_options(value),
        "thinking" => anthropic::read_thinking(bound, value),
        "reasoning_effort" => bound.read_reasoning_effort(value),
        "reasoning" => responses::read_reasoning(bound, value),
        "data_sources" => {
            related.data_sources = value;
            bound.mark_if_set(value, Unbounded::ServerTool);
        }
        "web_search_options" | "search_settings" | "search_parameters" | "enable_search"
        | "compound_custom" | "mcp_servers" | "plugins" => {
            bound.mark_if_set(value, Unbounded::ServerTool);
        }
        "models" | "fallbacks" => bound.mark_if_set(value, Unbounded::ChoiceOfModels),
        // Gateways pass on the fields of other formats.
        "input" => bound.read_each(value, responses::read_item),
        "previous_response_id"
        | "conversation"
        | "cached_content"
        | "cachedContent"
        | "container"
        | "agent_id"
        | "preset" => bound.mark_if_set(value, Unbounded::StoredContext),
        "context_management" => bound.mark_if_set(value, Unbounded::Compaction),
        "source" => anthropic::read_source(bound, value),
        _ => bound.expect_among(BOUNDED_FIELDS, name),
    }
}

/// Reads a message, or one part of its content.
pub(super) fn read_part(bound: &mut Bound, part: Json<'_>) {
    part.for_each_field(|name, value| {
        let url = || if value.is_object() { value.get("url") } else { value };
        match name {
            "content" | "images" | "file" => bound.read_each(value, read_part),
            "image_url" => bound.read_media(Some(MediaKind::Image), url()),
            "audio_url" => bound.read_media(Some(MediaKind::Audio), url()),
            "video_url" | "document_url" => {
                bound.read_media(Some(MediaKind::DocumentOrVideo), url());
            }
            "input_audio" => {
                let data = if value.is_object() { value.get("data") } else { value };
                bound.read_media(Some(MediaKind::Audio), data);
            }
            "file_data" => bound.read_media(Some(MediaKind::DocumentOrVideo), value),
            "file_id" | "file_url" => bound.mark_if_set(value, Unbounded::MediaByReference),
            // This refers to an earlier audio reply, which is billed again as input.
            "audio" => bound.mark_if_set(value.get("id"), Unbounded::StoredContext),
            "source" => anthropic::read_source(bound, value),
            "reasoning_details" => bound.text.leave_out(value),
            "cache_control" | "prompt_cache_breakpoint" => bound.read_cache_options(value),
            _ => {}
        }
    });
}

fn read_tool(bound: &mut Bound, tool: Json<'_>) {
    let [kind, name, function, cache_control] =
        tool.pick(["type", "name", "function", "cache_control"]);
    bound.read_cache_options(cache_control);
    match &*kind.text() {
        "function" | "custom" => {}
        "" if name.is_set() || function.is_set() => {}
        "" => gemini::read_tool(bound, tool),
        _ => anthropic::read_tool(bound, tool),
    }
}

/// Each prompt of a list gets its own replies, but a list of token ids is one prompt.
fn count_prompts(prompt: Json<'_>) -> u64 {
    let mut prompts = 0;
    prompt.for_each_item(|item| prompts += u64::from(item.is_string() || item.is_array()));
    prompts.max(1)
}

fn read_limit(
    bound: &mut Bound,
    related: &RelatedFields<'_>,
    target: &Target<'_>,
    family: &Family,
) {
    let is_openai = target.host.has(Quirk::OpenAiParameters);
    let is_text_completion = !related.prompt.is_null() || target.path.ends_with("/v1/completions");
    let ignores_newer_field = target.host.has(Quirk::IgnoresMaxCompletionTokens)
        || (target.host.may_pass_requests_on() && family.ignores_max_completion_tokens());

    bound.output.read(MAX_TOKENS, related.max_tokens);
    if is_text_completion && is_openai {
        bound.output.set_unenforced(Some(DEFAULT_TEXT_COMPLETION_TOKENS));
    }
    if is_text_completion || ignores_newer_field {
        bound.output.set_unenforced(related.max_completion_tokens.count());
    } else {
        bound.output.read(MAX_COMPLETION_TOKENS, related.max_completion_tokens);
    }
    if !is_openai && bound.output.enforced() == Some(0) {
        bound.mark(Unbounded::Output("a limit of 0, which some hosts take for none"));
    }

    if is_openai && related.prediction.is_set() {
        bound.mark(Unbounded::Output("a predicted output, which takes no limit"));
    } else if is_text_completion || ignores_newer_field || !takes_newer_field(target, family) {
        bound.output.add_at(MAX_TOKENS);
    } else {
        bound.output.add_at(MAX_COMPLETION_TOKENS);
    }
}

/// Whether to use `max_completion_tokens`. Few hosts other than OpenAI support it, and OpenAI's
/// reasoning models require it.
fn takes_newer_field(target: &Target<'_>, family: &Family) -> bool {
    if family.needs_max_completion_tokens() {
        return true;
    }
    let is_from_another_vendor =
        || target.host.has(Quirk::VendorParameters) && family.needs_max_tokens();
    // Azure's versions are dates, or words that sort after dates.
    let is_old_version = || {
        target.url.query_pairs().any(|(key, version)| key == "api-version" && &*version < "2024-09")
    };
    target.host.has(Quirk::OpenAiParameters) && !is_from_another_vendor() && !is_old_version()
}

fn can_ask_for_usage(related: &RelatedFields<'_>, target: &Target<'_>, family: &Family) -> bool {
    let is_asked = related.stream_options.get("include_usage").is_true();
    let is_rejected = target.host.has(Quirk::RejectsStreamOptions)
        || (target.host.has(Quirk::VendorParameters) && family.rejects_unknown_fields())
        // Azure rejects the option together with `data_sources`.
        || related.data_sources.is_set();
    !is_asked && !is_rejected
}

#[derive(Default)]
struct Reply {
    report: Report,
    counts_reasoning_apart: bool,
    has_own_usage: bool,
    /// The document being read has usage.
    has_new_usage: bool,
    /// The index and the usage of the choice being read.
    choice: (u64, Option<Usage>),
    usage_by_choice: BTreeMap<u64, Usage>,
}

impl Reply {
    fn parse_usage(&self, value: Json<'_>) -> Option<Usage> {
        let usage = chat_counts::in_usage(value, self.counts_reasoning_apart);
        // Groq's other `usage` object contains only hardware statistics.
        (usage.tokens() > 0).then_some(usage)
    }

    fn read_usage(&mut self, value: Json<'_>) {
        if let Some(usage) = self.parse_usage(value) {
            self.report.usage = usage;
            self.report.cost = reported_cost::in_usage(value);
            self.has_own_usage = true;
            self.has_new_usage = true;
        }
    }

    /// Each choice counts the prompt, which is billed once, and its own output.
    fn end_choice(&mut self) {
        let (index, Some(mut usage)) = std::mem::take(&mut self.choice) else { return };
        if self.has_own_usage || self.usage_by_choice.len() > MAX_CHOICES {
            return;
        }
        self.usage_by_choice.insert(index, usage);
        for (_, other) in self.usage_by_choice.iter().filter(|(other, _)| **other != index) {
            usage.add(Item::Output, other.output_tokens());
        }
        self.report.usage = usage;
        self.has_new_usage = true;
    }

    fn read_finish_reason(&mut self, reason: Json<'_>) {
        self.report.has_finish_reason |= !reason.text().is_empty();
        if reason.text() == "error" {
            self.report.state = ReplyState::Failed;
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("model", |reply, name| reply.report.read_model(name)),
        Field::value("service_tier", |reply, name| reply.report.read_tier(name)),
        Field::value("provider", |reply, name| {
            reply.report.upstream_continues = upstream_continues(&name.text());
        }),
        Field::value("usage", Self::read_usage),
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::object_then(
            "choices",
            &[
                Field::value("delta", |reply, delta| reply.report.seen.read(delta)),
                Field::value("text", |reply, text| reply.report.seen.read(text)),
                Field::value("finish_reason", Self::read_finish_reason),
                Field::value("index", |reply, index| reply.choice.0 = index.count().unwrap_or(0)),
                Field::value("usage", |reply, usage| reply.choice.1 = reply.parse_usage(usage)),
                Field::value("error", |reply, error| reply.report.read_error(error)),
            ],
            Self::end_choice,
        ),
        Field::object(
            "x_groq",
            &[
                Field::value("usage", Self::read_usage),
                Field::value("error", |reply, error| reply.report.read_error(error)),
            ],
        ),
        // MiniMax reports failures in this field.
        Field::value("base_resp", |reply, status| {
            if status.get("status_code").count().is_some_and(|code| code != 0) {
                reply.report.state = ReplyState::Failed;
            }
        }),
    ];

    fn skip_output(&mut self, event: &[u8]) -> bool {
        static DELTA: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"delta\":"));
        static NON_OUTPUT_KEYS: LazyLock<[Finder<'_>; 4]> = LazyLock::new(|| {
            ["\"usage\"", "\"finish_reason\"", "\"error\"", "\"base_resp\""].map(Finder::new)
        });
        let has_value = |key: &Finder<'_>| {
            let mut rest = event;
            while let Some(at) = key.find(rest) {
                rest = &rest[at + key.needle().len()..];
                if !rest.starts_with(b":null") {
                    return true;
                }
            }
            false
        };
        if self.report.model.is_none() || NON_OUTPUT_KEYS.iter().any(has_value) {
            return false;
        }
        let mut has_delta = false;
        for at in DELTA.find_iter(event) {
            self.report.seen.read(Json::unchecked(&event[at + DELTA.needle().len()..]).first());
            has_delta = true;
        }
        has_delta
    }

    fn end_document(&mut self, framing: Framing) {
        // Some hosts give a running total in every chunk.
        let is_last = self.report.has_finish_reason || framing == Framing::Whole;
        if std::mem::take(&mut self.has_new_usage) && is_last {
            self.report.finish();
        }
    }

    fn end_stream(&mut self) {
        if self.report.usage.tokens() > 0 {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
