//! The record of each charge and each operator's change, written in the transaction that makes it.

use std::sync::Arc;

use super::rows::AccountId;
use super::rules::Adjustment;
use crate::protocol::{
    Action, Amount, CommitRequest, EventCreateRequest, Metrics, ReservationCreateRequest, Subject,
};

#[derive(Clone, Debug)]
pub(super) enum Entry {
    /// Less is charged than was spent only under one of the protocol's policies.
    Charge { at_ms: u64, cause: Cause, charged: u64 },
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
    Change { at_ms: u64, account: AccountId, adjustment: Adjustment },
}

#[derive(Clone, Debug)]
pub(super) enum Cause {
    Commit(Arc<ReservationCreateRequest>, Arc<CommitRequest>),
    Event(Arc<EventCreateRequest>),
}

/// What the history keeps of a charge. Metadata is not among it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge<'a> {
    pub(super) subject: &'a Subject,
    pub(super) action: &'a Action,
    pub(super) model: Option<&'a str>,
    pub(super) tokens_input: Option<u64>,
    pub(super) tokens_output: Option<u64>,
    pub(super) estimate: Option<u64>,
    pub(super) spent: Amount,
}

impl Cause {
    pub(super) fn charge(&self) -> Charge<'_> {
        let (subject, action, estimate, spent, metrics): (_, _, _, _, Option<&Metrics>) = match self
        {
            Self::Commit(reserve, commit) => {
                let estimate = Some(reserve.estimate.amount);
                (
                    &reserve.subject,
                    &reserve.action,
                    estimate,
                    commit.actual,
                    commit.metrics.as_ref(),
                )
            }
            Self::Event(event) => {
                (&event.subject, &event.action, None, event.actual, event.metrics.as_ref())
            }
        };
        Charge {
            subject,
            action,
            model: metrics.and_then(|it| it.model_version.as_deref()),
            tokens_input: metrics.and_then(|it| it.tokens_input),
            tokens_output: metrics.and_then(|it| it.tokens_output),
            estimate,
            spent,
        }
    }
}
