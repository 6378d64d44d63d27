//! A call that was admitted and has not ended. However it ends, it is settled exactly once.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use super::context::Scoped;
use super::outage::Share;
use super::outcome::{self, End, Progress, Settlement, Spend, Terms};
use super::run::Pass;
use super::shadow::Prediction;
use super::span::CallSpan;
use super::{Call, Quantity};
use crate::executor::Started;
use crate::journal::{Reason, Record};
use crate::lease::Lease;
use crate::occurrence::Occurrence;
use crate::protocol::{Amount, CommitRequest, Metrics, Unit};
use crate::settlement::{Claim, Phase, Settle};
use crate::telemetry;
use crate::time::millis;

/// Dropping it ends the call as cancelled, or as panicked if that happened inside a poll.
#[doc(hidden)]
pub struct Hold {
    call: Call,
    open: Option<Box<Open>>,
}

/// What a call has in place of a hold.
pub(super) enum Unheld {
    InOutage { _share: Share },
    InShadow(Prediction),
}

struct Open {
    claim: Claim,
    pass: Option<Pass>,
    unheld: Option<Box<Unheld>>,
    span: CallSpan,
    terms: Terms,
    settle: Settle,
    progress: Progress,
    measured: Option<u64>,
    if_dropped: End,
}

#[doc(hidden)]
impl Hold {
    pub(super) fn new(
        call: Call,
        claim: Claim,
        pass: Option<Pass>,
        terms: Terms,
        settle: Settle,
        span: CallSpan,
    ) -> Self {
        let open = Open {
            claim,
            pass,
            unheld: None,
            span,
            terms,
            settle,
            progress: Progress::NotStarted,
            measured: None,
            if_dropped: End::Cancelled,
        };
        Self { call, open: Some(Box::new(open)) }
    }

    fn update(&mut self, change: impl FnOnce(&mut Open)) {
        self.open.as_deref_mut().map(change);
    }

    pub(super) fn with(mut self, unheld: Unheld) -> Self {
        self.update(|open| open.unheld = Some(Box::new(unheld)));
        self
    }

    /// The caller has the hold, and its work begins.
    pub(super) fn started(mut self) -> Self {
        self.update(|open| {
            open.claim.ticket.enter(Phase::Running);
            open.progress = Progress::Started;
        });
        self
    }

    pub(super) fn streaming(&mut self) {
        self.update(|open| open.progress = Progress::Streaming);
    }

    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    pub(super) fn scope<F>(&self, inner: F) -> Scoped<F> {
        Scoped::within(self.call.context(), inner)
    }

    /// If `poll` unwinds, the call has panicked; a panic elsewhere only cancels it.
    pub(super) fn watch<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        self.update(|open| open.if_dropped = End::Panic);
        let polled = poll();
        self.update(|open| open.if_dropped = End::Cancelled);
        polled
    }

    pub fn run<F: Future>(&mut self, body: F) -> Running<'_, F> {
        Running { body: self.scope(body), hold: self }
    }

    /// Runs a user's closure, whose panic must not cost them a result they have paid for.
    pub(super) fn callback<T>(&self, option: &str, closure: impl FnOnce() -> T) -> Option<T> {
        let caught = catch_unwind(AssertUnwindSafe(closure));
        caught.map_err(|_| self.call.ignore(format!("`{option}` panicked"))).ok()
    }

    pub(super) fn measure(&mut self, quantity: Quantity, what: &str) {
        let amount = self.call.usable(quantity, what);
        self.update(|open| open.measured = amount.or(open.measured));
    }

    pub fn actual(&mut self, read: impl FnOnce() -> Quantity) {
        if let Some(quantity) = self.callback("actual", read) {
            self.measure(quantity, "`actual`");
        }
    }

    pub fn metrics(&self, read: impl FnOnce() -> Metrics) {
        if let Some(metrics) = self.callback("metrics", read) {
            self.call.set_metrics(metrics);
        }
    }

    /// Hands the call to settlement, which goes on whether or not the result is awaited.
    pub(crate) fn end(&mut self, end: End) -> Settling {
        let started = self.open.take().and_then(|open| open.settle(&self.call, end));
        Settling(started.unwrap_or(Started::Finished(Some(()))))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(end) = self.open.as_ref().map(|open| open.if_dropped) {
            self.end(end);
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)
    }
}

impl Open {
    /// Gives `None` if there is nothing to send.
    fn settle(mut self, call: &Call, end: End) -> Option<Started<()>> {
        let (engine, request, estimate) = (call.engine(), call.request(), call.estimate());
        let (settlement, spent, metrics, metadata) = call.notes(|notes| {
            let known =
                Spend { measured: self.measured, recorded: notes.spend, estimate: estimate.amount };
            let settlement = outcome::settlement(end, self.progress, known, self.terms);
            let spent = match settlement {
                Settlement::Commit(amount) => Some(amount),
                Settlement::CommitEstimate => Some(estimate.amount),
                Settlement::Release(_) => None,
            };
            notes.accounted = Some(spent.max(notes.spend).unwrap_or(0));
            (settlement, spent, notes.metrics.take(), std::mem::take(&mut notes.metadata))
        });
        let mut metrics = metrics.map(|metrics| *metrics).unwrap_or_default();
        let spent = spent.map(|amount| Amount::new(estimate.unit, amount));
        if let Some(pass) = self.pass.filter(|_| self.progress != Progress::NotStarted) {
            for meter in pass.count(spent, metrics.tokens()) {
                engine.name_uncounted(meter, &request.action.name, estimate.unit);
            }
        }

        if estimate.unit != Unit::Tokens && metrics.tokens().is_some() {
            self.claim.route.authority.note_tokens(request);
        }
        metrics.latency_ms =
            metrics.latency_ms.or_else(|| Some(millis(self.claim.lease.as_ref()?.age())));
        self.claim.lease = self.claim.lease.map(Lease::into_settling);
        self.span.ended(end.word(), call.id(), spent, &metrics);
        telemetry::call_ended(request, end.word(), spent, &metrics);
        let id = match (&self.claim.lease, self.unheld.as_deref()) {
            (Some(lease), _) => Arc::clone(&lease.held().id),
            (None, Some(Unheld::InShadow(prediction))) => {
                metrics.clamp();
                let recorded =
                    prediction.record(call, self.claim, spent.map(|it| it.amount), metrics);
                return recorded.filter(|_| self.settle == Settle::Await);
            }
            (None, Some(Unheld::InOutage { .. })) => {
                engine.allowance.as_ref()?.count(spent?.amount);
                call.outage_id().into()
            }
            (None, None) => return None,
        };
        if let Settlement::Release(reason) = settlement {
            let released = engine.settler.release(self.claim, id, Arc::clone(request), reason);
            return (self.settle == Settle::Await).then_some(released);
        }
        metrics.clamp();
        engine.cut_labels(&request.action, "metrics.custom", &mut metrics.custom);
        let mut commit = CommitRequest::new(spent?);
        commit.metrics = Some(metrics);
        commit.metadata = metadata;
        for (key, value) in &request.metadata {
            commit.metadata.entry(key).or_insert_with(|| value.clone());
        }
        engine.cut_labels(&request.action, "metadata", &mut commit.metadata);
        if settlement == Settlement::CommitEstimate {
            commit.metadata.insert("actual_source".into(), "estimate".into());
            if engine.settler.reporter.hears_routine() {
                let (subject, action) = (request.subject.clone(), request.action.clone());
                engine.report(&Occurrence::EstimateUsed {
                    reservation_id: id.to_string(),
                    subject,
                    action,
                    estimate,
                });
            }
        }
        let record = match self.unheld {
            None => Record::commit(id, Arc::clone(request), commit),
            Some(_) => Record::event(Arc::clone(&id), &id, request, commit, Reason::DuringOutage),
        };
        Some(engine.settler.spend(self.claim, record, self.settle))
    }
}

pin_project_lite::pin_project! {
    pub struct Running<'a, F> {
        #[pin]
        body: Scoped<F>,
        hold: &'a mut Hold,
    }
}

impl<F: Future> Future for Running<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.hold.watch(|| this.body.poll(cx))
    }
}

/// A settlement under way. Await it to wait for its first attempt; it goes on if dropped.
#[derive(Debug)]
pub struct Settling(Started<()>);

impl Future for Settling {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
