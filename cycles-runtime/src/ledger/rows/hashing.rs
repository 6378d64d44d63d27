//! The keyed hashes under which a ledger keeps freezes, and what must outlive an erasure.
//!
//! Each such thing is a memo whose key is the HMAC of its plain name. A ledger that has never had a
//! freeze or an erasure has no `Hashing`, and its calls look nothing up.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::AccountId;
use crate::ledger::key::{CallKeys, Key};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hashing {
    /// New memos go under the first. The others came with files that were migrated.
    secrets: Vec<String>,
    /// The keys of which some value has ever been frozen, and erased.
    pub(crate) frozen_keys: Vec<Key>,
    pub(crate) erased_keys: Vec<Key>,
}

impl Hashing {
    /// The key of the memo that has it.
    pub(crate) const MEMO_KEY: &str = "hashing";

    pub(crate) fn new(secret: [u8; 32]) -> Self {
        let secrets = vec![const_hex::encode(secret)];
        Self { secrets, frozen_keys: Vec::new(), erased_keys: Vec::new() }
    }

    /// The keys that the memo of `name` may have. A new one gets the first.
    fn memo_keys(&self, name: &str) -> Vec<String> {
        let hash = |secret: &String| {
            let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?;
            let hash = mac.chain_update(name).finalize().into_bytes();
            Some(const_hex::encode_prefixed(hash))
        };
        self.secrets.iter().filter_map(hash).collect()
    }

    /// Those of the freeze of a path's segment.
    pub(crate) fn freeze_keys(&self, segment: &str) -> Vec<String> {
        self.memo_keys(&format!("frozen:{segment}"))
    }

    /// Each key of `call` that may be frozen, with the keys of that freeze.
    pub(crate) fn freezes_of(
        &self,
        call: CallKeys<'_>,
    ) -> impl Iterator<Item = (&Key, Vec<String>)> {
        let of_key = move |key: &Key| Some(self.freeze_keys(&key.segment(&call.value(key)?)));
        self.frozen_keys.iter().filter_map(move |key| Some((key, of_key(key)?)))
    }

    /// Those of what an erasure left of an account. There are none if it cannot have been erased.
    pub(crate) fn account_keys(&self, id: &AccountId) -> Vec<String> {
        if self.erased_keys.iter().any(|key| id.path.contains(&key.prefix())) {
            self.hidden_account_keys(id)
        } else {
            Vec::new()
        }
    }

    /// The same for an account that is being erased.
    pub(crate) fn hidden_account_keys(&self, id: &AccountId) -> Vec<String> {
        self.memo_keys(&format!("account:{}:{}", id.unit, id.path))
    }

    /// Those that an erasure may have moved the memo `key` to.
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
