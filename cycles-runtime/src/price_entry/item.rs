//! The things that a provider bills for, and the key that gives each one's rate.

/// No token is counted under two of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    Input,
    InputAudio,
    InputImage,
    InputVideo,
    CacheRead,
    CacheReadAudio,
    CacheReadImage,
    CacheReadVideo,
    CacheWrite,
    /// A write to a cache that lasts an hour or more.
    LongCacheWrite,
    Output,
    Reasoning,
    Citation,
    OutputAudio,
    OutputImage,
    OutputVideo,
    Request,
    WebSearch,
    FileSearch,
    /// An image that is sent, where that has a price of its own and takes no tokens.
    SentImage,
    GeneratedImage,
    /// A second of transcribed audio.
    Second,
    /// A character of text that is spoken or embedded.
    Character,
    /// One query of a reranker, with up to 100 documents.
    Query,
}

/// Rates are for this many of an item, so that they are whole numbers of microcents.
pub(crate) const MILLION: u64 = 1_000_000;

impl Item {
    pub(crate) const COUNT: usize = Self::Query as usize + 1;

    /// Each item and its key in a `[[price]]` entry, in the order of their declaration.
    pub(crate) const KEYS: [(Self, &str); Self::COUNT] = [
        (Self::Input, "input_per_million"),
        (Self::InputAudio, "audio_input_per_million"),
        (Self::InputImage, "image_input_per_million"),
        (Self::InputVideo, "video_input_per_million"),
        (Self::CacheRead, "cached_input_per_million"),
        (Self::CacheReadAudio, "cached_audio_input_per_million"),
        (Self::CacheReadImage, "cached_image_input_per_million"),
        (Self::CacheReadVideo, "cached_video_input_per_million"),
        (Self::CacheWrite, "cache_write_per_million"),
        (Self::LongCacheWrite, "long_cache_write_per_million"),
        (Self::Output, "output_per_million"),
        (Self::Reasoning, "reasoning_per_million"),
        (Self::Citation, "citation_per_million"),
        (Self::OutputAudio, "audio_output_per_million"),
        (Self::OutputImage, "image_output_per_million"),
        (Self::OutputVideo, "video_output_per_million"),
        (Self::Request, "per_request"),
        (Self::WebSearch, "per_web_search"),
        (Self::FileSearch, "per_file_search"),
        (Self::SentImage, "per_input_image"),
        (Self::GeneratedImage, "per_image"),
        (Self::Second, "per_second"),
        (Self::Character, "characters_per_million"),
        (Self::Query, "per_query"),
    ];

    /// A model that has a rate for one of these is billed by that unit instead of by tokens.
    pub(crate) const UNITS: [Self; 4] =
        [Self::GeneratedImage, Self::Second, Self::Character, Self::Query];

    pub(crate) fn key(self) -> &'static str {
        Self::KEYS[self as usize].1
    }

    /// The quantity that the price under this item's key is for.
    pub(crate) fn quantity_in_key(self) -> u64 {
        if self.key().ends_with("per_million") { MILLION } else { 1 }
    }

    pub(crate) fn is_token(self) -> bool {
        (self as usize) < Self::Request as usize
    }
}
