//! The arithmetic of one account under its budget.

use jiff::tz::TimeZone;

use crate::error::ErrorKind;
use crate::ledger::period::{DAY_MS, Window};
use crate::ledger::plan::Planned;
use crate::ledger::rows::{Account, AccountId, Snapshot, Usage};
use crate::occurrence::Occurrence;
use crate::protocol::{Amount, Balance, OveragePolicy, limits};

/// No period is as long, so a clock that is this far behind an account was not merely set back.
const FAR_MS: u64 = 40 * DAY_MS;

/// A working copy of an account, brought up to the current time and budget. Rules change it and save it.
#[derive(Clone, Debug)]
pub(crate) struct Tally<'a> {
    pub(crate) id: AccountId,
    pub(crate) account: Account,
    /// A hold that another process took may be on a budget that this one lacks.
    pub(crate) budget: Option<&'a Planned>,
    pub(super) horizon_ms: u64,
}

impl<'a> Tally<'a> {
    pub(in crate::ledger) fn new(
        id: AccountId,
        budget: Option<&'a Planned>,
        account: Account,
        now_ms: u64,
        horizon_ms: u64,
    ) -> Self {
        let mut tally = Self { id, account, budget, horizon_ms };
        tally.bring_up_to(now_ms);
        tally
    }

    /// Applies any change of budget, and any ends of period, since the account was written.
    pub(super) fn bring_up_to(&mut self, now_ms: u64) {
        let Some(budget) = self.budget else {
            // A process that has the budget recounts the spend once the stored window has ended.
            self.account.touched_ms = self.account.touched_ms.max(now_ms);
            return;
        };
        let window = self.follow_clock(budget, now_ms);
        let account = &mut self.account;
        let (limit, overdraft_limit) = (
            account.own_limit.unwrap_or(budget.limit.amount),
            budget.overdraft_limit.map_or(0, |it| it.amount),
        );
        let raised_by = limit.saturating_sub(account.limit);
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
        // Only what is unspent repays, so two processes with different limits forgive nothing.
        let unspent = limit.saturating_sub(account.allowance_spent());
        self.repay(if has_reset { unspent } else { unspent.min(raised_by) });
        if is_funded {
            self.after_funding();
        }
        if has_reset {
            self.account.warned = 0;
        }
    }

    fn after_funding(&mut self) {
        self.account.over_limit = self.account.debt > self.account.overdraft_limit;
        self.account.warned = self.account.warned.min(self.percent_used());
    }

    /// Gives the time to count spend over.
    ///
    /// A clock that is behind the account either stepped back, and must not refill it, or was ahead
    /// and is now right. So all that is dated later counts now, until the clock has run on into
    /// another period: then it was ahead, and that spend is moved back to where it belongs.
    fn follow_clock(&mut self, budget: &Planned, now_ms: u64) -> Window {
        let (account, window) = (&mut self.account, budget.window(now_ms));
        if account.touched_ms < window.end_ms {
            account.rewound_ms = None;
            return window;
        }
        let just_before = account
            .usage
            .last_before(now_ms)
            .filter(|&at_ms| account.touched_ms - now_ms > FAR_MS && now_ms - at_ms < FAR_MS);
        let rewound_ms = account.rewound_ms.or(just_before).unwrap_or(now_ms).min(now_ms);
        let latest = budget.window(account.touched_ms);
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
        // The period just before the latest does not end in a reset, as the latest's spend follows.
        let is_next = window.end_ms.max(budget.window(window.end_ms).end_ms) >= latest.start_ms;
        Window { end_ms: if is_next { latest.end_ms } else { window.end_ms }, ..window }
    }

    /// Each period's allowance repays debt, also that of periods in which nothing ran.
    fn repay_while_idle(&mut self, budget: &Planned, current: Window) {
        let account = &mut self.account;
        let mut idle = budget.window(budget.window(account.touched_ms).end_ms);
        while idle.start_ms < current.start_ms && account.debt > 0 && account.limit > 0 {
            let repaid = account.limit.min(account.debt);
            account.debt -= repaid;
            account.usage.add(idle.start_ms, repaid, &budget.zone, self.horizon_ms);
            idle = budget.window(idle.end_ms);
        }
    }

    fn repay(&mut self, funds: u64) {
        let repaid = funds.min(self.account.debt);
        self.account.debt -= repaid;
        self.spend(repaid);
    }

    /// The period's allowance goes first, and then credit.
    pub(super) fn spend(&mut self, amount: u64) {
        self.count(amount);
        // Without its budget, an account whose period has ended cannot tell what is past the limit.
        if self.account.touched_ms < self.account.window.end_ms {
            self.draw_credit(amount);
        }
    }

    /// Pays from credit for up to `most` of what is spent past the limit.
    fn draw_credit(&mut self, most: u64) {
        let (account, utc) = (&mut self.account, TimeZone::UTC);
        let drawn =
            most.min(account.credit).min(account.allowance_spent().saturating_sub(account.limit));
        if drawn > 0 {
            let zone = self.budget.map_or(&utc, |budget| &budget.zone);
            account.credit_usage.add(account.touched_ms, drawn, zone, self.horizon_ms);
            (account.credit, account.credit_spent) =
                (account.credit - drawn, account.credit_spent + drawn);
        }
    }

    /// New credit first pays for what is spent past the limit, and for debt.
    pub(super) fn top_up(&mut self, amount: u64) {
        self.account.credit = self.account.credit.saturating_add(amount).min(limits::AMOUNT);
        let repaid = amount.min(self.account.debt);
        self.account.debt -= repaid;
        self.count(repaid);
        self.draw_credit(amount);
        self.after_funding();
    }

    fn count(&mut self, amount: u64) {
        if amount == 0 {
            return;
        }
        let (account, utc) = (&mut self.account, TimeZone::UTC);
        let zone = self.budget.map_or(&utc, |budget| &budget.zone);
        account.usage.add(account.touched_ms, amount, zone, self.horizon_ms);
        account.spent = account.spent.saturating_add(amount).min(limits::AMOUNT);
    }

    /// Ends a hold of `estimate`, of which `spent` was used.
    pub(super) fn end_hold(&mut self, estimate: u64, spent: u64) {
        self.account.reserved = self.account.reserved.saturating_sub(estimate);
        self.spend(spent);
    }

    pub(super) fn overwrite(&mut self, spent: u64, debt: u64, over_limit: bool, now_ms: u64) {
        let Account { limit, overdraft_limit, reserved, keep_until_ms, own_limit, credit, .. } =
            self.account;
        let (usage, touched_ms) = (Usage::of(now_ms, spent), now_ms);
        let kept = Account {
            limit,
            overdraft_limit,
            reserved,
            own_limit,
            credit,
            keep_until_ms,
            ..Account::default()
        };
        self.account = Account { debt, over_limit, usage, touched_ms, ..kept };
        self.bring_up_to(now_ms);
    }

    /// Of its limit and credit together, rounded down.
    fn percent_used(&self) -> u8 {
        let used = (u128::from(self.account.spent) + u128::from(self.account.debt)) * 100;
        used.checked_div(self.account.allocated().into())
            .map_or(0, |percent| u8::try_from(percent).unwrap_or(u8::MAX))
    }

    /// Adds a warning for each threshold that it has reached and not yet been warned of.
    pub(super) fn warn(&mut self, occurrences: &mut Vec<Occurrence>) {
        let Some(budget) = self.budget.filter(|budget| !budget.warn_at.is_empty()) else { return };
        let (used, amount) = (self.percent_used(), |amount| Amount::new(self.id.unit, amount));
        for &percent in &budget.warn_at {
            if self.account.warned < percent && percent <= used {
                self.account.warned = percent;
                occurrences.push(Occurrence::BudgetWarning {
                    budget: budget.goes_by().to_owned(),
                    account: budget.holder(&self.id.path),
                    percent,
                    spent: amount(self.account.spent.saturating_add(self.account.debt)),
                    limit: amount(self.account.allocated()),
                });
            }
        }
    }

    fn available(&self) -> u64 {
        u64::try_from(self.account.remaining()).unwrap_or(0)
    }

    pub(super) fn is_short_of(&self, amount: u64) -> bool {
        self.account.remaining() < i128::from(amount)
    }

    /// Why this account refuses a new hold, if it does.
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
/// Gives what was charged, or the index of the account that refuses and why.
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
    }
    Ok(charged)
}
