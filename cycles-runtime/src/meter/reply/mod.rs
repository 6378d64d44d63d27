//! Reads the usage that a reply reports, as its bytes stream past.

mod billed_whole;
mod decode;
mod event_stream;
mod frames;
mod seen;
mod skim;

use hyper::HeaderMap;

pub(super) use billed_whole::billed_whole_reader;
pub(super) use decode::decoding;
pub(super) use event_stream::event_stream_reader;
pub(super) use frames::json_reader;
pub(super) use seen::SeenOutput;
pub(super) use skim::{Field, Framing, ReplyParser};

use super::json::Json;
use super::request::ImageRequest;
use crate::money::Usd;
use crate::pricing::{ServiceTier, Usage};

/// How far a reply's usage can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ReplyState {
    /// A later part of the reply could raise the usage.
    #[default]
    Unfinished,
    Finished,
    /// The provider failed or declined, and bills only the usage given, which may be none.
    Failed,
}

/// Usage that is billed in addition to the answer's, such as an advisor's.
#[derive(Debug)]
pub(super) struct OtherUsage {
    pub(super) used_by: UsedBy,
    pub(super) usage: Usage,
}

#[derive(Debug)]
pub(super) enum UsedBy {
    RequestedModel,
    Model(String),
    /// The image tool's model, to which the request's tier does not apply.
    ImageTool(String),
}

/// What an image tool drew.
#[derive(Debug)]
pub(super) struct DrawnImages {
    pub(super) model: Option<String>,
    pub(super) images: Vec<ImageRequest>,
    /// The provider's own count of their tokens.
    pub(super) usage: Option<Usage>,
}

/// What a reply has reported so far.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(super) struct Report {
    pub(super) state: ReplyState,
    pub(super) usage: Usage,
    pub(super) other_usage: Vec<OtherUsage>,
    pub(super) drawn: Option<DrawnImages>,
    /// The total cost, as reported by the provider.
    pub(super) cost: Option<Usd>,
    pub(super) model: Option<String>,
    pub(super) tier: Option<ServiceTier>,
    /// It was served in one region, as the request or its account asked.
    pub(super) is_regional: bool,
    /// The meter estimated some of the usage, because the provider did not count it.
    pub(super) has_guessed_counts: bool,
    /// A tool that was used, and whose fee cannot be computed from the reply.
    pub(super) uncounted_fee: Option<&'static str>,
    pub(super) error_code: Option<String>,
    pub(super) seen: SeenOutput,
    /// The reply ended with an in-band error, although its body may have ended normally.
    pub(super) was_cut: bool,
    /// The reply comes through a router, from a provider that bills all of it after a disconnect.
    pub(super) upstream_continues: bool,
    /// The model has stopped writing, although the usage may be yet to come.
    pub(super) has_finish_reason: bool,
}

/// A model's or a tier's name, unless it is blank or too long to be one.
pub(super) fn name_in(value: Json<'_>) -> Option<String> {
    let text = value.text();
    (1..=256).contains(&text.len()).then(|| text.into_owned())
}

impl Report {
    pub(super) fn failed() -> Self {
        Self { state: ReplyState::Failed, ..Self::default() }
    }

    /// Keeps the first name that the reply reports.
    pub(super) fn read_model(&mut self, name: Json<'_>) {
        if self.model.is_none() {
            self.model = name_in(name);
        }
    }

    /// Keeps the last name that the reply reports, since a stream begins with the requested tier.
    pub(super) fn read_tier(&mut self, name: Json<'_>) {
        match &*name.text() {
            "" => {}
            "auto" => self.tier = None,
            name => self.tier = Some(ServiceTier::named(name).unwrap_or_default()),
        }
    }

    pub(super) fn read_error(&mut self, error: Json<'_>) {
        if (error.is_object() || error.is_string()) && !error.is_empty() {
            self.state = ReplyState::Failed;
            self.error_code = name_in(error.get("code"));
        }
    }

    /// Marks the usage as complete.
    pub(super) fn finish(&mut self) {
        if self.state == ReplyState::Unfinished {
            self.state = ReplyState::Finished;
        }
    }
}

/// Takes the body of a reply, in pieces of any size.
pub(super) trait ReplyReader: Send + Sync {
    /// Called when the reply's head arrives.
    fn begin(&mut self, _: &HeaderMap) {}

    fn feed(&mut self, bytes: &[u8]);

    /// Called when the body ends normally.
    fn end(&mut self) {}

    /// Returns the report so far, if this reader parses incrementally.
    fn peek(&mut self) -> Option<&Report> {
        None
    }

    fn take_report(&mut self) -> Report;
}

/// For a reply whose body adds nothing to what is known.
impl ReplyReader for Report {
    fn feed(&mut self, _: &[u8]) {}

    fn take_report(&mut self) -> Report {
        std::mem::take(self)
    }
}
