//! Memos, which the ledger stores by key: responses for idempotent retries, freezes, and data kept
//! after an erasure.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Account, AccountId, Hashing, Snapshot, stored};
use crate::protocol::{
    Caps, DecisionRequest, EventCreateRequest, ReservationCreateRequest, Subject, is_default,
    limits,
};

/// Idempotency keys are scoped by operation and tenant. A tenant contains no `:`, so no two triples
/// share a memo key.
pub(crate) fn memo_key(operation: &str, subject: &Subject, key: &str) -> String {
    [operation, subject.tenant.as_deref().unwrap_or_default(), key].join(":")
}

/// A path contains no `*`, so no two pairs share a memo key.
pub(crate) fn credit_key(id: &AccountId, key: &str) -> String {
    format!("credit:{}:{}*{key}", id.unit, id.path)
}

/// The path in a [`credit_key`].
pub(crate) fn credited_path(memo_key: &str) -> Option<&str> {
    let (_unit, rest) = memo_key.strip_prefix("credit:")?.split_once(':')?;
    Some(rest.split_once('*')?.0)
}

/// The account in a [`credit_key`].
#[cfg(feature = "cli")]
pub(crate) fn credited_account(memo_key: &str) -> Option<AccountId> {
    let path = credited_path(memo_key)?;
    let accounts = crate::protocol::Unit::KNOWN.map(|unit| AccountId { path: path.into(), unit });
    accounts.into_iter().find(|id| memo_key.starts_with(&credit_key(id, "")))
}

/// The decision that a reservation would have received.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredDecision {
    /// The reason for a denial.
    pub(crate) reason: Option<String>,
    pub(crate) retry_after_ms: Option<u64>,
    #[serde(default, with = "stored")]
    pub(crate) caps: Option<Caps>,
    pub(crate) accounts: Vec<Snapshot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GivenCredit {
    pub(crate) amount: u64,
    /// The id of its grant, if it expires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) grant: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_revoked: bool,
}

/// How an expiring credit ended.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GrantEnd {
    /// How much of it expired unspent.
    pub(crate) expired: u64,
    pub(crate) is_revoked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remembered {
    DryRun {
        #[serde(with = "stored")]
        request: Arc<ReservationCreateRequest>,
        verdict: StoredDecision,
    },
    Decision {
        #[serde(with = "stored")]
        request: Arc<DecisionRequest>,
        verdict: StoredDecision,
    },
    Event {
        #[serde(with = "stored")]
        request: Arc<EventCreateRequest>,
        id: String,
        charged: u64,
        accounts: Vec<Snapshot>,
    },
    Credit(GivenCredit),
    // A PostgreSQL schema of format 1 stores none of the remaining variants.
    GrantEnd(GrantEnd),
    Hashing(Arc<Hashing>),
    Freeze,
    ErasedAccount(Box<Account>),
    ErasedEvent,
    /// A tombstone for a removed memo. It is deleted together with the expired memos.
    Nothing,
}

#[derive(Clone, Debug)]
pub(crate) struct Memo {
    pub(crate) keep_until_ms: u64,
    pub(crate) remembered: Remembered,
}

impl Memo {
    pub(crate) const NOTHING: Self = Self { keep_until_ms: 0, remembered: Remembered::Nothing };

    pub(crate) fn permanent(remembered: Remembered) -> Self {
        Self { keep_until_ms: limits::AMOUNT, remembered }
    }

    /// Whether pruning this memo early could change what is charged or admitted.
    pub(crate) fn guards_money(&self) -> bool {
        !matches!(self.remembered, Remembered::DryRun { .. } | Remembered::Decision { .. })
    }

    pub(crate) fn hashing(&self) -> Option<&Arc<Hashing>> {
        if let Remembered::Hashing(hashing) = &self.remembered { Some(hashing) } else { None }
    }

    pub(crate) fn erased_account(&self) -> Option<&Account> {
        if let Remembered::ErasedAccount(account) = &self.remembered { Some(account) } else { None }
    }
}
