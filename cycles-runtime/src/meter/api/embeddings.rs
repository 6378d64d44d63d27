//! OpenAI's embeddings, which most hosts copy.

use super::{Certainty, ModelRequest, WireFormat, reported_cost};
use crate::meter::Route;
use crate::meter::json::Json;
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, json_reader};
use crate::meter::request::{Bound, MediaKind, Operation};
use crate::meter::target::Target;
use crate::pricing::Usage;

pub(super) const FORMAT: &dyn WireFormat = &Embeddings;

impl Route {
    /// OpenAI's embeddings.
    pub const OPENAI_EMBEDDINGS: Self = Self::in_format(FORMAT);
}

/// OpenAI's own fields, and then those of other hosts.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "dimensions", "encoding_format", "user",
    "input_type", "metadata", "output_dimension", "output_dtype", "provider", "truncation",
];

#[derive(Debug)]
struct Embeddings;

impl WireFormat for Embeddings {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        path.ends_with("/embeddings").then_some(Certainty::Possible)
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Embedding, request.body_bytes);
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            "input" => bound.read_each(value, read_input),
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        if let Some(deployment) = request.target.model() {
            bound.model = deployment;
        }
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

/// An input is text, except that some routers accept images in the shape of chat content.
fn read_input(bound: &mut Bound, input: Json<'_>) {
    let [content, image] = input.pick(["content", "image_url"]);
    bound.read_each(content, read_input);
    bound.read_media(
        Some(MediaKind::Image),
        if image.is_object() { image.get("url") } else { image },
    );
}

#[derive(Default)]
struct Reply {
    report: Report,
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("model", |reply, name| reply.report.read_model(name)),
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::value("usage", |reply, usage| {
            let counts = usage.pick(["prompt_tokens", "total_tokens"]).map(Json::count);
            reply.report.usage = Usage::new(counts.into_iter().flatten().max().unwrap_or(0), 0);
            reply.report.cost = reported_cost::in_usage(usage);
        }),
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
