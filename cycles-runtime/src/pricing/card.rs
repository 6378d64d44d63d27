//! All the rates of one model, at one host and tier.

use std::sync::Arc;

use super::gap::Gap;
use super::{Item, Rates, Usage};
use crate::money::Usd;

/// Where a card's rates come from, from the least sure to the surest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The rate that stands in where no source has the model.
    LastResort,
    /// A `[[price]]` entry for any model that matches a pattern.
    WildcardEntry,
    /// The same, at one host.
    HostsWildcardEntry,
    /// A list, which has the model only at its maker.
    MakersPrice,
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
    /// Rates for a whole request that has at least so many input tokens, in rising order.
    pub(super) long_context: Vec<(u64, Rates)>,
    pub(crate) limits: ModelLimits,
    pub(crate) origin: Origin,
    /// The model whose rates an entry took for it.
    pub(crate) like: Option<String>,
    /// The entries and the list that it was made from, for people to read.
    pub(super) sources: Vec<CardSource>,
    /// Why its rates may not be the host's own.
    pub(crate) gaps: Vec<Gap>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(super) enum CardSource {
    /// The place where it was written.
    Entry(Arc<str>),
    List {
        is_bundled: bool,
        format: &'static str,
        /// The model's name there.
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

    /// Whether `item` is likely to cost more than the card says, since no source gave its rate.
    pub(crate) fn lacks(&self, item: Item) -> bool {
        let is_expected = match item {
            Item::WebSearch | Item::FileSearch | Item::SentImage => true,
            // A model that charges more for a write charges more again for one that lasts.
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
