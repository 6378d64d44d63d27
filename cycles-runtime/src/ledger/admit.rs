//! The operations that start from a subject: decide, reserve and event.

use std::sync::Arc;

use super::account::charge;
use super::books::{Books, balances};
use super::standing::Standing;
use super::store::{
    Exchange, KEEP_EVENT_KEYS_MS, KEEP_OTHER_KEYS_MS, Memo, Reservation, State, reserve_key,
    scoped_key,
};
use crate::error::{Error, ErrorKind};
use crate::protocol::{
    Amount, Decision, DecisionRequest, DecisionResponse, EventCreateRequest, EventCreateResponse,
    EventStatus, OveragePolicy, ReservationCreateRequest, ReservationCreateResponse, Subject,
    scopes,
};
use crate::random::unique_after;

fn mismatch() -> Error {
    let message = "this idempotency key was already used for a different request";
    Error::new(ErrorKind::IdempotencyMismatch, message)
}

impl<Q: PartialEq, A> Exchange<Q, A> {
    pub(super) fn of(request: &Arc<Q>, answer: &Arc<A>) -> Self {
        Self { request: Arc::clone(request), answer: Arc::clone(answer) }
    }

    /// The answer to a request that has this one's key.
    pub(super) fn replay(&self, request: &Q) -> Result<Arc<A>, Error> {
        if *self.request == *request { Ok(Arc::clone(&self.answer)) } else { Err(mismatch()) }
    }
}

/// The reference server fills in the default grace period before it compares two requests.
fn replay_reserve(
    first: &Exchange<ReservationCreateRequest, ReservationCreateResponse>,
    again: &ReservationCreateRequest,
) -> Result<Arc<ReservationCreateResponse>, Error> {
    let mut again = again.clone();
    if again.grace_or_default() == first.request.grace_or_default() {
        again.grace_period_ms = first.request.grace_period_ms;
    }
    first.replay(&again)
}

impl Books<'_> {
    /// The budgets along `path`, if they all have room.
    fn room<'s>(&self, path: &'s str, estimate: Amount) -> Result<Vec<Standing<&'s str>>, Error> {
        let standings = self.along(path, estimate.unit)?;
        for standing in &standings {
            if let Some(kind) = standing.account.refusal(estimate.amount) {
                return Err(standing.refuse(kind, estimate.amount, self.now_ms));
            }
        }
        Ok(standings)
    }

    /// An allow for `path`, with no hold yet.
    fn allow(&self, path: String, estimate: Amount) -> ReservationCreateResponse {
        let caps = self.plan.covering(&path, estimate.unit).and_then(|budget| budget.caps.clone());
        ReservationCreateResponse {
            decision: if caps.is_some() { Decision::AllowWithCaps } else { Decision::Allow },
            reservation_id: None,
            reserved: Some(estimate),
            expires_at_ms: None,
            remaining_ttl_ms: None,
            affected_scopes: scopes(&path).map(str::to_owned).collect(),
            scope_path: Some(path),
            caps,
            balances: Vec::new(),
            reason_code: None,
            retry_after_ms: None,
            cycles_evidence: None,
        }
    }

    /// What a reservation would get. The state of a budget is an answer here, not an error.
    fn evaluate(
        &self,
        subject: &Subject,
        estimate: Amount,
    ) -> Result<ReservationCreateResponse, Error> {
        let path = subject.scope_path();
        let allow = self.allow(path.clone(), estimate);
        match self.room(&path, estimate) {
            Ok(standings) => {
                Ok(ReservationCreateResponse { balances: balances(&standings), ..allow })
            }
            Err(error) if error.is_ceiling() || error.kind() == ErrorKind::NotFound => {
                Ok(ReservationCreateResponse {
                    decision: Decision::Deny,
                    reserved: None,
                    caps: None,
                    balances: balances(&self.along(&path, estimate.unit).unwrap_or_default()),
                    reason_code: error.kind().reason().map(str::to_owned),
                    retry_after_ms: error.retry_after().map(crate::time::millis),
                    ..allow
                })
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn decide(
        &mut self,
        request: &Arc<DecisionRequest>,
    ) -> Result<Arc<DecisionResponse>, Error> {
        request.check()?;
        let key = scoped_key("decide", &request.subject, &request.idempotency_key);
        if let Some(Memo::Decision(first)) = self.store.memo(&key, self.now_ms)? {
            return first.replay(request);
        }
        let found = self.evaluate(&request.subject, request.estimate)?;
        let answer = Arc::new(DecisionResponse {
            decision: found.decision,
            caps: found.caps,
            reason_code: found.reason_code,
            retry_after_ms: found.retry_after_ms,
            affected_scopes: found.affected_scopes,
            cycles_evidence: None,
        });
        let memo = Memo::Decision(Exchange::of(request, &answer));
        self.store.put_memo(key, memo, self.now_ms + KEEP_OTHER_KEYS_MS)?;
        Ok(answer)
    }

    /// The answer that `key` already got, whether as a reservation or as a dry run.
    fn earlier_reserve(
        &self,
        key: &str,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Option<Arc<ReservationCreateResponse>>, Error> {
        if let Some(Memo::DryRun(first)) = self.store.memo(key, self.now_ms)? {
            return replay_reserve(&first, request).map(Some);
        }
        let Some(first) = self.store.reservation_by_key(request)? else { return Ok(None) };
        let lifetime =
            first.created.request.ttl_or_default() + first.created.request.grace_or_default();
        if self.now_ms > first.created_ms + lifetime.max(KEEP_OTHER_KEYS_MS) {
            return Ok(None);
        }
        let mut answer = replay_reserve(&first.created, request)?;
        let expires_ms = answer.expires_at_ms.unwrap_or_default();
        Arc::make_mut(&mut answer).remaining_ttl_ms = Some(self.time_left(&first, expires_ms));
        Ok(Some(answer))
    }

    pub(super) fn reserve(
        &mut self,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Arc<ReservationCreateResponse>, Error> {
        request.check()?;
        let key = reserve_key(request);
        if let Some(answer) = self.earlier_reserve(&key, request)? {
            return Ok(answer);
        }
        if !request.dry_run {
            return self.hold(request);
        }
        let answer = Arc::new(self.evaluate(&request.subject, request.estimate)?);
        let memo = Memo::DryRun(Exchange::of(request, &answer));
        self.store.put_memo(key, memo, self.now_ms + KEEP_OTHER_KEYS_MS)?;
        Ok(answer)
    }

    /// Takes the hold of a checked request whose key is new.
    pub(super) fn hold(
        &mut self,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Arc<ReservationCreateResponse>, Error> {
        let path = request.subject.scope_path();
        let mut standings = self.room(&path, request.estimate)?;
        for standing in &mut standings {
            standing.account.reserved += request.estimate.amount;
        }
        self.save(&standings)?;
        let id = unique_after("rsv_");
        let expires_ms = self.now_ms + request.ttl_or_default();
        let reservation_id = Arc::from(id.as_str());
        let answer = Arc::new(ReservationCreateResponse {
            reservation_id: Some(id),
            expires_at_ms: Some(expires_ms),
            remaining_ttl_ms: Some(request.ttl_or_default()),
            balances: balances(&standings),
            ..self.allow(path, request.estimate)
        });
        self.store.put_reservation(Reservation {
            id: reservation_id,
            created: Exchange::of(request, &answer),
            created_ms: self.now_ms,
            expires_ms,
            extensions: Vec::new(),
            state: State::Active,
        })?;
        Ok(answer)
    }

    pub(super) fn event(
        &mut self,
        request: Arc<EventCreateRequest>,
    ) -> Result<Arc<EventCreateResponse>, Error> {
        request.check()?;
        let key = scoped_key("event", &request.subject, &request.idempotency_key);
        if let Some(Memo::Event(first)) = self.store.memo(&key, self.now_ms)? {
            return first.replay(&request);
        }
        let (path, actual) = (request.subject.scope_path(), request.actual);
        let mut standings = self.along(&path, actual.unit)?;
        let policy = request.overage_policy.unwrap_or(OveragePolicy::AllowIfAvailable);
        let charged = charge(&mut standings, actual.amount, policy)
            .map_err(|(at, kind)| standings[at].refuse(kind, actual.amount, self.now_ms))?;
        self.save(&standings)?;
        let answer = Arc::new(EventCreateResponse {
            status: EventStatus::Applied,
            event_id: unique_after("evt_"),
            charged: (charged < actual.amount).then_some(Amount::new(actual.unit, charged)),
            balances: balances(&standings),
        });
        let memo = Memo::Event(Exchange { request, answer: Arc::clone(&answer) });
        self.store.put_memo(key, memo, self.now_ms + KEEP_EVENT_KEYS_MS)?;
        Ok(answer)
    }
}
