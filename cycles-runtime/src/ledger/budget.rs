//! A budget as a user defines it.

use jiff::tz::TimeZone;

use super::period::{Period, Window};
use crate::error::Error;
use crate::protocol::{Amount, Caps, Level, limits};
use crate::text::excerpt;

/// A limit kept by the embedded ledger.
///
/// ```
/// use cycles_runtime::{Amount, Budget, Period, usd};
///
/// let whole_tenant = Budget::new("tenant:acme", Amount::tokens(10_000));
/// let each_agent = Budget::new("tenant:acme/agent:*", usd!("$5")).period(Period::Day);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub(crate) scope: String,
    pub(crate) limit: Amount,
    pub(crate) overdraft_limit: Option<Amount>,
    pub(crate) period: Option<Period>,
    pub(crate) caps: Option<Caps>,
    pub(crate) zone: TimeZone,
}

impl Budget {
    /// Limits `scope`: `level:value` segments joined by `/`, widest level first.
    ///
    /// A value of `*` gives each value a budget of its own. Letter case does not count.
    pub fn new(scope: impl Into<String>, limit: impl Into<Amount>) -> Self {
        let (scope, limit) = (scope.into(), limit.into());
        Self { scope, limit, overdraft_limit: None, period: None, caps: None, zone: TimeZone::UTC }
    }

    /// Allows this much debt to calls with
    /// [`AllowWithOverdraft`](crate::OveragePolicy::AllowWithOverdraft).
    #[must_use]
    pub fn overdraft_limit(mut self, limit: impl Into<Amount>) -> Self {
        self.overdraft_limit = Some(limit.into());
        self
    }

    /// Starts afresh each `period`. Without one, the budget never resets.
    #[must_use]
    pub fn period(mut self, period: Period) -> Self {
        self.period = Some(period);
        self
    }

    /// Gives these caps to calls whose narrowest scope is this budget's.
    #[must_use]
    pub fn caps(mut self, caps: Caps) -> Self {
        self.caps = Some(caps);
        self
    }

    /// This budget with its scope in the form that calls derive.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        self.scope = canonical_scope(&self.scope)?;
        self.limit.check("limit")?;
        let overdraft = self.overdraft_limit.unwrap_or(self.limit);
        overdraft.check("overdraft_limit")?;
        if overdraft.unit != self.limit.unit {
            return Err(Error::invalid(format!(
                "`overdraft_limit` is in {} and `limit` in {}; use one unit",
                overdraft.unit, self.limit.unit
            )));
        }
        Ok(self)
    }

    pub(super) fn window(&self, ms: u64) -> Window {
        self.period.map_or(Window::ALL_TIME, |period| period.around(ms, &self.zone))
    }

    /// What decides how much it allows, in words.
    pub(super) fn terms(&self) -> String {
        let period =
            self.period.map_or("no period".to_owned(), |it| format!("period {}", it.name()));
        let overdraft = self.overdraft_limit.map(|limit| format!(", overdraft {limit}"));
        format!("limit {}, {period}{}", self.limit, overdraft.unwrap_or_default())
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.scope.contains('*')
    }
}

pub(crate) fn canonical_scope(written: &str) -> Result<String, Error> {
    let refuse = |problem: &str| {
        let order = Level::ALL.map(Level::name).join(", ");
        Error::invalid(format!(
            "the scope {:?} {problem}; write it as in \"tenant:acme/agent:*\", \
             with levels in the order {order}",
            excerpt(written, 80)
        ))
    };
    let mut segments = Vec::new();
    let mut wider = None;
    for segment in written.trim().trim_end_matches('/').to_ascii_lowercase().split('/') {
        let (name, value) = segment.split_once(':').ok_or_else(|| refuse("lacks a `:`"))?;
        let (name, value) = (name.trim(), value.trim());
        let level = Level::ALL.into_iter().find(|level| level.name() == name);
        if level.is_none() {
            return Err(refuse("has an unknown level"));
        }
        if level <= wider {
            return Err(refuse("has a level out of order"));
        }
        if value != "*" {
            limits::subject_value(name, value)?;
        }
        wider = level;
        segments.push(format!("{name}:{value}"));
    }
    Ok(segments.join("/"))
}
