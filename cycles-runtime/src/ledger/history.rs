//! The record of each charge and each operator's change, written in the transaction that makes it.

use std::sync::Arc;

use super::key::CallKeys;
use super::rows::AccountId;
use super::rules::Adjustment;
use crate::authority::ShadowSpend;
use crate::protocol::{
    Amount, CommitRequest, EventCreateRequest, Metrics, ReservationCreateRequest, Unit,
};

#[derive(Clone, Debug)]
pub(super) enum Entry {
    /// Less is charged than was spent only under one of the protocol's policies.
    Charge { at_ms: u64, cause: Cause, charged: u64 },
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    Change { at_ms: u64, account: AccountId, adjustment: Adjustment },
}

#[derive(Clone, Debug)]
pub(super) enum Cause {
    Commit(Arc<ReservationCreateRequest>, Arc<CommitRequest>),
    Event(Arc<EventCreateRequest>),
    Shadow(Arc<ShadowSpend>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Real,
    Shadow,
    /// A shadow call that enforcing would have refused.
    ShadowDenied,
}

/// What the history keeps of a charge. Metadata is not among it.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecordedCharge<'a> {
    pub(super) call: CallKeys<'a>,
    pub(super) model: Option<&'a str>,
    pub(super) unit: Unit,
    pub(super) figures: Figures,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    pub(super) kind: Kind,
    pub(super) spent: u64,
    pub(super) charged: u64,
    /// An event has none.
    pub(super) estimate: Option<u64>,
    pub(super) tokens_input: Option<u64>,
    pub(super) tokens_output: Option<u64>,
}

impl Cause {
    pub(super) fn charge(&self, charged: u64) -> RecordedCharge<'_> {
        let (reserve, kind, spent, metrics) = match self {
            Self::Commit(reserve, commit) => {
                let uncharged = commit
                    .metadata
                    .get(CommitRequest::UNCHARGED)
                    .and_then(serde_json::Value::as_u64);
                (
                    reserve,
                    Kind::Real,
                    commit.actual.amount.saturating_add(uncharged.unwrap_or(0)),
                    commit.metrics.as_ref(),
                )
            }
            Self::Shadow(it) => {
                let kind = if it.is_denied { Kind::ShadowDenied } else { Kind::Shadow };
                (&it.request, kind, it.spent.unwrap_or(0), Some(&it.metrics))
            }
            Self::Event(event) => {
                let call = CallKeys { subject: &event.subject, action: &event.action };
                return RecordedCharge::new(call, event.actual, charged, event.metrics.as_ref());
            }
        };
        let call = CallKeys { subject: &reserve.subject, action: &reserve.action };
        let mut charge =
            RecordedCharge::new(call, Amount::new(reserve.estimate.unit, spent), charged, metrics);
        (charge.figures.kind, charge.figures.estimate) = (kind, Some(reserve.estimate.amount));
        charge
    }
}

impl<'a> RecordedCharge<'a> {
    fn new(call: CallKeys<'a>, spent: Amount, charged: u64, metrics: Option<&'a Metrics>) -> Self {
        let figures = Figures {
            kind: Kind::Real,
            spent: spent.amount,
            charged,
            estimate: None,
            tokens_input: metrics.and_then(|it| it.tokens_input),
            tokens_output: metrics.and_then(|it| it.tokens_output),
        };
        Self {
            call,
            model: metrics.and_then(|it| it.model_version.as_deref()),
            unit: spent.unit,
            figures,
        }
    }
}

/// The figures of some charges, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    pub(crate) calls: u64,
    pub(crate) spent: u64,
    pub(crate) charged: u64,
    pub(crate) tokens_input: u64,
    pub(crate) tokens_output: u64,
    pub(crate) estimated: u64,
    /// What the calls that had an estimate spent, and how many of them spent more than it.
    pub(crate) spent_with_estimate: u64,
    pub(crate) over_estimate: u64,
    pub(crate) denied: u64,
}

impl From<Figures> for Sums {
    fn from(
        Figures { kind, spent, charged, estimate, tokens_input, tokens_output }: Figures,
    ) -> Self {
        Self {
            calls: 1,
            spent,
            charged,
            tokens_input: tokens_input.unwrap_or(0),
            tokens_output: tokens_output.unwrap_or(0),
            estimated: estimate.unwrap_or(0),
            spent_with_estimate: estimate.map_or(0, |_| spent),
            over_estimate: estimate.is_some_and(|estimate| spent > estimate).into(),
            denied: (kind == Kind::ShadowDenied).into(),
        }
    }
}

impl Sums {
    pub(crate) fn add(&mut self, more: &Self) {
        for (sum, more) in [
            (&mut self.calls, more.calls),
            (&mut self.spent, more.spent),
            (&mut self.charged, more.charged),
            (&mut self.tokens_input, more.tokens_input),
            (&mut self.tokens_output, more.tokens_output),
            (&mut self.estimated, more.estimated),
            (&mut self.spent_with_estimate, more.spent_with_estimate),
            (&mut self.over_estimate, more.over_estimate),
            (&mut self.denied, more.denied),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
