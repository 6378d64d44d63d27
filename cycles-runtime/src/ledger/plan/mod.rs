//! The *plan*: one client's validated budgets, indexed to find those that cover (apply to) a call.

mod gaps;
mod index;
mod locate;
mod planned;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use planned::{Identity, Planned, check_name, definition};

use self::gaps::Gaps;
use self::index::Index;
use self::planned::OWNER;
use super::key::CallKeys;
use super::rows::AccountId;
use crate::protocol::{Unit, scopes};

/// What the embedded ledger does with spend above a hold, for calls and events that do not set an
/// [`OveragePolicy`](crate::OveragePolicy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overage {
    /// The full amount is charged to every budget, so a remaining budget may become negative.
    #[default]
    ChargeInFull,
    /// The reference server's rules apply: the charge is capped at what every budget has available,
    /// a budget that falls short is blocked, and a hold can be extended at most 10 times.
    AllowIfAvailable,
}

impl Overage {
    pub(crate) const WORDS: [(&str, Self); 2] =
        [("charge_in_full", Self::ChargeInFull), ("allow_if_available", Self::AllowIfAvailable)];
}

/// What the embedded ledger does with a hold whose process never settles it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnExpiry {
    /// The hold is released, and nothing is charged.
    #[default]
    Release,
    /// The hold is charged as an estimate. A late commit or release corrects the charge.
    Charge,
}

impl OnExpiry {
    pub(crate) const WORDS: [(&str, Self); 2] =
        [("release", Self::Release), ("charge", Self::Charge)];
}

/// The index of a budget in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BudgetIndex(usize);

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(super) overage: Overage,
    pub(super) on_expiry: OnExpiry,
    /// Whether calls with different widest scopes can share an account.
    pub(super) spans_tenants: bool,
    /// Whether any budget is in tokens.
    counts_tokens: bool,
    budgets: Vec<Planned>,
    /// Budgets with a single account, by that account's path.
    exact: HashMap<Arc<str>, Vec<BudgetIndex>>,
    /// Budgets whose scope path has a wildcard, in order of precedence.
    wildcards: Vec<BudgetIndex>,
    /// All other budgets, by their owner segment.
    owners: HashMap<Vec<u8>, Vec<BudgetIndex>>,
    index: Index,
    gaps: Gaps,
}

/// The accounts that one call is held on or charged to: those of its scopes, widest first, and
/// then the others.
#[derive(Debug)]
pub(super) struct Cover {
    /// The call's narrowest scope.
    pub(super) path: Arc<str>,
    pub(super) accounts: Vec<(AccountId, BudgetIndex)>,
    /// If there is no account, a budget that would have covered the call in another unit.
    pub(super) in_other_unit: Option<BudgetIndex>,
    /// Notices of budgets that seem meant for the call but do not match it. Each appears only once.
    pub(super) notices: Vec<String>,
}

impl Plan {
    /// The identities of `budgets` must all differ.
    pub(crate) fn new(
        budgets: impl IntoIterator<Item = Planned>,
        overage: Overage,
        on_expiry: OnExpiry,
    ) -> Self {
        let budgets: Vec<Planned> = budgets.into_iter().collect();
        let (index, gaps) = (Index::new(&budgets), Gaps::new(&budgets));
        let spans_tenants =
            budgets.iter().any(|it| !it.is_scope_path() && !it.scope.starts_with("tenant:"));
        let counts_tokens = budgets.iter().any(|it| it.limit.unit == Unit::Tokens);
        let mut plan = Self {
            overage,
            on_expiry,
            spans_tenants,
            counts_tokens,
            budgets,
            index,
            gaps,
            ..Self::default()
        };
        for (index, budget) in plan.budgets.iter().enumerate() {
            let list = match &budget.owner {
                _ if !budget.has_many_accounts() => {
                    plan.exact.entry(budget.pattern.as_str().into()).or_default()
                }
                Some(owner) => plan.owners.entry(owner.clone().into_bytes()).or_default(),
                None => &mut plan.wildcards,
            };
            list.push(BudgetIndex(index));
        }
        // Fewer wildcards win; then the pattern that names a wider level exactly.
        plan.wildcards.sort_by_cached_key(|index| {
            let scope = &plan.budgets[index.0].scope;
            let open: Vec<bool> = scope.split('/').map(|segment| segment.ends_with('*')).collect();
            (scope.matches('*').count(), open)
        });
        plan
    }

    pub(super) fn budget(&self, index: BudgetIndex) -> &Planned {
        &self.budgets[index.0]
    }

    fn find(&self, path: &str, unit: Unit) -> Option<BudgetIndex> {
        let counts = |index: &&BudgetIndex| self.budget(**index).limit.unit == unit;
        let exact = self.exact.get(path).and_then(|indexes| indexes.iter().find(counts));
        let among_many = || {
            let mut segments = path.as_bytes().split(|&byte| byte == b'/');
            let owner = segments.find(|segment| segment.starts_with(OWNER.as_bytes()));
            let candidates = owner.map_or(Some(&self.wildcards), |owner| self.owners.get(owner))?;
            candidates.iter().filter(counts).find(|it| self.budget(**it).has_account(path))
        };
        exact.or_else(among_many).copied()
    }

    /// Returns the budget of the account at `path`.
    pub(crate) fn covering(&self, path: &str, unit: Unit) -> Option<&Planned> {
        self.find(path, unit).map(|index| self.budget(index))
    }

    /// Returns the accounts of a call, without the notices that `cover` adds.
    pub(super) fn accounts(&self, call: CallKeys<'_>, unit: Unit) -> Cover {
        self.gather(call, unit, |_, _| ())
    }

    /// Finds the accounts of a call. Calls `missed` for each budget in `unit` that seems meant for
    /// the call but does not match it.
    fn gather(
        &self,
        call: CallKeys<'_>,
        unit: Unit,
        mut missed: impl FnMut(BudgetIndex, &Planned),
    ) -> Cover {
        let path: Arc<str> = call.subject.scope_path().into();
        let account = |scope: &str| {
            let index = self.find(scope, unit)?;
            let path = if scope.len() == path.len() { Arc::clone(&path) } else { scope.into() };
            Some((AccountId { path, unit }, index))
        };
        let (mut accounts, mut in_other_unit): (Vec<_>, _) =
            (scopes(&path).filter_map(account).collect(), None);
        let of_scopes = accounts.len();
        self.index.candidates(call, |index| {
            let budget = self.budget(index);
            if accounts[..of_scopes].iter().any(|account| account.1 == index)
                || !budget.meets_all(call)
            {
                return;
            }
            if budget.is_scope_path() {
                if budget.limit.unit == unit {
                    missed(index, budget);
                }
                return;
            }
            match (
                budget.path(budget.open.iter().map(|key| call.value(key))),
                budget.limit.unit == unit,
            ) {
                (Some(path), true) => accounts.push((AccountId { path: path.into(), unit }, index)),
                (Some(_), false) => in_other_unit = Some(index),
                (None, true) => missed(index, budget),
                (None, false) => {}
            }
        });
        accounts[of_scopes..].sort_unstable_by_key(|account| account.1);
        Cover { path, accounts, in_other_unit, notices: Vec::new() }
    }

    /// Returns the accounts that exist before anything is spent.
    pub(crate) fn fixed_accounts(&self) -> impl Iterator<Item = AccountId> {
        self.exact.iter().flat_map(|(path, indexes)| {
            indexes
                .iter()
                .map(|&it| AccountId { path: Arc::clone(path), unit: self.budget(it).limit.unit })
        })
    }

    /// Returns the settings that processes on one ledger should agree on, with this plan's values.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    pub(super) fn terms(&self) -> BTreeMap<String, String> {
        let named = |it: &Planned| (format!("the budget {it} in {}", it.limit.unit), it.terms());
        let overage = Overage::WORDS.iter().filter(|row| row.1 == self.overage);
        let overage = overage.map(|row| ("ledger.overage".to_owned(), row.0.to_owned()));
        self.budgets.iter().map(named).chain(overage).collect()
    }
}
