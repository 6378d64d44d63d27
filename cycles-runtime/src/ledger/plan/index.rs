//! Finds the few budgets that could cover a call, however many there are.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{BudgetIndex, Planned};
use crate::ledger::key::{CallKeys, Key};

/// Each budget is indexed under its most selective condition: the one that the fewest others share.
#[derive(Debug, Default)]
pub(super) struct Index {
    /// Budgets that are indexed under a level or the action.
    fixed: Vec<(Key, ByValue)>,
    dimensions: HashMap<Box<str>, ByValue>,
    /// Budgets that require no particular value.
    always: Vec<BudgetIndex>,
}

type ByValue = HashMap<String, Vec<BudgetIndex>>;

/// Whether a budget needs to be in the index. A plain tenant scope does not: no level is wider than
/// the tenant, so that scope is a path of every call with that tenant, and a lookup by path always
/// finds it.
fn is_listed(budget: &Planned) -> bool {
    !(budget.is_scope_path() && budget.narrowest == crate::protocol::Level::Tenant)
}

impl Index {
    pub(super) fn new(budgets: &[Planned]) -> Self {
        let mut shared = HashMap::<(&Key, &String), usize>::default();
        for (key, values) in budgets.iter().flat_map(|budget| &budget.conditions) {
            for value in values {
                *shared.entry((key, value)).or_default() += 1;
            }
        }
        let (mut index, mut fixed) = (Self::default(), BTreeMap::<Key, ByValue>::new());
        for (at, budget) in budgets.iter().enumerate().filter(|(_, budget)| is_listed(budget)) {
            let rarest = budget.conditions.iter().min_by_key(|(key, values)| {
                values.iter().map(|value| shared[&(*key, value)]).max()
            });
            let Some((key, values)) = rarest else {
                index.always.push(BudgetIndex(at));
                continue;
            };
            let by_value = match key {
                Key::Dimension(name) => index.dimensions.entry(name.clone()).or_default(),
                _ => fixed.entry(key.clone()).or_default(),
            };
            for value in values {
                by_value.entry(value.clone()).or_default().push(BudgetIndex(at));
            }
        }
        Self { fixed: fixed.into_iter().collect(), ..index }
    }

    /// Calls `visit` once for each budget that could cover `call`, in no particular order.
    pub(super) fn candidates(&self, call: CallKeys<'_>, visit: impl FnMut(BudgetIndex)) {
        let fixed =
            self.fixed.iter().filter_map(|(key, by_value)| by_value.get(&*call.value(key)?));
        let dimensions = call
            .subject
            .dimensions
            .iter()
            .filter_map(|(name, value)| self.dimensions.get(&**name)?.get(value));
        fixed.chain(dimensions).flatten().chain(&self.always).copied().for_each(visit);
    }
}
