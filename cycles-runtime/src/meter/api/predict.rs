//! Google's `predict` method, for its text embeddings and its images.

use super::{Certainty, ModelRequest, WireFormat};
use crate::meter::json::{Count, Json};
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, json_reader};
use crate::meter::request::{Bound, ImageRequest, ImagesToDraw, Operation};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};
use crate::wildcard::matches_any;

pub(super) const FORMAT: &dyn WireFormat = &Predict;

/// How many images Imagen generates by default.
const DEFAULT_IMAGES: u64 = 4;

#[derive(Debug)]
struct Predict;

/// Returns `None` for other models on this method: users' own, and those that report no counts.
fn operation_at(path: &str) -> Option<Operation> {
    let (_, model) = path.strip_suffix(":predict")?.rsplit_once("/models/")?;
    if matches_any(&["text-*embedding*", "textembedding*", "gemini-embedding*"], model) {
        return Some(Operation::Embedding);
    }
    model.starts_with("imagen").then_some(Operation::Image)
}

impl WireFormat for Predict {
    fn provider(&self) -> &'static str {
        "gcp.vertex_ai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        operation_at(path).map(|_| Certainty::Certain)
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let operation = operation_at(&request.target.path).unwrap_or(Operation::Embedding);
        let mut bound = Bound::new(operation, request.body_bytes);
        bound.may_pass_uncounted = true;
        bound.model = request.target.model().unwrap_or_default();
        if operation == Operation::Embedding {
            bound.forecast_mut().held.add(Item::Character, request.body_bytes);
            return bound;
        }
        let [count, size] = request.body.get("parameters").pick(["sampleCount", "sampleImageSize"]);
        let mut prompts = 0_u64;
        request.body.get("instances").for_each_item(|_| prompts += 1);
        let images = count.count().unwrap_or(DEFAULT_IMAGES).saturating_mul(prompts);
        let each = ImageRequest::new("", &size.text());
        bound.images = Some(ImagesToDraw { each, count: images, more_tokens: 0 });
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        let draws_images = operation_at(&target.path) == Some(Operation::Image);
        json_reader(Reply { draws_images, ..Reply::default() })
    }
}

#[derive(Default)]
struct Reply {
    report: Report,
    draws_images: bool,
}

impl Reply {
    fn add(&mut self, item: Item, count: Json<'_>) {
        self.report.usage.add(item, Count::from(count).0);
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::object(
            "predictions",
            &[
                Field::object(
                    "embeddings",
                    &[Field::value("statistics", |reply, it| {
                        reply.add(Item::Input, it.get("token_count"));
                    })],
                ),
                // An image that was filtered out has no `mimeType`, and is free.
                Field::value("mimeType", |reply, _| {
                    reply.report.usage.add(Item::GeneratedImage, 1);
                }),
            ],
        ),
        Field::value("metadata", |reply, it| {
            reply.add(Item::Character, it.get("billableCharacterCount"));
        }),
        Field::value("error", |reply, error| reply.report.read_error(error)),
    ];

    fn end_document(&mut self, _: Framing) {
        if self.draws_images && self.report.usage == Usage::default() {
            self.report = Report::failed();
        }
        self.report.finish();
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
