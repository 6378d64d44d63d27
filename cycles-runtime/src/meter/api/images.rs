//! OpenAI's image generation and editing, which other hosts copy.

use super::{Certainty, ModelRequest, WireFormat, chat_counts, image_counts, reported_cost};
use crate::meter::Route;
use crate::meter::json::Json;
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, json_reader};
use crate::meter::request::{Bound, ImageRequest, ImagesToDraw, MediaKind, Operation, Unbounded};
use crate::meter::target::Target;
use crate::pricing::Item;

pub(super) const FORMAT: &dyn WireFormat = &Images;

impl Route {
    /// OpenAI's image generation and editing.
    pub const OPENAI_IMAGES: Self = Self::in_format(FORMAT);
}

/// What OpenAI uses for a request that names no model.
const DEFAULT_MODEL: &str = "dall-e-2";
/// For each partial image of a stream, from OpenAI's guide to image generation.
const PARTIAL_IMAGE_TOKENS: u64 = 100;

/// OpenAI's own fields, and then those of other hosts.
#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "prompt", "n", "quality", "size", "partial_images", "background", "input_fidelity", "moderation",
    "output_compression", "output_format", "response_format", "stream", "style", "user",

    "aspect_ratio", "resolution", "width", "height", "negative_prompt", "seed", "provider",
];

#[derive(Debug)]
struct Images;

impl WireFormat for Images {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        match path.rsplit_once("/images")? {
            (_, "/generations" | "/edits" | "/variations") => Some(Certainty::Certain),
            // OpenRouter uses this path.
            (before, "") if before.ends_with("/api/v1") => Some(Certainty::OnlyAtAProvider),
            _ => None,
        }
    }

    fn takes_forms(&self) -> bool {
        true
    }

    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        request.body.get("prompt").is_string()
            || request.body.get("model").is_string()
            || !request.uploads.is_empty()
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Image, request.body_bytes);
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            "images" | "image" | "mask" | "input_references" if !value.is_string() => {
                bound.read_each(value, read_image);
            }
            "image" | "image_url" | "mask" => bound.read_media(Some(MediaKind::Image), value),
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        bound.name_model_if_unnamed(request.target.model().or_else(|| Some(DEFAULT_MODEL.into())));
        for upload in request.uploads {
            bound.media.add_image(upload.bytes);
        }
        let [count, quality, size, resolution, width, height, partial] = request.body.pick([
            "n",
            "quality",
            "size",
            "resolution",
            "width",
            "height",
            "partial_images",
        ]);
        let size = match (width.count(), height.count()) {
            (Some(width), Some(height)) => format!("{width}x{height}").into(),
            _ if size.is_null() => resolution.text(),
            _ => size.text(),
        };
        let partial_tokens = partial.count().unwrap_or(0).saturating_mul(PARTIAL_IMAGE_TOKENS);
        let image = ImageRequest::new(&quality.text(), &size);
        bound.images = Some(ImagesToDraw {
            each: image,
            count: count.count().unwrap_or(1),
            more_tokens: partial_tokens,
        });
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

fn read_image(bound: &mut Bound, image: Json<'_>) {
    let [image_url, url, file_id] = image.pick(["image_url", "url", "file_id"]);
    for source in [image, image_url, image_url.get("url"), url] {
        bound.read_media(Some(MediaKind::Image), source);
    }
    bound.mark_if_set(file_id, Unbounded::MediaByReference);
}

#[derive(Default)]
struct Reply {
    report: Report,
    /// The event being read ends an image.
    ends_an_image: bool,
}

impl Reply {
    /// Each image of a stream has its own usage.
    fn read_usage(&mut self, counts: Json<'_>) {
        let mut usage = image_counts::in_usage(counts);
        if usage.tokens() == 0 {
            usage = chat_counts::in_usage(counts, false);
        }
        self.report.usage.add_all(&usage);
        if let Some(cost) = reported_cost::in_usage(counts) {
            *self.report.cost.get_or_insert_default() += cost;
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::object_then("data", &[], |reply| reply.report.usage.add(Item::GeneratedImage, 1)),
        Field::value("type", |reply, kind| {
            reply.ends_an_image = kind.text().ends_with(".completed");
        }),
        Field::value("usage", Self::read_usage),
        Field::value("error", |reply, error| reply.report.read_error(error)),
    ];

    fn end_document(&mut self, framing: Framing) {
        if std::mem::take(&mut self.ends_an_image) {
            self.report.usage.add(Item::GeneratedImage, 1);
            self.report.finish();
        } else if framing == Framing::Whole {
            self.report.finish();
        }
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
