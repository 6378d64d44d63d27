//! Computes the charge for a call that has ended, counts it, and hands it to settlement.

use std::sync::Arc;

use super::Call;
use super::hold::{Open, Unheld};
use super::outcome::{self, End, KnownSpend, Progress, Settlement};
use super::spec::Role;
use crate::executor::Started;
use crate::journal::{Reason, Record};
use crate::lease::Lease;
use crate::occurrence::Occurrence;
use crate::protocol::{
    Amount, CommitRequest, Metadata, Metrics, ReservationCreateRequest, Unit, mark_as_estimated,
    mark_provider,
};
use crate::settlement::Settle;
use crate::telemetry;
use crate::time::millis;

/// The commit or release that ends one reservation.
pub(super) struct Closing {
    /// The amount to commit, or the reason for a release.
    pub(super) amount: Result<u64, &'static str>,
    pub(super) metrics: Option<Metrics>,
    pub(super) metadata: Metadata,
    /// The amount is an estimate, because the actual cost was not measured.
    pub(super) is_estimate: bool,
}

impl Closing {
    pub(super) fn of(amount: Result<u64, &'static str>) -> Self {
        Self { amount, metrics: None, metadata: Metadata::new(), is_estimate: false }
    }
}

/// Returns the id for spend that has no reservation.
pub(super) fn unheld_id(request: &ReservationCreateRequest) -> String {
    format!("unheld_{}", request.idempotency_key)
}

impl Open {
    /// Settles the call. Returns `None` if there is nothing to wait for.
    pub(super) fn settle(mut self, call: &Call, end: End) -> Option<Started<()>> {
        if self.role == Role::Growth {
            return self.send(call, Closing::of(Err(end.word())));
        }
        let (engine, request, unit) = (call.engine(), call.request(), call.estimate().unit);
        let end = self.progress.ending(end);
        let (mut closing, growth, provider) = call.notes(|notes| {
            let estimate = notes.held(call.estimate().amount);
            let recorded = match &notes.meter {
                Some(meter) if end == End::Success => meter.spend_of_success(notes.spend, estimate),
                _ => notes.spend,
            };
            let known = KnownSpend { measured: self.measured, recorded, estimate };
            let settlement = outcome::settlement(end, self.progress, known, self.terms);
            let amount = match settlement {
                Settlement::Commit(amount) => Ok(amount),
                Settlement::CommitEstimate => Ok(estimate),
                Settlement::Release(reason) => Err(reason),
            };
            notes.accounted = Some(amount.ok().max(notes.spend).unwrap_or(0));
            let meter = notes.meter.as_deref();
            let is_guessed =
                self.measured.is_none() && meter.is_some_and(|meter| meter.has_estimate);
            let provider = meter.and_then(|meter| meter.provider);
            let closing = Closing {
                amount,
                metrics: notes.metrics.take().map(|metrics| *metrics),
                metadata: std::mem::take(&mut notes.metadata),
                is_estimate: settlement == Settlement::CommitEstimate || is_guessed,
            };
            let growth = notes.growth.as_mut().map(|growth| std::mem::take(&mut growth.holds));
            (closing, growth, provider)
        });
        if let Some(provider) = provider {
            mark_provider(&mut closing.metadata, provider);
        }
        let metrics = closing.metrics.get_or_insert_default();
        let spent = closing.amount.ok().map(|amount| Amount::new(unit, amount));
        if let Some(run_hold) =
            self.run_hold.take().filter(|_| self.progress != Progress::NotStarted)
        {
            for measure in run_hold.count(spent, metrics.tokens()) {
                engine.warn_uncounted(measure, &request.action.name, unit);
            }
        }
        if unit != Unit::Tokens && metrics.tokens().is_some() {
            self.delivery.route.authority.note_tokens(request);
        }
        metrics.latency_ms =
            metrics.latency_ms.or_else(|| Some(millis(self.delivery.lease.as_ref()?.age())));
        self.span.ended(end.word(), call.id(), spent, metrics, provider);
        telemetry::call_ended(request, end.word(), spent, metrics);
        match growth {
            None => self.send(call, closing),
            Some(holds) => self.send_grown(call, closing, holds),
        }
    }

    /// Ends this one reservation.
    pub(super) fn send(mut self, call: &Call, closing: Closing) -> Option<Started<()>> {
        let (engine, request, unit) = (call.engine(), call.request(), call.estimate().unit);
        let Closing { amount, mut metrics, mut metadata, is_estimate } = closing;
        metrics.as_mut().map(Metrics::clamp);
        self.delivery.lease = self.delivery.lease.map(Lease::into_settling);
        let id = match (&self.delivery.lease, self.unheld.as_deref()) {
            (Some(lease), _) => Arc::clone(&lease.held().id),
            (None, Some(Unheld::InShadow(prediction))) => {
                let recorded = prediction.record(
                    call,
                    self.delivery,
                    amount.ok(),
                    metrics.unwrap_or_default(),
                    metadata,
                );
                return recorded.filter(|_| self.settle == Settle::Await);
            }
            (None, Some(Unheld::InOutage(hold))) => {
                hold.count(amount.ok()?);
                call.outage_id().into()
            }
            // The call was admitted on an exhausted budget because it was priced as free, but it
            // had a cost after all.
            (None, None) if !request.dry_run && amount.is_ok_and(|amount| amount > 0) => {
                unheld_id(request).into()
            }
            (None, None) => return None,
        };
        let actual = match amount {
            Ok(amount) => Amount::new(unit, amount),
            Err(reason) => {
                let released =
                    engine.settler.release(self.delivery, id, Arc::clone(request), reason);
                return (self.settle == Settle::Await).then_some(released);
            }
        };
        if let Some(metrics) = &mut metrics {
            engine.cut_labels(&request.action, "metrics.custom", &mut metrics.custom);
        }
        for (key, value) in &request.metadata {
            metadata.entry(key).or_insert_with(|| value.clone());
        }
        engine.cut_labels(&request.action, "metadata", &mut metadata);
        if is_estimate {
            mark_as_estimated(&mut metadata);
        }
        if is_estimate && engine.settler.reporter.wants_routine_events() {
            engine.report(&Occurrence::EstimateUsed {
                reservation_id: id.to_string(),
                subject: request.subject.clone(),
                action: request.action.clone(),
                estimate: actual,
            });
        }
        let commit = CommitRequest { metrics, metadata, ..CommitRequest::new(actual) };
        let record = if self.delivery.lease.is_some() {
            Record::commit(id, Arc::clone(request), commit)
        } else {
            let reason = self.unheld.map_or(Reason::WithoutHold, |_| Reason::DuringOutage);
            Record::event(Arc::clone(&id), &id, request, commit, reason)
        };
        Some(engine.settler.spend(self.delivery, record, self.settle, &call.receipts()))
    }
}
