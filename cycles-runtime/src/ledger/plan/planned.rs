//! A validated budget, which determines the calls it covers and the paths of their accounts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use jiff::tz::TimeZone;

use crate::error::Error;
use crate::ledger::key::{CallKeys, Key, escape, unescape};
use crate::ledger::period::{Window, time_zone};
use crate::ledger::scope;
use crate::ledger::{Budget, canonical_scope, percentage};
use crate::protocol::{Level, Unit, limits};
use crate::sync::lock;
use crate::text::excerpt;

/// The prefix of the *owner segment* of an account's path, which names the account's budget. Only a
/// budget with a `name`, `per` or `when` has an owner segment.
pub(super) const OWNER: &str = "budget:";
const NAME_CHARS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Planned {
    budget: Budget,
    pub(crate) zone: TimeZone,
    /// For each key in the budget's scope and its `when`, the values that a call may have.
    pub(super) conditions: BTreeMap<Key, BTreeSet<String>>,
    /// The *open* keys, whose values get separate accounts: the scope's wildcards, then `per`.
    pub(crate) open: Vec<Key>,
    /// The pattern of the accounts' paths, with a `*` for each open key.
    pub(crate) pattern: String,
    /// The owner segment, or `None` if the budget keeps the protocol's meaning of a scope.
    pub(super) owner: Option<String>,
    /// The narrowest level of its scope.
    pub(super) narrowest: Level,
    /// A cache of the last calendar period requested, since nearly every call needs the same one.
    last_window: Arc<Mutex<Window>>,
}

/// The identity of a budget, which must be unique within a plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Identity {
    Unnamed(String, Unit),
    Named(String),
}

impl Deref for Planned {
    type Target = Budget;

    fn deref(&self) -> &Budget {
        &self.budget
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.trim().is_empty() {
        return Err(Error::invalid("`name` is empty; omit it to identify the budget by its scope"));
    }
    limits::length("name", name, NAME_CHARS).map_err(Error::invalid)
}

fn check_amounts(budget: &Budget) -> Result<(), Error> {
    budget.limit.check("limit").map_err(Error::invalid)?;
    let overdraft = budget.overdraft_limit.unwrap_or(budget.limit);
    overdraft.check("overdraft_limit").map_err(Error::invalid)?;
    if overdraft.unit != budget.limit.unit {
        return Err(Error::invalid(format!(
            "`overdraft_limit` is in {} and `limit` in {}; use one unit",
            overdraft.unit, budget.limit.unit
        )));
    }
    budget.warn_at.iter().try_for_each(|percent| percentage(&percent.to_string()).map(drop))
}

impl Planned {
    pub(crate) fn new(mut budget: Budget) -> Result<Self, Error> {
        budget.scope = canonical_scope(&budget.scope)?;
        budget.name.as_deref().map_or(Ok(()), check_name)?;
        check_amounts(&budget)?;
        budget.warn_at = BTreeSet::from_iter(budget.warn_at).into_iter().collect();
        let zone = budget.timezone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;

        let (mut conditions, mut open, mut narrowest) =
            (BTreeMap::new(), Vec::new(), Level::Tenant);
        for (name, value) in budget.scope.split('/').filter_map(|segment| segment.split_once(':')) {
            narrowest =
                Level::ALL.into_iter().find(|level| level.name() == name).unwrap_or(narrowest);
            match value {
                "*" => open.push(Key::Level(narrowest)),
                _ => drop(
                    conditions.insert(Key::Level(narrowest), BTreeSet::from([value.to_owned()])),
                ),
            }
        }
        let mut when = BTreeMap::<Key, BTreeSet<String>>::new();
        for (name, values) in &budget.when {
            let key = Key::parse(name, &[])?;
            when.entry(key.clone())
                .or_default()
                .extend(values.iter().map(|value| key.normalize(value)));
        }
        budget.when = when
            .iter()
            .map(|(key, values)| (key.to_string(), values.iter().cloned().collect()))
            .collect();
        for (key, mut values) in when {
            values.retain(|value| conditions.get(&key).is_none_or(|scope| scope.contains(value)));
            if values.is_empty() {
                return Err(Error::invalid(format!(
                    "no call in its scope can have the `{key}` that `when` asks for"
                )));
            }
            conditions.insert(key, values);
        }
        let (is_scope_path, mut tail) = (
            budget.name.is_none() && budget.per.is_empty() && budget.when.is_empty(),
            String::new(),
        );
        for name in std::mem::take(&mut budget.per) {
            let key = Key::parse(&name, &[])?;
            if !open.contains(&key) {
                tail.extend(["/", &key.prefix(), "*"]);
                budget.per.push(key.to_string());
                open.push(key);
            }
        }
        let owner = (!is_scope_path).then(|| match &budget.name {
            Some(name) => format!("{OWNER}{}", escape(name)),
            None => format!("{OWNER}~{:08x}", crc32fast::hash(definition(&budget).as_bytes())),
        });
        let pattern = owner
            .as_ref()
            .map_or_else(|| budget.scope.clone(), |it| format!("{}/{it}{tail}", budget.scope));
        Ok(Self {
            budget,
            zone,
            conditions,
            open,
            pattern,
            owner,
            narrowest,
            last_window: Arc::default(),
        })
    }

    pub(crate) fn identity(&self) -> Identity {
        self.name.clone().map_or_else(
            || Identity::Unnamed(self.pattern.clone(), self.limit.unit),
            Identity::Named,
        )
    }

    /// Whether the scope is a protocol scope path, which must equal one of a call's scopes.
    pub(crate) fn is_scope_path(&self) -> bool {
        self.owner.is_none()
    }

    pub(crate) fn has_many_accounts(&self) -> bool {
        !self.open.is_empty()
    }

    /// Returns the name or scope by which [`Client::budget`](crate::Client::budget) finds it.
    pub(crate) fn display_name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.scope)
    }

    pub(in crate::ledger) fn window(&self, ms: u64, anchor_ms: Option<u64>) -> Window {
        match (self.period, anchor_ms) {
            (None, _) => Window::ALL_TIME,
            (Some(period), None) => {
                let mut window = lock(&self.last_window);
                if !(window.start_ms..window.end_ms).contains(&ms) {
                    *window = period.around(ms, &self.zone);
                }
                *window
            }
            (Some(period), Some(anchor_ms)) => period.anchored(anchor_ms, ms, &self.zone),
        }
    }

    pub(super) fn meets(&self, key: &Key, call: CallKeys<'_>) -> bool {
        self.conditions
            .get(key)
            .is_none_or(|values| call.value(key).is_some_and(|it| values.contains(&*it)))
    }

    pub(super) fn meets_all(&self, call: CallKeys<'_>) -> bool {
        self.conditions.keys().all(|key| self.meets(key, call))
    }

    /// Returns the path of the account with these values for the open keys, if none is missing.
    pub(crate) fn path<T: AsRef<str>>(
        &self,
        values: impl IntoIterator<Item = Option<T>>,
    ) -> Option<String> {
        let (mut path, mut values) =
            (String::with_capacity(self.pattern.len() + 40), values.into_iter());
        let mut parts = self.pattern.split('*');
        path.extend(parts.next());
        for part in parts {
            path.extend([&*escape(values.next()??.as_ref()), part]);
        }
        Some(path)
    }

    /// Whether the account at `path` belongs to this budget.
    pub(super) fn has_account(&self, path: &str) -> bool {
        scope::fits(path, &self.pattern)
    }

    /// Returns the holder of the account at `path`: its values for the open keys, as the user would
    /// write them.
    pub(crate) fn holder(&self, path: &str) -> Option<String> {
        let values = scope::wildcard_values(path, &self.pattern);
        let shown: Vec<String> =
            self.open.iter().zip(values).map(|(key, it)| key.show(&unescape(it)).into()).collect();
        self.has_many_accounts().then(|| shown.join(", "))
    }

    /// Returns a heading for the account at `path`.
    pub(crate) fn title(&self, path: &str) -> String {
        if self.is_scope_path() {
            return scope::readable(path);
        }
        let name = self.name.clone().unwrap_or_else(|| definition(self));
        self.holder(path).map_or(name.clone(), |holder| format!("{holder} ({name})"))
    }

    /// Describes the account at `path`, in a phrase that follows the words "the budget".
    pub(crate) fn describe(&self, path: &str) -> String {
        match (self.is_scope_path(), self.holder(path)) {
            (true, _) => format!("of {}", scope::readable(path)),
            (false, Some(holder)) => format!("{self} for {}", excerpt(&holder, 300)),
            (false, None) => self.to_string(),
        }
    }

    /// Describes the settings that determine how much the budget allows.
    pub(super) fn terms(&self) -> String {
        let mut terms = vec![format!("limit {}", self.limit)];
        terms.push(self.period.map_or("no period".to_owned(), |period| format!("period {period}")));
        terms.extend(self.timezone.as_ref().map(|zone| format!("timezone {zone}")));
        terms.extend(self.overdraft_limit.map(|limit| format!("overdraft {limit}")));
        terms.extend(self.name.as_ref().map(|_| definition(self)));
        terms.join(", ")
    }
}

/// Describes a budget's scope, `per` and `when`.
pub(crate) fn definition(budget: &Budget) -> String {
    let per = (!budget.per.is_empty()).then(|| format!(" per {}", budget.per.join(" and ")));
    let when =
        budget.when.iter().map(|(key, values)| format!(" when {key} is {}", values.join(" or ")));
    [budget.scope.clone()].into_iter().chain(per).chain(when).collect()
}

/// Formats a phrase that follows the words "the budget".
impl fmt::Display for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "\"{name}\""),
            None => write!(f, "of {}", definition(self)),
        }
    }
}
