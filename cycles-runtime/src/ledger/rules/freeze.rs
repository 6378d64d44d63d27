//! Freezes, which refuse every call that has a given value of a key.

use std::sync::Arc;

use super::{Outcome, Rules};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::{Change, ChangeKind};
use crate::ledger::key::{CallKeys, Key};
use crate::ledger::key_value::KeyValue;
use crate::ledger::rows::{Hashing, Memo, Remembered};

impl Key {
    /// Builds the error for a call that has the frozen `value`.
    pub(crate) fn frozen(&self, value: &str) -> Error {
        let value = self.show(value).into_owned();
        Error::new(ErrorKind::BudgetFrozen, format!("calls with {self} = {value:?} are frozen"))
            .with_detail("key", self.to_string())
            .with_detail("value", value)
    }
}

impl Rules<'_> {
    /// Returns the ledger's `Hashing`, creating it if necessary, after adding `key` to the list
    /// that `keys` selects.
    pub(super) fn start_hashing(
        &mut self,
        key: &Key,
        keys: fn(&mut Hashing) -> &mut Vec<Key>,
    ) -> Hashing {
        let mut hashing =
            self.rows.hashing().cloned().unwrap_or_else(|| Hashing::new(self.random.random()));
        if !keys(&mut hashing).contains(key) {
            keys(&mut hashing).push(key.clone());
            let memo = Memo::permanent(Remembered::Hashing(Arc::new(hashing.clone())));
            self.rows.put_memo(Hashing::MEMO_KEY.to_owned(), memo);
        }
        hashing
    }

    fn is_freeze(&self, memo_key: &str) -> bool {
        matches!(self.memo(memo_key), Some(Remembered::Freeze))
    }

    /// Returns the refusal for a call that has a frozen value.
    pub(super) fn frozen(&self, call: CallKeys<'_>) -> Option<Error> {
        let mut freezes = self.rows.hashing()?.freezes_of(call);
        let (key, _) =
            freezes.find(|(_, memo_keys)| memo_keys.iter().any(|it| self.is_freeze(it)))?;
        Some(key.frozen(&call.value(key)?))
    }

    /// Returns the keys of the memos that freeze `target`.
    fn freezes_in_force(&self, target: &KeyValue) -> Vec<String> {
        let hashing = self.rows.hashing();
        let mut memo_keys = hashing.map_or_else(Vec::new, |it| it.freeze_keys(&target.segment));
        memo_keys.retain(|key| self.is_freeze(key));
        memo_keys
    }

    pub(super) fn freeze(&mut self, target: &KeyValue) -> Outcome {
        if !self.freezes_in_force(target).is_empty() {
            return Outcome::Unchanged;
        }
        let hashing = self.start_hashing(&target.key, |it| &mut it.frozen_keys);
        if let Some(memo_key) = hashing.freeze_keys(&target.segment).into_iter().next() {
            self.rows.put_memo(memo_key, Memo::permanent(Remembered::Freeze));
        }
        self.record_change(Change::new(ChangeKind::Freeze, target.as_account()));
        Outcome::Done
    }

    pub(super) fn unfreeze(&mut self, target: &KeyValue) -> Outcome {
        let memo_keys = self.freezes_in_force(target);
        if memo_keys.is_empty() {
            return Outcome::Unchanged;
        }
        for memo_key in memo_keys {
            self.rows.put_memo(memo_key, Memo::NOTHING);
        }
        self.record_change(Change::new(ChangeKind::Unfreeze, target.as_account()));
        Outcome::Done
    }
}
