//! The keyed hashes under which a ledger stores freezes and the data that must survive an erasure.
//!
//! Each of those is a memo whose key is the HMAC of its plain name. A ledger that has never had a
//! freeze or an erasure has no `Hashing`, and its calls skip these lookups.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::AccountId;
use crate::ledger::key::{CallKeys, Key};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hashing {
    /// New memos use the first secret. The others came from migrated files.
    secrets: Vec<String>,
    /// The keys for which any value has ever been frozen, and likewise erased.
    pub(crate) frozen_keys: Vec<Key>,
    pub(crate) erased_keys: Vec<Key>,
}

impl Hashing {
    /// The key of the memo that stores this value.
    pub(crate) const MEMO_KEY: &str = "hashing";

    pub(crate) fn new(secret: [u8; 32]) -> Self {
        let secrets = vec![const_hex::encode(secret)];
        Self { secrets, frozen_keys: Vec::new(), erased_keys: Vec::new() }
    }

    /// Returns the keys that the memo for `name` may have. A new memo gets the first.
    fn memo_keys(&self, name: &str) -> Vec<String> {
        let hash = |secret: &String| {
            let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?;
            let hash = mac.chain_update(name).finalize().into_bytes();
            Some(const_hex::encode_prefixed(hash))
        };
        self.secrets.iter().filter_map(hash).collect()
    }

    /// Returns the memo keys for a freeze of a path segment.
    pub(crate) fn freeze_keys(&self, segment: &str) -> Vec<String> {
        self.memo_keys(&format!("frozen:{segment}"))
    }

    /// Returns each key of `call` that may be frozen, with the memo keys of that freeze.
    pub(crate) fn freezes_of(
        &self,
        call: CallKeys<'_>,
    ) -> impl Iterator<Item = (&Key, Vec<String>)> {
        let of_key = move |key: &Key| Some(self.freeze_keys(&key.segment(&call.value(key)?)));
        self.frozen_keys.iter().filter_map(move |key| Some((key, of_key(key)?)))
    }

    /// Returns the memo keys for what an erasure kept of an account, or none if the account cannot
    /// have been erased.
    pub(crate) fn account_keys(&self, id: &AccountId) -> Vec<String> {
        if self.erased_keys.iter().any(|key| id.path.contains(&key.prefix())) {
            self.hidden_account_keys(id)
        } else {
            Vec::new()
        }
    }

    /// Like `account_keys`, for an account that is being erased.
    pub(crate) fn hidden_account_keys(&self, id: &AccountId) -> Vec<String> {
        self.memo_keys(&format!("account:{}:{}", id.unit, id.path))
    }

    /// Returns the keys that an erasure may have moved the memo `key` to.
    pub(crate) fn moved_keys(&self, key: &str) -> Vec<String> {
        self.memo_keys(&format!("memo:{key}"))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn merged_with(&self, other: &Self) -> Self {
        fn union<T: Clone + PartialEq>(ours: &[T], theirs: &[T]) -> Vec<T> {
            ours.iter().chain(theirs.iter().filter(|it| !ours.contains(it))).cloned().collect()
        }
        Self {
            secrets: union(&self.secrets, &other.secrets),
            frozen_keys: union(&self.frozen_keys, &other.frozen_keys),
            erased_keys: union(&self.erased_keys, &other.erased_keys),
        }
    }
}
