//! A budget as a user defines it.

mod written;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key::Keys;
use super::period::Period;
use crate::error::Error;
use crate::protocol::{Amount, Caps, Level, is_default, limits};
use crate::text::excerpt;

/// A spending limit that the embedded ledger enforces. An invalid budget is reported as an error
/// when the client is built.
///
/// ```
/// use cycles_runtime::{Budget, Period, usd};
///
/// let everyone = Budget::new("tenant:acme", usd!("$500")).period(Period::Month).warn_at(80);
/// let each_free_user = Budget::new("tenant:acme", usd!("$0.50"))
///     .name("free")
///     .per("dimensions.user")
///     .when("dimensions.plan", "free")
///     .period(Period::Day)
///     .timezone("Asia/Tokyo");
/// ```
///
/// A budget with a [`name`](Self::name), [`per`](Self::per) or [`when`](Self::when) covers every
/// call that has the levels in its scope, whatever other levels the call sets. Without any of
/// these, the scope is a protocol scope path, and the budget does not match a call that also sets a
/// level in between.
///
/// With serde, it uses the same keys and value formats as a `[[budget]]` table in `cycles.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name: Option<String>,
    pub(crate) scope: String,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "written::list")]
    pub(crate) per: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "written::lists")]
    pub(crate) when: BTreeMap<String, Vec<String>>,
    #[serde(with = "written::amount")]
    pub(crate) limit: Amount,
    #[serde(default, skip_serializing_if = "is_default", with = "written::optional_amount")]
    pub(crate) overdraft_limit: Option<Amount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) period: Option<Period>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) timezone: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", with = "written::percentages")]
    pub(crate) warn_at: Vec<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) caps: Option<Caps>,
}

impl Budget {
    /// Creates a budget that limits `scope`, which is written as `level:value` segments joined by
    /// `/`, widest level first.
    ///
    /// A value of `*` gives each value of that level its own account. Scopes are case-insensitive.
    pub fn new(scope: impl Into<String>, limit: impl Into<Amount>) -> Self {
        Self {
            name: None,
            scope: scope.into(),
            per: Vec::new(),
            when: BTreeMap::new(),
            limit: limit.into(),
            overdraft_limit: None,
            period: None,
            timezone: None,
            warn_at: Vec::new(),
            caps: None,
        }
    }

    /// Sets the name that denials and [`Client::budget`](crate::Client::budget) use. Named budgets
    /// may share a scope and unit, and all of them are enforced.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Keeps a separate account for each value of `keys`. A key is one of the six levels,
    /// `action_kind`, `action_name` or `dimensions.<name>`.
    #[must_use]
    pub fn per(mut self, keys: impl Keys) -> Self {
        self.per.extend(keys.into_names());
        self
    }

    /// Covers only calls in which `key` has `value`. If you call this again with the same key, the
    /// budget covers calls with either value.
    #[must_use]
    pub fn when(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.when.entry(key.into()).or_default().push(value.into());
        self
    }

    /// Allows this much debt to calls with
    /// [`AllowWithOverdraft`](crate::OveragePolicy::AllowWithOverdraft).
    #[must_use]
    pub fn overdraft_limit(mut self, limit: impl Into<Amount>) -> Self {
        self.overdraft_limit = Some(limit.into());
        self
    }

    /// Resets the budget every `period`. A budget without a period never resets.
    #[must_use]
    pub fn period(mut self, period: Period) -> Self {
        self.period = Some(period);
        self
    }

    /// Sets the IANA time zone, such as `Asia/Tokyo`, in which periods end. The default is UTC.
    #[must_use]
    pub fn timezone(mut self, name: impl Into<String>) -> Self {
        self.timezone = Some(name.into());
        self
    }

    /// Reports a [`BudgetWarning`](crate::Occurrence::BudgetWarning) when an account has spent this
    /// percentage, from 1 to 100. Call it again to add more thresholds.
    #[must_use]
    pub fn warn_at(mut self, percent: u8) -> Self {
        self.warn_at.push(percent);
        self
    }

    /// Applies these caps to the calls that the budget covers. Without a name, `per` or `when`,
    /// they apply only to calls whose narrowest scope is the budget's scope.
    #[must_use]
    pub fn caps(mut self, caps: Caps) -> Self {
        self.caps = Some(caps);
        self
    }
}

macro_rules! getters {
    ($($getter:ident($this:ident) -> $type:ty = $value:expr, $setter:literal;)*) => {
        impl Budget {$(
            #[doc = concat!("What was given to [`", $setter, "`](Self::", $setter, ").")]
            #[must_use]
            pub fn $getter(&self) -> $type {
                let $this = self;
                $value
            }
        )*}
    };
}
getters! {
    get_scope(it) -> &str = &it.scope, "new";
    get_limit(it) -> Amount = it.limit, "new";
    get_name(it) -> Option<&str> = it.name.as_deref(), "name";
    get_per(it) -> &[String] = &it.per, "per";
    get_when(it) -> &BTreeMap<String, Vec<String>> = &it.when, "when";
    get_overdraft_limit(it) -> Option<Amount> = it.overdraft_limit, "overdraft_limit";
    get_period(it) -> Option<Period> = it.period, "period";
    get_timezone(it) -> Option<&str> = it.timezone.as_deref(), "timezone";
    get_warn_at(it) -> &[u8] = &it.warn_at, "warn_at";
    get_caps(it) -> Option<&Caps> = it.caps.as_ref(), "caps";
}

/// Parses a threshold such as `80%`.
pub(crate) fn percentage(written: &str) -> Result<u8, Error> {
    let number = written.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|number| (1..=100).contains(number)).ok_or_else(|| {
        let written = excerpt(written, 40);
        Error::invalid(format!(
            "cannot read {written:?}: write a whole percentage from 1 to 100, as in \"80%\""
        ))
    })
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
            limits::subject_value(name, value).map_err(Error::invalid)?;
        }
        wider = level;
        segments.push(format!("{name}:{value}"));
    }
    Ok(segments.join("/"))
}
