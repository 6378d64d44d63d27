//! Finds the account that a user names by a budget and a value for each of its open keys.

use super::{Plan, Planned};
use crate::error::{Error, ErrorKind};
use crate::ledger::canonical_scope;
use crate::ledger::key::{Key, unescape};
use crate::ledger::rows::AccountId;
use crate::ledger::scope::has_segments;
use crate::protocol::{Subject, Unit};
use crate::text::{excerpt, nearest};

impl Planned {
    /// Returns the account for `values`. If there are too few, levels are taken from `defaults`.
    fn account(&self, values: &[String], defaults: &Subject) -> Option<AccountId> {
        let mut given = values.iter();
        let mut value = |key: &Key| match key {
            Key::Level(level) if values.len() < self.open.len() => defaults
                .level(*level)
                .or_else(|| given.next().map(String::as_str))
                .map(|it| key.normalize(it)),
            _ => given.next().map(|it| key.normalize(it)),
        };
        let path = self.path(self.open.iter().map(&mut value))?;
        given.next().is_none().then(|| AccountId { path: path.into(), unit: self.limit.unit })
    }

    fn wrong_values_error(&self) -> Error {
        let keys: Vec<String> = self.open.iter().map(Key::to_string).collect();
        Error::invalid(match keys.len() {
            0 => format!("the budget {self} has one account; do not pass a value with it"),
            _ => format!(
                "the budget {self} has an account for each {}; pass one value for each",
                keys.join(" and ")
            ),
        })
    }
}

impl Plan {
    /// Returns the accounts that `name` and `values` identify. There is more than one only if
    /// unnamed budgets share a scope.
    pub(crate) fn locate(
        &self,
        name: &str,
        values: &[String],
        defaults: &Subject,
    ) -> Result<Vec<AccountId>, Error> {
        let scope = canonical_scope(name).ok();
        let mut named: Vec<&Planned> =
            self.budgets.iter().filter(|it| it.name.as_deref() == Some(name)).collect();
        if named.is_empty() {
            named.extend(
                self.budgets
                    .iter()
                    .filter(|it| it.name.is_none() && Some(&it.scope) == scope.as_ref()),
            );
        }
        if named.iter().any(|it| it.open.len() == values.len()) {
            named.retain(|it| it.open.len() == values.len());
        }
        let mut found: Vec<AccountId> =
            named.iter().filter_map(|it| it.account(values, defaults)).collect();
        // A scope that matches a wildcard budget identifies that budget's account.
        if let Some(scope) = scope.filter(|scope| values.is_empty() && !scope.contains('*')) {
            let units = Unit::KNOWN.into_iter().filter(|&unit| {
                self.covering(&scope, unit).is_some_and(Planned::has_many_accounts)
            });
            found.extend(units.map(|unit| AccountId { path: scope.as_str().into(), unit }));
        }
        if !found.is_empty() {
            return Ok(found);
        }
        Err(named.first().map_or_else(
            || {
                let known = || self.budgets.iter().map(Planned::display_name);
                let advice = match nearest(name, known()) {
                    Some(meant) => format!("the nearest is \"{meant}\""),
                    None => format!(
                        "the budgets are {}",
                        excerpt(&known().collect::<Vec<_>>().join(", "), 200)
                    ),
                };
                let message = format!("there is no budget {:?}; {advice}", excerpt(name, 128));
                Error::new(ErrorKind::NotFound, message)
            },
            |budget| budget.wrong_values_error(),
        ))
    }

    /// Returns the accounts that a filter names exactly, whether or not they have been used.
    pub(in crate::ledger) fn named_by(
        &self,
        filter: &[String],
        defaults: &Subject,
    ) -> Vec<AccountId> {
        let given = |key: &Key| {
            filter
                .iter()
                .find_map(|it| it.strip_prefix(&key.prefix()).filter(|it| !it.ends_with('*')))
        };
        let value = |key: &Key| match (given(key), key) {
            (Some(value), _) => Some(unescape(value).into_owned()),
            (None, Key::Level(level)) => defaults.level(*level).map(str::to_ascii_lowercase),
            (None, _) => None,
        };
        let account = |budget: &Planned| {
            let path = budget
                .path(budget.open.iter().map(value))
                .filter(|path| has_segments(path, filter))?;
            Some(AccountId { path: path.into(), unit: budget.limit.unit })
        };
        self.budgets
            .iter()
            .filter(|budget| budget.open.iter().any(|key| given(key).is_some()))
            .filter_map(account)
            .collect()
    }
}
