//! The operations on an existing reservation: commit, release and extend.

use std::sync::Arc;

use super::account::charge;
use super::books::{Books, balances};
use super::standing::Standing;
use super::store::{Exchange, Reservation, State};
use crate::error::{Error, ErrorKind};
use crate::protocol::{
    Amount, Balance, CommitRequest, CommitResponse, CommitStatus, ExtendStatus, OveragePolicy,
    ReleaseRequest, ReleaseResponse, ReleaseStatus, ReservationExtendRequest,
    ReservationExtendResponse,
};
use crate::text::excerpt;

/// As on the reference server.
const MAX_EXTENSIONS: usize = 10;

pub(super) fn expired(reservation: &Reservation) -> Error {
    Error::new(ErrorKind::ReservationExpired, format!("{} has expired", reservation.id))
}

fn require_active(reservation: &Reservation) -> Result<(), Error> {
    let how = match reservation.state {
        State::Active => return Ok(()),
        State::Expired { .. } => return Err(expired(reservation)),
        State::Committed { .. } => "committed",
        State::Released { .. } => "released",
    };
    Err(Error::new(ErrorKind::ReservationFinalized, format!("{} is already {how}", reservation.id)))
}

impl Books<'_> {
    pub(super) fn find(&self, id: &str) -> Result<Reservation, Error> {
        self.store.reservation(id)?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no reservation {}", excerpt(id, 128)))
        })
    }

    /// The `remaining_ttl_ms` of a replayed answer that gave `expires_ms`.
    pub(super) fn time_left(&self, reservation: &Reservation, expires_ms: u64) -> u64 {
        match reservation.state {
            State::Active => expires_ms.saturating_sub(self.now_ms),
            _ => 0,
        }
    }

    pub(super) fn commit(
        &mut self,
        id: &str,
        request: Arc<CommitRequest>,
        show: fn(&[Standing<&str>]) -> Vec<Balance>,
    ) -> Result<Arc<CommitResponse>, Error> {
        request.check()?;
        let reservation = self.find(id)?;
        if let State::Committed { by, .. } = &reservation.state
            && by.request.idempotency_key == request.idempotency_key
        {
            return by.replay(&request);
        }
        require_active(&reservation)?;
        let (estimate, actual) = (reservation.created.request.estimate, request.actual);
        if actual.unit != estimate.unit {
            let message = format!("{id} is in {}, not {}", estimate.unit, actual.unit);
            return Err(Error::new(ErrorKind::UnitMismatch, message));
        }

        let mut standings = self.holding(&reservation)?;
        let covered = actual.amount.min(estimate.amount);
        let overage = actual.amount - covered;
        let policy = reservation.created.request.overage_policy;
        let extra = match policy.unwrap_or(OveragePolicy::AllowIfAvailable) {
            _ if overage == 0 => 0,
            OveragePolicy::Reject => {
                let message = format!(
                    "{actual} is above the estimate of {estimate}, and the overage policy is reject"
                );
                return Err(Error::new(ErrorKind::BudgetExceeded, message));
            }
            policy => charge(&mut standings, overage, policy)
                .map_err(|(at, kind)| standings[at].refuse(kind, overage, self.now_ms))?,
        };
        for standing in &mut standings {
            standing.account.end_hold(estimate.amount, covered);
        }
        self.save(&standings)?;
        let unused = estimate.amount - covered;
        let answer = Arc::new(CommitResponse {
            status: CommitStatus::Committed,
            charged: Amount::new(actual.unit, covered + extra),
            released: (unused > 0).then_some(Amount::new(actual.unit, unused)),
            balances: show(&standings),
            cycles_evidence: None,
        });
        let by = Exchange { request, answer: Arc::clone(&answer) };
        let state = State::Committed { at_ms: self.now_ms, by };
        self.store.put_reservation(Reservation { state, ..reservation })?;
        Ok(answer)
    }

    pub(super) fn release(
        &mut self,
        id: &str,
        request: &Arc<ReleaseRequest>,
    ) -> Result<Arc<ReleaseResponse>, Error> {
        request.check()?;
        let reservation = self.find(id)?;
        if let State::Released { by, .. } = &reservation.state
            && by.request.idempotency_key == request.idempotency_key
        {
            return by.replay(request);
        }
        require_active(&reservation)?;
        let answer = Arc::new(ReleaseResponse {
            status: ReleaseStatus::Released,
            released: reservation.created.request.estimate,
            balances: self.end_hold(&reservation)?,
            cycles_evidence: None,
        });
        let by = Exchange::of(request, &answer);
        let state = State::Released { at_ms: self.now_ms, by };
        self.store.put_reservation(Reservation { state, ..reservation })?;
        Ok(answer)
    }

    pub(super) fn extend(
        &mut self,
        id: &str,
        request: &Arc<ReservationExtendRequest>,
    ) -> Result<Arc<ReservationExtendResponse>, Error> {
        request.check()?;
        let mut reservation = self.find(id)?;
        // An extension's key is remembered only until the expiry that it gave.
        let first = reservation.extensions.iter().find(|first| {
            first.request.idempotency_key == request.idempotency_key
                && first.answer.expires_at_ms >= self.now_ms
        });
        if let Some(first) = first {
            let mut answer = first.replay(request)?;
            let left = self.time_left(&reservation, answer.expires_at_ms);
            Arc::make_mut(&mut answer).remaining_ttl_ms = Some(left);
            return Ok(answer);
        }
        require_active(&reservation)?;
        if self.now_ms > reservation.expires_ms {
            return Err(expired(&reservation));
        }
        if reservation.extensions.len() >= MAX_EXTENSIONS {
            let message = format!(
                "{id} has had its {MAX_EXTENSIONS} extensions; give the call a longer `ttl`"
            );
            return Err(Error::new(ErrorKind::MaxExtensionsExceeded, message));
        }
        reservation.expires_ms += request.extend_by_ms;
        let answer = Arc::new(ReservationExtendResponse {
            status: ExtendStatus::Active,
            expires_at_ms: reservation.expires_ms,
            remaining_ttl_ms: Some(reservation.expires_ms - self.now_ms),
            balances: balances(&self.holding(&reservation)?),
        });
        reservation.extensions.push(Exchange::of(request, &answer));
        self.store.put_reservation(reservation)?;
        Ok(answer)
    }
}
