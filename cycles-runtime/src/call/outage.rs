//! What calls may spend while the authority is down, for a program that chooses to let them run.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::denials::{Caller, Cause, Denials};
use crate::authority::Authority;
use crate::error::{Error, ErrorKind};
use crate::ledger::{AccountId, KeyValue};
use crate::protocol::{Amount, Balance, ReservationCreateRequest};
use crate::sync::lock;
use crate::time::now_ms;

/// What becomes of a call when the authority is down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnOutage {
    /// It is refused.
    #[default]
    Refuse,
    /// It runs, up to the [`outage_limit`](crate::ClientBuilder::outage_limit), and is charged later.
    Allow,
}

#[derive(Debug, Default)]
struct State {
    /// The number of the outage that `spent` belongs to.
    outage: u64,
    spent: u64,
    held: u64,
    denials: Denials,
}

#[derive(Debug)]
pub(crate) struct Allowance {
    pub(crate) limit: Amount,
    state: Mutex<State>,
}

/// A call's estimate, held on the allowance until this is dropped.
#[derive(Debug)]
pub(super) struct OutageHold {
    allowance: Arc<Allowance>,
    estimate: u64,
    causes: Vec<Cause>,
}

impl Allowance {
    pub(super) fn new(limit: Amount) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    /// What is left to the calls of the outage with this number.
    pub(crate) fn left(&self, outage: u64) -> Amount {
        let state = lock(&self.state);
        let spent = if state.outage == outage { state.spent } else { 0 };
        Amount {
            amount: self.limit.amount.saturating_sub(spent.saturating_add(state.held)),
            ..self.limit
        }
    }

    /// Remembers a denial, so that an outage does not undo it.
    pub(super) fn denied(&self, caller: &Caller<'_>, denial: &Error, now: Instant) {
        lock(&self.state).denials.denied(caller, denial, now, now_ms());
    }

    /// Hears that a call has the money, with its `balances` if it has been given its hold.
    pub(super) fn allowed(
        &self,
        request: &ReservationCreateRequest,
        authority: &dyn Authority,
        balances: &[Balance],
    ) {
        if !lock(&self.state).denials.is_empty() {
            let caller = Caller::new(request, authority);
            lock(&self.state).denials.allowed(&caller, balances);
        }
    }

    /// Hears that this client has given an account more room.
    pub(crate) fn funded(&self, id: &AccountId) {
        lock(&self.state).denials.forget(&Cause::Account(id.unit, Arc::clone(&id.path)));
    }

    pub(crate) fn frozen(&self, target: &KeyValue) {
        let cause = Cause::Freeze(target.key.clone(), target.value.clone());
        lock(&self.state).denials.block(cause, target.key.frozen(&target.value));
    }

    pub(crate) fn unfrozen(&self, target: &KeyValue) {
        lock(&self.state).denials.forget(&Cause::Freeze(target.key.clone(), target.value.clone()));
    }

    /// Lets a call run that met `failure`, in the outage with this number.
    pub(super) fn admit(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        failure: &Error,
        outage: u64,
        now: Instant,
    ) -> Result<OutageHold, Error> {
        let (asked, limit) = (caller.request.estimate, self.limit);
        let mut state = lock(&self.state);
        let causes = state.denials.causes(caller);
        if let Some(denial) = state.denials.refusal(&causes, asked.amount, now) {
            return Err(denial
                .into_lasting()
                .with_note("that was the last answer before an outage"));
        }
        if asked.unit != limit.unit {
            let note = format!(
                "outage_limit is in {}, so a call in {} is refused",
                limit.unit, asked.unit
            );
            return Err(failure.clone().with_note(&note));
        }
        if outage > state.outage {
            (state.outage, state.spent) = (outage, 0);
        }
        let used = state.spent.saturating_add(state.held);
        if used.saturating_add(asked.amount) > limit.amount {
            let used = Amount::new(limit.unit, used);
            let message = format!(
                "the authority is down, and calls are at their ceiling, outage_limit = {limit}: \
                 {used} used, {asked} asked"
            );
            let refusal = Error::new(ErrorKind::OutageLimit, message);
            let is_busy = state.spent.saturating_add(asked.amount) <= limit.amount;
            return Err(if is_busy { refusal.into_busy() } else { refusal });
        }
        state.held += asked.amount;
        state.denials.draw(&causes, asked.amount.into());
        Ok(OutageHold { allowance: Arc::clone(self), estimate: asked.amount, causes })
    }

    pub(super) fn count(&self, spent: u64) {
        let mut state = lock(&self.state);
        state.spent = state.spent.saturating_add(spent);
    }
}

impl OutageHold {
    pub(super) fn count(&self, spent: u64) {
        self.allowance.count(spent);
        lock(&self.allowance.state).denials.draw(&self.causes, spent.into());
    }
}

impl Drop for OutageHold {
    fn drop(&mut self) {
        let mut state = lock(&self.allowance.state);
        state.held -= self.estimate;
        state.denials.draw(&self.causes, -i128::from(self.estimate));
    }
}
