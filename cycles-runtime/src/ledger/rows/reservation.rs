//! The reservation row, which records a hold from its creation until it is pruned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AccountId, Share, Snapshot, stored};
use crate::authority::ReservationId;
use crate::protocol::{
    Caps, CommitRequest, ReleaseRequest, ReservationCreateRequest, ReservationExtendRequest,
    ReservationStatus, is_default,
};
use crate::random::Generator;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reservation {
    /// The sequence number in creation order, once a store has assigned one.
    #[serde(skip)]
    pub(crate) seq: Option<u64>,
    pub(crate) id: ReservationId,
    #[serde(with = "stored")]
    pub(crate) request: Arc<ReservationCreateRequest>,
    pub(crate) scope_path: Arc<str>,
    /// The accounts that the hold is on, as they were just after it was taken.
    pub(crate) accounts: Vec<Snapshot>,
    #[serde(default, with = "stored", skip_serializing_if = "is_default")]
    pub(crate) caps: Option<Box<Caps>>,
    pub(crate) created_ms: u64,
    pub(crate) expires_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) times_extended: u64,
    /// The extensions whose idempotency keys are still remembered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) extensions: Vec<Extension>,
    pub(crate) state: State,
    /// Whether the estimate is charged if the hold expires. The process that took the hold decides
    /// this, not the one that sweeps it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) charges_on_expiry: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extension {
    #[serde(with = "stored")]
    pub(crate) request: Arc<ReservationExtendRequest>,
    pub(crate) expires_ms: u64,
    pub(crate) accounts: Vec<Snapshot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Active,
    Committed {
        at_ms: u64,
        #[serde(with = "stored")]
        request: Arc<CommitRequest>,
        charged: u64,
        accounts: Vec<Snapshot>,
    },
    Released {
        at_ms: u64,
        #[serde(with = "stored")]
        request: Arc<ReleaseRequest>,
        accounts: Vec<Snapshot>,
    },
    Expired {
        at_ms: u64,
        /// How the accounts paid, for as long as the estimate is charged.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        charged: Option<Vec<Share>>,
    },
}

/// Generates an id that starts with its time, so that an index of ids only grows at its end.
pub(crate) fn new_id(now_ms: u64, random: &mut Generator) -> ReservationId {
    let mut id = *b"rsv_tttttttttttt-rrrrrrrrrrrrrrrrrrrr";
    const_hex::encode_to_slice(&now_ms.to_be_bytes()[2..], &mut id[4..16]).unwrap_or_default();
    const_hex::encode_to_slice(&random.random::<u128>().to_le_bytes()[..10], &mut id[17..])
        .unwrap_or_default();
    std::str::from_utf8(&id).unwrap_or_default().into()
}

/// Returns the creation time of an id from [`new_id`].
pub(crate) fn created_ms_of(id: &str) -> Option<u64> {
    let (time, random) = id.strip_prefix("rsv_")?.split_once('-')?;
    u64::from_str_radix(time, 16).ok().filter(|_| (time.len(), random.len()) == (12, 20))
}

impl Reservation {
    pub(crate) fn end_of_grace_ms(&self) -> u64 {
        self.expires_ms.saturating_add(self.request.grace_or_default())
    }

    /// Returns the last instant at which the reservation can be committed, if it is active.
    pub(crate) fn deadline_ms(&self) -> Option<u64> {
        matches!(self.state, State::Active).then(|| self.end_of_grace_ms())
    }

    /// Returns how the accounts paid, if the hold has expired and its estimate is charged.
    pub(crate) fn charged_shares(&self) -> Option<&[Share]> {
        if let State::Expired { charged, .. } = &self.state { charged.as_deref() } else { None }
    }

    pub(crate) fn is_overdue(&self, now_ms: u64) -> bool {
        self.deadline_ms().is_some_and(|deadline| deadline < now_ms)
    }

    pub(crate) fn status(&self) -> ReservationStatus {
        match self.state {
            State::Active => ReservationStatus::Active,
            State::Committed { .. } => ReservationStatus::Committed,
            State::Released { .. } => ReservationStatus::Released,
            State::Expired { .. } => ReservationStatus::Expired,
        }
    }

    pub(crate) fn finished_ms(&self) -> Option<u64> {
        match self.state {
            State::Active => None,
            State::Committed { at_ms, .. }
            | State::Released { at_ms, .. }
            | State::Expired { at_ms, .. } => Some(at_ms),
        }
    }

    pub(crate) fn account_ids(&self) -> impl Iterator<Item = AccountId> {
        let unit = self.request.estimate.unit;
        self.accounts.iter().map(move |it| AccountId { path: Arc::clone(&it.path), unit })
    }
}
