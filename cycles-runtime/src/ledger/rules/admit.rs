//! The operations that start from a subject: decide, reserve and event.

use std::sync::Arc;

use super::expiry::Correction;
use super::{Rules, Stop, Tally, balances, mismatch, snapshots};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::{Entry, Fact, RecordedCharge};
use crate::ledger::key::CallKeys;
use crate::ledger::plan::{Cover, OnExpiry};
use crate::ledger::rows::{
    Format, KEEP_EVENT_KEYS_MS, KEEP_OTHER_KEYS_MS, Memo, Remembered, Reservation, ReserveKey,
    Snapshot, State, StoredDecision, memo_key, new_id,
};
use crate::protocol::{
    Amount, Caps, Decision, DecisionRequest, DecisionResponse, EventCreateRequest,
    EventCreateResponse, EventStatus, ReservationCreateRequest, ReservationCreateResponse, Unit,
    scopes, superseded_ids,
};
use crate::time::millis;

/// The reference server fills in the default grace period before it compares two requests.
fn is_repeat(first: &ReservationCreateRequest, again: &ReservationCreateRequest) -> bool {
    let grace_period_ms = first.grace_period_ms;
    again.grace_or_default() == first.grace_or_default()
        && *first == ReservationCreateRequest { grace_period_ms, ..again.clone() }
}

fn answer(verdict: StoredDecision, path: &str, estimate: Amount) -> ReservationCreateResponse {
    let StoredDecision { reason, retry_after_ms, caps, accounts } = verdict;
    // Allocate the exact size, since the call would shrink a longer vector and fragment the heap.
    let mut affected_scopes = Vec::with_capacity(scopes(path).count());
    affected_scopes.extend(scopes(path).map(str::to_owned));
    ReservationCreateResponse {
        decision: match (&reason, &caps) {
            (Some(_), _) => Decision::Deny,
            (None, Some(_)) => Decision::AllowWithCaps,
            (None, None) => Decision::Allow,
        },
        reservation_id: None,
        reserved: reason.is_none().then_some(estimate),
        expires_at_ms: None,
        remaining_ttl_ms: None,
        affected_scopes,
        scope_path: Some(path.to_owned()),
        caps,
        balances: balances(&accounts, estimate.unit),
        reason_code: reason,
        retry_after_ms,
        cycles_evidence: None,
    }
}

impl<'a> Rules<'a> {
    fn remember(&mut self, key: String, remembered: Remembered, for_ms: u64) {
        self.rows.put_memo(key, Memo { keep_until_ms: self.now_ms + for_ms, remembered });
    }

    /// Returns the call's accounts, or an error if it has none.
    fn accounts_of(&self, cover: &Cover, unit: Unit) -> Result<Vec<Tally<'a>>, Stop> {
        if cover.accounts.is_empty() {
            return Err(self.plan.no_budget(cover, unit).into());
        }
        Ok(self.covered(cover))
    }

    /// Returns the call's accounts, if the call is not frozen and the estimate fits in all of them
    /// after `correction` is applied.
    fn accounts_that_fit(
        &mut self,
        call: CallKeys<'_>,
        cover: &Cover,
        estimate: Amount,
        correction: Option<&mut Correction<'a>>,
    ) -> Result<Vec<Tally<'a>>, Stop> {
        if let Some(refusal) = self.frozen(call) {
            return Err(refusal.into());
        }
        let mut tallies = self.accounts_of(cover, estimate.unit)?;
        if let Some(correction) = correction {
            self.take_back_estimates(correction, &mut tallies);
        }
        let Some(refusal) = self.refusal(&tallies, estimate.amount) else { return Ok(tallies) };
        let mut tallies = self.covered(cover);
        // An account must remember when its clock went back, even if it then refuses every call.
        tallies.retain(|tally| tally.account.rewound_ms.is_some());
        self.save(tallies);
        Err(if self.is_swept { refusal.into() } else { Stop::Unswept })
    }

    fn caps(&self, cover: &Cover) -> Option<Caps> {
        let applying = cover.accounts.iter().filter_map(|(id, index)| {
            let budget = self.plan.budget(*index);
            budget.caps.as_ref().filter(|_| !budget.is_scope_path() || id.path == cover.path)
        });
        applying.fold(None, |so_far: Option<Caps>, caps| {
            Some(so_far.map_or_else(|| caps.clone(), |it| it.and(caps)))
        })
    }

    /// Returns the decision that a reservation would get. A budget's refusal is a denial here, not
    /// an error.
    fn evaluate(
        &mut self,
        call: CallKeys<'_>,
        cover: &Cover,
        estimate: Amount,
    ) -> Result<StoredDecision, Stop> {
        let refusal = match self.accounts_that_fit(call, cover, estimate, None) {
            Ok(_) => None,
            Err(Stop::Refused(error)) => Some(error),
            Err(stop) => return Err(stop),
        };
        self.verdict(cover, refusal, snapshots(&self.covered(cover)))
    }

    pub(super) fn verdict(
        &self,
        cover: &Cover,
        refusal: Option<Error>,
        accounts: Vec<Snapshot>,
    ) -> Result<StoredDecision, Stop> {
        match refusal {
            None => Ok(StoredDecision {
                reason: None,
                retry_after_ms: None,
                caps: self.caps(cover),
                accounts,
            }),
            Some(error) if error.is_ceiling() || error.kind() == ErrorKind::NotFound => {
                let reason = error.kind().reason().map(str::to_owned);
                Ok(StoredDecision {
                    reason,
                    retry_after_ms: error.retry_after().map(millis),
                    caps: None,
                    accounts,
                })
            }
            Some(error) => Err(error.into()),
        }
    }

    pub(super) fn decide(
        &mut self,
        request: &Arc<DecisionRequest>,
        cover: &Cover,
    ) -> Result<DecisionResponse, Stop> {
        let key = memo_key("decide", &request.subject, &request.idempotency_key);
        let verdict = match self.memo(&key) {
            Some(Remembered::Decision { request: first, verdict }) if first == request => {
                verdict.clone()
            }
            Some(_) => return Err(mismatch()),
            None => {
                let call = CallKeys { subject: &request.subject, action: &request.action };
                let verdict = self.evaluate(call, cover, request.estimate)?;
                let asked =
                    Remembered::Decision { request: Arc::clone(request), verdict: verdict.clone() };
                self.remember(key, asked, KEEP_OTHER_KEYS_MS);
                verdict
            }
        };
        let ReservationCreateResponse {
            decision,
            caps,
            reason_code,
            retry_after_ms,
            affected_scopes,
            ..
        } = answer(verdict, &cover.path, request.estimate);
        Ok(DecisionResponse {
            decision,
            caps,
            reason_code,
            retry_after_ms,
            affected_scopes,
            cycles_evidence: None,
        })
    }

    /// Returns the reservation that was made with this request's key, if the key is still
    /// remembered.
    fn earlier(&self, request: &Arc<ReservationCreateRequest>) -> Option<&Reservation> {
        let first =
            self.rows.reservations.get(self.rows.keys.get(&ReserveKey(Arc::clone(request)))?)?;
        let lifetime = first.request.ttl_or_default() + first.request.grace_or_default();
        (self.now_ms <= first.created_ms + lifetime.max(KEEP_OTHER_KEYS_MS)).then_some(first)
    }

    /// Builds the response that created `reservation`, with its current remaining time.
    fn created(&self, reservation: &Reservation) -> ReservationCreateResponse {
        let Reservation { request, accounts, caps, .. } = reservation;
        let expires_ms = reservation.created_ms + request.ttl_or_default();
        let caps = caps.as_deref().cloned();
        let allow =
            StoredDecision { reason: None, retry_after_ms: None, caps, accounts: Vec::new() };
        ReservationCreateResponse {
            reservation_id: Some((*reservation.id).to_owned()),
            expires_at_ms: Some(expires_ms),
            remaining_ttl_ms: Some(self.time_left(reservation, expires_ms)),
            balances: balances(accounts, request.estimate.unit),
            ..answer(allow, &reservation.scope_path, request.estimate)
        }
    }

    pub(super) fn reserve(
        &mut self,
        request: &Arc<ReservationCreateRequest>,
        cover: &Cover,
    ) -> Result<ReservationCreateResponse, Stop> {
        let call = CallKeys { subject: &request.subject, action: &request.action };
        if request.is_shadow {
            return Ok(answer(
                self.predict(call, cover, request.estimate)?,
                &cover.path,
                request.estimate,
            ));
        }
        let key = memo_key("reserve", &request.subject, &request.idempotency_key);
        let verdict = match (self.memo(&key), self.earlier(request)) {
            (Some(Remembered::DryRun { request: first, verdict }), _)
                if is_repeat(first, request) =>
            {
                verdict.clone()
            }
            (None, Some(first)) if is_repeat(&first.request, request) => {
                return Ok(self.created(first));
            }
            (None, None) if request.dry_run => {
                let verdict = self.evaluate(call, cover, request.estimate)?;
                let asked =
                    Remembered::DryRun { request: Arc::clone(request), verdict: verdict.clone() };
                self.remember(key, asked, KEEP_OTHER_KEYS_MS);
                verdict
            }
            (None, None) => return self.hold(request, cover),
            _ => return Err(mismatch()),
        };
        Ok(answer(verdict, &cover.path, request.estimate))
    }

    fn hold(
        &mut self,
        request: &Arc<ReservationCreateRequest>,
        cover: &Cover,
    ) -> Result<ReservationCreateResponse, Stop> {
        let call = CallKeys { subject: &request.subject, action: &request.action };
        let mut correction = self.begin_correction(superseded_ids(&request.metadata), call.subject);
        let mut tallies =
            self.accounts_that_fit(call, cover, request.estimate, Some(&mut correction))?;
        self.finish_correction(correction, &mut tallies);
        for tally in &mut tallies {
            tally.account.reserved += request.estimate.amount;
        }
        let reservation = Reservation {
            seq: None,
            id: new_id(self.now_ms, self.random),
            request: Arc::clone(request),
            scope_path: Arc::clone(&cover.path),
            accounts: snapshots(&tallies),
            caps: self.caps(cover).map(Box::new),
            created_ms: self.now_ms,
            expires_ms: self.now_ms + request.ttl_or_default(),
            times_extended: 0,
            extensions: Vec::new(),
            state: State::Active,
            charges_on_expiry: self.plan.on_expiry == OnExpiry::Charge
                && self.rows.format == Format::Current
                && request.estimate.amount > 0,
        };
        let answer = self.created(&reservation);
        self.save(tallies);
        self.rows.add_reservation(reservation);
        Ok(answer)
    }

    /// Returns the id that the event's client expects, unless a commit already uses that id.
    fn event_id(&mut self, event: &EventCreateRequest) -> String {
        let hold = event.expired_hold().and_then(|id| self.rows.reservations.get(id));
        let is_taken = hold.is_some_and(|hold| matches!(hold.state, State::Committed { .. }));
        event
            .expected_id()
            .filter(|_| !is_taken)
            .unwrap_or_else(|| self.random.unique("evt_", self.now_ms))
    }

    pub(super) fn event(
        &mut self,
        request: &Arc<EventCreateRequest>,
        cover: &Cover,
    ) -> Result<EventCreateResponse, Stop> {
        let (key, actual) =
            (memo_key("event", &request.subject, &request.idempotency_key), request.actual);
        let answer = |id: &str, charged: u64, accounts: &[_]| EventCreateResponse {
            status: EventStatus::Applied,
            event_id: id.to_owned(),
            charged: (charged < actual.amount).then_some(Amount::new(actual.unit, charged)),
            balances: balances(accounts, actual.unit),
        };
        match self.memo_here_or_moved(&key).map(|(_, remembered)| remembered) {
            Some(Remembered::Event { request: first, id, charged, accounts })
                if first == request =>
            {
                return Ok(answer(id, *charged, accounts));
            }
            Some(_) => return Err(mismatch()),
            None => {}
        }
        let holds = request.expired_hold().into_iter().chain(superseded_ids(&request.metadata));
        let mut correction = self.begin_correction(holds, &request.subject);
        let mut tallies = self.accounts_of(cover, actual.unit)?;
        self.take_back_estimates(&mut correction, &mut tallies);
        let charged = self.charge(&mut tallies, actual.amount, request.overage_policy)?;
        let (id, accounts) = (self.event_id(request), snapshots(&tallies));
        let answer = answer(&id, charged, &accounts);
        self.finish_correction(correction, &mut tallies);
        let charge = Fact::Charge(RecordedCharge::of_event(request, charged));
        self.save_charged(tallies, Entry::new(id.as_str().into(), self.now_ms, charge));
        let event = Remembered::Event { request: Arc::clone(request), id, charged, accounts };
        self.remember(key, event, KEEP_EVENT_KEYS_MS);
        Ok(answer)
    }
}
