//! Acts on the authority's health: wakes settlements when it answers, and probes it when not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Settler;
use super::health::{FailedReserve, Outage};
use crate::authority::{Attempt, Authority, Request};
use crate::error::{Error, ErrorKind};
use crate::occurrence::Occurrence;
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Amount, ReservationCreateRequest};
use crate::sync::lock;

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// If a reserve takes longer than this to fail, calls fail fast during the outage.
const SLOW: Duration = Duration::from_millis(250);

/// A call's reserve, and where it goes.
#[derive(Clone)]
pub(crate) struct Asking {
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) request: Arc<ReservationCreateRequest>,
}

/// How things stood when an attempt to reserve began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Began {
    at: Instant,
    reserves_answered: u64,
}

/// Whether the authority itself gave this error.
fn is_answer(error: &Error) -> bool {
    error.is_locked() || (error.kind().code().is_some() && !error.is_outage())
}

impl Settler {
    /// Takes in how any request ended.
    pub(crate) fn heard(self: &Arc<Self>, error: Option<&Error>) {
        match error {
            Some(error) if !is_answer(error) => lock(&self.health).is_failing |= error.is_outage(),
            _ => {
                lock(&self.health).answered();
                // A resting record's own refusal is no reason to wake the others.
                if error.is_none_or(|it| it.is_ceiling() && it.kind() != ErrorKind::BudgetFrozen) {
                    self.wake_resting();
                }
            }
        }
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        lock(&self.health).outage.clone()
    }

    /// The error for a call that is not to wait on an authority that hangs.
    pub(crate) fn outage_refusal(&self) -> Option<Error> {
        lock(&self.health).refusal()
    }

    pub(crate) fn begin_reserve(&self) -> Began {
        Began { at: self.executor.now(), reserves_answered: lock(&self.health).reserves_answered }
    }

    pub(crate) fn failure(&self, error: Error, began: Began, is_repeat: bool) -> FailedReserve {
        let is_slow = self.executor.now() - began.at > SLOW.min(self.timeout / 2);
        FailedReserve { error, is_slow, is_repeat, began_after: began.reserves_answered }
    }

    pub(crate) fn call_answered(&self) {
        lock(&self.health).open_limit = None;
        self.reserve_answered();
    }

    fn reserve_answered(&self) {
        let ended = lock(&self.health).reserve_answered(self.executor.now());
        if let Some(lasted) = ended {
            self.reporter.report(&Occurrence::OutageEnded { lasted });
        }
    }

    pub(super) fn close_limit_if_settled(&self) {
        if lock(&self.uncovered).is_empty() {
            let mut health = lock(&self.health);
            health.open_limit = health.outage.as_ref().map(|outage| outage.limit_of);
        }
    }

    pub(crate) fn reserve_failed(self: &Arc<Self>, failure: &FailedReserve, asking: &Asking) {
        let begins = lock(&self.health).reserve_failed(failure, self.executor.now());
        if begins {
            self.watch_outage(failure, asking);
        }
    }

    /// Begins an outage if there is none. Gives the number of the one whose limit it draws on.
    pub(crate) fn declare_outage(
        self: &Arc<Self>,
        failure: &FailedReserve,
        asking: &Asking,
    ) -> u64 {
        let mut health = lock(&self.health);
        let begins = health.declare(failure, self.executor.now());
        let number = health.outage.as_ref().map_or(0, |outage| outage.limit_of);
        drop(health);
        if begins {
            self.watch_outage(failure, asking);
        }
        number
    }

    fn watch_outage(self: &Arc<Self>, failure: &FailedReserve, asking: &Asking) {
        let number = self.outage().map(|outage| outage.number);
        self.reporter.report(&Occurrence::OutageBegan { error: failure.error.clone() });
        let (settler, asking) = (Arc::clone(self), asking.clone());
        self.executor.spawn(async move {
            loop {
                tokio::time::sleep(PROBE_EVERY).await;
                if settler.is_closed()
                    || settler.outage().is_none_or(|it| Some(it.number) != number)
                {
                    return;
                }
                // The next does not wait for this one, which may hang past the recovery.
                settler.executor.spawn(Arc::clone(&settler).probe(asking.clone()));
            }
        });
    }

    /// Checks that the authority answers, by a dry run for zero. That needs no more rights than the call.
    pub(super) async fn probe(self: Arc<Self>, asking: Asking) -> Result<(), Error> {
        let ReservationCreateRequest { subject, estimate, .. } = &*asking.request;
        let (action, nothing) = (Action::new("cycles", "probe"), Amount::new(estimate.unit, 0));
        let mut request = ReservationCreateRequest::new(subject.clone(), action, nothing);
        request.dry_run = true;
        let attempt = Attempt {
            is_repeat: true,
            holds_up_others: true,
            ..Attempt::new(Trace::fresh(), self.timeout)
        };
        let began = self.begin_reserve();
        match asking.authority.send(Request::Reserve(Arc::new(request)), attempt).await {
            Err(error) if error.is_ambiguous() => {
                if self.outage().is_some() {
                    self.reserve_failed(&self.failure(error.clone(), began, true), &asking);
                }
                Err(error)
            }
            Err(error) if error.kind() == ErrorKind::Overloaded && !error.is_locked() => Err(error),
            answer => {
                self.reserve_answered();
                self.close_limit_if_settled();
                self.heard(answer.as_ref().err());
                answer.err().filter(|error| !is_answer(error)).map_or(Ok(()), Err)
            }
        }
    }
}
