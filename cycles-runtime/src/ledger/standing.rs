//! One budget as it stands now, and how to put that into words.

use std::time::Duration;

use super::account::Account;
use super::period::timestamp;
use super::{Budget, Period};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Amount, Balance, SignedAmount, Unit};

#[derive(Clone, Debug)]
pub(crate) struct Standing<S = String> {
    pub(crate) scope: S,
    pub(crate) unit: Unit,
    pub(crate) account: Account,
    pub(crate) period: Option<Period>,
}

impl<S> AsRef<Account> for Standing<S> {
    fn as_ref(&self) -> &Account {
        &self.account
    }
}

impl<S> AsMut<Account> for Standing<S> {
    fn as_mut(&mut self) -> &mut Account {
        &mut self.account
    }
}

impl<S: AsRef<str>> Standing<S> {
    pub(super) fn new(scope: S, budget: &Budget, stored: Option<Account>, now_ms: u64) -> Self {
        let account = stored.unwrap_or_default().brought_up_to(budget, now_ms);
        Self { scope, unit: budget.limit.unit, account, period: budget.period }
    }

    pub(crate) fn resets_ms(&self) -> Option<u64> {
        self.period.map(|period| period.end(self.account.touched_ms))
    }

    fn remaining(&self) -> SignedAmount {
        let amount = i64::try_from(self.account.remaining()).unwrap_or(i64::MIN);
        SignedAmount { unit: self.unit, amount }
    }

    pub(crate) fn balance(&self) -> Balance {
        let (scope, account) = (self.scope.as_ref(), &self.account);
        let amount = |amount| Some(Amount::new(self.unit, amount));
        Balance {
            scope: scope[scope.bytes().rposition(|byte| byte == b'/').map_or(0, |at| at + 1)..]
                .to_owned(),
            scope_path: scope.to_owned(),
            remaining: self.remaining(),
            reserved: amount(account.reserved),
            spent: amount(account.spent),
            debt: amount(account.debt).filter(|debt| debt.amount > 0),
            allocated: amount(account.limit),
            overdraft_limit: amount(account.overdraft_limit).filter(|limit| limit.amount > 0),
            is_over_limit: account.over_limit,
        }
    }

    /// This budget's refusal of `asked`.
    pub(super) fn refuse(&self, kind: ErrorKind, asked: u64, now_ms: u64) -> Error {
        let (scope, account, left) = (self.scope.as_ref(), &self.account, self.remaining());
        let amount = |amount| Amount::new(self.unit, amount);
        let cause = match kind {
            ErrorKind::BudgetExceeded => "has too little left".to_owned(),
            ErrorKind::DebtOutstanding => format!("has a debt of {}", amount(account.debt)),
            _ if account.over_limit => "is blocked, since a call spent past its limit".to_owned(),
            _ => format!("would pass its overdraft of {}", amount(account.overdraft_limit)),
        };
        let message = format!(
            "the budget of {scope} {cause}: asked for {}, with {left} left of {}",
            amount(asked),
            amount(account.limit)
        );
        let error = Error::new(kind, message)
            .with_detail("scope", scope)
            .with_detail("requested", asked)
            .with_detail("remaining", left.amount);
        match self.resets_ms() {
            None => error,
            Some(resets) => error
                .with_note(&format!("it resets at {}", timestamp(resets)))
                .with_detail("resets_at_ms", resets)
                .with_retry_after(Duration::from_millis(resets.saturating_sub(now_ms))),
        }
    }
}
