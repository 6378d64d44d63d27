//! Computes a model request's quote from its maximum usage and its model's rates.

use std::fmt::Display;
use std::sync::Arc;

use super::{Input, LikelyCost, Quote, cannot_be_bounded};
use crate::error::Error;
use crate::meter::Meter;
use crate::meter::hosts::Quirk;
use crate::meter::models::Family;
use crate::meter::request::{Bound, Region, Tier};
use crate::meter::requested_model::RequestedModel;
use crate::meter::target::Target;
use crate::pricing::{GapKind, Item, RateCard, Rates, Service, Usage, whole_amount};
use crate::protocol::Unit;

/// A shorter reply is of little use, so a request is refused instead of being limited below this.
const MIN_USEFUL_OUTPUT_TOKENS: u64 = 16;

/// The output of the attempts so far, which a fallback model reads as input.
#[derive(Default)]
struct EarlierOutput {
    tokens: u64,
    /// How many of those attempts use the request's own limit, which may still be lowered.
    limits: u64,
}

/// All that goes into the quote of one model request.
pub(super) struct Quoting<'a> {
    pub(super) meter: &'a Meter,
    pub(super) bound: &'a Bound,
    pub(super) unit: Unit,
    pub(super) model: &'a RequestedModel,
    pub(super) target: &'a Target<'a>,
}

impl Quoting<'_> {
    /// Returns the card to hold by. A hard limit allows for the account's default tier and region.
    fn card(&self, name: &str) -> Option<Arc<RateCard>> {
        let mut service = self.model.service;
        if !self.meter.is_hard() {
            return self.model.card_of(name, service);
        }
        service.is_regional |= self.bound.region == Region::Unspecified
            && self.target.host.has(Quirk::MayDefaultToOneRegion);
        let asked = self.model.card_of(name, service)?;
        let Tier::Possibly(tier) = self.bound.tier else { return Some(asked) };
        let at_tier = self.model.card_of(name, Service { tier, ..service })?;
        // A model with no price in a tier is unlikely to be served in that tier by default.
        let is_offered = !at_tier.gaps.iter().any(|gap| matches!(gap.kind, GapKind::Tier(_)));
        let rate_of =
            |card: &RateCard| card.rates_for(self.bound.max_text_tokens()).highest([Item::Input]);
        Some(if is_offered && rate_of(&at_tier) >= rate_of(&asked) { at_tier } else { asked })
    }

    /// Returns the model's maximum output, if its list has one and no other model is tried.
    fn models_output_limit(&self) -> Option<u64> {
        let card = self.model.card_of(&self.bound.model, self.model.service)?;
        let limit = card.limits.output_tokens.filter(|_| self.bound.has_one_model())?;
        // A request that needs more shows that the list is wrong.
        (limit >= self.bound.output.lowest_valid()).then_some(limit)
    }

    fn besides_text(&self) -> Usage {
        let Some(forecast) = &self.bound.forecast else { return Usage::default() };
        forecast.worst_case.filter(|_| self.meter.is_hard()).unwrap_or(forecast.held)
    }

    /// Returns a zero-cost quote with the range of output limits that the request can have.
    fn for_no_attempt(&self) -> Quote {
        let (output, assumed) = (&self.bound.output, self.meter.assumed_output());
        // A list can be wrong, so a hard limit never lets it reduce the request's own limit or
        // hold.
        let trusts_the_list = !self.meter.is_hard() || output.intended().is_none();
        let models_limit = self.models_output_limit();
        let wanted = match output.enforced() {
            None if !self.meter.is_hard() => output.wanted(assumed).max(assumed),
            None if !self.bound.can_be_limited() => models_limit.unwrap_or(assumed),
            _ => output.wanted(assumed),
        };
        let wanted_output =
            wanted.min(models_limit.filter(|_| trusts_the_list).unwrap_or(u64::MAX));
        let lowest_output = if self.bound.can_be_limited() {
            output.lowest_valid().max(MIN_USEFUL_OUTPUT_TOKENS).min(wanted_output)
        } else {
            wanted_output
        };
        Quote { wanted_output, lowest_output, ..Quote::default() }
    }

    fn input(&self, model: &str, card: Option<&RateCard>, earlier: &EarlierOutput) -> Input {
        let bound = self.bound;
        let media_tokens = if self.meter.is_hard() {
            bound.media.max_tokens(model, card.and_then(|card| card.limits.context_window))
        } else {
            bound.media.assumed_tokens
        };
        let assumed = if bound.adds_external_input() { self.meter.assumed_input() } else { 0 };
        Input {
            text_tokens: bound
                .max_text_tokens()
                .saturating_add(assumed)
                .saturating_add(earlier.tokens),
            media_tokens,
            earlier_limits: earlier.limits,
            besides_text: self.besides_text(),
        }
    }

    fn unpriced(&self, model: &str) -> Error {
        let measure = self.bound.operation.usual_measure();
        self.model.gap(GapKind::Model(measure), model).refusal()
    }

    /// A hard limit needs every rate that can apply to the request.
    fn require_rates(&self, model: &str, card: &RateCard) -> Result<(), Error> {
        if let Some(gap) = card.gaps.iter().find(|gap| gap.defeats_a_hard_limit()) {
            return Err(gap.refusal());
        }
        match self.bound.cache_write {
            item if card.lacks(item) => Err(self.model.gap(GapKind::Rate(item), model).refusal()),
            _ => Ok(()),
        }
    }

    pub(super) fn for_all_attempts(&self) -> Result<Quote, Error> {
        let bound = self.bound;
        let mut quote = self.for_no_attempt();
        let fallbacks = bound.fallbacks.iter().map(|it| (&it.model, it.output_limit));
        let mut earlier = EarlierOutput::default();
        for (attempt, (model, own_limit)) in
            [(&bound.model, None)].into_iter().chain(fallbacks).enumerate()
        {
            let card = self.card(model);
            let input = self.input(model, card.as_deref(), &earlier);
            let prices_it = |card: &Arc<RateCard>| {
                let rates = card.rates_for(0);
                rates.bills_by_token() || rates.bills_by_unit(&input.besides_text)
            };
            match (self.unit, card.filter(prices_it)) {
                (Unit::Tokens, _) => {
                    quote.add_attempt(bound, &Rates::of_tokens(), &input, own_limit);
                }
                (_, Some(card)) => {
                    if self.meter.is_hard() {
                        self.require_rates(model, &card)?;
                    }
                    let rates = card.rates_for(input.tokens(quote.wanted_output));
                    quote.add_attempt(bound, rates, &input, own_limit);
                }
                (_, None) if attempt == 0 || self.meter.is_hard() => {
                    return Err(self.unpriced(model));
                }
                // A fallback is seldom tried, and only a hard limit has to bound it.
                (_, None) => {}
            }
            match own_limit {
                Some(limit) => earlier.tokens = earlier.tokens.saturating_add(limit),
                None => earlier.limits += 1,
            }
        }
        quote.fixed = quote.fixed.saturating_add(self.one_image_of_a_tool().unwrap_or(0));
        Ok(quote)
    }

    /// Returns the likely cost for the first model, at the rates for uncached input.
    pub(super) fn likely_cost(&self, quote: &Quote) -> Option<LikelyCost> {
        let (bound, meter) = (self.bound, self.meter);
        let text = || Usage::new(bound.likely_input_tokens(&self.model.family), 0);
        let mut whole = bound.forecast.as_ref().and_then(|it| it.likely).unwrap_or_else(text);
        if let Some(forecast) = &bound.forecast {
            whole.add_all(&forecast.known);
        }
        let input = whole.without_output();
        let output = meter.likely_output().min(quote.wanted_output);
        whole.add(Item::Input, bound.likely_unseen_tokens(meter.assumed_input));
        whole.add(Item::Output, output.saturating_mul(bound.replies));

        let (in_tokens, card) = (Rates::of_tokens(), self.card(&bound.model));
        let rates = match self.unit {
            Unit::Tokens => &in_tokens,
            _ => card.as_ref()?.rates_for(whole.input_tokens()),
        };
        let image = self.one_image_of_a_tool().unwrap_or(0);
        Some(LikelyCost {
            input: whole_amount(rates.millionths(&input)),
            whole: whole_amount(rates.millionths(&whole).saturating_add(image)),
        })
    }

    fn one_image_of_a_tool(&self) -> Option<u128> {
        let tool = self.bound.image_tool.as_ref()?;
        let tokens = tool.image.likely_tokens(&Family::of(&tool.model));
        let usage = Usage::of([(Item::OutputImage, tokens), (Item::GeneratedImage, 1)]);
        if self.unit == Unit::Tokens {
            return Some(Rates::of_tokens().millionths(&usage));
        }
        let card = self.model.card_of(&tool.model, self.model.service_of_tools())?;
        Some(card.rates_for(0).millionths(&usage))
    }

    /// Returns the quote if the provider cannot exceed it, and otherwise an error.
    pub(super) fn bounded(&self, quote: Quote) -> Result<Quote, Error> {
        let bound = self.bound;
        let refuse = |cause: &dyn Display| {
            Err(cannot_be_bounded(format_args!("{cause}, to {}", self.target.route_name())))
        };
        if let Some(cause) = bound.unbounded {
            return refuse(&cause);
        }
        let bills_by_unit = || {
            let card = self.card(&bound.model).filter(|_| self.unit != Unit::Tokens);
            card.is_some_and(|card| card.rates_for(0).bills_by_unit(&self.besides_text()))
        };
        let unbounded_tokens = bound.forecast.as_ref().and_then(|it| it.unbounded_tokens);
        if let Some(cause) = unbounded_tokens.filter(|_| !bills_by_unit()) {
            return refuse(&cause);
        }
        let has_limit = || bound.output.enforced().or(self.models_output_limit()).is_some();
        if bound.can_be_limited() || has_limit() {
            return Ok(quote);
        }
        refuse(&if bound.is_signed { "a signature and no output limit" } else { "no output limit" })
    }
}
