//! A request's usage other than its text and a text reply, such as images or seconds of audio.

use super::{Bound, ImageRequest};
use crate::meter::models::Family;
use crate::pricing::{Item, Usage};

/// Some image models write a little text as they draw, which is billed.
const TEXT_TOKENS_PER_IMAGE: u64 = 1_024;

/// Counts both tokens and units, since a model may be billed by either.
#[derive(Clone, Debug, Default)]
pub(in crate::meter) struct Forecast {
    /// Usage that is certain to be billed, and that no reply reports.
    pub(in crate::meter) known: Usage,
    /// An estimate of all the usage, for a complete reply that reports none.
    pub(in crate::meter) likely: Option<Usage>,
    pub(in crate::meter) held: Usage,
    /// What a hard limit holds, if that is more than `held`.
    pub(in crate::meter) worst_case: Option<Usage>,
    /// Why the request's tokens are unbounded, although its units are bounded.
    pub(in crate::meter) unbounded_tokens: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::meter) struct ImagesToDraw {
    pub(in crate::meter) each: ImageRequest,
    pub(in crate::meter) count: u64,
    /// The tokens that each image uses in addition to its own.
    pub(in crate::meter) more_tokens: u64,
}

impl Bound {
    pub(in crate::meter) fn forecast_mut(&mut self) -> &mut Forecast {
        self.forecast.get_or_insert_default()
    }

    /// Fills in the forecast of a request for images, from a model of this `family`.
    pub(in crate::meter) fn forecast_images(&mut self, images: ImagesToDraw, family: &Family) {
        let ImagesToDraw { each: image, count, more_tokens } = images;
        let count = count.max(1);
        let for_all = |image_tokens: u64, text_tokens: u64| {
            Usage::of([
                (Item::GeneratedImage, count),
                (Item::OutputImage, image_tokens.saturating_add(more_tokens).saturating_mul(count)),
                (Item::Output, text_tokens.saturating_mul(count)),
            ])
        };
        let (likely_tokens, max_tokens) = (image.likely_tokens(family), image.max_tokens(family));
        let mut likely = for_all(likely_tokens, 0);
        likely.add(Item::Input, self.likely_input_tokens(family));
        *self.forecast_mut() = Forecast {
            known: Usage::default(),
            likely: Some(likely),
            held: for_all(likely_tokens, 0),
            worst_case: max_tokens.map(|tokens| for_all(tokens, TEXT_TOKENS_PER_IMAGE)),
            unbounded_tokens: max_tokens
                .is_none()
                .then_some("an image whose tokens are not published"),
        };
    }

    /// Holds a per-image fee for the request's input images. Call this after reading the images.
    pub(in crate::meter) fn expect_a_fee_for_each_image(&mut self) {
        let images = self.media.images;
        self.forecast_mut().held.add(Item::SentImage, images);
    }
}
