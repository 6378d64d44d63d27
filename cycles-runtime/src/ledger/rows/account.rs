//! What one scope has used of one budget.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Usage;
use crate::ledger::period::Window;
use crate::protocol::{Amount, Balance, SignedAmount, Unit, is_default, limits};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AccountId {
    /// Segments of the form `key:value`, joined by `/`.
    pub(crate) path: Arc<str>,
    pub(crate) unit: Unit,
}

impl AccountId {
    pub(crate) fn segments(&self) -> impl Iterator<Item = &str> {
        self.path.split('/')
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    /// The limit when the account was last written, which shows whether it has since been raised.
    pub(crate) limit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) overdraft_limit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reserved: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) debt: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) over_limit: bool,
    /// When it was spent, so that any period can be counted.
    pub(crate) usage: Usage,
    /// The period that it was last counted for, and what `usage` has in that.
    pub(crate) window: Window,
    pub(crate) spent: u64,
    /// A limit that was set for this account alone.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_limit: Option<u64>,
    /// What is left of all its top-ups.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) credit: u64,
    /// The parts of `usage` and of `spent` that credit paid for.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) credit_usage: Usage,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) credit_spent: u64,
    /// What shadow calls would have spent here, with the estimates of those that are running.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) shadow: Usage,
    /// The percentage up to which it has been warned of in this period.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) warned: u8,
    /// The latest time it was written. It goes back only once that time has proved false.
    pub(crate) touched_ms: u64,
    /// The true time of what was written while the clock was ahead, as far as it can be told.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) rewound_ms: Option<u64>,
    /// The end of the longest period that any process has counted it for. Zero is not known.
    pub(crate) keep_until_ms: u64,
}

impl Account {
    /// From when the account equals one that was never used, and so can be dropped, if it ever will.
    pub(crate) fn empty_from_ms(&self) -> Option<u64> {
        let ends = (1..limits::AMOUNT).contains(&self.keep_until_ms);
        let is_bare =
            self.reserved == 0 && self.debt == 0 && self.credit == 0 && self.own_limit.is_none();
        (ends && is_bare).then_some(self.keep_until_ms)
    }

    /// One account of two ledgers, as one. `credited_twice` is the credit that both were given.
    #[cfg(feature = "cli")]
    pub(crate) fn merged_with(&self, other: &Self, credited_twice: u64) -> Self {
        let sum = |ours: u64, theirs| ours.saturating_add(theirs).min(limits::AMOUNT);
        Self {
            debt: sum(self.debt, other.debt),
            over_limit: self.over_limit || other.over_limit,
            usage: self.usage.merged_with(&other.usage),
            // So that the period is counted afresh.
            window: Window::default(),
            own_limit: self.own_limit.or(other.own_limit),
            credit: sum(self.credit, other.credit).saturating_sub(credited_twice),
            credit_usage: self.credit_usage.merged_with(&other.credit_usage),
            shadow: self.shadow.merged_with(&other.shadow),
            touched_ms: self.touched_ms.max(other.touched_ms),
            keep_until_ms: self.keep_until_ms.max(other.keep_until_ms),
            ..self.clone()
        }
    }

    /// All that it has had to spend in this period.
    pub(crate) fn allocated(&self) -> u64 {
        self.limit.saturating_add(self.credit).saturating_add(self.credit_spent).min(limits::AMOUNT)
    }

    /// What counts against the period's allowance.
    pub(crate) fn allowance_spent(&self) -> u64 {
        self.spent.saturating_sub(self.credit_spent)
    }

    pub(crate) fn remaining(&self) -> i128 {
        let used = i128::from(self.spent) + i128::from(self.reserved) + i128::from(self.debt);
        i128::from(self.allocated()) - used
    }

    pub(crate) fn snapshot(&self, path: &Arc<str>) -> Snapshot {
        let Self { spent, reserved, debt, overdraft_limit, over_limit, .. } = *self;
        let path = Arc::clone(path);
        Snapshot {
            path,
            allocated: self.allocated(),
            spent,
            reserved,
            debt,
            overdraft_limit,
            over_limit,
        }
    }
}

/// An account as an answer showed it, which a repeat of the request shows again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Snapshot {
    pub(crate) path: Arc<str>,
    pub(crate) allocated: u64,
    pub(crate) spent: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reserved: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) debt: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) overdraft_limit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) over_limit: bool,
}

impl Snapshot {
    pub(crate) fn remaining(&self, unit: Unit) -> SignedAmount {
        let used = i128::from(self.spent) + i128::from(self.reserved) + i128::from(self.debt);
        let amount = i64::try_from(i128::from(self.allocated) - used).unwrap_or(i64::MIN);
        SignedAmount { unit, amount }
    }

    pub(crate) fn balance(&self, unit: Unit) -> Balance {
        let amount = |amount| Some(Amount::new(unit, amount));
        let last = self.path.bytes().rposition(|byte| byte == b'/').map_or(0, |at| at + 1);
        Balance {
            scope: self.path[last..].to_owned(),
            scope_path: (*self.path).to_owned(),
            remaining: self.remaining(unit),
            reserved: amount(self.reserved),
            spent: amount(self.spent),
            debt: amount(self.debt).filter(|debt| debt.amount > 0),
            allocated: amount(self.allocated),
            overdraft_limit: amount(self.overdraft_limit).filter(|limit| limit.amount > 0),
            is_over_limit: self.over_limit,
        }
    }
}
