//! Finds who pays for a request, and holds its cost or refuses it.

use std::time::Duration;

use super::Meter;
use super::api::Certainty;
use super::charge::Payee;
use super::quote::Quote;
use crate::call::context::Context;
use crate::call::{Call, Claim, Hold, Leniency, Mode, Spec, Topic, begin};
use crate::client::Client;
use crate::error::Error;
use crate::protocol::{Unit, limits};
use crate::random::unique;

const SOFT_LIMIT_WAIT: Duration = Duration::from_secs(30);

/// The action kind and name of a request's call, used unless its function sets them.
#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    pub(super) kind: &'static str,
    pub(super) name: &'a str,
}

impl<'a> Label<'a> {
    /// Labels a request to a route that the user has priced.
    pub(super) fn of_priced(route: &'a str) -> Self {
        Self { kind: "tool.api", name: route }
    }
}

pub(super) struct Admitted {
    pub(super) payee: Payee,
    /// Under a hard limit, the output limit that the hold pays for.
    pub(super) output_limit: Option<u64>,
}

/// Who pays for one request, and in what unit.
pub(super) struct Admission<'a> {
    meter: &'a Meter,
    context: &'a Context,
    pub(super) client: Client,
    /// The call whose estimate covers the request. With `None`, the request is a separate call.
    enclosing: Option<&'a Call>,
    pub(super) unit: Unit,
}

impl<'a> Admission<'a> {
    /// Finds the payer of a request that can be counted in dollars or in tokens.
    pub(super) fn new(meter: &'a Meter, context: &'a Context) -> Result<Self, Error> {
        let can_count = |call: &&Call| {
            !call.has_ended() && matches!(call.estimate().unit, Unit::Tokens | Unit::UsdMicrocents)
        };
        let enclosing =
            context.call.as_ref().filter(|_| context.metering.is_none()).filter(can_count);
        let unit = match (&context.metering, enclosing) {
            (Some(metering), _) => metering.spec.0.request.estimate.unit,
            (None, Some(call)) => call.estimate().unit,
            (None, None) => meter.unit,
        };
        Ok(Self { meter, context, client: Client::of(context)?, enclosing, unit })
    }

    /// Switches to dollars, for a request that has a price and no tokens.
    pub(super) fn in_dollars(self) -> Self {
        let enclosing = self.enclosing.filter(|_| self.unit == Unit::UsdMicrocents);
        Self { enclosing, unit: Unit::UsdMicrocents, ..self }
    }

    pub(super) fn is_in_shadow(&self) -> bool {
        self.client.0.core.engine.mode == Mode::Shadow
            || self.enclosing.is_some_and(|call| call.request().is_shadow)
            || self.context.metering.as_ref().is_some_and(|metering| metering.spec.0.shadow)
    }

    /// Builds the spec; the estimate is set later.
    fn spec(&self, label: Label<'_>) -> Spec {
        let Context { metering, call, .. } = self.context;
        let mut spec =
            metering.as_ref().map_or_else(|| Spec::metered(self.unit), |it| it.spec.clone());
        let request = &mut spec.0.request;
        if let (None, Some(call)) = (metering, call) {
            request.subject = call.subject().clone();
        }
        request.estimate.unit = self.unit;
        request.idempotency_key = unique();
        if request.action.kind.is_empty() {
            request.action.kind = label.kind.into();
        }
        if request.action.name.is_empty() {
            request.action.name.push_str(if limits::is_blank(label.name) {
                "unknown"
            } else {
                label.name
            });
            limits::shorten(&mut request.action.name, limits::NAME_CHARS);
        }
        spec
    }

    /// Returns the function's `wait`, or else the meter's, or else the client's.
    fn wait(&self) -> Duration {
        let functions = match (&self.context.metering, self.enclosing) {
            (Some(metering), _) => metering.spec.0.wait,
            (None, call) => call.and_then(Call::wait),
        };
        let default = if self.meter.is_soft() { SOFT_LIMIT_WAIT } else { Duration::ZERO };
        functions.or(self.meter.wait).or(self.client.0.core.engine.wait).unwrap_or(default)
    }

    fn must_fit(&self, quote: &Quote) -> bool {
        self.meter.is_hard() && !quote.is_free() && !self.is_in_shadow()
    }

    /// Returns the amount to hold, and how far it may be reduced if the budget is short.
    fn hold_for(&self, quote: &Quote) -> (u64, Leniency) {
        let bound = quote.cost(quote.wanted_output);
        if quote.is_free() {
            (bound, Leniency::Free)
        } else if self.must_fit(quote) {
            (bound, Leniency::Shortens { least: quote.cost_if_shortest() })
        } else if !self.meter.is_soft() {
            (bound, Leniency::None)
        } else if self.is_in_shadow() {
            // A shadow call reserves only once, so it asks for the amount that decides admission.
            (quote.likely_cost().input, Leniency::None)
        } else {
            let likely = quote.likely_cost();
            (likely.whole, Leniency::HoldsLess { least: likely.input })
        }
    }

    /// Warns if spend above a hold may not be charged in full, which a soft limit relies on.
    fn warn_if_overage_is_capped(&self, has_policy: bool) {
        let cause = if !self.meter.is_soft() || self.is_in_shadow() {
            return;
        } else if has_policy {
            "a call that has an `overage_policy`"
        } else if self.client.0.route.authority.charges_in_full() {
            return;
        } else if self.client.0.route.authority.capabilities().is_local {
            "ledger.overage = \"allow_if_available\""
        } else {
            "a Cycles server"
        };
        self.client.0.core.engine.notice_once(Topic::CappedOverage, cause, || {
            format!(
                "the meter has a soft limit, and with {cause}, what a request spends above its hold \
                 may not all be charged; use `Meter::new()` or `hard_limit()`, which hold the maximum cost"
            )
        });
    }

    async fn hold(&self, label: Label<'_>, quote: &Result<Quote, Error>) -> Result<Hold, Error> {
        let mut spec = self.spec(label);
        match quote {
            Ok(quote) => (spec.0.request.estimate.amount, spec.0.leniency) = self.hold_for(quote),
            // A shadow call runs anyway, and any other is reported as refused.
            Err(problem) => spec.0.problem = Some(problem.clone()),
        }
        spec.wait(self.wait());
        begin(spec, self.client.clone().into_host(), self.context.clone()).await
    }

    /// Claims part of the enclosing call's estimate. A hard limit stays within what the other
    /// running requests have left of it. Returns `None` if the call ended while the request waited.
    async fn claim(
        &self,
        call: &Call,
        quote: &Result<Quote, Error>,
    ) -> Option<Result<Claim, Error>> {
        let (wanted, leniency) = match quote {
            Ok(quote) => self.hold_for(quote),
            Err(_) if self.is_in_shadow() => (0, Leniency::Free),
            Err(problem) => return Some(Err(problem.clone())),
        };
        if leniency.shortens() {
            Box::pin(call.claim_what_fits(wanted, leniency, self.wait())).await
        } else {
            Some(Ok(call.claim(wanted)))
        }
    }

    pub(super) async fn admit(
        &self,
        label: Label<'_>,
        quote: &Result<Quote, Error>,
    ) -> Result<Admitted, Error> {
        let claim = match self.enclosing {
            Some(call) => self.claim(call, quote).await,
            None => None,
        };
        let payee = match claim {
            Some(claim) => Payee::Enclosing { claim: claim?, redirected: None },
            None => Payee::Own(self.hold(label, quote).await?),
        };
        if let Some(call) = payee.call() {
            self.warn_if_overage_is_capped(call.request().overage_policy.is_some());
        }
        let limited = quote.as_ref().ok().filter(|quote| self.must_fit(quote));
        let output_limit = limited.map(|quote| quote.output_within(payee.held().amount));
        Ok(Admitted { payee, output_limit })
    }

    /// Returns the payee of a request that was already sent, so nothing can be held for it.
    pub(super) fn after_sending(&self, label: Label<'_>, certainty: Certainty) -> Payee {
        match self.enclosing {
            Some(call) => {
                Payee::Enclosing { claim: call.claim_nothing(), redirected: Some(certainty) }
            }
            None => {
                Payee::Unheld { spec: self.spec(label), context: Box::new(self.context.clone()) }
            }
        }
    }
}
