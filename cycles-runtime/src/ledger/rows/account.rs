//! The account row, which records how much of one budget one scope has used.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Arrears, Grant, Usage};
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
    /// The account's allowance when it was last written, which shows whether its limit has since
    /// been raised. After a limit is lowered, this stays high enough to cover what was spent within
    /// the old limit.
    pub(crate) limit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) overdraft_limit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reserved: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) debt: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) over_limit: bool,
    /// Spend over time, from which the total for any period can be computed.
    pub(crate) usage: Usage,
    /// The period that was last counted, and the sum of `usage` within it.
    pub(crate) window: Window,
    pub(crate) spent: u64,
    /// A limit that was set for this account alone.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_limit: Option<u64>,
    /// The remaining credit from all top-ups.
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
    /// The highest warning threshold, in percent, that has been reported in this period.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) warned: u8,
    /// Each limit under which a warning was reported in this period, with its threshold. Processes
    /// may have different limits, and the higher limit then lowers `warned`. Version 0.1.0 drops
    /// this field.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) warned_under: Vec<(u64, u8)>,
    /// The latest time at which the account was written. It moves back only once that time has
    /// proved wrong.
    pub(crate) touched_ms: u64,
    /// The best estimate of the true time of writes that were made while the clock was ahead.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) rewound_ms: Option<u64>,
    /// The end of the longest period that any process has counted the account for. Zero means
    /// unknown.
    pub(crate) keep_until_ms: u64,
    // A PostgreSQL schema of format 1 stores none of the remaining fields.
    /// The parts of `credit` that expire, soonest first.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) grants: Vec<Grant>,
    /// The instant from which the account's periods run, instead of following the calendar.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) anchor_ms: Option<u64>,
    /// How many times the account has been reset. A charge from before a reset no longer counts.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) resets: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) arrears: Arrears,
}

impl Account {
    /// Returns the time from which the account equals an unused one and can be dropped, if that
    /// will ever happen.
    pub(crate) fn empty_from_ms(&self) -> Option<u64> {
        let ends = (1..limits::AMOUNT).contains(&self.keep_until_ms);
        let has_settings = self.own_limit.is_some() || self.anchor_ms.is_some();
        let sums = [self.reserved, self.debt, self.credit];
        let is_bare = sums == [0; 3] && self.arrears.is_empty() && !has_settings;
        (ends && is_bare).then_some(self.keep_until_ms)
    }

    /// Merges two records of the same account.
    pub(crate) fn merged_with(&self, other: &Self) -> Self {
        let sum = |ours: u64, theirs| ours.saturating_add(theirs).min(limits::AMOUNT);
        let mut merged = Self {
            limit: if self.own_limit.is_none() && other.own_limit.is_some() {
                other.limit
            } else {
                self.limit
            },
            debt: sum(self.debt, other.debt),
            over_limit: self.over_limit || other.over_limit,
            usage: self.usage.merged_with(&other.usage),
            // An empty window forces the period to be recounted.
            window: Window::default(),
            own_limit: self.own_limit.or(other.own_limit),
            credit: sum(self.credit, other.credit),
            credit_usage: self.credit_usage.merged_with(&other.credit_usage),
            shadow: self.shadow.merged_with(&other.shadow),
            touched_ms: self.touched_ms.max(other.touched_ms),
            keep_until_ms: self.keep_until_ms.max(other.keep_until_ms),
            anchor_ms: self.anchor_ms.or(other.anchor_ms),
            arrears: self.arrears.merged_with(&other.arrears),
            ..self.clone()
        };
        for grant in &other.grants {
            merged.add_grant(grant.clone());
        }
        merged
    }

    /// Merges this account, which an erasure kept, with any row that has been created since.
    pub(crate) fn added_to(&self, row: Option<&Self>) -> Self {
        row.map_or_else(|| self.clone(), |row| row.merged_with(self))
    }

    /// Records that part of `credit` expires.
    pub(crate) fn add_grant(&mut self, grant: Grant) {
        if let Some(same) = self.grants.iter_mut().find(|it| it.id == grant.id) {
            same.amount += grant.amount;
        } else {
            let later = self.grants.partition_point(|it| it.ends_ms <= grant.ends_ms);
            self.grants.insert(later, grant);
        }
    }

    /// Deducts `amount` from the credit, starting with what expires first. Returns the parts that
    /// came from expiring grants.
    pub(crate) fn take_credit(&mut self, amount: u64) -> Vec<Grant> {
        self.credit = self.credit.saturating_sub(amount);
        let (mut rest, mut taken) = (amount, Vec::new());
        for grant in &mut self.grants {
            let amount = rest.min(grant.amount);
            if amount > 0 {
                taken.push(Grant { amount, ..grant.clone() });
                grant.amount -= amount;
                rest -= amount;
            }
        }
        self.grants.retain(|grant| grant.amount > 0);
        taken
    }

    /// Withdraws the rest of one grant, or else up to `max_amount` of the credit that does not expire.
    /// Returns the amount withdrawn.
    pub(crate) fn withdraw_credit(&mut self, max_amount: u64, grant_id: Option<&str>) -> u64 {
        let withdrawn = if let Some(id) = grant_id {
            self.grants.extract_if(.., |grant| *grant.id == *id).map(|grant| grant.amount).sum()
        } else {
            let expiring: u64 = self.grants.iter().map(|grant| grant.amount).sum();
            max_amount.min(self.credit.saturating_sub(expiring))
        };
        self.credit = self.credit.saturating_sub(withdrawn);
        withdrawn
    }

    /// Returns the account's own limit, or else its budget's limit if this process has the budget.
    pub(crate) fn limit_under(&self, budget_limit: Option<u64>) -> u64 {
        self.own_limit.or(budget_limit).unwrap_or(self.limit)
    }

    /// Returns the total that has been available to spend in this period, including credit.
    pub(crate) fn allocated(&self) -> u64 {
        self.allocated_with(self.limit)
    }

    /// Like `allocated`, but with another allowance.
    pub(crate) fn allocated_with(&self, allowance: u64) -> u64 {
        allowance.saturating_add(self.credit).saturating_add(self.credit_spent).min(limits::AMOUNT)
    }

    /// Returns the spend that counts against the period's allowance.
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

/// An account's figures as a response reported them, kept so that a retry gets the same response.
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
