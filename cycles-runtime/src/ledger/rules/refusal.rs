//! Builds the error for a refusal, and computes when the same call would fit.

use std::time::Duration;

use super::{Rules, Tally};
use crate::error::{Error, ErrorKind};
use crate::ledger::period::timestamp;
use crate::ledger::plan::{Cover, Plan};
use crate::protocol::{Amount, Unit, scopes};

/// A debt that takes more periods than this to repay gets no forecast.
const MAX_RESETS: usize = 1_000;

impl Tally<'_> {
    /// Builds the error with which this account refuses the amount `asked`.
    pub(super) fn refuse(&self, kind: ErrorKind, asked: u64) -> Error {
        let (scope, account) = (&*self.id.path, self.snapshot());
        let (amount, left) =
            (|amount| Amount::new(self.id.unit, amount), account.remaining(self.id.unit));
        let cause = match kind {
            ErrorKind::BudgetExceeded => "has too little left".to_owned(),
            ErrorKind::DebtOutstanding => format!("has a debt of {}", amount(account.debt)),
            _ if account.over_limit => "is blocked, since a call exceeded its limit".to_owned(),
            _ => format!("would pass its overdraft of {}", amount(account.overdraft_limit)),
        };
        let which =
            self.budget.map_or_else(|| format!("of {scope}"), |budget| budget.describe(scope));
        let message = format!(
            "the budget {which} {cause}: asked for {}, with {left} left of {} ({} spent, {} held)",
            amount(asked),
            amount(account.allocated),
            amount(account.spent),
            amount(account.reserved),
        );
        let mut error = Error::new(kind, message)
            .with_detail("scope", scope)
            .with_detail("requested", asked)
            .with_detail("spent", account.spent)
            .with_detail("held", account.reserved)
            .with_detail("remaining", left.amount);
        if let Some(budget) = self.budget {
            error = error.with_detail("budget", budget.display_name());
            error = budget
                .holder(scope)
                .into_iter()
                .fold(error, |error, it| error.with_detail("account", it));
        }
        match self.resets_ms() {
            None => error,
            Some(resets) => error
                .with_note(&format!("it resets at {}", timestamp(resets)))
                .with_detail("resets_at_ms", resets),
        }
    }

    /// Returns the account as it would be if every running call released its hold.
    fn without_holds(&self) -> Self {
        let mut unheld = self.clone();
        unheld.account.reserved = 0;
        unheld
    }

    /// Returns when resets will have freed enough budget for `estimate`, assuming that the calls
    /// running now have ended by then.
    fn fits_at(&self, estimate: u64, now_ms: u64) -> Option<u64> {
        let (mut later, mut at_ms) = (self.without_holds(), now_ms);
        for _ in 0..MAX_RESETS {
            if later.refusal(estimate).is_none() {
                return Some(at_ms);
            }
            let account = &later.account;
            let could_fit = account.remaining()
                + i128::from(account.allowance_spent())
                + i128::from(account.debt);
            at_ms = later.resets_ms().filter(|_| could_fit >= i128::from(estimate))?;
            later.bring_up_to(at_ms);
        }
        None
    }
}

impl Rules<'_> {
    /// Returns the refusal from one of `tallies`, with the wait after which the estimate fits in
    /// all of them. An exhausted account takes precedence over one that is only busy.
    pub(super) fn refusal(&self, tallies: &[Tally<'_>], estimate: u64) -> Option<Error> {
        let (first, kind) = tallies.iter().find_map(|it| Some((it, it.refusal(estimate)?)))?;
        let spent = tallies.iter().find_map(|it| Some((it, it.without_holds().refusal(estimate)?)));
        let error = match spent {
            None => return Some(first.refuse(kind, estimate).into_busy()),
            Some((spent, its_kind)) if its_kind == kind => spent.refuse(kind, estimate),
            // The reference server reports the code of the first account that refuses.
            Some(_) => first.refuse(kind, estimate),
        };
        let latest =
            |so_far: u64, it: &Tally<'_>| Some(so_far.max(it.fits_at(estimate, self.now_ms)?));
        Some(match tallies.iter().try_fold(self.now_ms, latest) {
            Some(at_ms) => error.with_retry_after(Duration::from_millis(at_ms - self.now_ms)),
            None => error,
        })
    }
}

impl Plan {
    pub(in crate::ledger) fn no_budget(&self, cover: &Cover, asked: Unit) -> Error {
        let mismatch = |which: String, scope: &str, units: Vec<&str>| {
            let message = format!(
                "the budget {which} counts {}, not {asked}; change the call's `unit`, \
                 or add a budget in {asked}",
                units.join(" and ")
            );
            Error::new(ErrorKind::UnitMismatch, message)
                .with_detail("scope", scope)
                .with_detail("requested_unit", asked.as_str())
                .with_detail("expected_units", units)
        };
        let path = &*cover.path;
        for scope in scopes(path) {
            let units = Unit::KNOWN.into_iter().filter(|&u| self.covering(scope, u).is_some());
            let units: Vec<&str> = units.map(Unit::as_str).collect();
            if !units.is_empty() {
                return mismatch(format!("of {scope}"), scope, units);
            }
        }
        if let Some(budget) = cover.in_other_unit.map(|index| self.budget(index)) {
            return mismatch(budget.to_string(), &budget.scope, vec![budget.limit.unit.as_str()]);
        }
        let tried = scopes(path).collect::<Vec<_>>().join(" or ");
        let message = format!(
            "no budget covers this call; add one for {tried}, or set the keys that an existing \
             budget's `per` and `when` need"
        );
        Error::new(ErrorKind::NotFound, message)
    }
}
