//! Mirrors `lease/`: extends simulated holds by the real heartbeat rules, and replaces expired
//! ones.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::calls::Stage;
use super::oracle::CallId;
use super::process::{Process, Purpose, Step};
use super::world::Environment;
use crate::authority::{Answer, Authority, Group, Request, ReservationId, typed};
use crate::error::{Error, ErrorKind};
use crate::lease::rules::{Heartbeat, ceil_ms};
use crate::lease::{Expiry, LeaseTerms};
use crate::protocol::{
    Metadata, ReservationCreateRequest, ReservationCreateResponse, ReservationExtendRequest,
    ReservationExtendResponse, mark_as_superseding,
};
use crate::settlement::core::Input;
use crate::time::millis;

pub(super) struct Lease {
    pub(super) hold: ReservationId,
    pub(super) expiry: Expiry,
    heartbeat: Heartbeat,
    began: Instant,
    /// The idempotency key of the next extension. It stays the same until an extension succeeds.
    key: String,
    was_failing: bool,
    /// The request for a new hold, set once this hold may have expired.
    replacement: Option<Arc<ReservationCreateRequest>>,
}

/// One tenant's renewals in progress.
pub(super) struct Renewal {
    group: Group,
    unanswered: usize,
    outcome: Result<(), Error>,
}

impl Process {
    pub(super) fn keep_lease(
        &mut self,
        env: &mut Environment,
        call: CallId,
        hold: ReservationId,
        grant: LeaseTerms,
    ) {
        let (ttl_ms, began) = (env.scenario.ttl_ms, self.now(env));
        let (heartbeat, delay) =
            Heartbeat::start(ttl_ms, millis(env.scenario.config.timeout), grant);
        self.after(env, Duration::from_millis(delay), Step::Beat(call, Arc::clone(&hold)));
        let expiry = Expiry::granted(grant, ttl_ms, began);
        let lease = Lease {
            hold,
            expiry,
            heartbeat,
            began,
            key: env.rng.key(),
            was_failing: false,
            replacement: None,
        };
        self.leases.insert(call, lease);
    }

    /// Returns the call's lease, unless the lease has ended or now belongs to another hold.
    fn lease(&mut self, call: CallId, hold: &ReservationId) -> Option<&mut Lease> {
        self.leases.get_mut(&call).filter(|lease| lease.hold == *hold)
    }

    fn is_in_body(&self, call: CallId) -> bool {
        self.running.get(&call).is_some_and(|it| it.stage == Stage::InBody)
    }

    pub(super) fn beat(&mut self, env: &mut Environment, call: CallId, hold: &ReservationId) {
        let Some(Lease { heartbeat, key, .. }) = self.lease(call, hold) else { return };
        let body = ReservationExtendRequest {
            idempotency_key: key.clone(),
            extend_by_ms: heartbeat.extend_by(),
            metadata: Metadata::new(),
        };
        let timeout = Duration::from_millis(heartbeat.timeout());
        self.send(
            env,
            Purpose::Extend(call, hold.clone()),
            Request::Extend(hold.clone(), body.into()),
            timeout,
        );
    }

    pub(super) fn extended(
        &mut self,
        env: &mut Environment,
        call: CallId,
        hold: &ReservationId,
        answer: Answer,
    ) {
        let (now, is_in_body) = (self.now(env), self.is_in_body(call));
        let Some(lease) = self.lease(call, hold) else { return };
        let (answer, age) =
            (typed::<Arc<ReservationExtendResponse>>(answer), ceil_ms(now - lease.began));
        let was_failing = std::mem::replace(&mut lease.was_failing, answer.is_err());
        let next = match &answer {
            Err(error) => lease.heartbeat.on_failure(error, age),
            Ok(reply) => {
                let grant = LeaseTerms::of_extension(reply);
                lease.expiry = Expiry::granted(grant, env.scenario.ttl_ms, now);
                (lease.key, lease.replacement) = (env.rng.key(), None);
                lease.heartbeat.on_success(grant, age)
            }
        };
        let kind = answer.as_ref().err().map(Error::kind);
        if matches!(kind, Some(ErrorKind::ReservationExpired | ErrorKind::NotFound)) {
            lease.expiry.at = now;
        }
        let left = lease.expiry.at - now;
        match next.map(Duration::from_millis) {
            Ok(delay) => {
                if kind.is_some() && delay >= left {
                    self.mark_expired(env, call, hold);
                }
                self.after(env, delay, Step::Beat(call, hold.clone()));
            }
            Err(_) if kind == Some(ErrorKind::ReservationFinalized) => {}
            Err(_) => self.after(env, left, Step::Expire(call, hold.clone())),
        }
        if kind.is_none() && (was_failing || is_in_body) {
            self.handle(env, Input::RequestResult(None));
        }
    }

    pub(super) fn mark_expired(
        &mut self,
        env: &mut Environment,
        call: CallId,
        hold: &ReservationId,
    ) {
        let Some(lease) = self.lease(call, hold) else { return };
        let mut request = ReservationCreateRequest::clone(&env.oracle.calls[call].request);
        request.idempotency_key = env.rng.key();
        if env.oracle.ledger.charges_on_expiry() {
            mark_as_superseding(&mut request.metadata, [&**hold].into_iter());
        }
        lease.replacement.get_or_insert(request.into());
    }

    pub(super) fn calls_with_expired_holds(&self, env: &Environment, group: &Group) -> Vec<CallId> {
        let expired = self.leases.iter().filter(|(_, lease)| lease.replacement.is_some());
        expired.map(|(&call, _)| call).filter(|&call| env.group_of(call) == *group).collect()
    }

    pub(super) fn renew_expired(&mut self, env: &mut Environment, group: Group) {
        let mut renewing = Vec::new();
        for call in self.calls_with_expired_holds(env, &group) {
            let is_in_body = self.is_in_body(call);
            let lease = self.leases.get_mut(&call).unwrap();
            lease.replacement.take_if(|_| !is_in_body);
            if let Some(request) = lease.replacement.clone() {
                let purpose = Purpose::Renew(call, Arc::clone(&lease.hold));
                self.send(env, purpose, Request::Reserve(request), env.scenario.config.timeout);
                renewing.push(call);
            }
        }
        match renewing.first() {
            Some(&call) => {
                let renewal = Renewal { group, unanswered: renewing.len(), outcome: Ok(()) };
                self.renewals.insert(env.oracle.calls[call].tenant, renewal);
            }
            None => self.after(env, Duration::ZERO, Step::Input(Input::Renewed(group, Ok(())))),
        }
    }

    pub(super) fn renewed(
        &mut self,
        env: &mut Environment,
        call: CallId,
        old: &ReservationId,
        answer: Answer,
    ) {
        let (tenant, now) = (env.oracle.calls[call].tenant, self.now(env));
        let reply = match typed::<Arc<ReservationCreateResponse>>(answer) {
            Ok(reply) => reply,
            Err(error) if error.is_locked() => return self.end_renewal(env, tenant, Ok(())),
            Err(error) if error.is_outage() || error.kind() == ErrorKind::Overloaded => {
                return self.end_renewal(env, tenant, Err(error));
            }
            Err(_) => {
                let leeway = Duration::from_millis(env.scenario.grace_ms + 1_000);
                if let Some(lease) = self.lease(call, old).filter(|it| now >= it.expiry.at + leeway)
                {
                    lease.replacement = None;
                }
                return self.end_renewal(env, tenant, Ok(()));
            }
        };
        let mut spare: ReservationId = reply.reservation_id.as_deref().unwrap().into();
        if self.is_in_body(call) {
            env.trace.count("hold replaced");
            self.keep_lease(env, call, spare, LeaseTerms::of(&reply));
            spare = Arc::clone(old);
        }
        let release = Request::Release(spare, env.release_request());
        self.send(env, Purpose::ReleaseSpare { tenant }, release, env.scenario.config.timeout);
    }

    pub(super) fn end_renewal(
        &mut self,
        env: &mut Environment,
        tenant: usize,
        outcome: Result<(), Error>,
    ) {
        let Renewal { group, unanswered, outcome: so_far } = self.renewals.remove(&tenant).unwrap();
        let outcome = so_far.and(outcome);
        if unanswered > 1 {
            self.renewals.insert(tenant, Renewal { group, unanswered: unanswered - 1, outcome });
        } else {
            self.handle(env, Input::Renewed(group, outcome));
        }
    }
}
