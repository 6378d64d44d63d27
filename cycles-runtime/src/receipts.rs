//! Tracks the charges on a receipt, from the start of settlement until they are confirmed.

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
    /// The charge's id in the [feed](crate::Client::feed), which you can pass to
    /// [`refund`](crate::Client::refund). With a server, this is the id of the reservation or the
    /// event.
    pub id: String,
    /// The amount spent.
    pub amount: Amount,
    /// Whether the amount was estimated instead of measured.
    pub estimated: bool,
    /// Whether the ledger or server has confirmed the charge. If not, it is still being retried,
    /// and cannot be refunded yet.
    pub settled: bool,
    /// Who was charged.
    pub subject: Subject,
    /// What the charge is for.
    pub action: Action,
    /// The provider that served the model, for a metered request.
    pub provider: Option<String>,
    /// The model and token counts, if the call reported them.
    pub metrics: Metrics,
}

struct Collected {
    line: Arc<Mutex<ReceiptLine>>,
    /// Closes after the first attempt to settle the charge.
    attempted: oneshot::Receiver<()>,
}

/// The charges that one receipt has collected so far. `None` once it is closed.
pub(crate) struct Collector(Mutex<Option<Vec<Collected>>>);

impl Collector {
    pub(crate) fn open() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Vec::new()))))
    }

    fn is_open(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// Stops collecting. The future resolves to the collected charges, once each has been
    /// attempted.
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

    /// Adds the receipts in `other` that are missing here.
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

/// A settlement's line on its receipts. The receipts wait until this is dropped or `stop_waiting`
/// is called.
pub(crate) struct Receipted {
    line: Arc<Mutex<ReceiptLine>>,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Receipted {
    pub(crate) fn confirmed(&self, response: &Response) {
        let mut line = lock(&self.line);
        line.settled = true;
        if let Response::Event(event) = response {
            line.id.clone_from(&event.event_id);
        }
    }

    /// Lets the receipts finish without this settlement, which will not be confirmed soon.
    pub(crate) fn stop_waiting(&mut self) {
        self.waiting.clear();
    }
}
