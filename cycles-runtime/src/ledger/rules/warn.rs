//! Budget warnings. Each threshold is reported once, until the account falls below it again.

use super::Tally;
use crate::ledger::history::Warning;

/// A fleet has two different limits during a deploy, and seldom more.
const MAX_LIMITS_REMEMBERED: usize = 4;

impl Tally<'_> {
    /// Returns the percentage used of `allowance` plus credit, rounded down.
    fn percent_used(&self, allowance: u64) -> u8 {
        let account = &self.account;
        let used = (u128::from(account.spent) + u128::from(account.debt)) * 100;
        used.checked_div(account.allocated_with(allowance).into())
            .map_or(0, |percent| u8::try_from(percent).unwrap_or(u8::MAX))
    }

    /// Re-enables the warning for each threshold that the account has fallen below.
    pub(super) fn rearm_warnings(&mut self) {
        self.account.warned = self.account.warned.min(self.percent_used(self.account.limit));
        let rearmed = |&(limit, warned): &(u64, u8)| (limit, warned.min(self.percent_used(limit)));
        self.account.warned_under = self.account.warned_under.iter().map(rearmed).collect();
    }

    fn was_warned_of(&self, percent: u8) -> bool {
        let under_this_limit =
            |&(limit, warned): &(u64, u8)| limit == self.limit() && percent <= warned;
        percent <= self.account.warned || self.account.warned_under.iter().any(under_this_limit)
    }

    fn note_warning(&mut self, percent: u8) {
        let limit = self.limit();
        self.account.warned = percent;
        self.account.warned_under.retain(|earlier| earlier.0 != limit);
        self.account.warned_under.insert(0, (limit, percent));
        self.account.warned_under.truncate(MAX_LIMITS_REMEMBERED);
    }

    /// Returns a warning for each threshold that the account has reached and not yet reported.
    pub(super) fn new_warnings(&mut self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for &percent in self.budget.map_or(&[][..], |budget| &budget.warn_at) {
            if percent <= self.percent_used(self.account.limit) && !self.was_warned_of(percent) {
                self.note_warning(percent);
                warnings.push(Warning {
                    account: self.id.clone(),
                    percent,
                    spent: self.account.spent.saturating_add(self.account.debt),
                    limit: self.account.allocated(),
                });
            }
        }
        warnings
    }
}
