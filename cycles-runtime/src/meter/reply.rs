//! Reads what a reply says of its usage, as its bytes pass.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::endpoint::ModelApi;
use super::skim::{Sink, Skimmer};
use crate::protocol::Metadata;

/// The last event of the Responses API has the whole output, images included.
const LONGEST_EVENT: NonZeroUsize = NonZeroUsize::new(16 << 20).expect("it is not zero");

static DELTA: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""delta""#));
static ENDING_KEYS: LazyLock<[Finder<'_>; 2]> =
    LazyLock::new(|| [r#""usage""#, r#""finish_reason""#].map(Finder::new));

#[derive(Clone, Copy, Debug)]
pub(super) enum Member {
    Usage,
    /// The counts with which one of Anthropic's streams begins.
    UsageSoFar,
    Count(&'static str),
    Model,
    Tier,
    Finish,
    OutputType,
    Searches,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(super) struct Said {
    pub(super) api: ModelApi,
    pub(super) usage: Metadata,
    /// No later part of the reply could raise `usage`.
    pub(super) is_final: bool,
    pub(super) model: Option<String>,
    pub(super) tier: Option<String>,
    pub(super) web_searches: u32,
    pub(super) file_searches: u32,
    /// How many pieces of output have come. Each is about a token, or more.
    pub(super) deltas: u32,
    is_events: bool,
    has_finished: bool,
    /// The document being read has usage.
    has_new_usage: bool,
}

impl Sink for Said {
    type Member = Member;

    fn wants(&mut self, key: &[u8], depth: usize, top: &[u8]) -> Option<Member> {
        let is_own =
            || depth == 1 || (depth == 2 && matches!(top, b"response" | b"message" | b"x_groq"));
        Some(match key {
            b"usage" if depth == 2 && top == b"message" => Member::UsageSoFar,
            b"usage" | b"usageMetadata" if is_own() => Member::Usage,
            b"prompt_eval_count" if depth == 1 => Member::Count("prompt_tokens"),
            b"eval_count" if depth == 1 => Member::Count("completion_tokens"),
            b"model" | b"modelVersion" if self.model.is_none() && is_own() => Member::Model,
            b"service_tier" if is_own() => Member::Tier,
            b"finish_reason" | b"finishReason" | b"blockReason" if depth <= 3 => Member::Finish,
            b"type"
                if self.api == ModelApi::Responses
                    && matches!((depth, top), (3, b"output") | (4, b"response")) =>
            {
                Member::OutputType
            }
            b"webSearchQueries" if depth == 4 => Member::Searches,
            b"delta" => {
                self.deltas = self.deltas.saturating_add(1);
                return None;
            }
            _ => return None,
        })
    }

    fn member(&mut self, member: Member, json: &[u8]) {
        if json == b"null" {
            return;
        }
        let text = || {
            serde_json::from_slice::<&str>(json).ok().filter(|text| (1..=256).contains(&text.len()))
        };
        match member {
            Member::Usage | Member::UsageSoFar => {
                let Ok(usage) = serde_json::from_slice::<Metadata>(json) else { return };
                // Anthropic's later counts overwrite those that they have, and anyone else's are whole.
                if self.api != ModelApi::Anthropic || self.usage.len() > 100 {
                    self.usage.clear();
                }
                self.usage.extend(usage.into_iter().filter(|(_, value)| !value.is_null()));
                self.has_new_usage = matches!(member, Member::Usage);
            }
            Member::Count(name) => {
                self.usage.extend(
                    serde_json::from_slice::<u64>(json)
                        .ok()
                        .map(|count| (name.to_owned(), Value::from(count))),
                );
                self.has_new_usage = true;
            }
            Member::Model => self.model = text().map(Into::into),
            Member::Tier
                if self.tier.as_deref().map(str::as_bytes)
                    != json.get(1..json.len().saturating_sub(1)) =>
            {
                self.tier = text().map(Into::into);
            }
            Member::Finish => self.has_finished |= text().is_some(),
            Member::OutputType if json == br#""web_search_call""# => {
                self.web_searches = self.web_searches.saturating_add(1);
            }
            Member::OutputType if json == br#""file_search_call""# => {
                self.file_searches = self.file_searches.saturating_add(1);
            }
            Member::Searches => {
                let queries =
                    serde_json::from_slice::<Vec<IgnoredAny>>(json).map_or(0, |all| all.len());
                self.web_searches = self.web_searches.max(queries.try_into().unwrap_or(u32::MAX));
            }
            Member::Tier | Member::OutputType => {}
        }
    }

    fn document(&mut self, is_in_array: bool) {
        // These two may give running totals in every chunk.
        let has_totals = (self.is_events || is_in_array)
            && matches!(self.api, ModelApi::Chat | ModelApi::Gemini);
        let is_last = self.has_finished || !has_totals;
        self.is_final |= std::mem::take(&mut self.has_new_usage) && is_last;
    }
}

/// Whether an event has no usage and no finish reason. Most have neither, and this is quicker than parsing.
fn is_only_output(api: ModelApi, event: &[u8]) -> bool {
    let lacks = |key: &Finder<'_>| {
        key.find_iter(event).all(|at| event[at + key.needle().len()..].starts_with(b":null"))
    };
    matches!(api, ModelApi::Chat | ModelApi::Responses | ModelApi::Anthropic)
        && ENDING_KEYS.iter().all(lacks)
}

pub(super) struct ReplyReader {
    pub(super) said: Said,
    events: Option<SseDecoder>,
    skimmer: Skimmer<Member>,
}

impl ReplyReader {
    pub(super) fn new(api: ModelApi, is_events: bool) -> Self {
        let said = Said {
            api,
            usage: Metadata::new(),
            is_final: false,
            model: None,
            tier: None,
            web_searches: 0,
            file_searches: 0,
            deltas: 0,
            is_events,
            has_finished: false,
            has_new_usage: false,
        };
        Self {
            said,
            events: is_events.then(|| SseDecoder::with_limit(LONGEST_EVENT)),
            skimmer: Skimmer::new(),
        }
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        let Some(events) = &mut self.events else {
            return self.skimmer.feed(bytes, &mut self.said);
        };
        while let Some(event) = events.next(&mut bytes) {
            let Ok(SseEvent::Message(event)) = event else { continue };
            self.said.is_final |= event.data == "[DONE]" && self.said.api == ModelApi::Chat;
            if self.said.model.is_some() && is_only_output(self.said.api, event.data.as_bytes()) {
                self.said.deltas = self
                    .said
                    .deltas
                    .saturating_add(DELTA.find(event.data.as_bytes()).is_some().into());
                continue;
            }
            self.skimmer.restart();
            self.skimmer.feed(event.data.as_bytes(), &mut self.said);
        }
    }

    /// Some servers leave out the blank line after their last event.
    pub(super) fn end(&mut self) {
        self.feed(b"\n\n");
    }
}
