//! A call that was admitted and has not ended. However it ends, it is settled exactly once.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{self, Poll};

use super::context::Scoped;
use super::meter_notes::PostponedEnd;
use super::outage::OutageHold;
use super::outcome::{End, Progress, Terms};
use super::run::RunHold;
use super::running::Running;
use super::shadow::Prediction;
use super::span::CallSpan;
use super::spec::Role;
use super::{Call, Quantity, Topic};
use crate::executor::Started;
use crate::in_flight::Phase;
use crate::protocol::Metrics;
use crate::settlement::{Delivery, Settle};

/// Dropping it ends the call as cancelled, or as panicked if that happened inside a poll.
#[doc(hidden)]
pub struct Hold {
    call: Call,
    open: Option<Box<Open>>,
}

/// What a call has instead of a reservation.
pub(super) enum Unheld {
    InOutage(OutageHold),
    InShadow(Prediction),
}

pub(super) struct Open {
    pub(super) delivery: Delivery,
    pub(super) run_hold: Option<RunHold>,
    pub(super) unheld: Option<Box<Unheld>>,
    pub(super) span: CallSpan,
    pub(super) terms: Terms,
    pub(super) settle: Settle,
    pub(super) progress: Progress,
    pub(super) measured: Option<u64>,
    pub(super) role: Role,
    if_dropped: End,
}

#[doc(hidden)]
impl Hold {
    pub(super) fn new(
        call: Call,
        delivery: Delivery,
        run_hold: Option<RunHold>,
        settle: Settle,
        span: CallSpan,
        role: Role,
    ) -> Self {
        let open = Open {
            delivery,
            run_hold,
            unheld: None,
            span,
            terms: call.terms(),
            settle,
            progress: Progress::NotStarted,
            measured: None,
            role,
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

    /// Marks that the caller has received the hold and its work is starting.
    pub(super) fn started(mut self) -> Self {
        self.update(|open| {
            open.delivery.tracked.enter(match open.role {
                Role::Call => Phase::Running,
                Role::Growth => Phase::Holding,
            });
            open.progress = Progress::Started;
        });
        self
    }

    pub(super) fn streaming(&mut self) {
        self.update(|open| open.progress = Progress::Streaming);
    }

    pub(super) fn saw_item(&mut self, is_error: bool) {
        self.update(|open| open.progress = open.progress.after_item(is_error));
    }

    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    pub(super) fn scope<F>(&self, inner: F) -> Scoped<F> {
        Scoped::within(self.call.context(), inner)
    }

    /// Runs `poll`. If it unwinds, the call counts as panicked; a panic elsewhere only cancels it.
    pub(crate) fn watch<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        self.update(|open| open.if_dropped = End::Panic);
        let polled = poll();
        self.update(|open| open.if_dropped = End::Cancelled);
        polled
    }

    pub fn run<F: Future>(&mut self, body: F) -> Running<'_, F> {
        Running::new(self.call.context(), body, Some(self))
    }

    /// Runs a user's closure and catches its panic, so that a result already paid for is not lost.
    pub(super) fn callback<T>(&self, option: &str, closure: impl FnOnce() -> T) -> Option<T> {
        let caught = catch_unwind(AssertUnwindSafe(closure));
        caught.map_err(|_| self.call.ignore(format!("`{option}` panicked"))).ok()
    }

    /// Records a stream's running total.
    pub(super) fn total(&mut self, quantity: Quantity) {
        let Some(total) = self.call.usable(quantity, "a stream's total") else { return };
        let Some(open) = &mut self.open else { return };
        let before = open.measured.unwrap_or(0);
        if total > 0 || before == 0 {
            open.measured = Some(total);
        }
        if total < before {
            let action = &self.call.action().name;
            self.call.engine().notice_once(Topic::FallingTotal, action, || {
                format!(
                    "the stream total of `{action}` fell from {before} to {total}, and the last one \
                     above zero is charged; if its usage is split across events, add them up in `stream`"
                )
            });
        }
    }

    pub fn actual(&mut self, read: impl FnOnce() -> Quantity) {
        if let Some(quantity) = self.callback("actual", read) {
            let amount = self.call.usable(quantity, "`actual`");
            self.update(|open| open.measured = amount);
        }
    }

    /// Replaces the amount that `actual` read, and returns the previous one.
    pub(crate) fn replace_actual(&mut self, amount: Option<u64>) -> Option<u64> {
        std::mem::replace(&mut self.open.as_mut()?.measured, amount)
    }

    pub fn metrics(&self, read: impl FnOnce() -> Metrics) {
        if let Some(metrics) = self.callback("metrics", read) {
            self.call.set_metrics(metrics);
        }
    }

    /// Takes the hold apart. The caller becomes responsible for ending it.
    pub(super) fn into_parts(mut self) -> Option<(Call, Open)> {
        self.open.take().map(|open| (self.call.clone(), *open))
    }

    /// Ends the call and charges only the recorded spend, which is known to be complete however the
    /// call ended.
    #[cfg(feature = "meter")]
    pub(crate) fn end_with_recorded(&mut self, end: End) -> Settling {
        self.update(|open| open.terms = Terms::default());
        self.end(end)
    }

    /// Hands the call to settlement, which continues whether or not the result is awaited.
    pub(crate) fn end(&mut self, end: End) -> Settling {
        let open = self.open.take().and_then(|open| self.unless_requests_are_running(open, end));
        let started = open.and_then(|open| open.settle(&self.call, end));
        Settling(started.unwrap_or(Started::Finished(Some(()))))
    }

    /// Returns `open`, unless metered requests are running. In that case the last one ends the
    /// call.
    fn unless_requests_are_running(&self, open: Box<Open>, end: End) -> Option<Box<Open>> {
        self.call.notes(|notes| match &mut notes.meter {
            Some(meter) if meter.running > 0 => {
                meter.postponed = Some(PostponedEnd { open, end, spend: notes.spend.unwrap_or(0) });
                None
            }
            _ => Some(open),
        })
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

/// A commit or release in progress.
///
/// Await it to wait for the first attempt. Dropping it does not cancel the settlement.
#[derive(Debug)]
pub struct Settling(pub(super) Started<()>);

impl Future for Settling {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
