//! How many tokens the media inside a request can take.

use crate::meter::models::Family;
use crate::wildcard::matches_any;

const ASSUMED_IMAGE_TOKENS: u64 = 3_000;
/// Bytes of base64, for documents, audio and video. Images use far fewer tokens than this implies.
const ASSUMED_BYTES_PER_TOKEN: u64 = 24;
const LIKELY_IMAGE_TOKENS: u64 = 1_000;
/// Bytes of base64, for audio at 128 kbit/s and 32 tokens a second.
const LIKELY_AUDIO_BYTES_PER_TOKEN: u64 = 650;
const LIKELY_DOCUMENT_BYTES_PER_TOKEN: u64 = 100;
/// A shorter value of no known kind is counted as text.
const MIN_MEDIA_BYTES: u64 = 512;
/// For a model whose own limit is not known. A blank image of a few kilobytes can be 30,000 patches
/// of 1.2 tokens each.
const MAX_SMALL_IMAGE_TOKENS: u64 = 36_000;
/// For a model whose context window is not known.
const MAX_CONTEXT_WINDOW: u64 = 1 << 21;
/// The subtypes of `application/` that are plain text.
#[rustfmt::skip]
const TEXT_SUBTYPES: &[&str] = &[
    "json", "*+json", "x-ndjson", "xml", "*+xml", "yaml", "x-yaml", "toml", "sql", "x-sh",
    "javascript", "x-javascript", "typescript", "x-typescript", "x-python-code",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::meter) enum MediaKind {
    Text,
    Image,
    Audio,
    /// Its pages or frames are billed, and a few bytes can hold many of them.
    DocumentOrVideo,
}

impl MediaKind {
    pub(in crate::meter) fn of_media_type(media_type: &str) -> Option<Self> {
        let (kind, subtype) = media_type.split([';', ',']).next()?.split_once('/')?;
        match kind {
            "text" => Some(Self::Text),
            "application" if matches_any(TEXT_SUBTYPES, subtype) => Some(Self::Text),
            "image" => Some(Self::Image),
            "audio" => Some(Self::Audio),
            _ => Some(Self::DocumentOrVideo),
        }
    }

    /// Detects the kind from the start of a data URL or of base64 data.
    fn of_data(start: &str) -> Option<Self> {
        const PNG_JPEG_AND_GIF: [&str; 3] = ["iVBOR", "/9j/", "R0lGOD"];
        match start.strip_prefix("data:") {
            Some(media_type) => Self::of_media_type(media_type),
            None => PNG_JPEG_AND_GIF.iter().any(|it| start.starts_with(it)).then_some(Self::Image),
        }
    }
}

#[derive(Debug, Default)]
pub(in crate::meter) struct InlineMedia {
    pub(super) bytes: u64,
    /// What is held, unless the limit is hard or soft.
    pub(in crate::meter) assumed_tokens: u64,
    pub(super) likely_tokens: u64,
    pub(super) images: u64,
    /// The maximum tokens for the images, in a model whose limit is not known.
    max_image_tokens: u64,
    max_audio_tokens: u64,
    /// The request contains a document or a video.
    pub(in crate::meter) may_fill_context: bool,
}

impl InlineMedia {
    pub(super) fn add(&mut self, declared: Option<MediaKind>, start: &str, bytes: u64) {
        let kind = match MediaKind::of_data(start).or(declared) {
            Some(MediaKind::Text) => return,
            None if bytes < MIN_MEDIA_BYTES => return,
            kind => kind.unwrap_or(MediaKind::DocumentOrVideo),
        };
        self.bytes += bytes;
        if kind == MediaKind::Image {
            return self.add_image(bytes);
        }
        self.assumed_tokens += ASSUMED_IMAGE_TOKENS.max(bytes / ASSUMED_BYTES_PER_TOKEN);
        if kind == MediaKind::Audio {
            self.max_audio_tokens += bytes.max(ASSUMED_IMAGE_TOKENS);
            self.likely_tokens += bytes / LIKELY_AUDIO_BYTES_PER_TOKEN;
        } else {
            self.likely_tokens += LIKELY_IMAGE_TOKENS.max(bytes / LIKELY_DOCUMENT_BYTES_PER_TOKEN);
            self.may_fill_context = true;
        }
    }

    /// Counts an image's tokens. An upload's bytes are not part of the request's text.
    pub(in crate::meter) fn add_image(&mut self, bytes: u64) {
        self.images += 1;
        self.assumed_tokens += ASSUMED_IMAGE_TOKENS;
        self.likely_tokens += LIKELY_IMAGE_TOKENS;
        self.max_image_tokens += bytes.max(MAX_SMALL_IMAGE_TOKENS);
    }

    /// Records that `bytes` of the body are not text, and are counted in another way.
    pub(in crate::meter) fn leave_out(&mut self, bytes: u64) {
        self.bytes += bytes;
    }

    pub(in crate::meter) fn max_tokens(&self, model: &str, context_window: Option<u64>) -> u64 {
        if self.may_fill_context {
            return context_window
                .or_else(|| Family::of(model).context_window())
                .unwrap_or(MAX_CONTEXT_WINDOW);
        }
        if self.images == 0 {
            return self.max_audio_tokens;
        }
        let for_each = Family::of(model).max_image_tokens();
        for_each.map_or(self.max_image_tokens, |tokens| tokens * self.images)
            + self.max_audio_tokens
    }
}
