//! The arithmetic of budgets. No storage and no clock.

use super::Budget;
use crate::error::ErrorKind;
use crate::protocol::OveragePolicy;

/// What one scope has used of one unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    /// The limit when the account was last written, which shows whether it has since been raised.
    pub(crate) limit: u64,
    pub(crate) overdraft_limit: u64,
    pub(crate) spent: u64,
    pub(crate) reserved: u64,
    pub(crate) debt: u64,
    pub(crate) over_limit: bool,
    /// The latest time it was written. It never goes back, so neither does its period.
    pub(crate) touched_ms: u64,
}

impl Account {
    /// This account after any change of limit, and any ends of period, since it was written.
    pub(super) fn brought_up_to(mut self, budget: &Budget, now_ms: u64) -> Self {
        let limit = budget.limit.amount;
        let overdraft_limit = budget.overdraft_limit.map_or(0, |limit| limit.amount);
        let raised_by = limit.saturating_sub(self.limit);
        let mut funded = raised_by > 0 || overdraft_limit > self.overdraft_limit;
        (self.limit, self.overdraft_limit) = (limit, overdraft_limit);

        let periods_ended = budget
            .period
            .map_or(0, |period| period.index(now_ms).saturating_sub(period.index(self.touched_ms)));
        if periods_ended > 0 {
            // Each period's allowance repays debt first, also in periods when nothing ran.
            self.debt = self.debt.saturating_sub(limit.saturating_mul(periods_ended - 1));
            self.spent = 0;
            self.repay(limit);
            funded = true;
        } else {
            self.repay(raised_by);
        }
        if funded {
            self.over_limit = self.debt > overdraft_limit;
        }
        self.touched_ms = self.touched_ms.max(now_ms);
        self
    }

    fn repay(&mut self, funds: u64) {
        let repaid = funds.min(self.debt);
        self.debt -= repaid;
        self.spent = self.spent.saturating_add(repaid);
    }

    pub(crate) fn remaining(&self) -> i128 {
        let used = i128::from(self.spent) + i128::from(self.reserved) + i128::from(self.debt);
        i128::from(self.limit) - used
    }

    fn available(&self) -> u64 {
        u64::try_from(self.remaining()).unwrap_or(0)
    }

    fn is_short_of(&self, amount: u64) -> bool {
        self.remaining() < i128::from(amount)
    }

    /// Why this account refuses a new hold, if it does.
    pub(super) fn refusal(&self, estimate: u64) -> Option<ErrorKind> {
        if self.over_limit {
            Some(ErrorKind::OverdraftLimitExceeded)
        } else if self.debt > 0 && self.overdraft_limit == 0 {
            Some(ErrorKind::DebtOutstanding)
        } else {
            self.is_short_of(estimate).then_some(ErrorKind::BudgetExceeded)
        }
    }

    /// Ends a hold of `estimate`, of which `spent` was used.
    pub(super) fn end_hold(&mut self, estimate: u64, spent: u64) {
        self.reserved = self.reserved.saturating_sub(estimate);
        self.spent = self.spent.saturating_add(spent);
    }
}

/// Charges `amount`, which no hold covers, to every account or to none.
///
/// Gives what was charged, or the index of the account that refuses and why.
pub(super) fn charge<A: AsMut<Account> + AsRef<Account>>(
    accounts: &mut [A],
    amount: u64,
    policy: OveragePolicy,
) -> Result<u64, (usize, ErrorKind)> {
    let may_borrow = |account: &Account| {
        policy == OveragePolicy::AllowWithOverdraft && account.overdraft_limit > 0
    };
    let each = || accounts.iter().map(AsRef::as_ref);
    if policy == OveragePolicy::Reject
        && let Some(index) = each().position(|account| account.is_short_of(amount))
    {
        return Err((index, ErrorKind::BudgetExceeded));
    }
    let charged = each().filter(|a| !may_borrow(a)).map(Account::available).fold(amount, u64::min);
    let deficit = |account: &Account| charged.saturating_sub(account.available());
    let overdrawn = |account: &Account| {
        may_borrow(account)
            && account.is_short_of(charged)
            && account.debt.saturating_add(deficit(account)) > account.overdraft_limit
    };
    if let Some(index) = each().position(overdrawn) {
        return Err((index, ErrorKind::OverdraftLimitExceeded));
    }
    for account in accounts.iter_mut().map(AsMut::as_mut) {
        let deficit = deficit(account);
        if charged < amount && !may_borrow(account) && account.is_short_of(amount) {
            account.over_limit = true;
        }
        account.spent += charged - deficit;
        account.debt += deficit;
    }
    Ok(charged)
}
