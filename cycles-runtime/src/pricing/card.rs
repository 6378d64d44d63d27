//! All the rates of one model, at one host and tier.

use std::sync::Arc;

use super::gap::Gap;
use super::{Item, Rates, Usage};
use crate::money::Usd;

/// Where a card's rates come from, from the least to the most reliable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The fallback rate for a model that no source has.
    LastResort,
    /// A `[[price]]` entry for any model that matches a pattern.
    WildcardEntry,
    /// A pattern entry for one host.
    HostsWildcardEntry,
    /// A list that has the model only at its vendor.
    VendorPrice,
    #[default]
    List,
    /// A `[[price]]` entry that names the model.
    Entry,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ModelLimits {
    /// The most input that the model takes.
    pub(crate) context_window: Option<u64>,
    pub(crate) output_tokens: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RateCard {
    pub(super) base: Rates,
    /// Rates for a whole request that has at least this many input tokens, in ascending order.
    pub(super) long_context: Vec<(u64, Rates)>,
    pub(crate) limits: ModelLimits,
    pub(crate) origin: Origin,
    /// The model that an entry copied the rates from.
    pub(crate) like: Option<String>,
    /// The entries and the list that the card was built from, for display.
    pub(super) sources: Vec<CardSource>,
    /// Why its rates may not be the host's own.
    pub(crate) gaps: Vec<Gap>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(super) enum CardSource {
    /// The location where the entry was defined.
    Entry(Arc<str>),
    List {
        is_bundled: bool,
        format: &'static str,
        /// The model's name in the list.
        listed_as: String,
    },
}

impl RateCard {
    pub(crate) fn rates_for(&self, input_tokens: u64) -> &Rates {
        let reached = self.long_context.iter().rfind(|(from, _)| input_tokens >= *from);
        reached.map_or(&self.base, |(_, rates)| rates)
    }

    /// `None` unless `usage` is measured in something that the card prices.
    pub(crate) fn cost(&self, usage: &Usage) -> Option<Usd> {
        self.rates_for(usage.input_tokens()).cost(usage)
    }

    /// Whether `item` is likely to cost more than the card says, since no source has its rate.
    pub(crate) fn lacks(&self, item: Item) -> bool {
        let is_expected = match item {
            Item::WebSearch | Item::FileSearch | Item::SentImage => true,
            // A model that charges extra for a cache write charges more again for a long-lived one.
            Item::LongCacheWrite => self.base.get(Item::CacheWrite) > self.base.get(Item::Input),
            _ => false,
        };
        is_expected && self.base.stated(item).is_none()
    }

    /// The rates of each length of context.
    pub(super) fn each_range(&mut self) -> impl Iterator<Item = &mut Rates> {
        let longer = self.long_context.iter_mut().map(|(_, rates)| rates);
        std::iter::once(&mut self.base).chain(longer)
    }
}
