//! The budgets of one process, and which of them cover a call.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Budget;
use super::rows::AccountId;
use crate::protocol::{Subject, Unit, scopes};

/// What the embedded ledger does with spend above a hold, for calls and events that name no
/// [`OveragePolicy`](crate::OveragePolicy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overage {
    /// All of it counts on every budget, and what is left may be negative.
    #[default]
    ChargeInFull,
    /// The reference server's rules: as much is charged as every budget holds, one that falls
    /// short is blocked, and a hold can be extended 10 times.
    AllowIfAvailable,
}

impl Overage {
    pub(crate) const WORDS: [(&str, Self); 2] =
        [("charge_in_full", Self::ChargeInFull), ("allow_if_available", Self::AllowIfAvailable)];
}

/// A budget's place in its plan.
#[derive(Clone, Copy, Debug)]
pub(super) struct BudgetIndex(usize);

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(super) overage: Overage,
    budgets: Vec<Budget>,
    exact: HashMap<Arc<str>, Vec<BudgetIndex>>,
    /// In order of precedence.
    wildcards: Vec<BudgetIndex>,
}

/// The accounts that one call is held on or charged to, widest first.
#[derive(Debug)]
pub(super) struct Cover {
    /// The call's narrowest scope.
    pub(super) path: Arc<str>,
    pub(super) accounts: Vec<(AccountId, BudgetIndex)>,
}

impl Plan {
    /// Takes checked budgets, at most one for each scope and unit.
    pub(crate) fn new(budgets: impl IntoIterator<Item = Budget>, overage: Overage) -> Self {
        let mut plan = Self { overage, budgets: budgets.into_iter().collect(), ..Self::default() };
        for (index, budget) in plan.budgets.iter().enumerate() {
            if budget.is_wildcard() {
                plan.wildcards.push(BudgetIndex(index));
            } else {
                plan.exact
                    .entry(budget.scope.as_str().into())
                    .or_default()
                    .push(BudgetIndex(index));
            }
        }
        // Fewer wildcards win; then the pattern that names a wider level exactly.
        plan.wildcards.sort_by_cached_key(|index| {
            let scope = &plan.budgets[index.0].scope;
            let open: Vec<bool> = scope.split('/').map(|segment| segment.ends_with('*')).collect();
            (scope.matches('*').count(), open)
        });
        plan
    }

    pub(super) fn budget(&self, index: BudgetIndex) -> &Budget {
        &self.budgets[index.0]
    }

    fn find(&self, scope: &str, unit: Unit) -> Option<BudgetIndex> {
        let counts = |index: &&BudgetIndex| self.budget(**index).limit.unit == unit;
        let exact = self.exact.get(scope).and_then(|indexes| indexes.iter().find(counts));
        let wildcard =
            || self.wildcards.iter().filter(counts).find(|it| self.budget(**it).covers(scope));
        exact.or_else(wildcard).copied()
    }

    /// The budget of the account at `path`.
    pub(super) fn covering(&self, path: &str, unit: Unit) -> Option<&Budget> {
        self.find(path, unit).map(|index| self.budget(index))
    }

    pub(super) fn cover(&self, subject: &Subject, unit: Unit) -> Cover {
        let path: Arc<str> = subject.scope_path().into();
        let account = |scope: &str| {
            let index = self.find(scope, unit)?;
            let path = if scope.len() == path.len() { Arc::clone(&path) } else { scope.into() };
            Some((AccountId { path, unit }, index))
        };
        Cover { accounts: scopes(&path).filter_map(account).collect(), path }
    }

    /// The accounts that exist before anything is spent.
    pub(super) fn fixed_accounts(&self) -> impl Iterator<Item = AccountId> {
        self.exact.iter().flat_map(|(path, indexes)| {
            indexes
                .iter()
                .map(|&it| AccountId { path: Arc::clone(path), unit: self.budget(it).limit.unit })
        })
    }

    /// Each thing that processes on one ledger should agree on, and this plan's word on it.
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
    pub(super) fn terms(&self) -> BTreeMap<String, String> {
        let named =
            |it: &Budget| (format!("the budget for {} in {}", it.scope, it.limit.unit), it.terms());
        let overage = Overage::WORDS.iter().filter(|row| row.1 == self.overage);
        let overage = overage.map(|row| ("ledger.overage".to_owned(), row.0.to_owned()));
        self.budgets.iter().map(named).chain(overage).collect()
    }
}

impl Budget {
    fn covers(&self, scope: &str) -> bool {
        let mut segments = scope.split('/');
        let all_match = self.scope.split('/').all(|pattern| {
            segments.next().is_some_and(|segment| match pattern.strip_suffix('*') {
                Some(level) => segment.starts_with(level),
                None => segment == pattern,
            })
        });
        all_match && segments.next().is_none()
    }
}
