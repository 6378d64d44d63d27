//! Random budgets, and who a call is for.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, BudgetAccount, Period};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub(super) const KEYS: [&str; 3] = ["agent", "dimensions.user", "action_name"];
pub(super) const VALUES: [[&str; 2]; 3] = [["a", "b"], ["Ada/*", "ada/*"], ["small", "large"]];

/// Which of its two values a call has for each key.
pub(super) type Who = [usize; 3];

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// Without one, it is a scope path: the tenant, or each agent.
    pub(super) name: Option<String>,
    pub(super) per: Vec<usize>,
    pub(super) when: Option<(usize, usize)>,
    pub(super) limit: u64,
    pub(super) period: Option<Period>,
    pub(super) zone: &'static str,
}

impl Rule {
    pub(super) fn random(number: usize, rng: &mut StdRng) -> Self {
        let periods =
            [None, Some(Period::Hour), Some(Period::Day), Some(Period::Week), Some(Period::Month)];
        let is_named = number > 1;
        Self {
            name: is_named.then(|| format!("budget {number}")),
            per: if is_named {
                (0..3).filter(|_| rng.random_bool(0.4)).collect()
            } else {
                vec![0; number]
            },
            when: (is_named && rng.random_bool(0.5))
                .then(|| (rng.random_range(0..3), rng.random_range(0..2))),
            limit: if is_named && rng.random_bool(0.1) { 0 } else { rng.random_range(100..900) },
            period: *periods.choose(rng).unwrap(),
            zone: ["UTC", "America/New_York", "Asia/Kathmandu", "Europe/London"]
                .choose(rng)
                .unwrap(),
        }
    }

    fn scope(&self) -> &'static str {
        if self.name.is_none() && !self.per.is_empty() {
            "tenant:test/agent:*"
        } else {
            "tenant:test"
        }
    }

    pub(super) fn goes_by(&self) -> &str {
        self.name.as_deref().unwrap_or(self.scope())
    }

    pub(super) fn budget(&self) -> Budget {
        let budget = Budget::new(self.scope(), Amount::tokens(self.limit)).warn_at(50).warn_at(90);
        let budget = self.period.into_iter().fold(budget.timezone(self.zone), Budget::period);
        let Some(name) = &self.name else { return budget };
        let budget =
            budget.name(name).per(self.per.iter().map(|&key| KEYS[key]).collect::<Vec<_>>());
        self.when
            .into_iter()
            .fold(budget, |budget, (key, value)| budget.when(KEYS[key], VALUES[key][value]))
    }

    pub(super) fn holder(&self, who: Who) -> Vec<usize> {
        self.per.iter().map(|&key| who[key]).collect()
    }

    pub(super) fn covers(&self, who: Who) -> bool {
        self.when.is_none_or(|(key, value)| who[key] == value)
    }

    pub(super) fn account(&self, kit: &TestKit, who: Who) -> BudgetAccount {
        let budget = kit.client().budget(self.goes_by());
        self.per.iter().fold(budget, |account, &key| account.of(VALUES[key][who[key]]))
    }
}
