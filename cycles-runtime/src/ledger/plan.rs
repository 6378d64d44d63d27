//! Which budget covers a scope.

use foldhash::HashMap;

use super::Budget;
use crate::protocol::Unit;

/// Every budget of one ledger.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    exact: HashMap<String, Vec<Budget>>,
    /// In order of precedence.
    wildcards: Vec<Budget>,
}

impl Plan {
    /// Takes checked budgets, at most one for each scope and unit.
    pub(crate) fn new(budgets: impl IntoIterator<Item = Budget>) -> Self {
        let mut plan = Self::default();
        for budget in budgets {
            if budget.is_wildcard() {
                plan.wildcards.push(budget);
            } else {
                plan.exact.entry(budget.scope.clone()).or_default().push(budget);
            }
        }
        // Fewer wildcards win; then the pattern that names a wider level exactly.
        plan.wildcards.sort_by_cached_key(|budget| {
            let open: Vec<bool> = budget.scope.split('/').map(|s| s.ends_with('*')).collect();
            (budget.scope.matches('*').count(), open)
        });
        plan
    }

    pub(super) fn covering(&self, scope: &str, unit: Unit) -> Option<&Budget> {
        let counts = |budget: &&Budget| budget.limit.unit == unit;
        let exact = self.exact.get(scope).and_then(|budgets| budgets.iter().find(counts));
        exact.or_else(|| self.wildcards.iter().filter(counts).find(|budget| budget.covers(scope)))
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.exact.values().flatten().chain(&self.wildcards)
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
