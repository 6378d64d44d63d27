//! Picks the user's `[[price]]` entries for a model, and applies them to a card.

use std::sync::Arc;

use super::card::{CardSource, RateCard};
use super::model::Seller;
use super::rates::scaled;
use super::{Item, Rates, ServiceTier};
use crate::money::Price;
use crate::price_entry::{PriceEntry, Selector};
use crate::wildcard::matches;

#[derive(Debug)]
pub(crate) struct OwnEntry {
    pub(crate) selector: Selector,
    pub(crate) entry: PriceEntry,
    /// The location where the entry was defined.
    pub(crate) place: Arc<str>,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    /// Sorted by selector.
    pub(crate) own: Vec<OwnEntry>,
    /// The price of a model that no other source prices. Without it, such a model is refused.
    pub(crate) last_resort: Option<Price>,
}

/// The entries that have the same `model` and `host`.
#[derive(Clone, Copy)]
pub(super) struct Group<'a>(&'a [OwnEntry]);

fn is_at(pattern: &str, seller: &Seller) -> bool {
    let with_port = || seller.port.map(|port| format!("{}:{port}", seller.host));
    !seller.is_vendor()
        && (matches(pattern, &seller.host) || with_port().is_some_and(|it| matches(pattern, &it)))
}

impl Entries {
    /// The groups for this model and host, the most specific first: a name before a pattern, one
    /// host before all, and a longer pattern before a shorter.
    pub(super) fn matching(&self, name: &str, seller: &Seller) -> Vec<Group<'_>> {
        let are_together = |a: &OwnEntry, b: &OwnEntry| {
            (&a.selector.model, &a.selector.host) == (&b.selector.model, &b.selector.host)
        };
        let fits = |group: &Group<'_>| {
            let Selector { model, host, .. } = group.selector();
            matches(model, name) && host.as_ref().is_none_or(|host| is_at(host, seller))
        };
        let mut groups: Vec<_> = self.own.chunk_by(are_together).map(Group).filter(fits).collect();
        groups.sort_by_key(|group| {
            let Selector { model, host, .. } = group.selector();
            let host_rank = host.as_ref().map(|host| (!host.contains('*'), host.len()));
            std::cmp::Reverse((!group.is_wildcard(), host_rank, model.len()))
        });
        groups
    }
}

/// Scales `given` by the ratio of `rates` to `usual`, such as the surcharge for long context.
#[expect(clippy::cast_precision_loss, reason = "a rate has far fewer digits than a float")]
fn in_proportion(given: u64, item: Item, rates: &Rates, usual: &Rates) -> u64 {
    match (rates.get(item), usual.get(item)) {
        (Some(rate), Some(usual)) if item.is_token() && usual > 0 && rate != usual => {
            scaled(given, rate as f64 / usual as f64)
        }
        _ => given,
    }
}

/// Writes an entry's rates into `rates`, in proportion to `usual`.
fn write(own: &OwnEntry, rates: &mut Rates, usual: &Rates) {
    let before = rates.clone();
    let is_complete = own.is_complete();
    if is_complete {
        rates.clear(Item::is_token);
    }
    for &(item, given) in &own.entry.rates {
        rates.set(item, Some(in_proportion(given, item, &before, usual)));
    }
    if is_complete {
        rates.set(Item::LongCacheWrite, rates.get(Item::LongCacheWrite));
    }
}

impl OwnEntry {
    /// Whether the entry determines every token rate. A rate that it omits follows its parent.
    fn is_complete(&self) -> bool {
        self.entry.like.is_none() && self.entry.has_token_rates()
    }

    /// Applies the entry, whose rates replace `usual`. The card's other rates keep their ratio to
    /// those.
    fn apply(&self, card: &mut RateCard, usual: &Rates) {
        match self.selector.above_input_tokens {
            0 => card.each_range().for_each(|rates| write(self, rates, usual)),
            above => {
                let mut rates = usual.clone();
                write(self, &mut rates, usual);
                card.long_context.retain(|(from, _)| *from <= above);
                card.long_context.push((above.saturating_add(1), rates));
            }
        }
        card.sources.insert(0, CardSource::Entry(Arc::clone(&self.place)));
    }
}

impl<'a> Group<'a> {
    fn selector(self) -> &'a Selector {
        &self.0[0].selector
    }

    pub(super) fn is_wildcard(self) -> bool {
        self.selector().model.contains('*')
    }

    pub(super) fn names_a_host(self) -> bool {
        self.selector().host.is_some()
    }

    /// The entry that is not specific to a tier or a context length.
    pub(super) fn ordinary(self) -> Option<&'a OwnEntry> {
        self.0.iter().find(|own| own.selector.is_ordinary())
    }

    /// Whether the group prices the model's tokens by itself. Any other group adds to another
    /// source.
    pub(super) fn stands_alone(self) -> bool {
        self.ordinary().is_some_and(|own| own.entry.like.is_some() || own.entry.has_token_rates())
    }

    fn of_tier(self, tier: ServiceTier) -> impl Iterator<Item = &'a OwnEntry> {
        self.0.iter().filter(move |own| own.selector.tier == tier.listed_as())
    }

    pub(super) fn has_tier(self, tier: ServiceTier) -> bool {
        self.of_tier(tier)
            .any(|own| own.selector.above_input_tokens == 0 && own.entry.has_token_rates())
    }

    /// Writes the group's rates over those of `card`, which is for `tier`. `standard` are the rates
    /// that it would have had at the standard tier, if those differ.
    pub(super) fn apply(self, card: &mut RateCard, tier: ServiceTier, standard: Option<&Rates>) {
        let is_complete = self.ordinary().is_some_and(OwnEntry::is_complete);
        for own in self.of_tier(ServiceTier::Standard) {
            let is_ordinary = own.selector.is_ordinary();
            // Long-context rates at the standard tier do not apply to a tier that a list prices.
            if is_ordinary || tier == ServiceTier::Standard || is_complete {
                let usual = standard.filter(|_| is_ordinary).unwrap_or(&card.base).clone();
                own.apply(card, &usual);
            }
        }
        for own in self.of_tier(tier).filter(|_| tier != ServiceTier::Standard) {
            own.apply(card, &card.base.clone());
        }
    }
}
