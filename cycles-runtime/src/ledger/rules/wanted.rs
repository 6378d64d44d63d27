//! Lists the rows that each operation touches, which a store loads before it applies the rules.
//!
//! Accounts and holds are known from the operation alone, so they can be locked in a fixed order.
//! Memos and entries may depend on other rows, so a store asks repeatedly until no new keys are
//! returned.

use super::Op;
use super::expiry::estimate_id;
use crate::ledger::history::EntryId;
use crate::ledger::rows::Reservation;
use crate::ledger::working_set::Rows;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::ledger::{
    key::CallKeys,
    rows::{AccountId, Grant, Hashing, Remembered, credit_key, memo_key},
    rules::Adjustment,
};
use crate::protocol::superseded_ids;

impl Op {
    /// Returns the reservations that the operation touches. It also touches their accounts.
    pub(in crate::ledger) fn reservation_ids(&self) -> impl Iterator<Item = &str> {
        let (own, metadata, others) = match self {
            Self::Commit(id, commit) => (Some(&**id), Some(&commit.metadata), &[][..]),
            Self::Release(id, _) | Self::Extend(id, _) => (Some(&**id), None, &[][..]),
            Self::Reserve(request, _) => (None, Some(&request.metadata), &[][..]),
            Self::Event(event, _) => (event.expired_hold(), Some(&event.metadata), &[][..]),
            Self::Erase(step) => (None, None, &step.traces.holds[..]),
            _ => (None, None, &[][..]),
        };
        let superseded = metadata.into_iter().flat_map(superseded_ids);
        own.into_iter().chain(superseded).chain(others.iter().map(|id| &**id))
    }

    /// Returns the operation's reservations whose estimate was charged on expiry.
    fn charged_holds<'r>(&self, rows: &'r Rows) -> impl Iterator<Item = &'r Reservation> {
        let holds = self.reservation_ids().filter_map(|id| rows.reservations.get(id));
        holds.map(|hold| &**hold).filter(|hold| hold.charged_shares().is_some())
    }

    pub(in crate::ledger) fn entry_ids(&self, rows: &Rows) -> Vec<EntryId> {
        match self {
            Self::Refund(id, _) => vec![id.clone()],
            Self::Erase(step) => step.traces.entries.clone(),
            _ => self.charged_holds(rows).map(|hold| estimate_id(&hold.id)).collect(),
        }
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Op {
    /// Returns the accounts that the operation touches, other than those of its reservations.
    pub(in crate::ledger) fn account_ids(&self) -> Vec<&AccountId> {
        match self {
            Self::Decide(_, cover)
            | Self::Reserve(_, cover)
            | Self::EndShadow(_, cover)
            | Self::Balances(cover)
            | Self::Event(_, cover) => cover.accounts.iter().map(|(id, _)| id).collect(),
            Self::Adjust(id, _) => vec![id],
            Self::Refund(_, accounts) => accounts.iter().collect(),
            Self::Erase(step) => step.traces.accounts.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the key of the operation's own memo. Dry runs and reservations share one namespace
    /// of idempotency keys.
    fn own_memo_key(&self) -> Option<String> {
        match self {
            Self::Decide(it, _) => Some(memo_key("decide", &it.subject, &it.idempotency_key)),
            Self::Reserve(it, _) => Some(memo_key("reserve", &it.subject, &it.idempotency_key)),
            Self::Event(it, _) => Some(memo_key("event", &it.subject, &it.idempotency_key)),
            Self::Adjust(id, Adjustment::Credit { key, .. } | Adjustment::Revoke { key }) => {
                Some(credit_key(id, key))
            }
            _ => None,
        }
    }

    pub(in crate::ledger) fn memo_keys(&self, rows: &Rows) -> Vec<String> {
        let mut keys = Vec::from_iter(self.own_memo_key());
        if let Self::Erase(step) = self {
            keys.extend(step.traces.memos.iter().cloned());
        }
        if !matches!(self, Self::Commit(..) | Self::Release(..) | Self::Extend(..)) {
            if let Some(hashing) = rows.hashing() {
                keys.extend(self.hashed_keys(hashing, &keys));
            }
            keys.push(Hashing::MEMO_KEY.to_owned());
        }
        keys.extend(self.grant_keys(rows, &keys));
        keys
    }

    fn hashed_keys(&self, hashing: &Hashing, plain_keys: &[String]) -> Vec<String> {
        let of_call = |subject, action| {
            hashing.freezes_of(CallKeys { subject, action }).flat_map(|(_, keys)| keys).collect()
        };
        let mut keys: Vec<String> = match self {
            Self::Decide(request, _) => of_call(&request.subject, &request.action),
            Self::Reserve(request, _) => of_call(&request.subject, &request.action),
            Self::Freeze(target) | Self::Unfreeze(target) => hashing.freeze_keys(&target.segment),
            _ => plain_keys.iter().flat_map(|key| hashing.moved_keys(key)).collect(),
        };
        let of_account = match self {
            Self::Erase(_) => Hashing::hidden_account_keys,
            _ => Hashing::account_keys,
        };
        keys.extend(self.account_ids().into_iter().flat_map(|id| of_account(hashing, id)));
        keys
    }

    /// Returns the memo keys of the expiring credit that the operation revokes or refunds to.
    fn grant_keys(&self, rows: &Rows, other_keys: &[String]) -> Vec<String> {
        let shares = match self {
            Self::Adjust(_, Adjustment::Revoke { .. }) => {
                let grant_key = |key| match &rows.memos.get(key)?.remembered {
                    Remembered::Credit(given) => given.grant.as_deref().map(Grant::memo_key),
                    _ => None,
                };
                return other_keys.iter().filter_map(grant_key).collect();
            }
            Self::Refund(id, _) => {
                Vec::from_iter(rows.entry(id).and_then(|entry| entry.charge()?.shares.as_deref()))
            }
            _ => self.charged_holds(rows).filter_map(Reservation::charged_shares).collect(),
        };
        let grants = shares.into_iter().flatten().flat_map(|share| &share.funding.grants);
        grants.map(|grant| Grant::memo_key(&grant.id)).collect()
    }
}
