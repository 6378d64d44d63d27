//! The quality and size of an image that is asked for, and the tokens that it takes.

use crate::meter::models::Family;
use crate::pricing::ImageOptions;

const QUALITIES: [&str; 5] = ["low", "medium", "high", "standard", "hd"];
const USUAL_SIZE: (u32, u32) = (1_024, 1_024);
/// The square with the most pixels that GPT Image 2 draws.
const MAX_SIZE: (u32, u32) = (2_880, 2_880);

/// An option is `None` if it is left to the model.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::meter) struct ImageRequest {
    quality: Option<&'static str>,
    size: Option<(u32, u32)>,
    /// The request names a quality whose token count is unknown.
    has_new_quality: bool,
}

/// Parses a size such as `1024x1536`, or a resolution such as `2K`.
fn size_in(text: &str) -> Option<(u32, u32)> {
    let text = text.to_ascii_lowercase();
    if let Some(thousands) = text.strip_suffix('k') {
        let side = thousands.parse::<u32>().ok()?.checked_mul(1_024)?;
        return Some((side, side));
    }
    let (width, height) = text.split_once('x')?;
    Some((width.parse().ok()?, height.parse().ok()?))
}

impl ImageRequest {
    pub(in crate::meter) fn new(written_quality: &str, size: &str) -> Self {
        let quality = QUALITIES.into_iter().find(|&known| known == written_quality);
        Self {
            quality,
            size: size_in(size).filter(|&(width, height)| width > 0 && height > 0),
            has_new_quality: quality.is_none() && !matches!(written_quality, "" | "auto"),
        }
    }

    pub(in crate::meter) fn options(self) -> ImageOptions {
        let (width, height) = self.size.unwrap_or(USUAL_SIZE);
        ImageOptions { quality: self.quality.unwrap_or("standard"), width, height }
    }

    /// Estimates the tokens of one image. If the model chooses the quality, the best is assumed.
    pub(in crate::meter) fn likely_tokens(self, family: &Family) -> u64 {
        self.tokens(family, USUAL_SIZE)
    }

    /// `None` if the tokens of this model's images are not known.
    pub(in crate::meter) fn max_tokens(self, family: &Family) -> Option<u64> {
        let largest = if family.draws_any_size() { MAX_SIZE } else { (1_024, 1_536) };
        (family.is_gpt_image() && !self.has_new_quality).then(|| self.tokens(family, largest))
    }

    /// From OpenAI's guide to image generation: its table for GPT Image 1, and its calculator for 2.
    fn tokens(self, family: &Family, unless_given: (u32, u32)) -> u64 {
        let (width, height) = self.size.unwrap_or(unless_given);
        let (grid, [square, portrait, landscape]) = match self.quality {
            Some("low") => (16_u64, [272, 408, 400]),
            Some("medium") => (48, [1_056, 1_584, 1_568]),
            _ => (96, [4_160, 6_240, 6_208]),
        };
        if family.draws_any_size() {
            let (long, short) = (u64::from(width.max(height)), u64::from(width.min(height)));
            let cells = grid * (grid * short).div_ceil(long);
            return cells
                .saturating_mul((long * short).saturating_add(2_000_000))
                .div_ceil(4_000_000);
        }
        match width.cmp(&height) {
            std::cmp::Ordering::Equal => square,
            std::cmp::Ordering::Less => portrait,
            std::cmp::Ordering::Greater => landscape,
        }
    }
}

/// A tool that generates images with a second model, which is billed separately.
#[derive(Clone, Debug)]
pub(in crate::meter) struct ImageTool {
    pub(in crate::meter) model: String,
    pub(in crate::meter) image: ImageRequest,
}

impl ImageTool {
    /// The default in OpenAI's API reference.
    pub(in crate::meter) const DEFAULT_MODEL: &str = "gpt-image-1";
}
