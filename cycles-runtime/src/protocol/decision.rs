//! Decisions, and the request that checks a budget without reserving.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::limits::Invalid;
use super::{Action, Amount, EvidenceRef, Metadata, Subject, is_default, limits, nullable};
use crate::random::unique;
use crate::time::millis;

/// The decision of the ledger or server on a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Decision {
    /// The work may proceed.
    Allow,
    /// The work may proceed within the [`Caps`].
    AllowWithCaps,
    /// The work must not proceed.
    Deny,
    /// An unrecognized decision from a newer server. It does not allow the work.
    #[serde(other)]
    Unknown,
}

impl Decision {
    /// Returns true if the work may proceed.
    #[must_use]
    pub const fn is_allowed(self) -> bool {
        matches!(self, Self::Allow | Self::AllowWithCaps)
    }
}

/// Soft limits that accompany an allowed call. Your code is responsible for honoring them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caps {
    /// The maximum number of tokens to request from a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// How many more steps to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps_remaining: Option<u64>,
    /// If not empty, the only tools allowed.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub tool_allowlist: Vec<String>,
    /// Tools not allowed, unless there is an allowlist.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub tool_denylist: Vec<String>,
    /// How long to pause between calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cooldown_ms: Option<u64>,
}

impl Caps {
    /// Creates an empty set of caps.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the maximum number of tokens to request from a model.
    #[must_use]
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Sets how many more steps to take.
    #[must_use]
    pub fn max_steps_remaining(self, steps: u64) -> Self {
        Self { max_steps_remaining: Some(steps), ..self }
    }

    /// Adds a tool to the allowlist.
    #[must_use]
    pub fn allow_tool(mut self, tool: impl Into<String>) -> Self {
        self.tool_allowlist.push(tool.into());
        self
    }

    /// Adds a tool to the denylist.
    #[must_use]
    pub fn deny_tool(mut self, tool: impl Into<String>) -> Self {
        self.tool_denylist.push(tool.into());
        self
    }

    /// Sets how long to pause between calls.
    #[must_use]
    pub fn cooldown(self, pause: Duration) -> Self {
        Self { cooldown_ms: Some(millis(pause)), ..self }
    }

    /// Combines two sets of caps into one that satisfies both.
    pub(crate) fn and(self, other: &Self) -> Self {
        let least = |ours: Option<u64>, theirs: Option<u64>| ours.into_iter().chain(theirs).min();
        let listed = self.tool_allowlist.iter().chain(&other.tool_allowlist);
        let allowed =
            listed.clone().filter(|tool| self.is_tool_allowed(tool) && other.is_tool_allowed(tool));
        let mut allowed: BTreeSet<String> = allowed.cloned().collect();
        // An empty list would allow every tool, and no tool has an empty name.
        allowed.extend((allowed.is_empty() && listed.count() > 0).then(String::new));
        let denied: BTreeSet<&String> =
            self.tool_denylist.iter().chain(&other.tool_denylist).collect();
        Self {
            max_tokens: least(self.max_tokens, other.max_tokens),
            max_steps_remaining: least(self.max_steps_remaining, other.max_steps_remaining),
            tool_allowlist: allowed.into_iter().collect(),
            tool_denylist: denied.into_iter().cloned().collect(),
            cooldown_ms: self.cooldown_ms.max(other.cooldown_ms),
        }
    }

    /// Returns true if `tool` may be used. An allowlist overrides the denylist. Names are
    /// case-sensitive.
    #[must_use]
    pub fn is_tool_allowed(&self, tool: &str) -> bool {
        let lists = |list: &[String]| list.iter().any(|name| name == tool);
        if self.tool_allowlist.is_empty() {
            !lists(&self.tool_denylist)
        } else {
            lists(&self.tool_allowlist)
        }
    }
}

/// A request to check whether a reservation would be allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DecisionRequest {
    /// A unique key that makes it safe to repeat this request.
    pub idempotency_key: String,
    /// Who would be charged.
    pub subject: Subject,
    /// What the charge would be for.
    pub action: Action,
    /// The amount.
    pub estimate: Amount,
    /// Free-form metadata to record with the request.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl DecisionRequest {
    /// Creates a request with a new idempotency key.
    #[must_use]
    pub fn new(subject: Subject, action: Action, estimate: Amount) -> Self {
        Self { idempotency_key: unique(), subject, action, estimate, metadata: Metadata::new() }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::key(&self.idempotency_key)?;
        self.subject.check()?;
        self.action.check()?;
        self.estimate.check("estimate")
    }
}

/// The response to a [`DecisionRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DecisionResponse {
    /// The decision.
    pub decision: Decision,
    /// The caps of an [`AllowWithCaps`](Decision::AllowWithCaps).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caps: Option<Caps>,
    /// The reason for a denial, such as `BUDGET_EXCEEDED`. Servers may add new reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
    /// How long to wait before retrying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// The subject's scopes, widest first.
    #[serde(default, deserialize_with = "nullable")]
    pub affected_scopes: Vec<String>,
    /// A reference to signed evidence of this response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_evidence: Option<EvidenceRef>,
}
