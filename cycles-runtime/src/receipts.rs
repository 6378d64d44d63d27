//! The charges that a receipt collects, from when they are handed to settlement until they land.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::authority::Response;
use crate::journal::Record;
use crate::protocol::{Action, Amount, Metrics, Subject, is_estimated, provider_in};
use crate::sync::lock;

/// One charge on a [`receipt`](crate::receipt).
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ReceiptLine {
    /// Its id in the [feed](crate::Client::feed), and for a [refund](crate::Client::refund). With a
    /// server, it is that of the reservation or the event.
    pub id: String,
    /// What was spent.
    pub amount: Amount,
    /// The amount stands in for one that was not measured.
    pub estimated: bool,
    /// The authority has confirmed it. If not, it is still being retried, and cannot be refunded yet.
    pub settled: bool,
    /// Who was charged.
    pub subject: Subject,
    /// For what.
    pub action: Action,
    /// Who served the model, for a metered request.
    pub provider: Option<String>,
    /// Its model and token counts, if the call gave them.
    pub metrics: Metrics,
}

struct Collected {
    line: Arc<Mutex<ReceiptLine>>,
    /// Closes once the first attempt at it is over.
    attempted: oneshot::Receiver<()>,
}

/// What one receipt has so far. It has nothing once it is closed.
pub(crate) struct Collector(Mutex<Option<Vec<Collected>>>);

impl Collector {
    pub(crate) fn open() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Vec::new()))))
    }

    fn is_open(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// Takes no more charges. The result gives those that it has, once each was attempted.
    pub(crate) fn close(&self) -> impl Future<Output = Vec<ReceiptLine>> + Send + use<> {
        let all = lock(&self.0).take().unwrap_or_default();
        async move {
            let mut lines = Vec::with_capacity(all.len());
            for Collected { line, attempted } in all {
                attempted.await.unwrap_or_default();
                lines.push(lock(&line).clone());
            }
            lines
        }
    }
}

/// The receipts that some code runs inside.
#[derive(Clone, Default)]
#[expect(clippy::rc_buffer, reason = "every call has one, so it is kept to one word")]
pub(crate) struct Receipts(Option<Arc<Vec<Arc<Collector>>>>);

impl Receipts {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn of(collector: Arc<Collector>) -> Self {
        Self(Some(Arc::new(vec![collector])))
    }

    fn collectors(&self) -> impl Iterator<Item = &Arc<Collector>> {
        self.0.iter().flat_map(|all| all.iter())
    }

    /// Adds those of `other` that it lacks.
    pub(crate) fn include(&mut self, other: &Self) {
        let is_new = |new: &&Arc<Collector>| !self.collectors().any(|it| Arc::ptr_eq(it, new));
        if other.collectors().filter(is_new).any(|new| new.is_open()) {
            let both = self.collectors().chain(other.collectors().filter(is_new));
            self.0 = Some(Arc::new(both.filter(|it| it.is_open()).cloned().collect()));
        }
    }

    /// Puts the charge of `record` on each receipt.
    pub(crate) fn add(&self, record: &Record) -> Option<Box<Receipted>> {
        self.0.as_ref()?;
        let metadata = record.metadata()?;
        let line = Arc::new(Mutex::new(ReceiptLine {
            id: record.charge_id(),
            amount: record.actual()?,
            estimated: is_estimated(&metadata),
            settled: false,
            subject: record.subject()?,
            action: record.action()?,
            provider: provider_in(&metadata).map(Into::into),
            metrics: record.metrics().unwrap_or_default(),
        }));
        let mut waiting = Vec::new();
        for collector in self.collectors() {
            if let Some(collected) = &mut *lock(&collector.0) {
                let (sender, attempted) = oneshot::channel();
                collected.push(Collected { line: Arc::clone(&line), attempted });
                waiting.push(sender);
            }
        }
        Some(Box::new(Receipted { line, waiting }))
    }
}

/// A settlement's line on the receipts that have it. They wait until this is dropped, or says not to.
pub(crate) struct Receipted {
    line: Arc<Mutex<ReceiptLine>>,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Receipted {
    pub(crate) fn landed(&self, response: &Response) {
        let mut line = lock(&self.line);
        line.settled = true;
        if let Response::Event(event) = response {
            line.id.clone_from(&event.event_id);
        }
    }

    /// For a settlement that will not land soon.
    pub(crate) fn stop_waiting(&mut self) {
        self.waiting.clear();
    }
}
