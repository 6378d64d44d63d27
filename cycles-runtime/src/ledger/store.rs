//! What the ledger keeps, and what a store must do with it.
//!
//! The SQLite store writes `Reservation` and `Memo` as JSON, so their serialized form is part of
//! its file format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::period::DAY_MS;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::protocol::{
    CommitRequest, CommitResponse, DecisionRequest, DecisionResponse, EventCreateRequest,
    EventCreateResponse, ReleaseRequest, ReleaseResponse, ReservationCreateRequest,
    ReservationCreateResponse, ReservationExtendRequest, ReservationExtendResponse, Subject, Unit,
};

/// The ages are the reference server's.
pub(super) const KEEP_FINISHED_MS: u64 = 30 * DAY_MS;
pub(super) const KEEP_EVENT_KEYS_MS: u64 = 7 * DAY_MS;
pub(super) const KEEP_OTHER_KEYS_MS: u64 = DAY_MS;

/// Keys are per operation and tenant. A tenant has no `:`, so no two triples share a key.
pub(super) fn scoped_key(operation: &str, subject: &Subject, key: &str) -> String {
    format!("{operation}:{}:{key}", subject.tenant.as_deref().unwrap_or_default())
}

/// A dry run and a reservation share their keys.
pub(super) fn reserve_key(request: &ReservationCreateRequest) -> String {
    scoped_key("reserve", &request.subject, &request.idempotency_key)
}

/// A request, and the answer that a repeat of it gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Exchange<Q, A> {
    pub(super) request: Arc<Q>,
    pub(super) answer: Arc<A>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub(super) id: ReservationId,
    pub(super) created: Exchange<ReservationCreateRequest, ReservationCreateResponse>,
    pub(super) created_ms: u64,
    pub(super) expires_ms: u64,
    pub(super) extensions: Vec<Exchange<ReservationExtendRequest, ReservationExtendResponse>>,
    pub(super) state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Active,
    Committed { at_ms: u64, by: Exchange<CommitRequest, CommitResponse> },
    Released { at_ms: u64, by: Exchange<ReleaseRequest, ReleaseResponse> },
    Expired { at_ms: u64 },
}

impl Reservation {
    /// The last instant at which it can be committed, while it is active.
    pub(super) fn deadline_ms(&self) -> Option<u64> {
        let deadline = self.expires_ms.saturating_add(self.created.request.grace_or_default());
        matches!(self.state, State::Active).then_some(deadline)
    }

    /// Whether its caller has committed or released it, and so is unlikely to ask again.
    pub(super) fn is_settled(&self) -> bool {
        matches!(self.state, State::Committed { .. } | State::Released { .. })
    }

    pub(super) fn finished_ms(&self) -> Option<u64> {
        match self.state {
            State::Active => None,
            State::Committed { at_ms, .. }
            | State::Released { at_ms, .. }
            | State::Expired { at_ms } => Some(at_ms),
        }
    }

    /// The scopes that had a budget when it was made.
    pub(super) fn held_scopes(&self) -> impl Iterator<Item = &str> {
        self.created.answer.balances.iter().map(|balance| balance.scope_path.as_str())
    }
}

/// A remembered request that made no reservation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Memo {
    DryRun(Exchange<ReservationCreateRequest, ReservationCreateResponse>),
    Decision(Exchange<DecisionRequest, DecisionResponse>),
    Event(Exchange<EventCreateRequest, EventCreateResponse>),
}

/// Storage without rules. Each use of it is one transaction.
pub(super) trait Store {
    fn account(&self, scope: &str, unit: Unit) -> Result<Option<Account>, Error>;
    fn put_account(&mut self, scope: &str, unit: Unit, account: Account) -> Result<(), Error>;
    fn accounts(&self) -> Result<Vec<(String, Unit, Account)>, Error>;

    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error>;
    /// The latest reservation made with the tenant and idempotency key of `request`.
    fn reservation_by_key(
        &self,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Option<Reservation>, Error>;
    fn put_reservation(&mut self, reservation: Reservation) -> Result<(), Error>;
    fn reservations(&self) -> Result<Vec<Reservation>, Error>;
    /// The active reservations whose deadline is before `now_ms`.
    fn overdue(&self, now_ms: u64) -> Result<Vec<Reservation>, Error>;

    /// The memo under `key`, unless it was to be kept only until before `now_ms`.
    fn memo(&self, key: &str, now_ms: u64) -> Result<Option<Memo>, Error>;
    fn put_memo(&mut self, key: String, memo: Memo, keep_until_ms: u64) -> Result<(), Error>;

    /// Forgets finished reservations and memos that are too old, or too many.
    fn prune(&mut self, now_ms: u64) -> Result<(), Error>;
}
