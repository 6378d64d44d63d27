//! The operations that write to the ledger.

use std::sync::Arc;

use super::EraseStep;
use crate::authority::{Request, ReservationId, Response, ShadowSpend};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::EntryId;
use crate::ledger::key::CallKeys;
use crate::ledger::key_value::KeyValue;
use crate::ledger::plan::{Cover, Plan};
use crate::ledger::rows::{Account, AccountId};
use crate::protocol::{
    Amount, Balance, CommitRequest, DecisionRequest, EventCreateRequest, ReleaseRequest,
    ReservationCreateRequest, ReservationExtendRequest,
};

#[derive(Debug)]
pub(in crate::ledger) enum Op {
    Decide(Arc<DecisionRequest>, Cover),
    Reserve(Arc<ReservationCreateRequest>, Cover),
    Event(Arc<EventCreateRequest>, Cover),
    Commit(ReservationId, Arc<CommitRequest>),
    Release(ReservationId, Arc<ReleaseRequest>),
    Extend(ReservationId, Arc<ReservationExtendRequest>),
    EndShadow(Arc<ShadowSpend>, Cover),
    Adjust(AccountId, Adjustment),
    /// Refunds a charge, given the accounts that it was counted against.
    Refund(EntryId, Vec<AccountId>),
    Freeze(KeyValue),
    Unfreeze(KeyValue),
    Erase(Box<EraseStep>),
    /// Changes nothing. It is queued with the writes so that many such reads share one transaction.
    Balances(Cover),
    /// Does only the work that every transaction does, such as sweeping.
    Upkeep,
}

/// An operator's change to one account.
#[derive(Clone, Debug)]
pub(crate) enum Adjustment {
    /// Adds credit, once per key. The credit may have an expiry time.
    Credit { amount: u64, key: String, ends_ms: Option<u64> },
    /// Revokes the credit that was added under a key.
    Revoke { key: String },
    /// Starts the account's periods from an instant.
    Anchor(u64),
    /// Sets or removes the account's own limit.
    Limit(Option<u64>),
    /// Replaces the account's spend and debt. Holds remain, since their calls are still running.
    Overwrite { spent: u64, debt: u64, over_limit: bool },
}

impl Adjustment {
    pub(crate) const RESET: Self = Self::Overwrite { spent: 0, debt: 0, over_limit: false };
}

#[derive(Debug)]
pub(in crate::ledger) enum Outcome {
    Answered(Response),
    /// The account before and after.
    Adjusted(Box<[Account; 2]>),
    Balances(Vec<Balance>),
    Refunded(Amount),
    Done,
    /// The requested state was already in effect.
    Unchanged,
}

impl Op {
    /// Validates a write request, and finds its budgets.
    pub(in crate::ledger) fn of(request: &Request, plan: &Plan) -> Result<Self, Error> {
        Ok(match request {
            Request::Decide(body) => {
                body.check().map_err(Error::invalid)?;
                Self::Decide(
                    Arc::clone(body),
                    plan.cover(
                        CallKeys { subject: &body.subject, action: &body.action },
                        body.estimate.unit,
                    ),
                )
            }
            Request::Reserve(body) => {
                body.check().map_err(Error::invalid)?;
                Self::Reserve(
                    Arc::clone(body),
                    plan.cover(
                        CallKeys { subject: &body.subject, action: &body.action },
                        body.estimate.unit,
                    ),
                )
            }
            Request::Event(body) => {
                let body = body.typed()?;
                body.check().map_err(Error::invalid)?;
                let cover = plan.cover(
                    CallKeys { subject: &body.subject, action: &body.action },
                    body.actual.unit,
                );
                Self::Event(body, cover)
            }
            Request::Commit(id, body) => {
                let body = body.typed()?;
                body.check().map_err(Error::invalid).map(|()| Self::Commit(Arc::clone(id), body))?
            }
            Request::Release(id, body) => body
                .check()
                .map_err(Error::invalid)
                .map(|()| Self::Release(Arc::clone(id), Arc::clone(body)))?,
            Request::Extend(id, body) => body
                .check()
                .map_err(Error::invalid)
                .map(|()| Self::Extend(Arc::clone(id), Arc::clone(body)))?,
            _ => {
                let message = "the embedded ledger does not sign evidence; a Cycles server does";
                return Err(Error::new(ErrorKind::NotFound, message));
            }
        })
    }

    /// Returns the feature's name, if a PostgreSQL schema of format 1 cannot store what this
    /// writes.
    pub(super) fn newer_feature(&self) -> Option<&'static str> {
        match self {
            Self::Adjust(_, Adjustment::Credit { ends_ms: Some(_), .. }) => {
                Some("credit that expires")
            }
            Self::Adjust(_, Adjustment::Revoke { .. }) => Some("revoking credit"),
            Self::Adjust(_, Adjustment::Anchor(_)) => Some("an anchor"),
            Self::Refund(..) => Some("a refund"),
            Self::Freeze(_) | Self::Unfreeze(_) => Some("a freeze"),
            Self::Erase(_) => Some("erasing"),
            _ => None,
        }
    }

    /// Takes the notices of budgets that seem meant for the call but do not match it.
    pub(in crate::ledger) fn take_notices(&mut self) -> Vec<String> {
        match self {
            Self::Decide(_, cover) | Self::Reserve(_, cover) | Self::Event(_, cover) => {
                std::mem::take(&mut cover.notices)
            }
            _ => Vec::new(),
        }
    }
}

pub(in crate::ledger) fn needs_upgrade(feature: &str) -> Error {
    let message = format!(
        "{feature} needs format 2 of the ledger's schema, which still has format 1; once no replica \
         of an older release uses it, run `cycles upgrade`"
    );
    Error::new(ErrorKind::InvalidConfig, message)
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Op {
    /// Returns the request's metadata and custom metrics.
    pub(in crate::ledger) fn labels(&self) -> [Option<&crate::protocol::Metadata>; 2] {
        let (metadata, metrics) = match self {
            Self::Decide(it, _) => (&it.metadata, None),
            Self::Reserve(it, _) => (&it.metadata, None),
            Self::Event(it, _) => (&it.metadata, it.metrics.as_ref()),
            Self::Commit(_, it) => (&it.metadata, it.metrics.as_ref()),
            Self::Extend(_, it) => (&it.metadata, None),
            _ => return [None; 2],
        };
        [Some(metadata), metrics.map(|metrics| &metrics.custom)]
    }

    /// Whether the operation starts work, and so queues behind those that end work.
    pub(in crate::ledger) fn is_starting(&self) -> bool {
        matches!(self, Self::Decide(..) | Self::Reserve(..) | Self::Balances(_))
    }

    /// Whether this is a shadow call, whose caller continues even without a response.
    pub(in crate::ledger) fn is_shadow(&self) -> bool {
        matches!(self, Self::Reserve(request, _) if request.is_shadow)
    }

    /// Whether the operation should wait for a locked account, because its caller would otherwise
    /// fail. Other operations are retried, and while they waited they would delay the requests for
    /// other accounts.
    #[cfg(feature = "postgres")]
    pub(in crate::ledger) fn waits_for_locks(&self) -> bool {
        let is_asking = matches!(self, Self::Decide(..) | Self::Reserve(..)) && !self.is_shadow();
        is_asking || matches!(self, Self::Adjust(..)) || self.is_serial()
    }

    /// Whether the operation's writes must survive a power cut. Holds skip fsync, since a power cut
    /// ends their calls.
    pub(in crate::ledger) fn moves_money(&self) -> bool {
        matches!(self, Self::Commit(..) | Self::Event(..) | Self::Adjust(..)) || self.is_serial()
    }

    /// Whether the operation changes rows that no account lock protects. Such operations must run
    /// one at a time.
    pub(in crate::ledger) fn is_serial(&self) -> bool {
        matches!(self, Self::Refund(..) | Self::Freeze(_) | Self::Unfreeze(_) | Self::Erase(_))
    }

    /// Whether the operation needs its own transaction, because it deletes rows that another
    /// request might recreate.
    pub(in crate::ledger) fn needs_own_transaction(&self) -> bool {
        matches!(self, Self::Erase(_))
    }
}
