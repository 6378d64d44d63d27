//! The history's record of a charge. From the charge's metadata, it keeps only the provider and
//! whether the amount is an estimate.

use std::sync::Arc;

use crate::authority::ShadowSpend;
use crate::ledger::key::CallKeys;
use crate::ledger::rows::Share;
use crate::protocol::{
    Action, CommitRequest, EventCreateRequest, Metrics, ReservationCreateRequest, Subject, Unit,
    is_estimated, provider_in,
};

#[derive(Clone, Debug)]
pub(crate) struct RecordedCharge {
    pub(crate) labels: Labels,
    pub(crate) unit: Unit,
    pub(crate) figures: Figures,
    /// How each account paid for the charge. Charges made by version 0.1.0 do not record this.
    pub(crate) shares: Option<Arc<[Share]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    #[default]
    Real,
    Shadow,
    /// A shadow call that would have been refused under enforcement.
    ShadowDenied,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) kind: Kind,
    pub(crate) spent: u64,
    /// This is less than `spent` only under one of the protocol's overage policies.
    pub(crate) charged: u64,
    /// The amount that was held. An event has no hold.
    pub(crate) estimate: Option<u64>,
    pub(crate) tokens_input: Option<u64>,
    pub(crate) tokens_output: Option<u64>,
    pub(crate) tokens_cache_read: Option<u64>,
    pub(crate) tokens_cache_write: Option<u64>,
    /// Whether `spent` is an estimate rather than a measured amount.
    pub(crate) is_estimate: bool,
    pub(crate) is_refunded: bool,
}

/// The text fields of a charge: its keys, model and provider. A new charge reads them from its
/// requests.
#[derive(Clone, Debug)]
pub(crate) enum Labels {
    Commit(Arc<ReservationCreateRequest>, Arc<CommitRequest>),
    Event(Arc<EventCreateRequest>),
    Shadow(Arc<ShadowSpend>),
    Owned(Arc<OwnedLabels>),
}

#[derive(Clone, Debug)]
pub(crate) struct OwnedLabels {
    pub(crate) subject: Subject,
    pub(crate) action: Action,
    pub(crate) model: Option<String>,
    pub(crate) provider: Option<String>,
}

impl Labels {
    pub(crate) fn call(&self) -> CallKeys<'_> {
        let (subject, action) = match self {
            Self::Commit(reserve, _) => (&reserve.subject, &reserve.action),
            Self::Event(event) => (&event.subject, &event.action),
            Self::Shadow(spend) => (&spend.request.subject, &spend.request.action),
            Self::Owned(labels) => (&labels.subject, &labels.action),
        };
        CallKeys { subject, action }
    }

    fn metrics(&self) -> Option<&Metrics> {
        match self {
            Self::Commit(_, commit) => commit.metrics.as_ref(),
            Self::Event(event) => event.metrics.as_ref(),
            Self::Shadow(spend) => Some(&spend.metrics),
            Self::Owned(_) => None,
        }
    }

    pub(crate) fn model(&self) -> Option<&str> {
        match self {
            Self::Owned(labels) => labels.model.as_deref(),
            _ => self.metrics()?.model_version.as_deref(),
        }
    }

    pub(crate) fn provider(&self) -> Option<&str> {
        match self {
            Self::Commit(_, commit) => provider_in(&commit.metadata),
            Self::Event(event) => provider_in(&event.metadata),
            Self::Shadow(spend) => provider_in(&spend.metadata),
            Self::Owned(labels) => labels.provider.as_deref(),
        }
    }

    pub(crate) fn copied(&self) -> OwnedLabels {
        let CallKeys { subject, action } = self.call();
        OwnedLabels {
            subject: subject.clone(),
            action: Action::new(&*action.kind, &*action.name),
            model: self.model().map(Into::into),
            provider: self.provider().map(Into::into),
        }
    }
}

impl From<OwnedLabels> for Labels {
    fn from(labels: OwnedLabels) -> Self {
        Self::Owned(Arc::new(labels))
    }
}

impl RecordedCharge {
    /// Takes the token counts from the metrics of `labels`.
    fn new(labels: Labels, unit: Unit, mut figures: Figures) -> Self {
        if let Some(metrics) = labels.metrics() {
            figures.tokens_input = metrics.tokens_input;
            figures.tokens_output = metrics.tokens_output;
            figures.tokens_cache_read = metrics.custom_count(Metrics::CACHE_READ_TOKENS);
            figures.tokens_cache_write = metrics.custom_count(Metrics::CACHE_WRITE_TOKENS);
        }
        Self { labels, unit, figures, shares: None }
    }

    pub(crate) fn of_commit(
        reserve: Arc<ReservationCreateRequest>,
        commit: &Arc<CommitRequest>,
        charged: u64,
    ) -> Self {
        let uncharged =
            commit.metadata.get(CommitRequest::UNCHARGED).and_then(serde_json::Value::as_u64);
        let figures = Figures {
            spent: commit.actual.amount.saturating_add(uncharged.unwrap_or(0)),
            charged,
            estimate: Some(reserve.estimate.amount),
            is_estimate: is_estimated(&commit.metadata),
            ..Figures::default()
        };
        Self::new(Labels::Commit(reserve, Arc::clone(commit)), commit.actual.unit, figures)
    }

    pub(crate) fn of_event(event: &Arc<EventCreateRequest>, charged: u64) -> Self {
        let figures = Figures {
            spent: event.actual.amount,
            charged,
            is_estimate: is_estimated(&event.metadata),
            ..Figures::default()
        };
        Self::new(Labels::Event(Arc::clone(event)), event.actual.unit, figures)
    }

    pub(crate) fn of_shadow(spend: &Arc<ShadowSpend>) -> Self {
        let figures = Figures {
            kind: if spend.is_denied { Kind::ShadowDenied } else { Kind::Shadow },
            spent: spend.spent.unwrap_or(0),
            estimate: Some(spend.request.estimate.amount),
            ..Figures::default()
        };
        Self::new(Labels::Shadow(Arc::clone(spend)), spend.request.estimate.unit, figures)
    }

    /// Builds the charge for a hold that expired unsettled, which is the hold's estimate.
    pub(crate) fn of_expiry(reserve: &ReservationCreateRequest) -> Self {
        let (subject, action) = (reserve.subject.clone(), reserve.action.clone());
        let labels = OwnedLabels { subject, action, model: None, provider: None };
        let amount = reserve.estimate.amount;
        let figures = Figures {
            spent: amount,
            charged: amount,
            estimate: Some(amount),
            is_estimate: true,
            ..Figures::default()
        };
        Self::new(labels.into(), reserve.estimate.unit, figures)
    }
}
