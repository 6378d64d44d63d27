//! Reports each *gap* once. A gap is a budget that seems meant for a call but does not match it,
//! and the notice explains what to change.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{BudgetIndex, Cover, Plan, Planned};
use crate::ledger::key::{CallKeys, Key};
use crate::protocol::{Level, Unit};

#[derive(Debug, Default)]
pub(super) struct Gaps {
    /// For each budget, whether a gap was reported for a key or level, and whether one was reported
    /// for its unit.
    reported: Vec<[AtomicBool; 2]>,
    /// Each dimension that selects among budgets with a `per`, and the first such budget.
    choosing: Vec<(Key, BudgetIndex)>,
}

impl Gaps {
    pub(super) fn new(budgets: &[Planned]) -> Self {
        let mut choosing = BTreeMap::new();
        for (at, budget) in budgets.iter().enumerate().filter(|(_, it)| !it.per.is_empty()) {
            for key in budget.conditions.keys().filter(|key| matches!(key, Key::Dimension(_))) {
                choosing.entry(key.clone()).or_insert(BudgetIndex(at));
            }
        }
        Self {
            reported: budgets.iter().map(|_| Default::default()).collect(),
            choosing: choosing.into_iter().collect(),
        }
    }

    fn once(reported: &AtomicBool, notice: impl FnOnce() -> Option<String>) -> Option<String> {
        if reported.load(Ordering::Relaxed) {
            return None;
        }
        notice().filter(|_| !reported.swap(true, Ordering::Relaxed))
    }
}

/// Returns the attribute option that gives a call this key.
fn option_for(key: &Key) -> String {
    match key {
        Key::Dimension(name) => format!("dimensions = {{ {name:?}: .. }}"),
        _ => format!("{key} = .."),
    }
}

fn missing_key_notice(budget: &Planned, call: CallKeys<'_>, key: &Key) -> String {
    format!(
        "the budget {budget} does not cover `{}`, which has no {key}; to cover it, give the call `{}`",
        call.action.name,
        option_for(key)
    )
}

fn extra_level_notice(budget: &Planned, call: CallKeys<'_>) -> Option<String> {
    let is_in_scope = |level: Level| {
        budget.conditions.contains_key(&Key::Level(level))
            || budget.open.contains(&Key::Level(level))
    };
    let (between, _) = call
        .subject
        .levels()
        .find(|&(level, _)| level < budget.narrowest && !is_in_scope(level))?;
    if budget.open.iter().any(|key| call.value(key).is_none()) {
        return None;
    }
    let line = match budget.scope.rsplit_once('/') {
        Some((wider, last)) if last.ends_with('*') => {
            format!("write scope = \"{wider}\" and per = \"{}\"", budget.narrowest.name())
        }
        _ => format!("add a line such as name = \"{}\"", budget.narrowest.name()),
    };
    Some(format!(
        "the budget {budget} does not cover `{}`, which also sets `{}`; to cover calls whatever \
         other levels they set, {line}",
        call.action.name,
        between.name()
    ))
}

impl Plan {
    /// Returns the accounts of a call, with a notice for each gap that has not been reported yet.
    pub(in crate::ledger) fn cover(&self, call: CallKeys<'_>, unit: Unit) -> Cover {
        let mut notices = Vec::new();
        let cover = self.gather(call, unit, |index, budget| {
            notices.extend(Gaps::once(&self.gaps.reported[index.0][0], || {
                if budget.is_scope_path() {
                    extra_level_notice(budget, call)
                } else {
                    Some(missing_key_notice(
                        budget,
                        call,
                        budget.open.iter().find(|key| call.value(key).is_none())?,
                    ))
                }
            }));
        });
        // A call that lacks the dimension which selects a `per` budget, such as a pricing tier,
        // matches none of those budgets.
        if cover.accounts.iter().all(|(_, index)| self.budget(*index).per.is_empty()) {
            for (key, index) in
                self.gaps.choosing.iter().filter(|(key, _)| call.value(key).is_none())
            {
                let budget = self.budget(*index);
                notices.extend(Gaps::once(&self.gaps.reported[index.0][0], || {
                    let meets_the_rest = budget
                        .conditions
                        .keys()
                        .all(|other| other == key || budget.meets(other, call));
                    (meets_the_rest && budget.limit.unit == unit)
                        .then(|| missing_key_notice(budget, call, key))
                }));
            }
        }
        Cover { notices, ..cover }
    }

    /// Returns notices for the token budgets that miss a call's tokens because the call is in
    /// `unit`.
    pub(in crate::ledger) fn uncounted_tokens(
        &self,
        call: CallKeys<'_>,
        unit: Unit,
    ) -> Vec<String> {
        if !self.counts_tokens {
            return Vec::new();
        }
        let notice = |(_, index): (_, BudgetIndex)| {
            Gaps::once(&self.gaps.reported[index.0][1], || {
                Some(format!(
                    "the budget {} does not count the tokens that `{}` reports, since that call is \
                     in {unit}; to cover it, give the call `unit = \"tokens\"`",
                    self.budget(index),
                    call.action.name
                ))
            })
        };
        self.accounts(call, Unit::Tokens).accounts.into_iter().filter_map(notice).collect()
    }
}
