//! Makes a rate card from the data of the genai-prices project.
//!
//! That crate returns the cost of a usage and keeps its rates private, so each rate is found by
//! pricing a usage that has only that item.

#![expect(clippy::cast_precision_loss, reason = "that data is in floats")]

use std::time::SystemTime;

use genai_prices::{Calculator, PriceCalculation, PriceRequest, ProviderInfo, UsageKey as Key};

use super::{Listing, SoldBy};
use crate::pricing::card::{ModelLimits, RateCard};
use crate::pricing::model::{Model, VendorPrice};
use crate::pricing::rates::rate_from_dollars;
use crate::pricing::{Item, Rates, ServiceTier};

/// Enough of a unit that no minimum charge hides its rate.
const UNITS_PROBED: f64 = 3_600.0;
/// Rates for long context are looked for up to this many input tokens.
const MAX_CONTEXT_TOKENS: u64 = 1 << 24;

/// Each item, and the keys that its tokens count under in addition to the key for all input.
const INPUT_KEYS: [(Item, &[Key]); 10] = [
    (Item::Input, &[]),
    (Item::InputAudio, &[Key::INPUT_AUDIO_TOKENS]),
    (Item::InputImage, &[Key::INPUT_IMAGE_TOKENS]),
    (Item::InputVideo, &[Key::INPUT_VIDEO_TOKENS]),
    (Item::CacheRead, &[Key::CACHE_READ_TOKENS]),
    (
        Item::CacheReadAudio,
        &[Key::CACHE_READ_TOKENS, Key::INPUT_AUDIO_TOKENS, Key::CACHE_AUDIO_READ_TOKENS],
    ),
    (
        Item::CacheReadImage,
        &[Key::CACHE_READ_TOKENS, Key::INPUT_IMAGE_TOKENS, Key::CACHE_IMAGE_READ_TOKENS],
    ),
    (
        Item::CacheReadVideo,
        &[Key::CACHE_READ_TOKENS, Key::INPUT_VIDEO_TOKENS, Key::CACHE_VIDEO_READ_TOKENS],
    ),
    (Item::CacheWrite, &[Key::CACHE_WRITE_TOKENS]),
    (Item::LongCacheWrite, &[Key::CACHE_WRITE_TOKENS, Key::CACHE_WRITE_1H_TOKENS]),
];
const OUTPUT_KEYS: [(Item, &[Key]); 6] = [
    (Item::Output, &[Key::OUTPUT_TOKENS]),
    (Item::Reasoning, &[Key::OUTPUT_TOKENS, Key::OUTPUT_REASONING_TOKENS]),
    (Item::Citation, &[Key::OUTPUT_TOKENS, Key::OUTPUT_CITATION_TOKENS]),
    (Item::OutputAudio, &[Key::OUTPUT_TOKENS, Key::OUTPUT_AUDIO_TOKENS]),
    (Item::OutputImage, &[Key::OUTPUT_TOKENS, Key::OUTPUT_IMAGE_TOKENS]),
    (Item::OutputVideo, &[Key::OUTPUT_TOKENS, Key::OUTPUT_VIDEO_TOKENS]),
];
const OTHER_KEYS: [(Item, &[Key]); 5] = [
    (Item::WebSearch, &[Key::WEB_SEARCHES]),
    (Item::FileSearch, &[Key::STORAGE_SEARCHES]),
    (Item::Second, &[Key::AUDIO_SECONDS, Key::INPUT_AUDIO_SECONDS]),
    (Item::Character, &[Key::INPUT_CHARACTERS]),
    (Item::Query, &[Key::RERANK_SEARCHES]),
];

/// The names that the data may have the model under, each with a provider to ask, best first.
fn names<'a>(model: &Model<'a>, sold_by: SoldBy) -> Vec<(String, Option<&'a str>)> {
    let name = model.name;
    if sold_by == SoldBy::Vendor {
        let with_vendor_in_name = name.contains('/').then_some("litellm");
        let mut names = vec![(name.to_owned(), None), (name.to_owned(), with_vendor_in_name)];
        // A router prefixes the name with its own name for the vendor.
        if model.seller.vendor_price == VendorPrice::PassedOn {
            names.extend(name.rsplit_once('/').map(|(_, rest)| (rest.to_owned(), None)));
        }
        return names;
    }
    let Some(id) = &model.seller.genai_id else { return Vec::new() };
    let unprefixed = name.strip_prefix("models/").map(str::to_owned);
    // Hosts take both `llama3.3` and `llama-3.3`.
    let hyphenated = name.strip_prefix("llama").map(|version| format!("llama-{version}"));
    let spellings = [Some(name.to_owned()), unprefixed, hyphenated];
    spellings.into_iter().flatten().map(|name| (name, Some(&**id))).collect()
}

pub(super) fn find(
    data: &Calculator,
    model: &Model<'_>,
    sold_by: SoldBy,
    at: SystemTime,
) -> Option<Listing> {
    names(model, sold_by).iter().find_map(|(name, provider)| {
        let standard = Probe { data, name, provider: *provider, tier: None, at };
        let PriceCalculation { provider_id, model_id, .. } = standard.cost(1, &[], &[])?;
        // The data returns the standard rates for a tier that it does not have.
        let at_tier = Probe { tier: Some(model.service.tier.listed_as().name()), ..standard };
        let has_tier = model.service.tier != ServiceTier::Standard
            && at_tier.text_rates(1) != standard.text_rates(1);
        let mut card = if has_tier { at_tier.card()? } else { standard.card()? };
        card.limits =
            ModelLimits { context_window: context_window(data, &model_id), output_tokens: None };
        Some(Listing { card, provider: provider_id, model_id, has_tier, has_region: false })
    })
}

pub(super) fn model_count(data: &Calculator) -> usize {
    data.providers().flat_map(ProviderInfo::models).count()
}

pub(super) fn mentions(data: &Calculator, name: &str) -> bool {
    data.providers().any(|provider| {
        let at = SystemTime::now();
        Probe { data, name, provider: Some(provider.id()), tier: None, at }
            .cost(1, &[], &[])
            .is_some()
    })
}

/// Hosts of one model can differ, so the largest is taken.
fn context_window(data: &Calculator, model_id: &str) -> Option<u64> {
    let models = data.providers().flat_map(ProviderInfo::models);
    models
        .filter(|model| model.id() == model_id)
        .filter_map(genai_prices::ModelInfo::context_window)
        .max()
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    data: &'a Calculator,
    name: &'a str,
    provider: Option<&'a str>,
    tier: Option<&'a str>,
    at: SystemTime,
}

impl Probe<'_> {
    fn cost_of(&self, usage: impl Iterator<Item = (Key, f64)>) -> Option<PriceCalculation> {
        let usage = usage.collect();
        let mut request = PriceRequest::new(self.name, &usage).with_timestamp(self.at);
        request.provider_id = self.provider;
        request.price_context.extend(self.tier.map(|tier| ("service_tier", tier)));
        self.data.calculate(&request).ok()
    }

    /// The cost of `input` tokens that all count under `input_keys`, and one of each of `other_keys`.
    fn cost(&self, input: u64, input_keys: &[Key], other_keys: &[Key]) -> Option<PriceCalculation> {
        let input_keys = input_keys.iter().cloned().chain([Key::INPUT_TOKENS]);
        let others = other_keys.iter().map(|key| (key.clone(), 1.0));
        self.cost_of(input_keys.map(|key| (key, input as f64)).chain(others))
    }

    /// Returns the rates of plain input and output, which distinguish the context ranges.
    fn text_rates(&self, input: u64) -> Option<[u64; 2]> {
        let cost = self.cost(input, &[], &[Key::OUTPUT_TOKENS])?;
        Some([cost.input_price / input as f64, cost.output_price].map(rate_from_dollars))
    }

    fn rates(&self, input: u64) -> Option<Rates> {
        let mut rates = Rates::default();
        let unless_zero = |dollars: f64| Some(rate_from_dollars(dollars)).filter(|&rate| rate > 0);
        let request_fee = self.cost_of(std::iter::empty())?.total_price;
        rates.set(Item::Request, unless_zero(request_fee));
        for (item, keys) in OTHER_KEYS {
            let cost = self.cost_of(keys.iter().map(|key| (key.clone(), UNITS_PROBED)))?;
            rates.set(item, unless_zero((cost.total_price - request_fee) / UNITS_PROBED));
        }
        // The tokens of a model that is priced by the unit look free.
        let has_unit_price = Item::UNITS.iter().any(|&unit| rates.stated(unit).is_some());
        if has_unit_price && self.text_rates(input)? == [0, 0] {
            return Some(rates);
        }
        for (item, keys) in INPUT_KEYS {
            let dollars = self.cost(input, keys, &[])?.input_price / input as f64;
            rates.set(item, Some(rate_from_dollars(dollars)));
        }
        for (item, keys) in OUTPUT_KEYS {
            rates.set(item, Some(rate_from_dollars(self.cost(input, &[], keys)?.output_price)));
        }
        rates.drop_repeats();
        Some(rates)
    }

    /// Finds the smallest input size above `input` that has different rates, by bisection.
    fn next_range(&self, input: u64) -> Option<u64> {
        let rates = self.text_rates(input)?;
        // A rate may round either way, depending on the count that it was computed from.
        let differs_at = |longer| {
            let others = self.text_rates(longer).unwrap_or(rates);
            rates.iter().zip(others).any(|(rate, other)| rate.abs_diff(other) > 1)
        };
        if !differs_at(MAX_CONTEXT_TOKENS) {
            return None;
        }
        let (mut same, mut different) = (input, MAX_CONTEXT_TOKENS);
        while different - same > 1 {
            let middle = same.midpoint(different);
            if differs_at(middle) {
                different = middle;
            } else {
                same = middle;
            }
        }
        Some(different)
    }

    fn card(&self) -> Option<RateCard> {
        let base = self.rates(1)?;
        let range_starts = std::iter::successors(self.next_range(1), |&from| self.next_range(from));
        let long_context = range_starts.map(|from| Some((from, self.rates(from)?)));
        let long_context = long_context.collect::<Option<_>>()?;
        Some(RateCard { base, long_context, ..RateCard::default() })
    }
}
