//! The maximum cost of a request, as a function of its output limit.

mod quoting;

use std::fmt::Display;

use self::quoting::Quoting;
use super::Meter;
use super::request::Bound;
use super::requested_model::RequestedModel;
use super::target::Target;
use crate::error::Error;
use crate::money::Usd;
use crate::pricing::{Item, MILLION, Rates, Usage, whole_amount};
use crate::protocol::Unit;

/// Amounts are in millionths of the call's unit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quote {
    fixed: u128,
    /// The cost of each token of the output limit.
    per_output_token: u128,
    /// The output to hold if the budget allows.
    pub(super) wanted_output: u64,
    /// The lowest limit that a hard limit may write.
    lowest_output: u64,
    /// In the call's unit, for a model request under a soft limit.
    likely: Option<LikelyCost>,
    /// The request may be billed for something that these rates do not cover.
    has_other_fees: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LikelyCost {
    /// The cost of the input in the request itself.
    pub(super) input: u64,
    pub(super) whole: u64,
}

pub(super) fn cannot_be_bounded(cause: impl Display) -> Error {
    Error::invalid(format!(
        "the meter has a hard limit, and cannot bound the cost of a request with {cause}"
    ))
}

impl Quote {
    pub(super) fn flat(price: Usd) -> Self {
        Self { fixed: u128::from(price.microcents()) * u128::from(MILLION), ..Self::default() }
    }

    /// Under a hard limit, returns either a quote that the provider cannot exceed or an error.
    pub(super) fn new(
        meter: &Meter,
        bound: &Bound,
        unit: Unit,
        model: &RequestedModel,
        target: &Target<'_>,
    ) -> Result<Self, Error> {
        if !matches!(unit, Unit::Tokens | Unit::UsdMicrocents) {
            return Err(Error::invalid(format!("the meter counts dollars or tokens, not {unit}")));
        }
        let quoting = Quoting { meter, bound, unit, model, target };
        let mut quote = quoting.for_all_attempts()?;
        if meter.is_soft() {
            quote.likely = quoting.likely_cost(&quote);
        }
        quote.has_other_fees = bound.has_other_fees(target.host);
        if meter.is_hard() && !quote.is_free() { quoting.bounded(quote) } else { Ok(quote) }
    }

    /// Adds one model's attempt, at the highest rates that can apply to the request.
    fn add_attempt(&mut self, bound: &Bound, rates: &Rates, input: &Input, own_limit: Option<u64>) {
        self.fixed = self.fixed.saturating_add(rates.millionths(&input.besides_text));
        if rates.bills_by_unit(&input.besides_text) {
            return;
        }
        let text_rate =
            rates.highest([Item::Input, Item::CacheRead, Item::CacheWrite, bound.cache_write]);
        let media_rate = rates.highest(Item::UNCACHED_INPUT).max(text_rate);
        let output_items =
            [Item::Output, Item::Reasoning].into_iter().chain(bound.output_media.iter().copied());
        let output_rate = rates.highest(output_items).saturating_mul(bound.replies.into());

        let times = |rate: u128, count: u64| rate.saturating_mul(count.into());
        let fixed = [
            times(text_rate, input.text_tokens),
            times(media_rate, input.media_tokens),
            times(output_rate, own_limit.unwrap_or(0)),
        ];
        let per_output_token = [
            times(text_rate, input.earlier_limits),
            times(output_rate, own_limit.is_none().into()),
        ];
        self.fixed = fixed.into_iter().fold(self.fixed, u128::saturating_add);
        self.per_output_token =
            per_output_token.into_iter().fold(self.per_output_token, u128::saturating_add);
    }

    pub(super) fn is_free(&self) -> bool {
        self.fixed == 0 && self.per_output_token == 0 && !self.has_other_fees
    }

    pub(super) fn cost(&self, output_limit: u64) -> u64 {
        whole_amount(
            self.fixed.saturating_add(self.per_output_token.saturating_mul(output_limit.into())),
        )
    }

    /// Returns a cost that never exceeds the bound, and is zero only if the bound is zero.
    pub(super) fn likely_cost(&self) -> LikelyCost {
        let bound = self.cost(self.wanted_output);
        let LikelyCost { input, whole } =
            self.likely.unwrap_or(LikelyCost { input: bound, whole: bound });
        LikelyCost { input: input.max(1).min(bound), whole: whole.max(1).min(bound) }
    }

    /// Returns the cost at the lowest useful output limit.
    pub(super) fn cost_if_shortest(&self) -> u64 {
        self.cost(self.lowest_output)
    }

    /// Returns the output limit that `held` pays for. `held` covers at least the shortest reply.
    pub(super) fn output_within(&self, held: u64) -> u64 {
        let room = (u128::from(held) * u128::from(MILLION)).saturating_sub(self.fixed);
        let affordable =
            room.checked_div(self.per_output_token).and_then(|tokens| tokens.try_into().ok());
        affordable.unwrap_or(u64::MAX).min(self.wanted_output).max(self.lowest_output)
    }
}

/// The maximum input of one attempt.
struct Input {
    text_tokens: u64,
    media_tokens: u64,
    /// The attempt also reads earlier output, up to this multiple of the request's output limit.
    earlier_limits: u64,
    /// The usage from the request's forecast.
    besides_text: Usage,
}

impl Input {
    fn tokens(&self, output_limit: u64) -> u64 {
        let earlier_output = self.earlier_limits.saturating_mul(output_limit);
        self.text_tokens.saturating_add(self.media_tokens).saturating_add(earlier_output)
    }
}
