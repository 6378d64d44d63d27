//! The operations that write, and the rows that each touches.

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
    /// A charge, and the accounts that it counted on.
    Refund(EntryId, Vec<AccountId>),
    Freeze(KeyValue),
    Unfreeze(KeyValue),
    Erase(Box<EraseStep>),
    /// Changes nothing. It goes with the writes so that many share one transaction.
    Balances(Cover),
    /// Only what every transaction does, such as sweeping.
    Upkeep,
}

/// An operator's change to one account.
#[derive(Clone, Debug)]
pub(crate) enum Adjustment {
    /// Adds credit, once for each key. It may have an end.
    Credit { amount: u64, key: String, ends_ms: Option<u64> },
    /// Takes back the credit of a key.
    Revoke { key: String },
    /// Starts its periods from an instant.
    Anchor(u64),
    /// Gives it a limit of its own, or takes that away.
    Limit(Option<u64>),
    /// Replaces what it has spent and owes. Holds stay, since their calls are still running.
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
    /// What it asked for was so already.
    Unchanged,
}

impl Op {
    /// Checks a request that writes, and finds its budgets.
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
                let message = "the embedded ledger signs no evidence; a Cycles server does";
                return Err(Error::new(ErrorKind::NotFound, message));
            }
        })
    }

    /// What it is called, if a PostgreSQL schema of format 1 cannot hold what it writes.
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

    /// Takes the notices of budgets that are meant for its call and do not cover it.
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
    /// Its metadata and its custom metrics.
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

    /// Whether it begins work, and so waits behind those that end some.
    pub(in crate::ledger) fn is_starting(&self) -> bool {
        matches!(self, Self::Decide(..) | Self::Reserve(..) | Self::Balances(_))
    }

    /// Whether its caller would go on without an answer.
    pub(in crate::ledger) fn is_shadow(&self) -> bool {
        matches!(self, Self::Reserve(request, _) if request.is_shadow)
    }

    /// Whether it should wait for a locked account, since its caller can only fail without it. The
    /// others are tried again, and while they waited would take the turns of other accounts' requests.
    #[cfg(feature = "postgres")]
    pub(in crate::ledger) fn is_worth_a_wait(&self) -> bool {
        let is_asking = matches!(self, Self::Decide(..) | Self::Reserve(..)) && !self.is_shadow();
        is_asking || matches!(self, Self::Adjust(..)) || self.is_serial()
    }

    /// Whether what it writes must survive a power cut. Holds need not, since that ends their calls.
    pub(in crate::ledger) fn moves_money(&self) -> bool {
        matches!(self, Self::Commit(..) | Self::Event(..) | Self::Adjust(..)) || self.is_serial()
    }

    /// Whether it changes rows that no account's lock guards, so that such operations must take turns.
    pub(in crate::ledger) fn is_serial(&self) -> bool {
        matches!(self, Self::Refund(..) | Self::Freeze(_) | Self::Unfreeze(_) | Self::Erase(_))
    }

    /// Whether it shares no transaction, since it deletes rows that another request might make again.
    pub(in crate::ledger) fn goes_alone(&self) -> bool {
        matches!(self, Self::Erase(_))
    }
}
