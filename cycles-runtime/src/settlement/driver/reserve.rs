//! The checks that a call makes with settlement before it reserves, and the results it reports.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Settler;
use crate::authority::{Attempt, Request};
use crate::error::Error;
use crate::executor::has_ended;
use crate::protocol::trace::Trace;
use crate::protocol::{ReservationCreateRequest, ReservationCreateResponse};
use crate::settlement::Route;
use crate::settlement::core::{
    Began, Core, FailedReserve, Input, Outage, Probe, ProbeTarget, Waiter, WaiterId,
};
use crate::sync::lock;

impl Settler {
    pub(crate) fn admit(&self) -> Result<(), Error> {
        lock(&self.state).core.admit()
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        lock(&self.state).core.outage().cloned()
    }

    pub(crate) fn outage_refusal(&self) -> Option<Error> {
        lock(&self.state).core.outage_refusal()
    }

    /// Records the result of a request that is neither a reserve nor a settlement.
    pub(crate) fn record_result(self: &Arc<Self>, error: Option<&Error>) {
        self.handle(Input::RequestResult(error.cloned()));
    }

    pub(crate) fn begin_reserve(self: &Arc<Self>) -> Began {
        self.handle_and_ask(lock(&self.state), Input::Reserving, Core::began)
    }

    /// Records a reserve's response. Fails if the hold fits only because some spend has not reached
    /// the authority yet.
    pub(crate) fn reserved(
        self: &Arc<Self>,
        answer: &Arc<ReservationCreateResponse>,
        first_sent: Began,
    ) -> Result<(), Error> {
        let input = Input::Reserved(Arc::clone(answer), first_sent);
        self.handle_and_ask(lock(&self.state), input, |core| {
            core.check_remaining(answer, first_sent)
        })
    }

    pub(crate) fn reserve_refused(self: &Arc<Self>, refusal: &Error) {
        self.handle(Input::ReserveRefused(refusal.clone()));
    }

    pub(crate) fn reserve_failed(self: &Arc<Self>, failure: &FailedReserve, target: ProbeTarget) {
        self.handle(Input::ReserveFailed(failure.clone(), target));
    }

    /// Begins an outage if there is none. Returns the number of the outage whose limit applies.
    pub(crate) fn declare_outage(
        self: &Arc<Self>,
        failure: &FailedReserve,
        target: ProbeTarget,
    ) -> u64 {
        let limit_of = |core: &Core| core.outage().map_or(0, |outage| outage.limit_of);
        self.handle_and_ask(
            lock(&self.state),
            Input::RunningInOutage(failure.clone(), target),
            limit_of,
        )
    }

    /// Whether a reserve must wait for [`wait_for_earlier_spend`](Self::wait_for_earlier_spend).
    pub(crate) fn is_behind(&self, route: &Route, request: &ReservationCreateRequest) -> bool {
        let group = || route.authority.group(&request.subject, request.estimate.unit);
        route.outbox.as_ref().is_some_and(|outbox| !outbox.is_read())
            || self.leases.has_expired(group)
            || lock(&self.state).core.is_behind(group)
    }

    /// Waits until the group's currently known uncovered spend is confirmed or stuck, and the
    /// expired holds of running calls have been replaced.
    pub(crate) async fn wait_for_earlier_spend(
        self: Arc<Self>,
        route: Route,
        target: ProbeTarget,
    ) -> Result<(), Error> {
        if let Some(outbox) = &route.outbox {
            self.await_reading(outbox).await;
        }
        let group = route.authority.group(&target.request.subject, target.request.estimate.unit);
        let waiter =
            Waiter { target, saw_expired_holds: self.leases.has_expired(|| group.clone()) };
        let (wake, mut woken) = oneshot::channel();
        let id = {
            let mut state = lock(&self.state);
            state.last_waiter += 1;
            let id = WaiterId(state.last_waiter);
            state.waiters.insert(id, wake);
            id
        };
        self.handle(Input::Waiting(group.clone(), id, waiter));
        if !route.authority.capabilities().is_worth_waiting_for || self.executor.is_blocked() {
            match timeout(self.timeout, &mut woken).await {
                Ok(outcome) => return outcome.unwrap_or_else(|_| Err(has_ended())),
                Err(_) => self.handle(Input::WaitedTooLong(group, id)),
            }
        }
        woken.await.unwrap_or_else(|_| Err(has_ended()))
    }

    pub(super) fn probe(self: &Arc<Self>, probe: Probe) {
        let attempt = Attempt {
            is_repeat: true,
            blocks_other_calls: true,
            ..Attempt::new(Trace::fresh(), self.timeout)
        };
        self.await_input(async move {
            let request = Request::Reserve(Arc::clone(&probe.request));
            let outcome = probe.target.authority.send(request, attempt).await.map(drop);
            Input::Probed(probe, outcome)
        });
    }
}
