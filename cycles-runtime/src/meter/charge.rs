//! The charge for one request, from admission until settlement. Dropping the charge settles it.

use std::time::Duration;

use super::Meter;
use super::api::Certainty;
use super::bill::Bill;
use super::dropped::Dropped;
use super::estimate::Estimator;
use super::reply::{ReplyReader, ReplyState, Report};
use super::request::Operation;
use super::requested_model::RequestedModel;
use super::watch::{Event, Watcher};
use crate::call::context::Context;
use crate::call::{Call, Charge, Claim, End, Hold, Settling, Spec, Topic, charge_without_hold};
use crate::client::Client;
use crate::protocol::{Amount, Metadata, mark_as_estimated, mark_provider};
use crate::settlement::Settler;
use crate::text::printable;

/// Where a request's cost goes.
pub(super) enum Payee {
    Own(Hold),
    /// The enclosing call, which has an estimate.
    Enclosing {
        claim: Claim,
        /// Set if a redirect took the request to a paid route, in which case nothing was claimed.
        /// The value is how certain it is that the route is paid.
        redirected: Option<Certainty>,
    },
    /// The budgets directly, because only the reply showed that the request had a cost.
    Unheld {
        spec: Spec,
        context: Box<Context>,
    },
}

impl Payee {
    pub(super) fn call(&self) -> Option<&Call> {
        match self {
            Self::Own(hold) => Some(hold.call()),
            Self::Enclosing { claim, .. } => Some(claim.call()),
            Self::Unheld { .. } => None,
        }
    }

    pub(super) fn held(&self) -> Amount {
        match self {
            Self::Own(hold) => hold.call().estimate(),
            Self::Enclosing { claim, .. } => claim.amount(),
            Self::Unheld { spec, .. } => spec.0.request.estimate,
        }
    }
}

/// What is known of a request's cost.
#[derive(Clone, Copy)]
enum Cost {
    Exact(u64),
    /// An estimate, because the provider does not report the cost.
    Estimated(u64),
    /// The reply was cut off or reported too little. This is its likely cost, if one is known.
    Unfinished(Option<u64>),
}

impl Cost {
    fn known(self) -> Option<u64> {
        match self {
            Self::Exact(amount) | Self::Estimated(amount) => Some(amount),
            Self::Unfinished(likely) => likely,
        }
    }
}

pub(super) struct PendingCharge {
    payee: Option<Payee>,
    client: Client,
    /// `None` for a route that the user has priced.
    model: Option<RequestedModel>,
    estimator: Option<Estimator>,
    /// A hard limit promised that the cost would fit what is held.
    is_promised: bool,
    /// `None` until the reply begins.
    reader: Option<Box<dyn ReplyReader>>,
    watcher: Watcher,
}

impl PendingCharge {
    pub(super) fn new(
        meter: &Meter,
        payee: Payee,
        client: Client,
        model: Option<(RequestedModel, Estimator)>,
        is_promised: bool,
    ) -> Self {
        let (model, estimator) = model.unzip();
        if let Some((call, model)) = payee.call().zip(model.as_ref()) {
            call.set_provider(model.provider);
        }
        let watcher = meter.watcher.clone();
        Self { payee: Some(payee), client, model, estimator, is_promised, reader: None, watcher }
    }

    pub(super) fn settler(&self) -> &Settler {
        &self.client.0.core.engine.settler
    }

    pub(super) fn begin_reply(&mut self, reader: Box<dyn ReplyReader>) {
        self.reader = Some(reader);
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        if let Some(reader) = &mut self.reader {
            reader.feed(bytes);
        }
    }

    /// Records that the reply's body ended normally.
    pub(super) fn end_of_body(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.end();
        }
    }

    /// Whether the rest of the reply can add nothing to its cost.
    pub(super) fn is_reply_over(&mut self) -> bool {
        let Some(reader) = &mut self.reader else { return true };
        reader.peek().is_some_and(|report| report.state != ReplyState::Unfinished)
    }

    /// Returns the state of the reply if a model may still be generating it. For any other request,
    /// the request itself determines the cost well enough.
    pub(super) fn if_dropped(&mut self, unread_for: Duration) -> Option<Dropped> {
        if self.is_reply_over() {
            return None;
        }
        let estimator =
            self.estimator.as_ref().filter(|it| it.operation == Operation::Completion)?;
        let unread = Report::default();
        let report = self.reader.as_mut()?.peek().unwrap_or(&unread);
        Some(Dropped {
            is_streamed: estimator.is_streamed(report),
            has_finish_reason: report.has_finish_reason,
            upstream_continues: report.upstream_continues,
            unread_for,
        })
    }

    /// Warns once of a timeout, since reqwest does not report whether the request had been sent.
    pub(super) fn warn_of_timeout(&self) {
        self.client.0.core.engine.notice_once(Topic::Timeout, "", || {
            "a request timed out with no reply, and is charged as one that was sent; if the HTTP \
             client has a shorter `connect_timeout`, a request that never connects is free"
                .to_owned()
        });
    }

    /// Releases the hold of a request that cost nothing.
    pub(super) fn waive(&mut self) -> Option<Settling> {
        match self.payee.take()? {
            Payee::Own(mut hold) => Some(hold.end(End::Released)),
            Payee::Enclosing { mut claim, .. } => claim.end(),
            Payee::Unheld { .. } => None,
        }
    }

    /// Charges the estimated input, for a failure that is billed although its reply has no counts.
    pub(super) fn charge_input(&mut self) -> Option<Settling> {
        let payee = self.payee.take()?;
        let usage = self.estimator.as_ref().map(Estimator::likely_input).unwrap_or_default();
        let bill = self.bill(Report { usage, ..Report::failed() }, &payee);
        let cost = Cost::Estimated(bill.amount.unwrap_or(0));
        self.settle(payee, bill, cost, End::Error)
    }

    /// Charges the exact cost if the reply reported it, and otherwise the amount that `end`
    /// implies.
    pub(super) fn close(&mut self, end: End) -> Option<Settling> {
        let payee = self.payee.take()?;
        let report = self.reader.take().map(|mut reader| reader.take_report());
        let mut report = report.unwrap_or_default();
        let end = if report.was_cut { End::Error } else { end };
        // Under a hard limit the hold is charged, and an estimate must not add to it.
        let is_guessed = report.state == ReplyState::Unfinished && !self.is_promised;
        if let Some(estimator) = self.estimator.as_ref().filter(|_| is_guessed) {
            estimator.fill_in(&mut report);
        }
        let bill = self.bill(report, &payee);
        let whole = if bill.is_estimate() { Cost::Estimated } else { Cost::Exact };
        let (cost, end) = match (bill.state, bill.amount) {
            (ReplyState::Failed, None) => (Cost::Exact(0), End::Error),
            (ReplyState::Failed, Some(amount)) => (whole(amount), End::Error),
            (ReplyState::Finished, Some(amount)) => (whole(amount), End::Success),
            (_, likely) => (Cost::Unfinished(likely), end),
        };
        self.settle(payee, bill, cost, end)
    }

    fn bill(&self, report: Report, payee: &Payee) -> Bill {
        let bill = Bill::new(report, self.model.as_ref(), payee.held().unit);
        if let Some(model) = &self.model {
            for gap in &bill.gaps {
                self.client.warn_of_gap(gap, &model.prices);
            }
        }
        bill
    }

    fn settle(&self, mut payee: Payee, bill: Bill, cost: Cost, end: End) -> Option<Settling> {
        let held = payee.held();
        let known = cost.known().unwrap_or(0);
        if let Payee::Enclosing { claim, redirected: Some(Certainty::Possible) } = &mut payee
            && known == 0
        {
            // There is no evidence that a model sent this reply.
            return claim.end();
        }
        let is_estimate = !matches!(cost, Cost::Exact(_));
        if let Some(call) = payee.call() {
            if self.is_promised && known > held.amount {
                call.notice(overrun(&bill, held, known));
            }
            if is_estimate {
                call.mark_as_estimated();
            }
        }
        let amount = match cost {
            Cost::Unfinished(Some(likely)) if !self.charges_hold(&payee, end) => likely,
            Cost::Unfinished(_) => known.max(held.amount),
            _ => known,
        };
        self.watcher.notify(Event::Spent {
            amount: Amount::new(held.unit, amount),
            metrics: &bill.metrics,
            is_estimate,
        });
        match payee {
            Payee::Own(mut own) => {
                own.call().add_metrics(bill.metrics);
                if amount > 0 || end != End::Error {
                    own.call().set_spend(amount);
                }
                Some(own.end_with_recorded(end))
            }
            Payee::Enclosing { claim, redirected } => {
                claim.call().add_metrics(bill.metrics);
                if redirected.is_some() && matches!(cost, Cost::Unfinished(_)) {
                    claim.call().note_unmetered_request();
                }
                claim.spend(amount)
            }
            Payee::Unheld { spec, context } => {
                let host = self.client.clone().into_host();
                let mut marks = Metadata::new();
                if let Some(model) = &self.model {
                    mark_provider(&mut marks, model.provider);
                }
                if is_estimate {
                    mark_as_estimated(&mut marks);
                }
                (known > 0)
                    .then(|| charge_without_hold(spec, &host, &context, known, bill.metrics, marks))
            }
        }
    }

    /// Whether a reply that has not reported its cost is charged at least its hold.
    fn charges_hold(&self, payee: &Payee, end: End) -> bool {
        let is_asked_for = |call: &Call| call.terms().charge_for(end) == Charge::Estimate;
        self.is_promised || end == End::Success || payee.call().is_some_and(is_asked_for)
    }
}

fn overrun(bill: &Bill, held: Amount, cost: u64) -> String {
    let from = bill
        .metrics
        .model_version
        .as_deref()
        .map_or_else(String::new, |model| format!(" from {}", printable(model)));
    format!(
        "a reply{from} cost {}, more than the {held} that the meter's hard limit held for it; all of it is charged",
        Amount::new(held.unit, cost)
    )
}

impl Drop for PendingCharge {
    fn drop(&mut self) {
        self.close(End::Cancelled);
    }
}
