//! Replaces the expired hold of a running call, before a new call can reserve the freed budget.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{HoldRef, Key, LeaseTerms, Leased, Leases, Shared, Table};
use crate::authority::{Attempt, Group, Request, ReservationId, typed};
use crate::error::{Error, ErrorKind};
use crate::occurrence::Occurrence;
use crate::protocol::{
    ReleaseRequest, ReservationCreateRequest, ReservationCreateResponse, mark_as_superseding,
};
use crate::random::unique;
use crate::sync::lock;
use crate::time::after;

const MAX_CONCURRENT_RENEWALS: usize = 32;
/// How much later than its local `Expiry` a hold may really end.
const LEEWAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct ExpiredLease {
    kept: Arc<Leased>,
    /// The request for the new hold. Its idempotency key stays the same until it is answered.
    request: Arc<ReservationCreateRequest>,
}

impl Leased {
    fn group(&self) -> Group {
        let HoldRef { authority, request, .. } = &self.held;
        authority.group(&request.subject, request.estimate.unit)
    }
}

impl Table {
    /// Drop the result only after the table is unlocked, since it may own another lease.
    pub(super) fn take_expired(&mut self, kept: &Leased, key: Key) -> Option<ExpiredLease> {
        let group = (!self.expired.is_empty()).then(|| kept.group())?;
        let leases = self.expired.get_mut(&group)?;
        let expired = leases.remove(&key);
        if leases.is_empty() {
            self.expired.remove(&group);
        }
        expired
    }
}

impl Shared {
    /// Marks a lease as expired once its hold expires. The heartbeat has already stopped, because
    /// of `error` if there is one.
    pub(super) async fn await_expiry(&self, key: Key, kept: &Arc<Leased>, error: Option<&Error>) {
        match error.map(Error::kind) {
            Some(ErrorKind::ReservationFinalized) => return,
            Some(ErrorKind::ReservationExpired | ErrorKind::NotFound) => {
                lock(&kept.state).expiry.at = self.executor.now();
            }
            _ => {
                let expiry = lock(&kept.state).expiry;
                tokio::time::sleep_until(expiry.at).await;
            }
        }
        self.mark_expired(key, kept);
    }

    pub(super) fn mark_expired(&self, key: Key, kept: &Arc<Leased>) {
        let mut table = lock(&self.table);
        if table.beating.contains_key(&key) {
            let mut request = (*kept.held.request).clone();
            if kept.held.authority.charges_on_expiry() {
                mark_as_superseding(&mut request.metadata, [&*kept.held.id].into_iter());
            }
            let request =
                Arc::new(ReservationCreateRequest { idempotency_key: unique(), ..request });
            let expired = ExpiredLease { kept: Arc::clone(kept), request };
            table.expired.entry(kept.group()).or_default().entry(key).or_insert(expired);
        }
    }
}

impl Leases {
    pub(crate) fn has_expired(&self, group: impl FnOnce() -> Group) -> bool {
        let table = lock(&self.shared.table);
        !table.expired.is_empty() && table.expired.contains_key(&group())
    }

    /// Replaces the group's expired holds. Fails if the authority could not be asked for one of
    /// them.
    pub(crate) async fn renew_expired(self: &Arc<Self>, group: &Group) -> Result<(), Error> {
        let expired = lock(&self.shared.table).expired.get(group).cloned().unwrap_or_default();
        let renewals =
            stream::iter(expired).map(|(key, expired)| Arc::clone(self).renew(key, expired));
        // Every renewal runs to completion, since a canceled one could leave an untracked hold.
        let first_error = |so_far: Result<(), Error>, next| std::future::ready(so_far.and(next));
        renewals.buffer_unordered(MAX_CONCURRENT_RENEWALS).fold(Ok(()), first_error).await
    }

    async fn renew(self: Arc<Self>, key: Key, expired: ExpiredLease) -> Result<(), Error> {
        let ExpiredLease { kept, request } = expired;
        let forget = || {
            let expired = lock(&self.shared.table).take_expired(&kept, key);
            drop(expired);
        };
        let (expiry, is_settling) = {
            let state = lock(&kept.state);
            (state.expiry, state.is_settling)
        };
        if is_settling {
            forget();
            return Ok(());
        }
        let grace = Duration::from_millis(request.grace_or_default());
        let may_still_hold = self.shared.executor.now() < after(expiry.at, grace + LEEWAY);
        let attempt =
            Attempt { blocks_other_calls: true, ..Attempt::new(kept.held.trace, self.timeout) };
        let answer =
            kept.held.authority.send(Request::Reserve(Arc::clone(&request)), attempt).await;
        let reply = match typed::<Arc<ReservationCreateResponse>>(answer) {
            // The ledger does not free the old hold while its account is locked.
            Err(error) if error.is_locked() => return Ok(()),
            Err(error) if error.is_outage() || error.kind() == ErrorKind::Overloaded => {
                return Err(error);
            }
            // The old hold may still occupy the budget, so the lease stays listed for another
            // attempt.
            Err(_) if may_still_hold => return Ok(()),
            answer => answer.ok().filter(|reply| reply.decision.is_allowed()),
        };
        forget();
        let Some((id, reply)) = reply.and_then(|it| Some((it.reservation_id.clone()?, it))) else {
            return Ok(());
        };
        let HoldRef { authority, trace, .. } = &kept.held;
        let held =
            HoldRef { id: id.into(), authority: Arc::clone(authority), trace: *trace, request };
        let spare = self.replace_hold(&kept, held, LeaseTerms::of(&reply));
        // If the release fails, the spare hold expires on its own.
        let release = Request::Release(spare, Arc::new(ReleaseRequest::new("replaced")));
        drop(authority.send(release, Attempt::new(*trace, self.timeout)).await);
        Ok(())
    }

    /// Replaces the expired hold with `held`. Returns the id of whichever hold is no longer needed.
    fn replace_hold(
        self: &Arc<Self>,
        expired: &Leased,
        held: HoldRef,
        grant: LeaseTerms,
    ) -> ReservationId {
        let id = Arc::clone(&held.id);
        let successor = self.keep(held, grant);
        let mut state = lock(&expired.state);
        if state.is_settling {
            drop(state);
            return id;
        }
        state.successor = Some(Box::new(successor));
        drop(state);
        let ((reservation_id, subject, action), replacement_id) =
            (expired.held.about(), id.to_string());
        self.shared.reporter.report(&Occurrence::HoldReplaced {
            reservation_id,
            subject,
            action,
            replacement_id,
        });
        Arc::clone(&expired.held.id)
    }
}
