//! Makes a rate card from one entry of LiteLLM's file.
//!
//! A field's name consists of a rate, an optional context length and an optional tier, as in
//! `input_cost_per_token_above_272k_tokens_priority`. Its value is in dollars per unit.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Listing;
use crate::pricing::card::{ModelLimits, RateCard};
use crate::pricing::model::{ImageOptions, Service};
use crate::pricing::rates::{rate_from_dollars, rounded};
use crate::pricing::{Item, Rates, ServiceTier};

const INPUT: &str = "input_cost_per_token";
const OUTPUT: &str = "output_cost_per_token";
const OUTPUT_IMAGE: &str = "output_cost_per_image_token";
const INPUT_AUDIO: &str = "input_cost_per_audio_token";

/// For each item, the first of its fields that the entry contains applies.
const TOKEN_FIELDS: [(Item, &[&str]); 15] = [
    (Item::Input, &[INPUT]),
    (Item::InputAudio, &[INPUT_AUDIO]),
    (Item::InputImage, &["input_cost_per_image_token"]),
    (Item::InputVideo, &["input_cost_per_video_token"]),
    (Item::CacheRead, &["cache_read_input_token_cost", "input_cost_per_token_cache_hit"]),
    (Item::CacheReadAudio, &["cache_read_input_audio_token_cost"]),
    (Item::CacheReadImage, &["cache_read_input_image_token_cost"]),
    (Item::CacheWrite, &["cache_creation_input_token_cost"]),
    (
        Item::LongCacheWrite,
        &[
            "cache_creation_input_token_cost_above_1hr",
            "cache_creation_input_token_cost_above_12hr",
        ],
    ),
    (Item::Output, &[OUTPUT]),
    (Item::Reasoning, &["output_cost_per_reasoning_token"]),
    (Item::Citation, &["citation_cost_per_token"]),
    (Item::OutputAudio, &["output_cost_per_audio_token"]),
    (Item::OutputImage, &[OUTPUT_IMAGE]),
    (Item::OutputVideo, &["output_cost_per_video_token"]),
];

const REGION_FIELDS: [&str; 3] = [
    "regional_processing_uplift_multiplier_eu",
    "regional_processing_uplift_multiplier_us",
    "regional_endpoint_uplift_multiplier",
];

/// The limit on steps in a schedule or in ranges. Real entries have few, and each copies the entry.
const MAX_STEPS: usize = 32;

#[derive(Clone)]
pub(super) struct Entry(Map<String, Value>);

/// A number that can be a price or a multiplier.
fn amount(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number >= 0.0)
}

/// A list's items, or a single value as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Entry {
    pub(super) fn parse(text: &RawValue) -> Option<Self> {
        serde_json::from_str(text.get()).ok().map(Self)
    }

    fn get(&self, field: &str) -> &Value {
        self.0.get(field).unwrap_or(&Value::Null)
    }

    fn dollars(&self, field: &str) -> Option<f64> {
        amount(self.get(field))
    }

    fn provider(&self) -> Option<&str> {
        self.get("litellm_provider").as_str()
    }

    pub(super) fn alias_of(&self) -> Option<&str> {
        self.get("alias_of").as_str()
    }

    /// A provider has several ids, such as `vertex_ai-language-models` and `text-completion-openai`.
    pub(super) fn is_sold_by(&self, id: &str) -> bool {
        let provider = self.provider().unwrap_or_default();
        let rest = provider.trim_start_matches("text-completion-").strip_prefix(id);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
    }

    pub(super) fn bills_image_tokens(&self) -> bool {
        self.dollars(OUTPUT_IMAGE).is_some()
    }

    pub(super) fn has_a_price(&self) -> bool {
        self.listing(String::new(), Service::default()).is_some()
    }

    fn overridden_by(&self, fields: &Value) -> Self {
        let mut entry = self.clone();
        entry.0.extend(fields.as_object().cloned().unwrap_or_default());
        entry
    }

    /// Returns the entry with the scheduled changes and time-of-day rates that apply at `at`.
    pub(super) fn in_force_at(&self, at: SystemTime) -> Self {
        let now = Timestamp::try_from(at).unwrap_or(Timestamp::MAX);
        let mut changes: Vec<(Timestamp, &Value)> = items(self.get("scheduled_pricing"))
            .iter()
            .take(MAX_STEPS)
            .filter_map(|change| Some((change["effective_at"].as_str()?.parse().ok()?, change)))
            .filter(|(from, _)| *from <= now)
            .collect();
        changes.sort_by_key(|(from, _)| *from);
        let entry =
            changes.iter().fold(self.clone(), |entry, (_, change)| entry.overridden_by(change));
        let off_peak = entry.get("off_peak_pricing");
        if is_off_peak(off_peak, now) { entry.overridden_by(off_peak) } else { entry }
    }

    /// The standard rates for tokens, in the range of context that `range` names.
    fn standard_rates(&self, range: &str) -> Rates {
        let mut rates = Rates::default();
        for (item, fields) in TOKEN_FIELDS {
            let dollars = fields.iter().find_map(|field| self.dollars(field));
            rates.set(item, dollars.map(rate_from_dollars));
        }
        rates.drop_repeats();
        self.read_variants(&mut rates, range);
        rates
    }

    /// Sets each rate for which the entry has a field with this suffix.
    fn read_variants(&self, rates: &mut Rates, ending: &str) {
        for (item, fields) in TOKEN_FIELDS.into_iter().filter(|_| !ending.is_empty()) {
            if let Some(dollars) =
                fields.iter().find_map(|it| self.dollars(&format!("{it}{ending}")))
            {
                rates.set(item, Some(rate_from_dollars(dollars)));
            }
        }
    }

    /// What `tier` multiplies the standard rates by, if the entry prices that tier.
    fn tier_factor(&self, tier: ServiceTier) -> Option<f64> {
        let ratio = |field| {
            let standard = self.dollars(field).filter(|&dollars| dollars > 0.0)?;
            Some(self.dollars(&format!("{field}_{}", tier.listed_as().name()))? / standard)
        };
        let fast_mode = amount(&self.get("provider_specific_entry")["fast"]);
        let fast_mode = fast_mode.filter(|_| tier == ServiceTier::Fast);
        ratio(INPUT).or_else(|| ratio(OUTPUT)).or(fast_mode)
    }

    fn region_factor(&self) -> f64 {
        let in_the_us = amount(&self.get("provider_specific_entry")["us"]);
        REGION_FIELDS.iter().find_map(|field| self.dollars(field)).or(in_the_us).unwrap_or(1.0)
    }

    /// An entry may give the same price in two ways, and the token price is the more exact.
    fn dollars_for_an_image(&self, options: Option<ImageOptions>) -> Option<f64> {
        let makes_images = self.get("mode").as_str().is_some_and(|mode| mode.starts_with("image_"));
        if self.bills_image_tokens() || !makes_images {
            return None;
        }
        let (width, height) = options.map_or((1_024, 1_024), |it| (it.width, it.height));
        let by_side = format!("output_cost_per_image_{}K", (width.max(height) / 1_024).max(1));
        let for_pixels = |field| Some(self.dollars(field)? * f64::from(width) * f64::from(height));
        let prices = [
            self.dollars(&by_side),
            self.dollars("output_cost_per_image"),
            self.dollars("input_cost_per_image"),
            for_pixels("output_cost_per_pixel"),
            for_pixels("input_cost_per_pixel"),
        ];
        // An unused field may be present with the value 0.
        let mut given = prices.into_iter().flatten();
        given.clone().find(|&dollars| dollars > 0.0).or(given.next())
    }

    fn read_other_rates(&self, rates: &mut Rates, service: Service) {
        let is_embedding = self.get("mode") == "embedding";
        let search = &self.get("search_context_cost_per_query")["search_context_size_medium"];
        let per_second = self.dollars("input_cost_per_second");
        // A reranker that is priced by the token has 0 here.
        let per_query = self.dollars("input_cost_per_query").filter(|&dollars| dollars > 0.0);
        for (item, dollars) in [
            (Item::Request, self.dollars("input_cost_per_request").filter(|&it| it > 0.0)),
            (Item::WebSearch, amount(search)),
            (Item::SentImage, self.dollars("input_cost_per_image").filter(|_| is_embedding)),
            (Item::GeneratedImage, self.dollars_for_an_image(service.image)),
            (Item::Second, per_second.filter(|_| self.dollars(INPUT_AUDIO).is_none())),
            (Item::Character, self.dollars("input_cost_per_character")),
            (Item::Query, per_query),
        ] {
            rates.set(item, dollars.map(rate_from_dollars));
        }
    }

    fn rates(&self, range: &str, service: Service) -> Rates {
        let mut rates = self.standard_rates(range);
        if let Some(factor) =
            self.tier_factor(service.tier).filter(|_| service.tier != ServiceTier::Standard)
        {
            // A discount applies to cache reads only if the entry states it.
            let is_kept = |item| factor < 1.0 && Item::CACHE_READS.contains(&item);
            rates.scale(factor, |item| !is_kept(item));
            self.read_variants(&mut rates, &format!("{range}_{}", service.tier.listed_as().name()));
        }
        if service.is_regional {
            rates.scale(self.region_factor(), Item::is_token);
        }
        self.read_other_rates(&mut rates, service);
        // An entry that is priced by the unit may have 0 for the tokens that it does not bill.
        let has_unit_price = Item::UNITS.iter().any(|&unit| rates.stated(unit) > Some(0));
        if has_unit_price && rates.iter().all(|(item, rate)| !item.is_token() || rate == 0) {
            rates.clear(Item::is_token);
        }
        rates
    }

    /// Returns the rates of each context range with its minimum input, in ascending order.
    fn ranges(&self, service: Service) -> Vec<(u64, Rates)> {
        let stepped = items(self.get("tiered_pricing")).iter().take(MAX_STEPS).filter_map(|step| {
            let above = rounded(amount(&step["range"][0])?);
            Some((above.saturating_add(1), self.overridden_by(step).rates("", service)))
        });
        let mut ranges: Vec<_> = stepped.collect();
        if ranges.is_empty() {
            ranges.push((0, self.rates("", service)));
            ranges.extend(self.0.keys().filter_map(|field| {
                let range = field.strip_prefix(INPUT)?;
                let thousands: u64 =
                    range.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?;
                Some((
                    thousands.saturating_mul(1_000).saturating_add(1),
                    self.rates(range, service),
                ))
            }));
        }
        ranges.sort_by_key(|(from, _)| *from);
        ranges
    }

    /// Whether rates of 0 for its tokens may only mean that it is billed in some other way.
    fn may_bill_otherwise(&self) -> bool {
        let is_audio = self.get("mode").as_str().is_some_and(|mode| mode.starts_with("audio_"));
        is_audio
            || self
                .0
                .iter()
                .any(|(field, value)| field.contains("cost") && amount(value) > Some(0.0))
    }

    /// Returns `None` for an entry that has no price, which must not be treated as free.
    pub(super) fn listing(&self, key: String, service: Service) -> Option<Listing> {
        let provider = self.provider()?.to_owned();
        let mut long_context = self.ranges(service);
        let (_, base) = long_context.remove(0);
        // With only an input or only an output rate, the other would be free.
        let writes_text =
            matches!(self.get("mode").as_str(), Some("chat" | "responses" | "completion"));
        let has_both_rates = base.get(Item::Input).is_some() && base.get(Item::Output).is_some();
        let has_a_rate =
            base.iter().any(|(item, _)| item.is_token() || Item::UNITS.contains(&item));
        if !has_a_rate
            || (writes_text && !has_both_rates)
            || (base.is_free() && self.may_bill_otherwise())
        {
            return None;
        }
        let limit = |field| self.get(field).as_u64().filter(|&tokens| tokens > 0);
        let limits = ModelLimits {
            context_window: limit("max_input_tokens"),
            output_tokens: limit("max_output_tokens"),
        };
        Some(Listing {
            card: RateCard { base, long_context, limits, ..RateCard::default() },
            provider,
            model_id: key,
            has_tier: self.tier_factor(service.tier).is_some(),
            has_region: true,
        })
    }
}

/// `rule` has hours in UTC, or windows of such hours on some days of the week.
fn is_off_peak(rule: &Value, now: Timestamp) -> bool {
    let time = TimeZone::UTC.to_datetime(now).time();
    let includes_now = |hours: &Value| {
        let (from, to) = hours.as_str()?.split_once('-')?;
        let (from, to): (Time, Time) = (from.parse().ok()?, to.parse().ok()?);
        Some(if from < to { (from..to).contains(&time) } else { time >= from || time < to })
    };
    let zone = rule["weekday_timezone"].as_str().and_then(|name| TimeZone::get(name).ok());
    let weekday = zone.unwrap_or(TimeZone::UTC).to_datetime(now).weekday().to_monday_one_offset();
    let is_open = |window: &Value| {
        let days = &window["weekdays"];
        (days.is_null() || items(days).contains(&weekday.into()))
            && items(&window["hours_utc"]).iter().any(|hours| includes_now(hours) == Some(true))
    };
    is_open(rule) || items(&rule["windows"]).iter().any(is_open)
}
