//! The arithmetic of one account under its budget.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::error::ErrorKind;
use crate::ledger::period::{DAY_MS, Window};
use crate::ledger::plan::Planned;
use crate::ledger::rows::{Account, AccountId, Funding, Grant, Share, Snapshot, Usage};
use crate::protocol::{Balance, OveragePolicy, limits};

/// Longer than any period, so a clock that is this far behind an account was not merely set back.
const FAR_MS: u64 = 40 * DAY_MS;

/// A working copy of an account, brought up to date with the current time and budget. The rules
/// modify it and then save it.
#[derive(Clone, Debug)]
pub(crate) struct Tally<'a> {
    pub(crate) id: AccountId,
    pub(crate) account: Account,
    /// This is `None` if another process took a hold on a budget that this process lacks.
    pub(crate) budget: Option<&'a Planned>,
    pub(super) now_ms: u64,
    pub(super) horizon_ms: u64,
    /// What has paid for the spend since the tally was brought up to date.
    pub(super) funding: Funding,
    /// Credit that has expired, to be recorded in the history when the account is saved.
    pub(super) expired_grants: Vec<Grant>,
    /// The keys of the memos in which an erasure kept the account. Saving the account deletes them.
    pub(super) erased_as: Vec<String>,
}

impl<'a> Tally<'a> {
    pub(in crate::ledger) fn new(
        id: AccountId,
        budget: Option<&'a Planned>,
        account: Account,
        now_ms: u64,
        horizon_ms: u64,
    ) -> Self {
        let mut tally = Self {
            id,
            account,
            budget,
            now_ms,
            horizon_ms,
            funding: Funding::default(),
            expired_grants: Vec::new(),
            erased_as: Vec::new(),
        };
        tally.bring_up_to(now_ms);
        tally
    }

    /// Returns the account's own limit, or else its budget's.
    pub(crate) fn limit(&self) -> u64 {
        self.account.limit_under(self.budget.map(|budget| budget.limit.amount))
    }

    pub(super) fn unspent_allowance(&self) -> u64 {
        self.limit().saturating_sub(self.account.allowance_spent())
    }

    /// Ensures that spend within an `earlier` allowance does not count as over the limit, however
    /// low the limit is now.
    pub(super) fn keep_allowance(&mut self, earlier: u64) {
        self.account.limit = self.limit().max(earlier.min(self.account.allowance_spent()));
    }

    /// Applies any budget changes and period resets since the account was last written.
    pub(super) fn bring_up_to(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
        self.expire_grants();
        // Record the unpaid spend now, since the period may be about to end.
        let overspent = self.overspent();
        self.account.arrears.set_unpaid(self.account.window, self.account.resets, overspent);
        let Some(budget) = self.budget else {
            // A process that has the budget recounts the spend once the stored window has ended.
            self.account.touched_ms = self.account.touched_ms.max(now_ms);
            return;
        };
        let window = self.follow_clock(budget, now_ms);
        let (limit, earlier_allowance) = (self.limit(), self.account.limit);
        let overdraft_limit = budget.overdraft_limit.map_or(0, |it| it.amount);
        let account = &mut self.account;
        let raised_by = limit.saturating_sub(earlier_allowance);
        let has_reset = window.start_ms > account.touched_ms;
        let is_funded = has_reset || raised_by > 0 || overdraft_limit > account.overdraft_limit;
        (account.limit, account.overdraft_limit) = (limit, overdraft_limit);
        if has_reset && account.debt > 0 {
            self.repay_while_idle(budget, window);
        }
        let account = &mut self.account;
        if account.window != window {
            (account.window, account.spent) = (window, account.usage.since(window.start_ms));
            account.credit_spent = account.credit_usage.since(window.start_ms).min(account.spent);
        }
        account.touched_ms = account.touched_ms.max(now_ms);
        account.keep_until_ms = account.keep_until_ms.max(window.end_ms);
        self.keep_allowance(if has_reset { 0 } else { earlier_allowance });
        // Only unspent allowance repays debt, so two processes with different limits forgive none.
        let unspent = self.unspent_allowance();
        self.repay(if has_reset { unspent } else { unspent.min(raised_by) });
        if is_funded {
            self.after_funding();
        }
        if has_reset {
            self.account.warned = 0;
            self.account.warned_under.clear();
        }
    }

    pub(super) fn after_funding(&mut self) {
        self.account.over_limit = self.account.debt > self.account.overdraft_limit;
        self.rearm_warnings();
    }

    /// Returns the window over which to count spend, allowing for a clock that has moved back.
    ///
    /// If the clock is behind the account, either it was set back, which must not refill the
    /// account, or it was ahead and is now correct. So all spend with a later date counts in the
    /// current period, until the clock runs on into another period. That shows that the clock had
    /// been ahead, and the spend is then moved back to its true time.
    fn follow_clock(&mut self, budget: &Planned, now_ms: u64) -> Window {
        let anchor_ms = self.account.anchor_ms;
        let window_at = |ms| budget.window(ms, anchor_ms);
        let (account, window) = (&mut self.account, window_at(now_ms));
        if account.touched_ms < window.end_ms {
            account.rewound_ms = None;
            return window;
        }
        let just_before = account
            .usage
            .last_before(now_ms)
            .filter(|&at_ms| account.touched_ms - now_ms > FAR_MS && now_ms - at_ms < FAR_MS);
        let rewound_ms = account.rewound_ms.or(just_before).unwrap_or(now_ms).min(now_ms);
        let latest = window_at(account.touched_ms);
        if rewound_ms < window.start_ms && window.end_ms < latest.start_ms {
            account.usage.move_back_to(rewound_ms);
            for usage in [&mut account.credit_usage, &mut account.shadow] {
                if *usage != Usage::default() {
                    usage.move_back_to(rewound_ms);
                }
            }
            (account.touched_ms, account.rewound_ms, account.window) =
                (rewound_ms, None, Window::default());
            return window;
        }
        account.rewound_ms = Some(rewound_ms);
        // The period just before the latest one does not end in a reset, since the latest period's
        // spend follows it.
        let is_next = window.end_ms.max(window_at(window.end_ms).end_ms) >= latest.start_ms;
        Window { end_ms: if is_next { latest.end_ms } else { window.end_ms }, ..window }
    }

    /// Repays debt from the allowance of each period in which the account was idle.
    fn repay_while_idle(&mut self, budget: &Planned, current: Window) {
        let (anchor_ms, account) = (self.account.anchor_ms, &mut self.account);
        let window_at = |ms| budget.window(ms, anchor_ms);
        let mut idle = window_at(window_at(account.touched_ms).end_ms);
        while idle.start_ms < current.start_ms && account.debt > 0 && account.limit > 0 {
            let repaid = account.limit.min(account.debt);
            account.debt -= repaid;
            account.usage.add(idle.start_ms, repaid, &budget.zone, self.horizon_ms);
            idle = window_at(idle.end_ms);
        }
    }

    pub(super) fn repay(&mut self, funds: u64) {
        let repaid = funds.min(self.account.debt);
        if repaid > 0 {
            self.account.debt -= repaid;
            self.spend(repaid);
            self.funding = Funding::default();
        }
    }

    pub(super) fn zone(&self) -> &'a TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.budget.map_or(&UTC, |budget| &budget.zone)
    }

    /// Spends from the period's allowance first, and then from credit.
    pub(super) fn spend(&mut self, amount: u64) {
        let overspent = self.overspent();
        self.count(amount);
        // If the stored period has ended and this process lacks the budget, it cannot determine how
        // much is over the limit.
        if self.account.touched_ms < self.account.window.end_ms {
            self.draw_credit(amount);
            self.funding.overspent += self.overspent().saturating_sub(overspent);
        }
    }

    pub(super) fn count(&mut self, amount: u64) {
        if amount == 0 {
            return;
        }
        let (zone, account) = (self.zone(), &mut self.account);
        account.usage.add(account.touched_ms, amount, zone, self.horizon_ms);
        account.spent = account.spent.saturating_add(amount).min(limits::AMOUNT);
    }

    /// Returns how the account paid for its latest charge, which is dated `charged_ms`.
    pub(super) fn share(&self, charged_ms: u64) -> Share {
        Share {
            path: Arc::clone(&self.id.path),
            ahead_ms: self.account.touched_ms.saturating_sub(charged_ms),
            resets: self.account.resets,
            funding: self.funding.clone(),
        }
    }

    /// Ends a hold of `estimate`, of which `spent` was used.
    pub(super) fn end_hold(&mut self, estimate: u64, spent: u64) {
        self.account.reserved = self.account.reserved.saturating_sub(estimate);
        self.spend(spent);
    }

    pub(super) fn overwrite(&mut self, spent: u64, debt: u64, over_limit: bool) {
        self.account = Account {
            debt,
            over_limit,
            usage: Usage::of(self.now_ms, spent),
            touched_ms: self.now_ms,
            resets: self.account.resets.wrapping_add(1),
            window: Window::default(),
            credit_usage: Usage::default(),
            shadow: Usage::default(),
            warned: 0,
            warned_under: Vec::new(),
            rewound_ms: None,
            ..self.account.clone()
        };
        self.bring_up_to(self.now_ms);
    }

    /// Sets the anchor. The new period counts all the spend within it, and spend that was within a
    /// limit when it was made stays within the limit.
    pub(super) fn set_anchor(&mut self, anchor_ms: u64) {
        let overspent = self.overspent();
        self.account.anchor_ms = Some(anchor_ms);
        self.bring_up_to(self.now_ms);
        self.keep_allowance(self.account.allowance_spent().saturating_sub(overspent));
        self.after_funding();
    }

    fn available(&self) -> u64 {
        u64::try_from(self.account.remaining()).unwrap_or(0)
    }

    pub(super) fn is_short_of(&self, amount: u64) -> bool {
        self.account.remaining() < i128::from(amount)
    }

    /// Returns why this account refuses a new hold, if it does.
    pub(super) fn refusal(&self, estimate: u64) -> Option<ErrorKind> {
        if self.account.over_limit {
            Some(ErrorKind::OverdraftLimitExceeded)
        } else if self.account.debt > 0 && self.account.overdraft_limit == 0 {
            Some(ErrorKind::DebtOutstanding)
        } else {
            self.is_short_of(estimate).then_some(ErrorKind::BudgetExceeded)
        }
    }

    pub(crate) fn resets_ms(&self) -> Option<u64> {
        self.budget?.period.map(|_| self.account.window.end_ms)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.account.snapshot(&self.id.path)
    }

    pub(crate) fn balance(&self) -> Balance {
        self.snapshot().balance(self.id.unit)
    }
}

/// Charges `amount` under one of the protocol's policies.
///
/// Returns the amount charged, or the index of the account that refuses and the reason.
pub(super) fn charge_what_fits(
    tallies: &mut [Tally<'_>],
    amount: u64,
    policy: OveragePolicy,
) -> Result<u64, (usize, ErrorKind)> {
    let may_borrow = |it: &Tally<'_>| {
        policy == OveragePolicy::AllowWithOverdraft && it.account.overdraft_limit > 0
    };
    if policy == OveragePolicy::Reject
        && let Some(index) = tallies.iter().position(|it| it.is_short_of(amount))
    {
        return Err((index, ErrorKind::BudgetExceeded));
    }
    let charged =
        tallies.iter().filter(|it| !may_borrow(it)).map(Tally::available).fold(amount, u64::min);
    let deficit = |it: &Tally<'_>| charged.saturating_sub(it.available());
    let overdrawn = |it: &Tally<'_>| {
        may_borrow(it)
            && it.is_short_of(charged)
            && it.account.debt.saturating_add(deficit(it)) > it.account.overdraft_limit
    };
    if let Some(index) = tallies.iter().position(overdrawn) {
        return Err((index, ErrorKind::OverdraftLimitExceeded));
    }
    for tally in tallies {
        let deficit = deficit(tally);
        if charged < amount && !may_borrow(tally) && tally.is_short_of(amount) {
            tally.account.over_limit = true;
        }
        tally.spend(charged - deficit);
        tally.account.debt += deficit;
        tally.funding.debt += deficit;
    }
    Ok(charged)
}
