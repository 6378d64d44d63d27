//! The `image_generation` tool of the Responses API.

use super::image_counts;
use crate::meter::json::Json;
use crate::meter::reply::{DrawnImages, name_in};
use crate::meter::request::{ImageRequest, ImageTool};
use crate::pricing::Usage;

/// Bounds memory use. No real response has nearly this many images.
const MAX_IMAGES: usize = 1_000;

pub(super) fn in_request(tool: Json<'_>) -> ImageTool {
    let [model, quality, size] = tool.pick(["model", "quality", "size"]);
    ImageTool {
        model: name_in(model).unwrap_or_else(|| ImageTool::DEFAULT_MODEL.to_owned()),
        image: ImageRequest::new(&quality.text(), &size.text()),
    }
}

/// The fields of the current output item, which may not be an image.
#[derive(Default)]
struct OutputItem {
    quality: String,
    size: String,
    has_failed: bool,
}

/// What one response reports about the tool.
#[derive(Default)]
pub(super) struct Drawn {
    model: Option<String>,
    usage: Option<Usage>,
    images: Vec<ImageRequest>,
    item: OutputItem,
}

impl Drawn {
    pub(super) fn read_model(&mut self, name: Json<'_>) {
        self.model = name_in(name);
    }

    pub(super) fn read_usage(&mut self, counts: Json<'_>) {
        self.usage = Some(image_counts::in_usage(counts)).filter(|usage| usage.tokens() > 0);
    }

    pub(super) fn read_quality(&mut self, quality: Json<'_>) {
        self.item.quality = quality.text().into_owned();
    }

    pub(super) fn read_size(&mut self, size: Json<'_>) {
        self.item.size = size.text().into_owned();
    }

    pub(super) fn read_status(&mut self, status: Json<'_>) {
        self.item.has_failed = status.text() == "failed";
    }

    pub(super) fn end_item(&mut self, is_image: bool) {
        let item = std::mem::take(&mut self.item);
        if is_image && !item.has_failed && self.images.len() < MAX_IMAGES {
            self.images.push(ImageRequest::new(&item.quality, &item.size));
        }
    }

    /// `None` if the tool drew nothing.
    pub(super) fn into_report(self) -> Option<DrawnImages> {
        let Self { model, usage, images, .. } = self;
        (usage.is_some() || !images.is_empty()).then_some(DrawnImages { model, images, usage })
    }
}
