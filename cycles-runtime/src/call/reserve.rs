//! Sends a call's reserve request, after any unconfirmed spend and unless the circuit breaker is
//! open.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::authority::{Attempt, Request, typed};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Reply, ReservationCreateRequest, ReservationCreateResponse};
use crate::settlement::{Began, Delivery, FailedReserve, ProbeTarget, Settler};

pub(super) type Reserved = Reply<Arc<ReservationCreateResponse>>;

pub(super) enum NotReserved {
    /// The authority or this client refused the request.
    Refused(Error),
    Outage(Box<FailedReserve>),
}

impl NotReserved {
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Refused(error) => error,
            Self::Outage(failure) => failure.error,
        }
    }
}

/// Sends the reserve request. An attempt that may have taken effect is repeated once, with the same
/// idempotency key. A request that is still queued when `caller` closes is not sent. Pass the
/// result to [`Settler::reserved`].
pub(super) async fn reserve(
    settler: &Arc<Settler>,
    delivery: &Delivery,
    request: &Arc<ReservationCreateRequest>,
    caller: oneshot::Sender<()>,
) -> Result<(Reserved, Began), NotReserved> {
    let authority = &delivery.route.authority;
    let target = || ProbeTarget { authority: Arc::clone(authority), request: Arc::clone(request) };
    let failure = |error, began: Began, is_repeat| {
        began.failure(error, is_repeat, settler.executor.now(), settler.timeout)
    };
    let failed = |error: Error, began, is_repeat| {
        if !error.is_ambiguous() {
            return NotReserved::Refused(error);
        }
        let failure = failure(error, began, is_repeat);
        settler.reserve_failed(&failure, target());
        NotReserved::Outage(Box::new(failure))
    };
    let mut began = settler.begin_reserve();
    if let Some(error) = settler.outage_refusal() {
        return Err(NotReserved::Outage(Box::new(failure(error, began, false))));
    }
    let mut attempt =
        Attempt { caller: Some(caller), ..Attempt::new(delivery.trace, settler.timeout) };
    if !request.dry_run && settler.is_behind(&delivery.route, request) {
        let waiting = Arc::clone(settler).wait_for_earlier_spend(delivery.route.clone(), target());
        let waited = attempt.unless_abandoned(settler.executor.spawn(waiting)).await;
        waited.flatten().flatten().map_err(|error| failed(error, began, true))?;
        began = settler.begin_reserve();
    }
    let first_sent = began;
    loop {
        let is_repeat = attempt.is_repeat;
        let error =
            match typed(authority.send(Request::Reserve(Arc::clone(request)), attempt).await) {
                Ok(reply) => return Ok((reply, first_sent)),
                Err(error) => error,
            };
        let is_unsent = matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::ShutDown);
        if error.is_locked() || !(error.is_outage() || is_unsent) {
            settler.reserve_refused(&error);
        }
        match failed(error, began, is_repeat) {
            NotReserved::Outage(_) if !is_repeat && settler.outage_refusal().is_none() => {}
            not_reserved => return Err(not_reserved),
        }
        began = settler.begin_reserve();
        attempt = Attempt { is_repeat: true, ..Attempt::new(delivery.trace, settler.timeout) };
    }
}
