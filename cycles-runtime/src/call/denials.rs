//! Remembers denials, keyed by their cause, so that they still apply during an outage. No I/O and
//! no clock.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::authority::Authority;
use crate::error::{Error, ErrorKind};
use crate::ledger::{CallKeys, Key};
use crate::protocol::{Balance, ReservationCreateRequest, Unit};
use crate::time::after;

/// The size of one generation of denials. The current and the previous generation are kept.
const MAX_DENIALS: usize = 10_000;

/// What refused a call, and would refuse others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    Account(Unit, Arc<str>),
    /// A frozen value of a key.
    Freeze(Key, String),
    /// A server's policy. It is only known to cover this scope and this action name.
    Policy(String, String),
}

/// A call, and the paths of the accounts that it counts on, widest first.
pub(super) struct Caller<'a> {
    pub(super) request: &'a ReservationCreateRequest,
    accounts: Vec<Arc<str>>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(request: &'a ReservationCreateRequest, authority: &dyn Authority) -> Self {
        let accounts = authority.accounts(&request.subject, &request.action, request.estimate.unit);
        Self { request, accounts }
    }

    fn account(&self, path: &Arc<str>) -> Cause {
        Cause::Account(self.request.estimate.unit, Arc::clone(path))
    }

    fn freeze(&self, key: &Key) -> Option<Cause> {
        let call = CallKeys { subject: &self.request.subject, action: &self.request.action };
        Some(Cause::Freeze(key.clone(), call.value(key)?.into_owned()))
    }

    fn policy(&self) -> Cause {
        Cause::Policy(self.request.subject.scope_path(), self.request.action.name.clone())
    }

    fn cause_of(&self, denial: &Error) -> Option<Cause> {
        let detail = |name| denial.details().get(name)?.as_str();
        if denial.kind() == ErrorKind::Denied {
            return Some(self.policy());
        }
        if let Some(key) = detail("key").filter(|_| denial.kind() == ErrorKind::BudgetFrozen) {
            return self.freeze(&Key::parse(key, &[]).ok()?);
        }
        // A server may name the scope only in its message, which precedes this client's notes.
        let message = denial.to_string();
        let words = || message.split(';').next().unwrap_or_default().split([' ', ',']);
        let is_named = |path: &str| match detail("scope") {
            Some(scope) => scope == path,
            None => words().any(|word| word == path),
        };
        let named = self.accounts.iter().rfind(|path| is_named(path));
        // If no account is named, blame the narrowest, which wrongly refuses the fewest callers.
        named.or(self.accounts.last()).map(|path| self.account(path))
    }
}

#[derive(Debug)]
struct Denial {
    /// How much calls may still use. If this is negative, not even a free call fits.
    headroom: i128,
    /// The estimate that was refused.
    refused: u64,
    error: Error,
    until: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Denials {
    recent: HashMap<Cause, Denial>,
    older: HashMap<Cause, Denial>,
    /// The keys that have at least one frozen value.
    frozen_keys: BTreeSet<Key>,
}

/// Returns what the account that refused `estimate` has left for other calls, once its current
/// holds are released.
fn headroom_after(denial: &Error, estimate: u64) -> i128 {
    let just_short = i128::from(estimate) - 1;
    let unheld = denial.figure("remaining").zip(denial.figure("held"));
    match denial.kind() {
        ErrorKind::BudgetExceeded => unheld.map_or(just_short, |(left, held)| left + held),
        ErrorKind::Denied => just_short,
        _ => -1,
    }
}

impl Denials {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    /// Returns every cause that could refuse `caller`.
    pub(super) fn causes(&self, caller: &Caller<'_>) -> Vec<Cause> {
        let freezes = self.frozen_keys.iter().filter_map(|key| caller.freeze(key));
        let accounts = caller.accounts.iter().map(|path| caller.account(path));
        freezes.chain(accounts).chain([caller.policy()]).collect()
    }

    fn get_mut(&mut self, cause: &Cause) -> Option<&mut Denial> {
        self.recent.get_mut(cause).or_else(|| self.older.get_mut(cause))
    }

    fn insert(&mut self, cause: Cause, denial: Denial) {
        if let Cause::Freeze(key, _) = &cause {
            self.frozen_keys.insert(key.clone());
        }
        self.older.remove(&cause);
        if self.recent.len() >= MAX_DENIALS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(cause, denial);
    }

    pub(super) fn forget(&mut self, cause: &Cause) {
        self.recent.remove(cause);
        self.older.remove(cause);
    }

    /// Refuses every call that `cause` covers, until the authority allows one.
    pub(super) fn block(&mut self, cause: Cause, error: Error) {
        self.insert(cause, Denial { headroom: -1, refused: 0, error, until: None });
    }

    pub(super) fn denied(&mut self, caller: &Caller<'_>, error: &Error, now: Instant, now_ms: u64) {
        let Some(cause) = caller.cause_of(error) else { return };
        let refused = caller.request.estimate.amount;
        // A call that is too large for any period has no `retry_after`, but smaller calls fit
        // after the reset.
        let resets_in = error.figure("resets_at_ms").map(|at_ms| at_ms - i128::from(now_ms));
        let resets_in = resets_in.and_then(|ms| u64::try_from(ms).ok()).map(Duration::from_millis);
        let headroom = headroom_after(error, refused);
        // A busy call's `retry_after` is about holds, which `headroom` already ignores.
        let wait = error.retry_after().filter(|_| headroom < refused.into());
        let until = wait.or(resets_in).map(|wait| after(now, wait));
        self.insert(cause, Denial { headroom, refused, error: error.clone(), until });
    }

    /// Records that the budgets can afford `caller`. An account's denial is kept as long as its
    /// headroom is known and has not increased.
    pub(super) fn allowed(&mut self, caller: &Caller<'_>, balances: &[Balance]) {
        let estimate = i128::from(caller.request.estimate.amount);
        for cause in self.causes(caller) {
            let is_its =
                |it: &&Balance| cause == Cause::Account(it.remaining.unit, (*it.scope_path).into());
            let headroom = balances.iter().find(is_its).map(|balance| {
                let held = balance.reserved.map_or(estimate, |held| held.amount.into());
                i128::from(balance.remaining.amount) + held - estimate
            });
            match (self.get_mut(&cause), headroom) {
                (Some(denial), Some(headroom))
                    if headroom < denial.refused.into() || headroom <= denial.headroom =>
                {
                    denial.headroom = headroom;
                }
                (Some(denial), None) if balances.is_empty() && estimate <= denial.headroom => {}
                _ => self.forget(&cause),
            }
        }
    }

    /// The denial that a call for `estimate` would most likely get again.
    pub(super) fn refusal(
        &mut self,
        causes: &[Cause],
        estimate: u64,
        now: Instant,
    ) -> Option<Error> {
        causes.iter().find_map(|cause| {
            let denial = self.get_mut(cause)?;
            let holds = denial.until.is_none_or(|until| now < until);
            (holds && i128::from(estimate) > denial.headroom).then(|| denial.error.clone())
        })
    }

    /// Subtracts `amount` from the headroom of the accounts in `causes`. A negative amount adds to
    /// it.
    pub(super) fn draw(&mut self, causes: &[Cause], amount: i128) {
        for cause in causes.iter().filter(|cause| matches!(cause, Cause::Account(..))) {
            if let Some(denial) = self.get_mut(cause) {
                denial.headroom -= amount;
            }
        }
    }
}
