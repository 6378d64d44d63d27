//! The maximum usage of a model request, as its wire format reads it from the body.

mod audio;
mod forecast;
mod image;
mod limit;
mod media;
mod operation;
mod prompt;

use std::fmt;

pub(super) use audio::AudioLength;
pub(super) use forecast::{Forecast, ImagesToDraw};
pub(super) use image::{ImageRequest, ImageTool};
pub(super) use limit::OutputLimit;
pub(super) use media::{InlineMedia, MediaKind};
pub(super) use operation::Operation;

use self::prompt::PromptText;
use super::hosts::Host;
use super::json::{FieldPath, Json};
use super::models::Family;
use crate::pricing::{Item, ServiceTier};
use crate::text::excerpt;

/// What a provider adds to a prompt, for its format and for tools.
const OVERHEAD_TOKENS: u64 = 1_024;
/// What a provider adds to describe a provider-defined tool that the caller runs.
const CLIENT_TOOL_TOKENS: u64 = 2_048;
/// No API nests content deeper, and each level is another pass over its bytes.
const MAX_DEPTH: u8 = 8;
const MAX_NEW_FIELDS: usize = 16;
const MAX_FALLBACKS: usize = 8;

/// A feature of a request whose cost is not bounded by the request's size or limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unbounded {
    NotJson,
    NestedTooDeeply,
    StoredContext,
    Compaction,
    ServerTool,
    MediaByReference,
    ChoiceOfModels,
    ProMode,
    /// A feature of the output, with its description for messages.
    Output(&'static str),
}

impl Unbounded {
    pub(super) fn adds_external_input(self) -> bool {
        !matches!(self, Self::Output(_))
    }
}

impl fmt::Display for Unbounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotJson => "a body that is not JSON",
            Self::NestedTooDeeply => "content that is nested too deeply",
            Self::StoredContext => "stored context",
            Self::Compaction => "compaction",
            Self::ServerTool => "a server-side tool",
            Self::MediaByReference => "media by reference",
            Self::ChoiceOfModels => "a choice of models",
            Self::ProMode => "pro mode",
            Self::Output(cause) => cause,
        })
    }
}

/// Another model that is tried, and billed, if the one before it declines.
#[derive(Debug)]
pub(super) struct Fallback {
    pub(super) model: String,
    /// Overrides the request's output limit.
    pub(super) output_limit: Option<u64>,
}

/// The tier that a request is served at, where that costs more than the standard one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Tier {
    /// Also used for a cheaper tier, which may not be granted. The reply reports the actual tier.
    #[default]
    Standard,
    Asked(ServiceTier),
    /// The request names no tier, and the account's default may be this one.
    Possibly(ServiceTier),
}

/// Where a request's body asks to be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Region {
    Unspecified,
    Any,
    One,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(super) struct Bound {
    pub(super) operation: Operation,
    pub(super) model: String,
    pub(super) fallbacks: Vec<Fallback>,
    pub(super) tier: Tier,
    pub(super) region: Region,
    pub(super) images: Option<ImagesToDraw>,
    pub(super) image_tool: Option<ImageTool>,
    pub(super) forecast: Option<Box<Forecast>>,
    body_bytes: u64,
    pub(super) text: PromptText,
    /// What the provider adds to the body's own text.
    added_tokens: u64,
    pub(super) media: InlineMedia,
    /// The most expensive kind of cache write that can apply to the input.
    pub(super) cache_write: Item,
    pub(super) output: OutputLimit,
    /// The kinds of non-text output that the request allows, if the model supports them.
    pub(super) output_media: Vec<Item>,
    /// Whether the request turns reasoning on or off, if it specifies either.
    pub(super) reasons: Option<bool>,
    pub(super) is_streamed: bool,
    has_tools: bool,
    /// How many replies it asks for.
    pub(super) replies: u64,
    pub(super) unbounded: Option<Unbounded>,
    /// Its body has a signature, and so cannot be changed.
    pub(super) is_signed: bool,
    /// Even without a price or a bound, the request is sent if it is inside a function that has an
    /// `estimate`, or if it may be going to the user's own service.
    pub(super) may_pass_uncounted: bool,
    has_choice_of_models: bool,
    has_server_tool: bool,
    /// A field to set to `true`, without which the reply has no usage.
    pub(super) usage_option: Option<FieldPath>,
    /// Top-level fields that its format does not know.
    pub(super) new_fields: Vec<String>,
    depth: u8,
}

impl Bound {
    pub(super) fn new(operation: Operation, body_bytes: u64) -> Self {
        let (added_tokens, output) = match operation {
            Operation::Completion => (OVERHEAD_TOKENS, OutputLimit::default()),
            _ => (0, OutputLimit::of_no_output()),
        };
        Self {
            operation,
            model: String::new(),
            fallbacks: Vec::new(),
            tier: Tier::Standard,
            region: Region::Unspecified,
            images: None,
            image_tool: None,
            forecast: None,
            body_bytes,
            text: PromptText::default(),
            added_tokens,
            media: InlineMedia::default(),
            cache_write: Item::CacheWrite,
            output,
            output_media: Vec::new(),
            reasons: None,
            is_streamed: false,
            has_tools: false,
            replies: 1,
            unbounded: None,
            is_signed: false,
            may_pass_uncounted: !matches!(operation, Operation::Completion | Operation::Embedding),
            has_choice_of_models: false,
            has_server_tool: false,
            usage_option: None,
            new_fields: Vec::new(),
            depth: 0,
        }
    }

    fn text_bytes(&self) -> u64 {
        self.body_bytes.saturating_sub(self.media.bytes)
    }

    /// A token is at least a byte.
    pub(super) fn max_text_tokens(&self) -> u64 {
        self.text_bytes() + self.added_tokens
    }

    /// Whether the request uses input that is not in its body.
    pub(super) fn adds_external_input(&self) -> bool {
        self.unbounded.is_some_and(Unbounded::adds_external_input)
    }

    /// Whether the request may cost something even if its model is free. The user's own server has
    /// no fee for the tools that it runs.
    pub(super) fn has_other_fees(&self, host: &Host) -> bool {
        self.has_choice_of_models || (self.has_server_tool && host.is_listed())
    }

    /// Whether no other model may answer it.
    pub(super) fn has_one_model(&self) -> bool {
        self.fallbacks.is_empty() && !self.has_choice_of_models
    }

    /// Whether the meter can write an output limit into it.
    pub(super) fn can_be_limited(&self) -> bool {
        !self.is_signed && self.output.can_be_written()
    }

    pub(super) fn read_model(&mut self, name: Json<'_>) {
        self.model = excerpt(&name.text(), 253);
    }

    pub(super) fn name_model_if_unnamed(&mut self, name: Option<String>) {
        if self.model.is_empty() {
            self.model = name.unwrap_or_default();
        }
    }

    pub(super) fn read_tier(&mut self, tier: &str) {
        self.tier = match ServiceTier::named(tier) {
            _ if matches!(tier, "" | "auto") => return,
            Some(tier) if tier > ServiceTier::Standard => Tier::Asked(tier),
            _ => Tier::Standard,
        };
    }

    pub(super) fn read_replies(&mut self, count: Json<'_>) {
        self.replies = self.replies.max(count.count().unwrap_or(1));
    }

    /// Reads an object that may have a `ttl`.
    pub(super) fn read_cache_options(&mut self, options: Json<'_>) {
        if options.get("ttl").text().ends_with('h') {
            self.cache_write = Item::LongCacheWrite;
        }
    }

    /// Reads a list of the kinds of output that it asks for.
    pub(super) fn read_output_modalities(&mut self, modalities: Json<'_>) {
        if !modalities.is_set() {
            return;
        }
        self.output_media.clear();
        modalities.for_each_item(|modality| {
            let item = match &*modality.text().to_ascii_lowercase() {
                "audio" => Item::OutputAudio,
                "image" => Item::OutputImage,
                "video" => Item::OutputVideo,
                _ => return,
            };
            if !self.output_media.contains(&item) {
                self.output_media.push(item);
            }
        });
    }

    /// Reads a string that contains media, as base64 or as a URL of any kind.
    pub(super) fn read_media(&mut self, kind: Option<MediaKind>, source: Json<'_>) {
        let start = source.text_start();
        // Base64 has no colon, and every URL has one.
        if start.contains(':') && !start.starts_with("data:") {
            self.mark(Unbounded::MediaByReference);
        } else if source.is_string() {
            self.media.add(kind, &start, source.len().saturating_sub(2));
        }
    }

    /// Reads the list of its tools.
    pub(super) fn read_tools(&mut self, tools: Json<'_>, read: fn(&mut Self, Json<'_>)) {
        self.has_tools |= tools.is_set();
        self.read_each(tools, read);
    }

    pub(super) fn read_reasoning_effort(&mut self, effort: Json<'_>) {
        if effort.is_string() && self.reasons != Some(false) {
            self.reasons = Some(effort.text() != "none");
        }
    }

    pub(super) fn add_client_tool(&mut self) {
        self.added_tokens += CLIENT_TOOL_TOKENS;
    }

    pub(super) fn add_fallback(&mut self, model: Json<'_>, output_limit: Json<'_>) {
        if self.fallbacks.len() < MAX_FALLBACKS {
            let model = excerpt(&model.text(), 253);
            self.fallbacks.push(Fallback { model, output_limit: output_limit.count() });
        } else {
            self.mark(Unbounded::ChoiceOfModels);
        }
    }

    /// Adds the behavior that the model has regardless of the request.
    pub(super) fn add_model_quirks(&mut self) {
        let family = Family::of(&self.model);
        if family.runs_tools_unasked() {
            self.mark(Unbounded::ServerTool);
        }
        if family.has_a_search_fee_for_each_request() {
            self.forecast_mut().known.add(Item::WebSearch, 1);
            self.forecast_mut().held.add(Item::WebSearch, 1);
        }
        if family.reasons_past_its_limit() && self.reasons != Some(false) {
            self.mark(Unbounded::Output("a model whose reasoning ignores the output limit"));
        }
    }

    /// Records why the request is unbounded. Keeps the first cause, or the first that adds input.
    pub(super) fn mark(&mut self, cause: Unbounded) {
        self.has_choice_of_models |= cause == Unbounded::ChoiceOfModels;
        self.has_server_tool |= cause == Unbounded::ServerTool;
        if self
            .unbounded
            .is_none_or(|first| !first.adds_external_input() && cause.adds_external_input())
        {
            self.unbounded = Some(cause);
        }
    }

    /// Records `cause` if the option with this `value` is enabled.
    pub(super) fn mark_if_set(&mut self, value: Json<'_>, cause: Unbounded) {
        if value.is_set() {
            self.mark(cause);
        }
    }

    /// Records a top-level field as unknown, unless it is one of the `bounded` fields, which cost
    /// no more than their bytes.
    pub(super) fn expect_among(&mut self, bounded: &[&str], name: &str) {
        if !bounded.contains(&name) && self.new_fields.len() < MAX_NEW_FIELDS {
            self.new_fields.push(excerpt(name, 64));
        }
    }

    /// Reads each item of `list`, which may be nested in another list.
    pub(super) fn read_each(&mut self, list: Json<'_>, read: fn(&mut Self, Json<'_>)) {
        if self.depth == MAX_DEPTH && (list.is_array() || list.is_object()) {
            return self.mark(Unbounded::NestedTooDeeply);
        }
        self.depth += 1;
        list.for_each_item(|item| read(self, item));
        self.depth -= 1;
    }
}
