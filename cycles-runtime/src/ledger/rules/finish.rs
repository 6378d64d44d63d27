//! The operations on an existing reservation: commit, release and extend.

use std::sync::Arc;

use super::expiry::Correction;
use super::{Rules, Stop, Tally, balances, mismatch, snapshots};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::{Entry, Fact, RecordedCharge};
use crate::ledger::plan::Overage;
use crate::ledger::rows::{
    Extension, KEEP_FINISHED_MS, Reservation, Snapshot, State, created_ms_of,
};
use crate::protocol::{
    Amount, CommitRequest, CommitResponse, CommitStatus, ExtendStatus, OveragePolicy,
    ReleaseRequest, ReleaseResponse, ReleaseStatus, ReservationCreateRequest,
    ReservationExtendRequest, ReservationExtendResponse, superseded_ids,
};
use crate::text::excerpt;

/// The same limit as on the reference server.
const MAX_EXTENSIONS: u64 = 10;

pub(in crate::ledger) fn expired(id: &str) -> Error {
    Error::new(ErrorKind::ReservationExpired, format!("{id} has expired"))
}

pub(in crate::ledger) fn not_found(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no reservation {}", excerpt(id, 128)))
}

fn require_active(reservation: &Reservation) -> Result<(), Error> {
    let how = match reservation.state {
        State::Active => return Ok(()),
        State::Expired { .. } => return Err(expired(&reservation.id)),
        State::Committed { .. } => "committed",
        State::Released { .. } => "released",
    };
    Err(Error::new(ErrorKind::ReservationFinalized, format!("{} is already {how}", reservation.id)))
}

/// A hold whose estimate was charged on expiry can still be settled, which corrects that charge.
fn require_unsettled(reservation: &Reservation) -> Result<(), Error> {
    if reservation.charged_shares().is_some() { Ok(()) } else { require_active(reservation) }
}

impl<'a> Rules<'a> {
    /// Call [`expire`](Self::expire) first, since the sweep may not have reached this hold yet.
    fn find(&self, id: &str) -> Result<&Reservation, Error> {
        match self.rows.reservations.get(id) {
            Some(old)
                if old.finished_ms().is_some_and(|at| at + KEEP_FINISHED_MS < self.now_ms) =>
            {
                Err(not_found(id))
            }
            Some(reservation) => Ok(reservation),
            // The hold cannot have been charged here: a power cut lost it, or the file was
            // replaced.
            None if created_ms_of(id).is_some_and(|at_ms| at_ms > self.rows.times.forgotten_ms) => {
                Err(expired(id))
            }
            None => Err(not_found(id)),
        }
    }

    /// Whether the reservation remains only in the history, since a store keeps a limited number of
    /// finished reservations.
    fn was_charged_and_forgotten(&self, id: &str) -> bool {
        let is_recent = |entry: &Entry| entry.at_ms + KEEP_FINISHED_MS >= self.now_ms;
        !self.rows.reservations.contains_key(id) && self.rows.entries.get(id).is_some_and(is_recent)
    }

    /// Returns the `remaining_ttl_ms` for a response that reported `expires_ms`.
    pub(super) fn time_left(&self, reservation: &Reservation, expires_ms: u64) -> u64 {
        match reservation.state {
            State::Active => expires_ms.saturating_sub(self.now_ms),
            _ => 0,
        }
    }

    fn holding(&self, reservation: &Reservation) -> Vec<Tally<'a>> {
        reservation.account_ids().map(|id| self.stored_tally(id, self.now_ms)).collect()
    }

    /// Returns the accounts of a hold that is being settled, and the correction that settling it
    /// makes. If the hold was charged on expiry, the accounts are as if it were still held.
    fn settling<'i>(
        &mut self,
        id: &'i str,
        is_charged: bool,
        reserve: &ReservationCreateRequest,
        superseded: impl Iterator<Item = &'i str>,
    ) -> Result<(Vec<Tally<'a>>, Correction<'a>), Error> {
        let own = is_charged.then_some(id);
        let mut correction = self.begin_correction(superseded.chain(own), &reserve.subject);
        let mut tallies = self.holding(self.find(id)?);
        self.take_back_estimates(&mut correction, &mut tallies);
        if is_charged {
            for tally in &mut tallies {
                tally.account.reserved += reserve.estimate.amount;
            }
        }
        Ok((tallies, correction))
    }

    pub(super) fn commit(
        &mut self,
        id: &str,
        request: &Arc<CommitRequest>,
    ) -> Result<CommitResponse, Stop> {
        self.expire(id);
        if self.was_charged_and_forgotten(id) {
            let message = format!("{id} is already charged, and its response is no longer stored");
            return Err(Error::new(ErrorKind::IdempotencyMismatch, message).into());
        }
        let reservation = self.find(id)?;
        let (reserve, actual) = (Arc::clone(&reservation.request), request.actual);
        let estimate = reserve.estimate;
        let covered = actual.amount.min(estimate.amount);
        let answer = |charged: u64, accounts: &[Snapshot]| CommitResponse {
            status: CommitStatus::Committed,
            charged: Amount::new(actual.unit, charged),
            released: (covered < estimate.amount)
                .then_some(Amount::new(actual.unit, estimate.amount - covered)),
            balances: balances(accounts, actual.unit),
            cycles_evidence: None,
        };
        if let State::Committed { request: first, charged, accounts, .. } = &reservation.state
            && first.idempotency_key == request.idempotency_key
        {
            return if first == request { Ok(answer(*charged, accounts)) } else { Err(mismatch()) };
        }
        require_unsettled(reservation)?;
        if actual.unit != estimate.unit {
            let message = format!("{id} is in {}, not {}", estimate.unit, actual.unit);
            return Err(Error::new(ErrorKind::UnitMismatch, message).into());
        }

        let (charge_id, is_charged) =
            (Arc::clone(&reservation.id), reservation.charged_shares().is_some());
        let (mut tallies, correction) =
            self.settling(id, is_charged, &reserve, superseded_ids(&request.metadata))?;
        let extra = match (actual.amount - covered, reserve.overage_policy) {
            (0, _) => 0,
            (_, Some(OveragePolicy::Reject)) => {
                let message = format!(
                    "{actual} is above the estimate of {estimate}, and the overage policy is reject"
                );
                return Err(Error::new(ErrorKind::BudgetExceeded, message).into());
            }
            (overage, policy) => self.charge(&mut tallies, overage, policy)?,
        };
        for tally in &mut tallies {
            tally.end_hold(estimate.amount, covered);
        }
        let (at_ms, charged, accounts) = (self.now_ms, covered + extra, snapshots(&tallies));
        let answer = answer(charged, &accounts);
        self.finish_correction(correction, &mut tallies);
        let charge = Fact::Charge(RecordedCharge::of_commit(reserve, request, charged));
        self.save_charged(tallies, Entry::new(charge_id, at_ms, charge));
        let state = State::Committed { at_ms, request: Arc::clone(request), charged, accounts };
        self.rows.change_reservation(id, |reservation| reservation.state = state);
        Ok(answer)
    }

    pub(super) fn release(
        &mut self,
        id: &str,
        request: &Arc<ReleaseRequest>,
    ) -> Result<ReleaseResponse, Stop> {
        self.expire(id);
        let reservation = self.find(id)?;
        let released = reservation.request.estimate;
        let answer = |accounts: &[Snapshot]| ReleaseResponse {
            status: ReleaseStatus::Released,
            released,
            balances: balances(accounts, released.unit),
            cycles_evidence: None,
        };
        if let State::Released { request: first, accounts, .. } = &reservation.state
            && first.idempotency_key == request.idempotency_key
        {
            return if first == request { Ok(answer(accounts)) } else { Err(mismatch()) };
        }
        require_unsettled(reservation)?;
        let (reserve, is_charged) =
            (Arc::clone(&reservation.request), reservation.charged_shares().is_some());
        let (mut tallies, correction) =
            self.settling(id, is_charged, &reserve, std::iter::empty())?;
        for tally in &mut tallies {
            tally.end_hold(released.amount, 0);
        }
        let accounts = snapshots(&tallies);
        let answer = answer(&accounts);
        self.finish_correction(correction, &mut tallies);
        self.save(tallies);
        let state = State::Released { at_ms: self.now_ms, request: Arc::clone(request), accounts };
        self.rows.change_reservation(id, |reservation| reservation.state = state);
        Ok(answer)
    }

    pub(super) fn extend(
        &mut self,
        id: &str,
        request: &Arc<ReservationExtendRequest>,
    ) -> Result<ReservationExtendResponse, Stop> {
        self.expire(id);
        let (reservation, now_ms) = (self.find(id)?, self.now_ms);
        let answer = |extension: &Extension| ReservationExtendResponse {
            status: ExtendStatus::Active,
            expires_at_ms: extension.expires_ms,
            remaining_ttl_ms: Some(self.time_left(reservation, extension.expires_ms)),
            balances: balances(&extension.accounts, reservation.request.estimate.unit),
        };
        // An extension's key is remembered only until the expiry time that it set.
        let is_remembered = |extension: &Extension| extension.expires_ms >= now_ms;
        let mut remembered = reservation.extensions.iter().filter(|it| is_remembered(it));
        if let Some(first) =
            remembered.find(|it| it.request.idempotency_key == request.idempotency_key)
        {
            return if first.request == *request { Ok(answer(first)) } else { Err(mismatch()) };
        }
        require_active(reservation)?;
        if now_ms > reservation.expires_ms {
            return Err(expired(id).into());
        }
        if self.plan.overage == Overage::AllowIfAvailable
            && reservation.times_extended >= MAX_EXTENSIONS
        {
            let message = format!(
                "{id} has reached its limit of {MAX_EXTENSIONS} extensions; give the call a \
                 longer `ttl`"
            );
            return Err(Error::new(ErrorKind::MaxExtensionsExceeded, message).into());
        }
        let extension = Extension {
            request: Arc::clone(request),
            expires_ms: reservation.expires_ms.saturating_add(request.extend_by_ms),
            accounts: snapshots(&self.holding(reservation)),
        };
        let answer = answer(&extension);
        self.rows.change_reservation(id, |reservation| {
            (reservation.expires_ms, reservation.times_extended) =
                (extension.expires_ms, reservation.times_extended + 1);
            reservation.extensions.retain(is_remembered);
            reservation.extensions.push(extension);
        });
        Ok(answer)
    }
}
