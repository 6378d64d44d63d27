//! One set of rates, and the arithmetic over it.

use super::{Item, MILLION, Usage};
use crate::money::Usd;

/// Rounds a sum of counts times rates up to a whole amount that the protocol can carry.
pub(crate) fn whole_amount(millionths: u128) -> u64 {
    let whole = millionths.div_ceil(MILLION.into());
    Usd::from_microcents(whole.try_into().unwrap_or(u64::MAX)).microcents()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
pub(super) fn rounded(number: f64) -> u64 {
    number.round() as u64
}

/// Converts a price list's dollars per unit to microcents per million.
pub(super) fn rate_from_dollars(dollars: f64) -> u64 {
    rounded(dollars * 1e14)
}

#[expect(clippy::cast_precision_loss, reason = "a rate has far fewer digits than a float")]
pub(super) fn scaled(rate: u64, factor: f64) -> u64 {
    rate_from_dollars(rate as f64 * factor / 1e14)
}

impl Item {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Self::KEYS.iter().map(|(item, _)| *item)
    }

    /// The item whose rate applies where this one has none of its own.
    pub(super) fn parent(self) -> Option<Self> {
        match self {
            Self::InputAudio
            | Self::InputImage
            | Self::InputVideo
            | Self::CacheRead
            | Self::CacheWrite => Some(Self::Input),
            Self::CacheReadAudio | Self::CacheReadImage | Self::CacheReadVideo => {
                Some(Self::CacheRead)
            }
            Self::LongCacheWrite => Some(Self::CacheWrite),
            Self::Reasoning
            | Self::Citation
            | Self::OutputAudio
            | Self::OutputImage
            | Self::OutputVideo => Some(Self::Output),
            _ => None,
        }
    }
}

/// The rates that a source states, in microcents per million.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rates([Option<u64>; Item::COUNT]);

impl Rates {
    /// For a call that is counted in tokens: each token costs one.
    pub(crate) fn of_tokens() -> Self {
        let mut rates = Self::default();
        rates.set(Item::Input, Some(MILLION));
        rates.set(Item::Output, Some(MILLION));
        rates
    }

    pub(super) fn set(&mut self, item: Item, rate: Option<u64>) {
        self.0[item as usize] = rate;
    }

    pub(crate) fn stated(&self, item: Item) -> Option<u64> {
        self.0[item as usize]
    }

    /// Each rate that is stated.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Item, u64)> {
        Item::all().filter_map(|item| Some((item, self.stated(item)?)))
    }

    /// The item's own rate, or else its parent's.
    pub(crate) fn get(&self, item: Item) -> Option<u64> {
        self.stated(item).or_else(|| self.get(item.parent()?))
    }

    /// The highest rate among `items`.
    pub(crate) fn highest(&self, items: impl IntoIterator<Item = Item>) -> u128 {
        items.into_iter().filter_map(|item| self.get(item)).max().unwrap_or(0).into()
    }

    pub(super) fn is_free(&self) -> bool {
        self.iter().all(|(item, rate)| rate == 0 || Item::SEARCHES.contains(&item))
    }

    /// Drops each rate that equals its parent's, so that it follows later changes to the parent.
    pub(super) fn drop_repeats(&mut self) {
        for item in Item::all() {
            if item.parent().is_some_and(|parent| self.get(parent) == self.stated(item)) {
                self.set(item, None);
            }
        }
    }

    pub(super) fn clear(&mut self, applies_to: impl Fn(Item) -> bool) {
        Item::all().filter(|&item| applies_to(item)).for_each(|item| self.set(item, None));
    }

    pub(super) fn scale(&mut self, factor: f64, applies_to: impl Fn(Item) -> bool) {
        for item in Item::all().filter(|&item| applies_to(item)) {
            self.set(item, self.stated(item).map(|rate| scaled(rate, factor)));
        }
    }

    /// Whether it has a rate for an image, a second, a character or a query that `usage` counts.
    pub(crate) fn bills_by_unit(&self, usage: &Usage) -> bool {
        Item::UNITS.into_iter().any(|unit| usage[unit] > 0 && self.stated(unit).is_some())
    }

    /// Whether it prices a request that is measured in tokens.
    pub(crate) fn bills_by_token(&self) -> bool {
        self.iter().any(|(item, _)| item.is_token() || item == Item::Request)
    }

    /// The cost of `usage` and of the request itself, in millionths of a microcent.
    pub(crate) fn millionths(&self, usage: &Usage) -> u128 {
        let is_by_unit = self.bills_by_unit(usage);
        let billed = usage.items().filter(|item| !(is_by_unit && item.is_token()));
        let product =
            |item, count: u64| u128::from(count) * u128::from(self.get(item).unwrap_or(0));
        billed
            .map(|item| product(item, usage[item]))
            .fold(product(Item::Request, 1), u128::saturating_add)
    }

    /// `None` unless `usage` is measured in something that these rates price.
    pub(super) fn cost(&self, usage: &Usage) -> Option<Usd> {
        let is_measured = usage.tokens() > 0 || usage[Item::SentImage] > 0;
        let is_priced = self.bills_by_unit(usage) || (is_measured && self.bills_by_token());
        is_priced.then(|| Usd::from_microcents(whole_amount(self.millionths(usage))))
    }
}
