//! Records on a call the model requests that it pays for.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;

use super::context::Context;
use super::handle::Notes;
use super::meter_notes::{MeterNotes, PostponedEnd};
use super::settle::unheld_id;
use super::{Call, Host, Leniency, Mode, Settling, Spec};
use crate::error::{Error, ErrorKind};
use crate::executor::Started;
use crate::in_flight::Phase;
use crate::journal::{Reason, Record};
use crate::occurrence::Occurrence;
use crate::protocol::trace::Trace;
use crate::protocol::{Amount, CommitRequest, Metadata, Metrics};
use crate::settlement::Delivery;
use crate::telemetry;
use crate::waiting::{Demand, Fit, Headroom, Limit, Need, Place};

/// The part of a call's estimate that is set aside for one request, until this is ended or dropped.
pub(crate) struct Claim {
    call: Call,
    amount: u64,
    has_ended: bool,
}

impl Claim {
    fn new(call: &Call, notes: &mut MeterNotes, amount: u64) -> Self {
        notes.running += 1;
        notes.claimed += u128::from(amount);
        Self { call: call.clone(), amount, has_ended: false }
    }

    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    pub(crate) fn amount(&self) -> Amount {
        Amount::new(self.call.estimate().unit, self.amount)
    }

    /// Records the spend before it ends the claim, so that the amount never looks available in
    /// between.
    pub(crate) fn spend(mut self, amount: u64) -> Option<Settling> {
        self.call.add_spend(amount);
        self.call.meter_notes(|notes| notes.spend = sum(notes.spend, Some(amount)));
        self.end()
    }

    /// Ends the claim. Returns the call's settlement, if the call was waiting only for this
    /// request.
    pub(crate) fn end(&mut self) -> Option<Settling> {
        if std::mem::replace(&mut self.has_ended, true) {
            return None;
        }
        let postponed = self.call.meter_notes(|notes| {
            notes.running -= 1;
            notes.claimed -= u128::from(self.amount);
            notes.postponed.take_if(|_| notes.running == 0)
        });
        self.call.engine().settler.queues.wake(|| [Limit::Estimate(self.call.identity())]);
        let PostponedEnd { mut open, end, spend } = postponed?;
        // As with any spend after the body has ended, the excess over `actual` is charged on top.
        let total = self.call.spend().map_or(0, |total| total.amount);
        open.measured =
            open.measured.map(|actual| actual + total.saturating_sub(actual.max(spend)));
        open.settle(&self.call, end).map(Settling)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.end();
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}

impl Call {
    fn meter_notes<T>(&self, with: impl FnOnce(&mut MeterNotes) -> T) -> T {
        self.notes(|notes| with(notes.meter.get_or_insert_default()))
    }

    /// Claims `amount`, even if less than that remains of the estimate.
    pub(crate) fn claim(&self, amount: u64) -> Claim {
        self.meter_notes(|notes| {
            notes.spend.get_or_insert(0);
            Claim::new(self, notes, amount)
        })
    }

    /// Returns how much of the estimate is left for requests.
    fn headroom_in(&self, notes: &mut Notes) -> Headroom {
        let unspent = notes.held(self.estimate().amount).saturating_sub(notes.spend.unwrap_or(0));
        let claimed = notes.meter.get_or_insert_default().claimed;
        Headroom::new(unspent.into(), claimed.cast_signed())
    }

    /// Claims as much of `demand` as fits now, or returns the current headroom.
    fn try_claim(&self, demand: Demand) -> Result<Claim, Headroom> {
        self.notes(|notes| {
            let headroom = self.headroom_in(notes);
            let meter = notes.meter.get_or_insert_default();
            meter.spend.get_or_insert(0);
            let Fit::Now(amount) = demand.fit(headroom) else { return Err(headroom) };
            Ok(Claim::new(self, meter, amount))
        })
    }

    /// Claims what other requests have left of the estimate, waiting for them if `wait` allows.
    /// Returns `None` if the call ends in the meantime.
    pub(crate) async fn claim_what_fits(
        &self,
        wanted: u64,
        leniency: Leniency,
        wait: Duration,
    ) -> Option<Result<Claim, Error>> {
        let (queues, limit) = (&self.engine().settler.queues, Limit::Estimate(self.identity()));
        let mut place = Place::new(queues, queues.ticket(wait));
        let mut is_behind =
            place.can_wait() && queues.first_contended(|| [(limit.clone(), None)]).is_some();
        while !self.has_ended() {
            let demand = leniency.demand(wanted, place.can_wait());
            if !std::mem::take(&mut is_behind) {
                let headroom = match self.try_claim(demand) {
                    Ok(claim) => return Some(Ok(claim)),
                    Err(headroom) => headroom,
                };
                match demand.fit(headroom) {
                    Fit::Never => return Some(Err(self.does_not_fit(demand.least, headroom))),
                    _ if place.can_wait() => {}
                    _ => return Some(Err(place.busy(self.does_not_fit(demand.least, headroom)))),
                }
            }
            let call = self.clone();
            let headroom = move || ready(Some(call.notes(|notes| call.headroom_in(notes)))).boxed();
            let need = Need { demand, parent: None, enclosing: 0 };
            place.wait(limit.clone(), need, Box::new(headroom)).await;
        }
        None
    }

    fn does_not_fit(&self, asked: u64, headroom: Headroom) -> Error {
        let spent = self.spend().map_or(0, |spent| spent.amount);
        let (name, amount) = (&self.action().name, |it| Amount::new(self.estimate().unit, it));
        let message = format!(
            "the request does not fit the {} left of the estimate of `{name}`: asked for {} ({} spent, {} held)",
            amount(headroom.left()),
            amount(asked),
            amount(spent),
            amount(headroom.held()),
        );
        Error::new(ErrorKind::BudgetExceeded, message)
            .with_detail("requested", asked)
            .with_detail("spent", spent)
            .with_detail("held", headroom.held())
            .with_detail("remaining", headroom.left())
    }

    /// Makes an empty claim, for a request that was already sent and may turn out to be free.
    pub(crate) fn claim_nothing(&self) -> Claim {
        self.meter_notes(|notes| Claim::new(self, notes, 0))
    }

    pub(crate) fn set_provider(&self, provider: &'static str) {
        self.meter_notes(|notes| notes.provider = Some(provider));
    }

    pub(crate) fn note_unmetered_request(&self) {
        self.meter_notes(|notes| notes.has_unmetered_request = true);
    }

    /// Marks part of the recorded spend as estimated.
    pub(crate) fn mark_as_estimated(&self) {
        self.meter_notes(|notes| notes.has_estimate = true);
    }

    /// Adds a model request's tokens to those of the earlier ones.
    pub(crate) fn add_metrics(&self, mut more: Metrics) {
        self.notes(|notes| {
            let so_far = notes.metrics.get_or_insert_default();
            more.tokens_input = sum(so_far.tokens_input, more.tokens_input);
            more.tokens_output = sum(so_far.tokens_output, more.tokens_output);
            for key in [Metrics::CACHE_READ_TOKENS, Metrics::CACHE_WRITE_TOKENS] {
                if let Some(tokens) = more.custom.get_mut(key) {
                    *tokens =
                        sum(so_far.custom.get(key).and_then(Value::as_u64), tokens.as_u64()).into();
                }
            }
            so_far.update(more);
        });
    }

    pub(crate) fn notice(&self, message: String) {
        self.engine().report(&Occurrence::Notice { message });
    }
}

/// Charges `amount` as an event, for a request that was sent before it was known to have a cost.
pub(crate) fn charge_without_hold(
    spec: Spec,
    host: &Arc<dyn Host>,
    around: &Context,
    amount: u64,
    mut metrics: Metrics,
    marks: Metadata,
) -> Settling {
    let (engine, mut draft) = (host.engine(), spec.0);
    if draft.shadow || engine.mode == Mode::Shadow {
        return Settling(Started::Finished(Some(())));
    }
    let request = &mut draft.request;
    request.subject.fill_from(host.defaults());
    engine.cut_labels(&request.action, "metadata", &mut request.metadata);
    let spent = Amount::new(request.estimate.unit, amount);
    telemetry::spent(request, spent, metrics.model_version.as_deref());
    if let Some(run) = engine.counted_run(around.run.as_ref()) {
        run.add(spent);
    }
    metrics.clamp();
    let mut metadata = request.metadata.clone();
    metadata.extend(marks);
    let commit = CommitRequest { metrics: Some(metrics), metadata, ..CommitRequest::new(spent) };
    let id = unheld_id(request);
    let record = Record::event(id.as_str().into(), &id, request, commit, Reason::WithoutHold);
    let tracked = engine.settler.tracker.live(Phase::Running);
    let delivery =
        Delivery::new(host.route().clone(), around.trace.unwrap_or_else(Trace::fresh), tracked);
    Settling(engine.settler.spend(delivery, record, draft.settle, &around.receipts))
}
