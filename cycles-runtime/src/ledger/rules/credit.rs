//! The arithmetic of an account's credit: adding it, spending it, and taking it away.

use super::Tally;
use crate::ledger::rows::Grant;
use crate::protocol::limits;

impl Tally<'_> {
    /// Returns the spend over the limit that nothing has paid for.
    pub(super) fn overspent(&self) -> u64 {
        self.account.allowance_spent().saturating_sub(self.account.limit)
    }

    /// Pays up to `max_amount` of the spend over the limit from credit. Returns the amount paid.
    pub(super) fn draw_credit(&mut self, max_amount: u64) -> u64 {
        let drawn = max_amount.min(self.account.credit).min(self.overspent());
        if drawn > 0 {
            let zone = self.zone();
            self.account.credit_usage.add(self.account.touched_ms, drawn, zone, self.horizon_ms);
            self.account.credit_spent += drawn;
            let of_grants = self.account.take_credit(drawn);
            self.funding.credit += drawn - of_grants.iter().map(|it| it.amount).sum::<u64>();
            self.funding.grants.extend(of_grants);
        }
        drawn
    }

    /// Uses newly added credit to pay for spend over the limit.
    pub(super) fn pay_arrears(&mut self, max_amount: u64) {
        let paid = self.draw_credit(max_amount);
        self.account.arrears.add_paid(self.account.window, self.account.resets, paid);
    }

    /// Adds credit. With a `grant`, which has the same amount, it expires.
    pub(super) fn add_credit(&mut self, amount: u64, grant: Option<Grant>) {
        let amount = amount.min(limits::AMOUNT - self.account.credit.min(limits::AMOUNT));
        self.account.credit += amount;
        if let Some(grant) = grant.filter(|_| amount > 0) {
            self.account.add_grant(Grant { amount, ..grant });
            self.expire_grants();
        }
    }

    /// Adds credit, which first pays off debt and spend over the limit.
    pub(super) fn top_up(&mut self, amount: u64, grant: Option<Grant>) {
        let before = self.account.credit;
        self.add_credit(amount, grant);
        let added = self.account.credit.saturating_sub(before);
        let repaid = added.min(self.account.debt);
        self.account.debt -= repaid;
        self.count(repaid);
        self.pay_arrears(added);
        self.after_funding();
    }

    pub(super) fn expire_grants(&mut self) {
        while self.account.grants.first().is_some_and(|first| first.ends_ms <= self.now_ms) {
            let grant = self.account.grants.remove(0);
            self.account.credit = self.account.credit.saturating_sub(grant.amount);
            self.expired_grants.push(grant);
        }
    }

    /// Revokes `amount` of one credit. The part already spent is paid from what the account has
    /// left, and the rest becomes debt.
    pub(super) fn revoke(&mut self, amount: u64, grant_id: Option<&str>) {
        let spent = amount.saturating_sub(self.account.withdraw_credit(amount, grant_id));
        // This spend is counted again as the debt is repaid, so remove it from what credit paid
        // for.
        let of_this_period = spent.min(self.account.credit_spent);
        self.account.usage.take_back(of_this_period);
        self.account.credit_usage.take_back(of_this_period);
        self.account.spent -= of_this_period;
        self.account.credit_spent -= of_this_period;
        self.account.debt = self.account.debt.saturating_add(spent).min(limits::AMOUNT);
        self.repay(self.unspent_allowance().saturating_add(self.account.credit));
    }
}
