//! The state of budgets.

use serde::{Deserialize, Serialize};

use super::{Amount, SignedAmount, is_default, nullable};

/// One budget: `remaining = allocated - spent - reserved - debt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Balance {
    /// The last segment of the scope. Use `scope_path` to distinguish budgets.
    pub scope: String,
    /// The whole scope, such as `tenant:acme/agent:bob`.
    pub scope_path: String,
    /// The amount available to new reservations.
    pub remaining: SignedAmount,
    /// What active reservations hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Amount>,
    /// What was charged within the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent: Option<Amount>,
    /// The amount charged over the limit. Servers omit it when it is zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debt: Option<Amount>,
    /// The limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated: Option<Amount>,
    /// The maximum debt allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdraft_limit: Option<Amount>,
    /// Whether an uncovered charge has blocked new reservations.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub is_over_limit: bool,
}

/// One page of balances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BalanceResponse {
    /// The rows of this page.
    pub balances: Vec<Balance>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Whether there may be another page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_more: Option<bool>,
}
