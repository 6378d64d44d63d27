//! Describes a host, and looks it up in the table.

mod table;

use reqwest::Url;

use self::table::{CONTINUE_BEHIND_OPENROUTER, HOSTS};
use crate::pricing::VendorPrice;
use crate::wildcard::matches_any;

/// Names and paths are patterns, in which `*` stands for any text.
#[derive(Debug)]
pub(super) struct Host {
    /// OpenTelemetry's name for the provider.
    pub(super) provider: Option<&'static str>,
    names: &'static [&'static str],
    /// Where a POST or an upgrade may cost money.
    paid_paths: &'static [&'static str],
    /// The exceptions to `paid_paths`, in addition to [`FREE_EVERYWHERE`].
    free_paths: &'static [&'static str],
    pub(super) prices: Prices,
    quirks: &'static [Quirk],
    /// The failures for which the host bills the input.
    pub(super) billed_errors: &'static [BilledError],
    /// The output speed of the host's models, if it differs greatly from their speed elsewhere.
    pub(super) tokens_per_second: Option<u64>,
}

/// Whose prices apply. The multipliers and fees that the lists lack are in `pricing/published.rs`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prices {
    /// The host's id in genai-prices, for host names that the list does not recognize.
    pub(super) genai_id: Option<&'static str>,
    pub(super) litellm_ids: &'static [&'static str],
    /// With `None`, this depends on whether genai-prices lists the host.
    pub(super) vendor_price: Option<VendorPrice>,
    pub(super) regions: Regions,
}

/// How the region that serves a request affects its price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Regions {
    PricedAlike,
    /// Some models cost more, except at these host names and on a path to the location `global`.
    SurchargedExcept(&'static [&'static str]),
    /// Each region has its own prices. The region follows `bedrock-...` in the host name.
    PricedApart,
}

impl Prices {
    const fn litellm(litellm_ids: &'static [&'static str]) -> Self {
        Self { genai_id: None, litellm_ids, vendor_price: None, regions: Regions::PricedAlike }
    }

    const fn genai(self, id: &'static str) -> Self {
        Self { genai_id: Some(id), ..self }
    }

    const fn or_vendor(self, worth: VendorPrice) -> Self {
        Self { vendor_price: Some(worth), ..self }
    }

    const fn regions(self, regions: Regions) -> Self {
        Self { regions, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    /// It takes OpenAI's own parameters, with OpenAI's own defaults and restrictions.
    OpenAiParameters,
    /// The host also serves other vendors' models, and each accepts only its vendor's parameters.
    VendorParameters,
    /// An account can make the priority tier its default, which no request shows.
    MayDefaultToPriority,
    /// A workspace can keep its requests in one region, which no request shows.
    MayDefaultToOneRegion,
    IgnoresMaxCompletionTokens,
    /// The host rejects unknown fields, and reports a stream's usage without being asked.
    RejectsStreamOptions,
    /// Its chat completions leave reasoning out of `completion_tokens`.
    CountsReasoningApart,
    /// A transcription is billed for at least ten seconds, however short the audio is.
    BillsTenSecondsAtLeast,
    /// The host says that it bills the whole reply even if the connection is closed.
    ContinuesAfterDisconnect,
    /// The host says that it bills the whole reply after a disconnect, unless it is streamed.
    ContinuesUnlessStreamed,
}

#[derive(Debug)]
pub(super) struct BilledError {
    pub(super) status: u16,
    /// The values of `error.code` that are billed, or `None` for any.
    pub(super) codes: Option<&'static [&'static str]>,
}

/// Uploads, cancellations and counts of tokens.
#[rustfmt::skip]
const FREE_EVERYWHERE: &[&str] = &[
    "*/files", "*/files/upload", "*/uploads", "*/uploads/*",
    "*/cancel", "*:cancel",
    "*/count_tokens", "*/count-tokens", "*/count-tokens:rawPredict", "*:countTokens", "*:computeTokens",
    "*/input_tokens", "*/tokenize", "*/detokenize", "*/tokenize-text", "*/tokenizer", "*/estimate-token-count",
    "*/oauth/token",
];

/// Paths that only a paid model API has, so that they cost money on any host.
#[rustfmt::skip]
const PAID_ON_ANY_HOST: &[&str] = &[
    "*/images/generations", "*/images/edits", "*/images/variations",
    "*/audio/speech", "*/audio/transcriptions", "*/audio/translations",
    "*/fine_tuning/jobs", "*/converse-stream", "*/invoke-with-response-stream",
];

/// Paths that cost money at a provider, and that other services have too.
#[rustfmt::skip]
const PAID_AT_A_PROVIDER: &[&str] = &[
    "*/batches", "*/videos", "*/rerank", "*/ocr", "*/runs", "*/invoke", "*/interactions", "*/cachedContents",
    "*/realtime", "*/realtime/calls", "*/chat", "*/embed",
    "*:predict", "*:predictLongRunning", "*:rawPredict", "*:streamRawPredict", "*:batchGenerateContent",
];

const OLLAMA_PORT: u16 = 11_434;

static LOCAL_OLLAMA: Host = Host {
    provider: Some("ollama"),
    prices: Prices::litellm(&[]).or_vendor(VendorPrice::Irrelevant),
    quirks: &[Quirk::IgnoresMaxCompletionTokens],
    ..UNLISTED
};

/// Any other host: a gateway, a server of the user's own, or a service that has no models.
const UNLISTED: Host = Host {
    provider: None,
    names: &[],
    paid_paths: &[],
    free_paths: &[],
    prices: Prices::litellm(&[]),
    quirks: &[],
    billed_errors: &[],
    tokens_per_second: None,
};

/// Returns the host name without a trailing dot.
pub(super) fn name_in(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// Whether the provider named in a router's reply bills the whole reply after a disconnect.
pub(super) fn upstream_continues(provider: &str) -> bool {
    matches_any(CONTINUE_BEHIND_OPENROUTER, &provider.to_ascii_lowercase())
}

impl Host {
    pub(super) fn of(url: &Url) -> &'static Self {
        // The table has no IP address.
        let name = url.domain().is_some().then(|| name_in(url));
        match name.and_then(|name| HOSTS.iter().find(|host| matches_any(host.names, name))) {
            Some(host) => host,
            None if url.port() == Some(OLLAMA_PORT) => &LOCAL_OLLAMA,
            None => &UNLISTED,
        }
    }

    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Whether the host is in the table.
    pub(super) fn is_listed(&self) -> bool {
        !self.names.is_empty()
    }

    /// Whether a request may reach the model's vendor unchanged, as it does through a gateway.
    pub(super) fn may_pass_requests_on(&self) -> bool {
        self.provider.is_none()
            || (self.has(Quirk::VendorParameters) && !self.has(Quirk::OpenAiParameters))
    }

    /// Whether `path` is part of a provider's API. For an unlisted host, `has_prices` decides.
    pub(super) fn is_provider_api(&self, path: &str, has_prices: impl FnOnce() -> bool) -> bool {
        if self.is_listed() { matches_any(self.paid_paths, path) } else { has_prices() }
    }

    /// Whether a POST or an upgrade to `path` may cost money.
    pub(super) fn may_bill(&self, path: &str, has_prices: impl FnOnce() -> bool) -> bool {
        let is_paid = matches_any(self.paid_paths, path)
            || matches_any(PAID_ON_ANY_HOST, path)
            || (matches_any(PAID_AT_A_PROVIDER, path) && self.is_provider_api(path, has_prices));
        is_paid && !matches_any(FREE_EVERYWHERE, path) && !matches_any(self.free_paths, path)
    }
}
