//! Credit that expires, and how an account paid for a charge.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::is_default;

/// Part of one expiring credit: either what remains of it, or what a charge took from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) id: Arc<str>,
    pub(crate) ends_ms: u64,
    pub(crate) amount: u64,
}

impl Grant {
    /// Returns the key of the memo that records how the grant ended.
    pub(crate) fn memo_key(id: &str) -> String {
        format!("grant:{id}")
    }
}

/// The parts of a charge that the period's allowance did not pay for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Funding {
    /// Credit that does not expire.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) credit: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) grants: Vec<Grant>,
    /// Spend over the limit, which nothing paid for at the time.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) overspent: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) debt: u64,
}

impl Funding {
    pub(crate) fn total(&self) -> u64 {
        let grants = self.grants.iter().map(|grant| grant.amount);
        grants.chain([self.credit, self.overspent, self.debt]).fold(0, u64::saturating_add)
    }
}

/// One account's part in a charge, with everything that a refund needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) path: Arc<str>,
    /// How far the account's own time, which determines the period, was ahead of the charge's time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ahead_ms: u64,
    /// How many times the account had been reset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resets: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) funding: Funding,
}
