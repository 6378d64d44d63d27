//! Cohere's chat and embeddings, in both versions of its API.

use super::{Certainty, ModelRequest, WireFormat, chat};
use crate::meter::Route;
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::reply::{
    Field, Framing, ReplyParser, ReplyReader, ReplyState, Report, json_reader,
};
use crate::meter::request::{Bound, MediaKind, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Cohere;

impl Route {
    /// Cohere's chat, or its embeddings for a request that has no message.
    pub const COHERE: Self = Self::in_format(FORMAT);
}

const MAX_TOKENS: FieldPath = &["max_tokens"];

/// The chat fields, and then the embedding fields.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "tools", "strict_tools", "tool_choice", "documents", "citation_options", "response_format", "safety_mode",
    "stop_sequences", "temperature", "seed", "frequency_penalty", "presence_penalty", "k", "p", "logprobs", "priority",
    "message", "preamble", "chat_history", "prompt_truncation", "search_queries_only", "citation_quality",
    "max_input_tokens", "raw_prompting", "tool_results", "force_single_step",

    "texts", "input_type", "embedding_types", "output_dimension", "truncate", "max_tokens",
];

#[derive(Debug)]
struct Cohere;

impl WireFormat for Cohere {
    fn provider(&self) -> &'static str {
        "cohere"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        let (before, route) = path.rsplit_once('/')?;
        match (before.rsplit('/').next()?, route) {
            ("v2", "chat" | "embed") | ("v1", "embed") => Some(Certainty::Possible),
            ("v1", "chat") => Some(Certainty::OnlyAtAProvider),
            _ => None,
        }
    }

    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        let content = request.body.pick(["messages", "message", "texts", "images", "inputs"]);
        content.into_iter().any(|field| !field.is_null())
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let is_chat =
            request.body.pick(["messages", "message"]).into_iter().any(|it| !it.is_null());
        let operation = if is_chat { Operation::Completion } else { Operation::Embedding };
        let mut bound = Bound::new(operation, request.body_bytes);
        bound.may_pass_uncounted = true;
        if is_chat {
            bound.output.add_at(MAX_TOKENS);
        }
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            "messages" | "inputs" => bound.read_each(value, chat::read_part),
            "images" => bound
                .read_each(value, |bound, image| bound.read_media(Some(MediaKind::Image), image)),
            "max_tokens" if is_chat => bound.output.read(MAX_TOKENS, value),
            "thinking" => {
                bound
                    .output
                    .read_thinking_budget(&["thinking", "token_budget"], value.get("token_budget"));
            }
            "stream" => bound.is_streamed = value.is_true(),
            "connectors" => bound.mark_if_set(value, Unbounded::ServerTool),
            "conversation_id" => bound.mark_if_set(value, Unbounded::StoredContext),
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        if !is_chat {
            bound.expect_a_fee_for_each_image();
        }
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

/// Reads an object that has `billed_units`. Its other counts include tokens that are free.
pub(super) fn billed_in(counts: Json<'_>) -> Usage {
    let names = ["input_tokens", "output_tokens", "image_tokens", "images", "search_units"];
    let [input, output, image_tokens, images, searches] =
        counts.get("billed_units").pick(names).map(|count| Count::from(count).0);
    Usage::of([
        (Item::Input, input),
        (Item::Output, output),
        (Item::InputImage, image_tokens),
        (Item::SentImage, if image_tokens > 0 { 0 } else { images }),
        (Item::Query, searches),
    ])
}

#[derive(Default)]
struct Reply {
    report: Report,
}

impl Reply {
    /// Only the last event of a stream has counts.
    fn read_counts(&mut self, counts: Json<'_>) {
        if counts.get("billed_units").is_object() {
            self.report.usage = billed_in(counts);
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("usage", Self::read_counts),
        Field::value("meta", Self::read_counts),
        Field::object("response", &[Field::value("meta", Self::read_counts)]),
        Field::value("text", |reply, text| reply.report.seen.read(text)),
        Field::object(
            "delta",
            &[
                Field::value("message", |reply, delta| reply.report.seen.read(delta)),
                Field::value("usage", Self::read_counts),
                Field::value("finish_reason", |reply, reason| {
                    if reason.text() == "ERROR" {
                        reply.report.state = ReplyState::Failed;
                    }
                }),
            ],
        ),
    ];

    fn end_document(&mut self, _: Framing) {
        if self.report.usage != Usage::default() {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
