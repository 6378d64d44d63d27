//! The record of each charge, refund, warning and change, written in the transaction that makes it.

mod charge;
mod sums;

use std::sync::Arc;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use charge::OwnedLabels;
pub(crate) use charge::{Figures, Kind, Labels, RecordedCharge};
pub(crate) use sums::Sums;

use super::rows::AccountId;

/// The permanent id of an entry. The charge of a commit uses its reservation's id.
pub(crate) type EntryId = Arc<str>;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// For a shadow call, this is empty until a store assigns one.
    pub(crate) id: EntryId,
    pub(crate) at_ms: u64,
    pub(crate) fact: Fact,
    pub(crate) place: Place,
}

/// The location of an entry in its store.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    /// The entry's row number.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    pub(crate) seq: u64,
    /// The entry's position in the feed, starting at 1. Shadow calls are not in the feed.
    pub(crate) position: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Fact {
    Charge(RecordedCharge),
    Refund(Box<Refund>),
    Warning(Box<Warning>),
    Change(Box<Change>),
}

#[derive(Clone, Debug)]
pub(crate) struct Refund {
    pub(crate) charge_id: EntryId,
    pub(crate) charged_ms: u64,
    pub(crate) charge: RecordedCharge,
    /// Whether the ledger itself reversed an expired hold's estimate, as opposed to a requested
    /// refund.
    pub(crate) is_correction: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Warning {
    pub(crate) account: AccountId,
    pub(crate) percent: u8,
    pub(crate) spent: u64,
    pub(crate) limit: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) kind: ChangeKind,
    /// For a freeze or an erasure, the path is a single `key:value` segment, and there is no unit.
    pub(crate) account: AccountId,
    pub(crate) amount: Option<u64>,
    /// The idempotency key of a credit.
    pub(crate) key: Option<String>,
    /// The anchor time, or the time when a credit expires.
    pub(crate) time_ms: Option<u64>,
}

/// The kind of a change in the ledger's history. It displays and serializes as its name in snake
/// case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChangeKind {
    /// Credit was added.
    Credit,
    /// Credit expired. The amount is the part that was unspent.
    CreditExpired,
    /// Credit was revoked. The amount excludes any part that had already expired.
    Revoke,
    /// The account was given its own limit. If there is no amount, its own limit was removed.
    Limit,
    /// The account's spend and debt were cleared.
    Reset,
    /// The account was given an anchor: the time from which its periods are counted.
    Anchor,
    /// A value of a key was frozen, so calls with that value are refused.
    Freeze,
    /// A frozen value was unfrozen, so calls with that value are admitted again.
    Unfreeze,
    /// A value of a key was erased.
    Erase,
}

impl ChangeKind {
    /// These names are stored, so they must not change.
    pub(crate) const NAMES: [(&str, Self); 9] = [
        ("credit", Self::Credit),
        ("credit_expired", Self::CreditExpired),
        ("revoke", Self::Revoke),
        ("limit", Self::Limit),
        ("reset", Self::Reset),
        ("anchor", Self::Anchor),
        ("freeze", Self::Freeze),
        ("unfreeze", Self::Unfreeze),
        ("erase", Self::Erase),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|row| row.1 == self).map_or("", |row| row.0)
    }
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for ChangeKind {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

impl Change {
    pub(crate) fn new(kind: ChangeKind, account: AccountId) -> Self {
        Self { kind, account, amount: None, key: None, time_ms: None }
    }
}

impl Entry {
    pub(crate) fn new(id: EntryId, at_ms: u64, fact: Fact) -> Self {
        Self { id, at_ms, fact, place: Place::default() }
    }

    /// Returns the charge, unless the entry is a shadow call or not a charge.
    pub(crate) fn charge(&self) -> Option<&RecordedCharge> {
        match &self.fact {
            Fact::Charge(charge) if charge.figures.kind == Kind::Real => Some(charge),
            _ => None,
        }
    }

    pub(crate) fn is_in_feed(&self) -> bool {
        !matches!(self.fact, Fact::Charge(_)) || self.charge().is_some()
    }
}
