//! Reports a client's limits and their current state. Every output format shows the same data.

mod budgets;
mod compose;
mod render;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

const ONLY_THE_PROGRAM: &str = "only the running program can tell";

/// A client's state at one moment; see [`Client::status`](crate::Client::status).
///
/// `Display` prints a multi-line report. [`line`](Self::line) and [`to_json`](Self::to_json) return
/// the other formats.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    authority: String,
    mode: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    outage: Option<OutageRow>,
    /// Sorted with the most used first.
    budgets: Known<Vec<BudgetRow>>,
    budgets_not_shown: usize,
    ceilings: Vec<CeilingRow>,
    calls_in_flight: Known<usize>,
    pending_records: Known<usize>,
    set_aside_records: Known<usize>,
    /// Where the meter's prices come from.
    #[serde(skip_serializing_if = "Option::is_none")]
    prices: Option<String>,
    notices: Vec<String>,
    settings: Vec<SettingRow>,
}

/// A value, or a message that explains why it is unknown.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Known<T> {
    Yes(T),
    No(String),
}

impl<T> Known<T> {
    fn not(why: impl fmt::Display) -> Self {
        Self::No(format!("not known: {why}"))
    }
}

impl<T: fmt::Display> fmt::Display for Known<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Yes(fact) => fact.fmt(f),
            Self::No(why) => f.write_str(why),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
struct BudgetRow {
    scope: String,
    /// The row's heading in the text formats.
    #[serde(skip)]
    title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<String>,
    /// The account's holder, as the user would write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    unit: &'static str,
    limit: Known<String>,
    /// This is `None` for a wildcard budget, since each scope that it covers has its own row.
    #[serde(skip_serializing_if = "Option::is_none")]
    left: Option<Known<String>>,
    /// Rounded down, but to 0 only when nothing is left.
    #[serde(skip_serializing_if = "Option::is_none")]
    percent_left: Option<u8>,
    #[serde(flatten)]
    more: Facts,
    numbers: Numbers,
}

/// The amounts that are known, in the row's unit.
type Numbers = BTreeMap<&'static str, serde_json::Number>;

/// Labeled values that keep their order.
#[derive(Clone, Debug, Default)]
struct Facts(Vec<(&'static str, String)>);

impl Serialize for Facts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(label, fact)| (label, fact)))
    }
}

#[derive(Clone, Debug, Serialize)]
struct OutageRow {
    seconds: u64,
    cause: String,
    /// What is left of `outage_limit`. Without that setting, calls are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    left: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct CeilingRow {
    key: &'static str,
    limit: String,
    left: Known<String>,
    numbers: Numbers,
}

#[derive(Clone, Debug, Serialize)]
struct SettingRow {
    key: &'static str,
    variable: &'static str,
    value: Option<String>,
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_in_force: Option<&'static str>,
}
