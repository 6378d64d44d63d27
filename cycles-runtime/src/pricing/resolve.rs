//! Makes a model's card from the first source that has it.

use std::time::SystemTime;

use super::card::{CardSource, ModelLimits, Origin, RateCard};
use super::entries::{Entries, Group, OwnEntry};
use super::gap::{Gap, GapKind};
use super::lists::{Listing, PriceList, SoldBy};
use super::model::{Model, Service, VendorPrice};
use super::published::Published;
use super::{Item, ServiceTier};
use crate::money::Price;
use crate::price_entry::PriceEntry;

/// The maximum length of a chain of `like` entries. It also breaks cycles.
const MAX_LIKE_DEPTH: u8 = 8;

/// The price sources at one point in time. Model names passed to it must be in lower case.
#[derive(Clone, Copy)]
pub(super) struct Resolver<'a> {
    pub(super) entries: &'a Entries,
    pub(super) lists: &'a [PriceList],
    pub(super) at: SystemTime,
    /// How many `like` keys have been followed.
    pub(super) depth: u8,
}

fn gap(kind: GapKind, model: &Model<'_>) -> Gap {
    Gap::new(kind, model.name, &model.seller.host)
}

impl Resolver<'_> {
    pub(super) fn card(self, model: &Model<'_>) -> Option<RateCard> {
        let groups = self.entries.matching(model.name, model.seller);
        let (whole, additions): (Vec<Group<'_>>, Vec<Group<'_>>) =
            groups.into_iter().partition(|group| group.stands_alone());
        let card = match whole.first().filter(|group| !group.is_wildcard()) {
            Some(&named) => Some(self.entry_card(named, model, Origin::Entry)?),
            None => self.unnamed_card(&whole, model),
        };
        // A non-token price, such as for an image, does not need an underlying token price.
        let has_other_price = additions.iter().any(|group| group.ordinary().is_some());
        let of_fees = || RateCard { origin: Origin::WildcardEntry, ..self.card_of_fees(model) };
        let mut card = card.or_else(|| has_other_price.then(of_fees))?;
        for group in additions.into_iter().rev() {
            add(group, &mut card, model.service.tier);
        }
        Some(card)
    }

    /// Builds the fallback card for a model that has no price.
    pub(super) fn last_resort_card(self, model: &Model<'_>, price: Price) -> RateCard {
        let mut card = RateCard { origin: Origin::LastResort, ..self.card_of_fees(model) };
        for (item, rate) in PriceEntry::from(price).rates {
            card.base.set(item, Some(rate));
        }
        card.gaps.push(gap(GapKind::LastResort(price), model));
        card
    }

    /// Finds the card of a model that has no entry with token rates under its exact name.
    fn unnamed_card(self, wildcards: &[Group<'_>], model: &Model<'_>) -> Option<RateCard> {
        let from_wildcard = |must_name_host: bool| {
            let mut groups =
                wildcards.iter().filter(|group| group.names_a_host() || !must_name_host);
            groups.find_map(|&group| {
                let origin = if group.names_a_host() {
                    Origin::HostsWildcardEntry
                } else {
                    Origin::WildcardEntry
                };
                self.entry_card(group, model, origin)
            })
        };
        let from_vendor = |gap_kind: Option<GapKind>| {
            let mut card = self.vendor_card(model)?;
            card.gaps.extend(gap_kind.map(|kind| gap(kind, model)));
            Some(card)
        };
        let for_any_host = || match model.seller.vendor_price {
            VendorPrice::PassedOn => from_vendor(None).or_else(|| from_wildcard(false)),
            VendorPrice::Assumed => {
                from_vendor(Some(GapKind::UnknownHost)).or_else(|| from_wildcard(false))
            }
            VendorPrice::Estimate => {
                from_wildcard(false).or_else(|| from_vendor(Some(GapKind::HostsOwnPrice)))
            }
            VendorPrice::Irrelevant => from_wildcard(false),
        };
        let listed = self.listed_card(model, SoldBy::Seller);
        listed.or_else(|| from_wildcard(true)).or_else(for_any_host)
    }

    /// Ignores a free price at other hosts, since a vendor may give away a model that they charge
    /// for.
    fn vendor_card(self, model: &Model<'_>) -> Option<RateCard> {
        let card = self.listed_card(model, SoldBy::Vendor)?;
        if model.seller.is_vendor() {
            return Some(card);
        }
        (!card.base.is_free()).then_some(RateCard { origin: Origin::VendorPrice, ..card })
    }

    fn listed_card(self, model: &Model<'_>, sold_by: SoldBy) -> Option<RateCard> {
        let mut listings =
            self.lists.iter().filter_map(|list| Some((list, list.find(model, sold_by, self.at)?)));
        let (list, Listing { mut card, provider, model_id, has_tier, has_region }) =
            listings.next()?;
        // The two formats disagree on a model's limits, and a hold must cover the larger.
        if let Some((_, other)) = listings.next() {
            let ModelLimits { context_window, output_tokens } = other.card.limits;
            card.limits.context_window = card.limits.context_window.max(context_window);
            card.limits.output_tokens = card.limits.output_tokens.max(output_tokens);
        }
        let published = Published { provider: &provider, model: model.name };
        if card.base.bills_by_token() {
            published.add_search_fees(&mut card);
        }
        published.add_long_cache_write(&mut card);
        if !has_tier && !published.apply_tier(&mut card, model.service.tier) {
            card.gaps.push(gap(GapKind::Tier(model.service.tier), model));
        }
        if model.service.is_regional && !has_region {
            published.apply_region(&mut card);
        }
        let region =
            model.seller.region.as_deref().filter(|_| sold_by == SoldBy::Seller && !has_region);
        if region.is_some_and(|region| !published.costs_the_usual_in(region)) {
            card.gaps.push(gap(GapKind::Region, model));
        }
        card.sources.push(CardSource::List {
            is_bundled: matches!(list, PriceList::Bundled),
            format: list.format(),
            listed_as: format!("{model_id} at {provider}"),
        });
        Some(card)
    }

    /// Finds the model in any list: at its host, or else at its vendor.
    fn any_listed_card(self, model: &Model<'_>) -> Option<RateCard> {
        self.listed_card(model, SoldBy::Seller).or_else(|| self.vendor_card(model))
    }

    /// The user vouches for these rates, so they need not be those of the request's own host.
    fn like_card(self, like: &str, model: &Model<'_>) -> Option<RateCard> {
        if like.contains('*') {
            return self.any_listed_card(&Model { name: &like.replace('*', model.name), ..*model });
        }
        let other = Model { name: like, ..*model };
        let entries = self.entries.matching(like, model.seller);
        let has_entry = entries.iter().any(|group| !group.is_wildcard());
        if like == model.name || !has_entry {
            return self
                .listed_card(&other, SoldBy::Seller)
                .or_else(|| self.listed_card(&other, SoldBy::Vendor));
        }
        let deeper = Self { depth: self.depth + 1, ..self };
        if self.depth < MAX_LIKE_DEPTH { deeper.card(&other) } else { None }
    }

    /// Builds a card from a group that prices the model's tokens by itself.
    fn entry_card(self, group: Group<'_>, model: &Model<'_>, origin: Origin) -> Option<RateCard> {
        let entry = &group.ordinary()?.entry;
        let tier = model.service.tier;
        let (mut card, standard, missing_tier) = if let Some(like) = &entry.like {
            let mut card = self.like_card(like, model)?;
            card.like = card.like.or_else(|| Some(like.replace('*', model.name)));
            let service = Service { tier: ServiceTier::Standard, ..model.service };
            let standard = match tier {
                ServiceTier::Standard => None,
                _ => self.like_card(like, &Model { service, ..*model }).map(|card| card.base),
            };
            // A missing tier is reported under this model's name, where the user should add it.
            let missing_tier =
                card.gaps.drain(..).map(|gap| gap.kind).find(|kind| kind.is_of_a_tier());
            (card, standard, missing_tier)
        } else {
            let is_paid = entry.rates.iter().any(|&(item, rate)| item.is_token() && rate > 0);
            let may_cost_more = is_paid && tier > ServiceTier::Standard;
            (self.card_of_fees(model), None, may_cost_more.then_some(GapKind::TierOfEntry(tier)))
        };
        card.origin = origin;
        card.gaps
            .extend(missing_tier.filter(|_| !group.has_tier(tier)).map(|kind| gap(kind, model)));
        group.apply(&mut card, tier, standard.as_ref());
        Some(card)
    }

    /// Returns a card with only the model's limits and its host's fees, for an entry to add rates
    /// to.
    fn card_of_fees(self, model: &Model<'_>) -> RateCard {
        let listed = self.any_listed_card(model).unwrap_or_default();
        let mut card = RateCard { limits: listed.limits, ..RateCard::default() };
        for item in Item::SEARCHES {
            card.base.set(item, listed.base.stated(item));
        }
        if let Some(provider) = &model.seller.genai_id {
            Published { provider, model: model.name }.add_search_fees(&mut card);
        }
        card
    }
}

/// Applies a group that gives only a tier, a length of context, or prices that are not for tokens.
fn add(group: Group<'_>, card: &mut RateCard, tier: ServiceTier) {
    let fills_a_tier = group.has_tier(tier) && card.gaps.iter().any(|gap| gap.kind.is_of_a_tier());
    // A wildcard entry applies only where no other source has a price.
    if group.is_wildcard() && card.origin > Origin::HostsWildcardEntry && !fills_a_tier {
        return;
    }
    group.apply(card, tier, None);
    let prices_a_unit =
        |own: &OwnEntry| own.entry.rates.iter().any(|(item, _)| Item::UNITS.contains(item));
    if group.has_tier(tier) || group.ordinary().is_some_and(prices_a_unit) {
        card.gaps.clear();
    }
    if !group.is_wildcard() {
        card.origin = Origin::Entry;
    }
}
