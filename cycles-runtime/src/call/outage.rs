//! Limits what calls may spend while the authority is down, under `on_outage = "allow"`.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::denials::{Caller, Cause, Denials};
use crate::authority::Authority;
use crate::error::{Error, ErrorKind};
use crate::ledger::{AccountId, KeyValue};
use crate::protocol::{Amount, Balance, ReservationCreateRequest};
use crate::sync::lock;
use crate::time::now_ms;

/// What happens to a call when the ledger or server is down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnOutage {
    /// The call is refused.
    #[default]
    Refuse,
    /// The call runs and is charged later, as long as it fits the
    /// [`outage_limit`](crate::ClientBuilder::outage_limit).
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

    /// Returns what calls may still spend during the outage with this number.
    pub(crate) fn left(&self, outage: u64) -> Amount {
        let state = lock(&self.state);
        let spent = if state.outage == outage { state.spent } else { 0 };
        Amount {
            amount: self.limit.amount.saturating_sub(spent.saturating_add(state.held)),
            ..self.limit
        }
    }

    /// Remembers a denial, so that the same call is still refused during an outage.
    pub(super) fn denied(&self, caller: &Caller<'_>, denial: &Error, now: Instant) {
        lock(&self.state).denials.denied(caller, denial, now, now_ms());
    }

    /// Records that the budgets can afford a call. `balances` is empty unless it got its hold.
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

    /// Forgets an account's denial, because this client has added to its available budget.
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

    /// Admits a call whose reserve ended in `failure`, during the outage with this number.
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
                .into_permanent()
                .with_note("this was the last decision before the outage"));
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
                "the authority is down, and calls have reached the limit, outage_limit = {limit}: \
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
