//! Multipliers and fees that providers publish, for a list that lacks them.
//!
//! Rows are keyed by the provider that a list has the model under, so they also apply through a
//! gateway.

use super::card::RateCard;
use super::rates::{rate_from_dollars, scaled};
use super::{Item, ServiceTier};
use crate::wildcard::matches_any;

/// The first row that matches the provider and the model applies. Names are patterns.
struct Row<T> {
    /// The provider's names in both lists.
    providers: &'static [&'static str],
    models: &'static [&'static str],
    value: T,
}

const fn row<T>(
    providers: &'static [&'static str],
    models: &'static [&'static str],
    value: T,
) -> Row<T> {
    Row { providers, models, value }
}

const OPENAI: &[&str] = &["openai", "azure"];
const ANTHROPIC: &[&str] = &["anthropic"];
const GOOGLE: &[&str] = &["google", "gemini", "vertex_ai*"];
const BEDROCK: &[&str] = &["aws", "bedrock*"];
const ANY: &[&str] = &["*"];

#[derive(Clone, Copy)]
enum Multiplier {
    OfAllTokens(f64),
    /// The price of cache reads is unchanged.
    OfUncachedTokens(f64),
}

use Multiplier::{OfAllTokens, OfUncachedTokens};

/// From the pricing pages of OpenAI, the Gemini API, Vertex AI and Bedrock, and Groq's page on flex
/// processing, as LiteLLM 1.115.1 records them.
#[rustfmt::skip]
const FLEX: &[Row<Multiplier>] = &[
    row(OPENAI, &["gpt-5*", "gpt-6*", "o3", "o3-2*", "o4-mini*"], OfAllTokens(0.5)),
    row(GOOGLE, &["gemini-2.5-*", "gemini-3-flash*", "gemini-3.1-pro*"], OfUncachedTokens(0.5)),
    row(GOOGLE, &["gemini-*"], OfAllTokens(0.5)),
    row(BEDROCK, ANY, OfAllTokens(0.5)),
    row(&["groq"], ANY, OfAllTokens(1.0)),
];

/// From the same pages. OpenAI's differ by model, and both lists have them.
#[rustfmt::skip]
const PRIORITY: &[Row<Multiplier>] = &[
    row(GOOGLE, &["gemini-*"], OfAllTokens(1.8)),
    row(BEDROCK, ANY, OfAllTokens(1.75)),
];

/// From Anthropic's page "Fast mode".
#[rustfmt::skip]
const FAST: &[Row<Multiplier>] = &[
    row(ANTHROPIC, &["claude-opus-4-6*", "claude-opus-4-7*"], OfAllTokens(6.0)),
    row(ANTHROPIC, &["claude-opus-4-8*", "claude-opus-5*", "claude-fable-5-2*", "claude-mythos-5-2*"], OfAllTokens(2.0)),
];

/// From OpenAI's pricing page, as LiteLLM 1.115.1 records it.
const ULTRAFAST: &[Row<Multiplier>] = &[
    row(&["openai"], &["gpt-6-astra*", "gpt-6.1-sol*"], OfAllTokens(6.0)),
    row(&["openai"], &["gpt-6.2-astra*", "gpt-6.2-sol*"], OfAllTokens(3.0)),
];

/// For OpenAI's regional hosts, Vertex's endpoints but the global one, and Anthropic's
/// `inference_geo`. From their pricing pages, as LiteLLM 1.115.1 records them.
#[rustfmt::skip]
const REGIONAL: &[Row<f64>] = &[
    row(&["openai"], &["gpt-5.4*", "gpt-5.5*", "gpt-5.6*", "gpt-6*"], 1.1),
    row(GOOGLE, &["gemini-3.1-flash-lite", "gemini-3.1-flash-image*", "gemini-3.5*", "gemini-3.6*", "gemini-3.7*", "gemini-3.8*", "gemini-4*"], 1.1),
    row(GOOGLE, &["claude-*-4-5*"], 1.1),
    row(&["google", "anthropic"], &["claude-*-4-6*", "claude-*-4-7*", "claude-*-4-8*", "claude-opus-5*", "claude-sonnet-5*", "claude-haiku-5*", "claude-fable*", "claude-mythos*"], 1.1),
];

/// In dollars for one search, from each provider's pricing page, under its tools.
const WEB_SEARCH: &[Row<f64>] = &[
    row(OPENAI, &["gpt-4o*-search-preview*"], 0.025),
    row(OPENAI, ANY, 0.01),
    row(ANTHROPIC, ANY, 0.01),
    row(GOOGLE, &["claude-*"], 0.01),
    row(GOOGLE, &["gemini-1*", "gemini-2*"], 0.035),
    row(GOOGLE, &["gemini-*"], 0.014),
    row(&["x-ai", "xai"], ANY, 0.005),
];
const FILE_SEARCH: &[Row<f64>] = &[row(OPENAI, ANY, 0.0025)];

/// A write that lasts an hour at Anthropic, or twelve at OpenAI, as a multiple of a plain write.
/// From their guides to prompt caching.
const LONG_CACHE_WRITE: &[Row<f64>] = &[row(ANY, &["*claude*"], 1.6), row(OPENAI, &["gpt-*"], 2.0)];

/// What one provider publishes about one model.
#[derive(Clone, Copy)]
pub(super) struct Published<'a> {
    pub(super) provider: &'a str,
    pub(super) model: &'a str,
}

impl Published<'_> {
    fn find<T: Copy>(self, rows: &[Row<T>]) -> Option<T> {
        let model = self.model.rsplit('/').next().unwrap_or(self.model);
        let fits = |row: &&Row<T>| {
            matches_any(row.providers, self.provider) && matches_any(row.models, model)
        };
        rows.iter().find(fits).map(|row| row.value)
    }

    /// Converts standard rates to those of `tier`. Returns whether the tier's multiplier is known.
    pub(super) fn apply_tier(self, card: &mut RateCard, tier: ServiceTier) -> bool {
        let rows = match tier {
            ServiceTier::Flex => FLEX,
            ServiceTier::Standard => return true,
            ServiceTier::Priority => PRIORITY,
            ServiceTier::Fast => FAST,
            ServiceTier::Ultrafast => ULTRAFAST,
        };
        let Some(multiplier) = self.find(rows) else { return false };
        for rates in card.each_range() {
            match multiplier {
                OfAllTokens(factor) => rates.scale(factor, Item::is_token),
                OfUncachedTokens(factor) => {
                    rates.scale(factor, |item| {
                        item.is_token() && !Item::CACHE_READS.contains(&item)
                    });
                }
            }
        }
        true
    }

    /// Whether Bedrock's price in `region` is the one of its main regions, which genai-prices has.
    pub(super) fn costs_the_usual_in(self, region: &str) -> bool {
        let has_one_price = self.model.starts_with("global.") || self.model.contains("anthropic.");
        matches!(region, "us-east-1" | "us-east-2" | "us-west-2")
            || (has_one_price && !region.starts_with("us-gov-"))
    }

    pub(super) fn apply_region(self, card: &mut RateCard) {
        if let Some(factor) = self.find(REGIONAL) {
            card.each_range().for_each(|rates| rates.scale(factor, Item::is_token));
        }
    }

    pub(super) fn add_search_fees(self, card: &mut RateCard) {
        for (item, rows) in [(Item::WebSearch, WEB_SEARCH), (Item::FileSearch, FILE_SEARCH)] {
            let published = self.find(rows).map(rate_from_dollars);
            for rates in card.each_range() {
                rates.set(item, rates.stated(item).or(published));
            }
        }
    }

    pub(super) fn add_long_cache_write(self, card: &mut RateCard) {
        let Some(factor) = self.find(LONG_CACHE_WRITE) else { return };
        if card.lacks(Item::LongCacheWrite) {
            for rates in card.each_range() {
                let write = rates.get(Item::CacheWrite);
                rates.set(Item::LongCacheWrite, write.map(|rate| scaled(rate, factor)));
            }
        }
    }
}
