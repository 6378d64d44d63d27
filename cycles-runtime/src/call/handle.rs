//! The handle through which a function's body inspects its call and records spend.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde::Serialize;

use super::answer::KeptAnswer;
use super::context::{Context, include_current_receipts};
use super::grow::Growth;
use super::meter_notes::MeterNotes;
use super::outcome::Terms;
use super::snapshot::limits_of;
use super::{AmountValue, Engine, Host, Quantity, Run};
use crate::in_flight::Phase;
use crate::journal::{Reason, Record};
use crate::occurrence::Occurrence;
use crate::protocol::trace::Trace;
use crate::protocol::{
    Action, Amount, Balance, Caps, CommitRequest, Decision, Metadata, Metrics,
    ReservationCreateRequest, ReservationCreateResponse, Subject, limits,
};
use crate::receipts::Receipts;
use crate::settlement::{Delivery, Settle};
use crate::sync::lock;
use crate::waiting::{Identity, Limit};

/// A handle to a guarded call, for inspecting it and recording its spend.
///
/// Get it with [`current`](crate::current). Clones are cheap.
#[derive(Clone)]
pub struct Call(Arc<State>);

struct State {
    host: Arc<dyn Host>,
    request: Arc<ReservationCreateRequest>,
    answer: KeptAnswer,
    trace: Trace,
    /// The innermost run around the call, not counting the client's lifelong one.
    run: Option<Arc<Run>>,
    /// The enclosing call. It is weak, so that a chain of tasks that each spawn the next does not
    /// keep every call alive.
    parent: Weak<Self>,
    /// The receipts that were open when the call began.
    receipts: Receipts,
    terms: Terms,
    /// The call's own `wait`. It is stored compactly, since thousands of calls may be running.
    wait_ms: Option<u32>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) spend: Option<u64>,
    pub(super) metrics: Option<Box<Metrics>>,
    pub(super) metadata: Metadata,
    /// Once the call has ended: the total up to which recorded spend is accounted for.
    pub(super) accounted: Option<u64>,
    pub(super) growth: Option<Box<Growth>>,
    pub(super) meter: Option<Box<MeterNotes>>,
}

impl Notes {
    pub(super) fn held(&self, estimate: u64) -> u64 {
        let grown = self.growth.as_ref().map_or(0, |growth| growth.total);
        estimate.saturating_add(grown).min(limits::AMOUNT)
    }
}

impl Call {
    pub(super) fn new(
        host: Arc<dyn Host>,
        request: Arc<ReservationCreateRequest>,
        answer: Option<Arc<ReservationCreateResponse>>,
        trace: Trace,
        around: Context,
        terms: Terms,
        wait: Option<Duration>,
    ) -> Self {
        Self(Arc::new(State {
            host,
            request,
            answer: KeptAnswer::new(answer),
            trace,
            run: around.run,
            parent: around.call.map_or_else(Weak::new, |parent| Arc::downgrade(&parent.0)),
            receipts: around.receipts,
            terms,
            wait_ms: wait.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX)),
            notes: Mutex::default(),
        }))
    }

    /// Returns the reservation's id, or `None` for a shadow call or a call that runs during an
    /// outage.
    #[must_use]
    pub fn id(&self) -> Option<&str> {
        self.0.answer.view().id.filter(|_| !self.0.request.dry_run)
    }

    /// Returns the decision of the ledger or server.
    ///
    /// It can be a denial only in a shadow call. [`Decision::Unknown`] means that no decision
    /// arrived, which happens only in a shadow call or during an outage.
    #[must_use]
    pub fn decision(&self) -> Decision {
        self.0.answer.view().decision
    }

    /// Returns the soft limits that the body is asked to honor.
    #[must_use]
    pub fn caps(&self) -> Option<&Caps> {
        self.0.answer.view().caps
    }

    /// Returns the scopes that are charged, widest first.
    #[must_use]
    pub fn scopes(&self) -> &[String] {
        self.0.answer.view().scopes
    }

    /// Returns the budgets' balances as they were just after the estimate was held.
    #[must_use]
    pub fn balances(&self) -> &[Balance] {
        self.0.answer.view().balances
    }

    /// Returns the subject, which identifies who is charged.
    #[must_use]
    pub fn subject(&self) -> &Subject {
        &self.0.request.subject
    }

    /// Returns the action, which identifies what the charge is for.
    #[must_use]
    pub fn action(&self) -> &Action {
        &self.0.request.action
    }

    /// Returns the amount held when the call started.
    #[must_use]
    pub fn estimate(&self) -> Amount {
        self.0.request.estimate
    }

    /// Returns the trace id that this call's requests share, in hex.
    #[must_use]
    pub fn trace_id(&self) -> String {
        self.0.trace.id()
    }

    /// Returns the spend recorded so far.
    #[must_use]
    pub fn spend(&self) -> Option<Amount> {
        self.notes(|notes| notes.spend).map(|spend| Amount::new(self.estimate().unit, spend))
    }

    /// Records spend, which is then charged even if the body fails, panics or is dropped.
    ///
    /// If you record spend after the call has ended, for example from a task that outlives it, the
    /// part that exceeds the call's charge is charged separately, as an event.
    pub fn add_spend(&self, amount: impl AmountValue) {
        self.record(Quantity::of(&amount), u64::saturating_add);
    }

    /// Like [`add_spend`](Self::add_spend), but takes the total so far instead of an increment.
    pub fn set_spend(&self, total: impl AmountValue) {
        self.record(Quantity::of(&total), |_, total| total);
    }

    /// Adds metrics to the commit. Each field that is set replaces its earlier value.
    pub fn set_metrics(&self, metrics: Metrics) {
        self.notes(|notes| notes.metrics.get_or_insert_default().update(metrics));
    }

    /// Adds an entry to the commit's metadata. Metadata is truncated at 32 levels and 64 KiB.
    pub fn set_metadata(&self, key: impl Into<String>, value: impl Serialize) {
        let key = key.into();
        match serde_json::to_value(value) {
            Ok(value) => drop(self.notes(|notes| notes.metadata.insert(key, value))),
            Err(cause) => self.ignore(format!("`metadata.{key}` is not JSON: {cause}")),
        }
    }

    fn record(&self, quantity: Quantity, combine: fn(u64, u64) -> u64) {
        let Some(amount) = self.usable(quantity, "the recorded spend") else { return };
        let late = self.notes(|notes| {
            let total = combine(notes.spend.unwrap_or(0), amount).min(limits::AMOUNT);
            notes.spend = Some(total);
            let accounted = notes.accounted.as_mut().filter(|accounted| total > **accounted)?;
            Some((total - std::mem::replace(accounted, total), total))
        });
        let Some((amount, total)) = late.filter(|_| !self.0.request.dry_run) else { return };
        if let (None, Some(allowance)) = (self.id(), &self.engine().allowance) {
            allowance.count(amount);
        }
        let id = self.id().map_or_else(|| self.outage_id(), str::to_owned);
        self.charge_late(&id, Amount::new(self.estimate().unit, amount), total);
    }

    /// Returns the id for a call that runs during an outage, and so has no reservation.
    pub(super) fn outage_id(&self) -> String {
        format!("outage_{}", self.0.request.idempotency_key)
    }

    fn charge_late(&self, id: &str, amount: Amount, total: u64) {
        let State { host, request, trace, run, .. } = &*self.0;
        crate::telemetry::spent(request, amount, None);
        if let Some(run) = host.engine().counted_run(run.as_ref()) {
            run.add(amount);
        }
        let spend =
            CommitRequest { metadata: request.metadata.clone(), ..CommitRequest::new(amount) };
        // The total only rises, so it makes each late record's name unique.
        let name = format!("{id}+{total}").into();
        let record = Record::event(name, id, request, spend, Reason::AfterSettlement);
        let settler = &host.engine().settler;
        let tracked = settler.tracker.live(Phase::Running);
        let delivery = Delivery::new(host.route().clone(), *trace, tracked);
        settler.spend(delivery, record, Settle::Await, &self.receipts());
    }

    /// Returns the amount, or reports why `what` is unusable and returns `None`.
    pub(super) fn usable(&self, quantity: Quantity, what: &str) -> Option<u64> {
        let amount = quantity.in_unit(self.estimate().unit);
        amount.map_err(|problem| self.ignore(format!("{what} {problem}"))).ok()
    }

    pub(super) fn ignore(&self, reason: String) {
        let action = self.action().clone();
        self.engine().report(&Occurrence::ValueIgnored { action, reason });
    }

    pub(super) fn notes<T>(&self, with: impl FnOnce(&mut Notes) -> T) -> T {
        with(&mut lock(&self.0.notes))
    }

    /// The context that the call's body runs in.
    pub(crate) fn context(&self) -> Context {
        let State { host, trace, run, .. } = &*self.0;
        let trace = Some(*trace).filter(|trace| trace.is_supplied());
        Context {
            host: Some(Arc::clone(host)),
            run: run.clone(),
            trace,
            call: Some(self.clone()),
            metering: None,
            receipts: self.0.receipts.clone(),
        }
    }

    /// Returns the receipts that a charge made now belongs on: those open when the call began, and
    /// those enclosing the calling code.
    pub(super) fn receipts(&self) -> Receipts {
        let mut receipts = self.0.receipts.clone();
        include_current_receipts(&mut receipts);
        receipts
    }

    pub(crate) fn trace(&self) -> Trace {
        self.0.trace
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.notes(|notes| {
            notes.accounted.is_some()
                || notes.meter.as_ref().is_some_and(|meter| meter.postponed.is_some())
        })
    }

    pub(super) fn parent(&self) -> Option<Self> {
        self.0.parent.upgrade().map(Self)
    }

    pub(super) fn identity(&self) -> Identity {
        Identity::of(&*self.0)
    }

    pub(crate) fn wait(&self) -> Option<Duration> {
        self.0.wait_ms.map(|ms| Duration::from_millis(ms.into()))
    }

    pub(crate) fn terms(&self) -> Terms {
        self.0.terms
    }

    /// Returns how much this call holds on `limit`, which belongs to a call made through `engine`.
    pub(super) fn hold_on(&self, limit: &Limit, engine: &Engine) -> u64 {
        let State { host, run, request, .. } = &*self.0;
        let is_elsewhere = matches!(limit, Limit::Account(..))
            && (self.id().is_none() || !std::ptr::eq(engine, host.engine()));
        let run = host.engine().counted_run(run.as_ref());
        let is_held =
            !is_elsewhere && !request.dry_run && limits_of(&**host, run, request).contains(limit);
        if is_held { self.held().amount } else { 0 }
    }

    pub(super) fn host(&self) -> Arc<dyn Host> {
        Arc::clone(&self.0.host)
    }

    pub(super) fn engine(&self) -> &Engine {
        self.0.host.engine()
    }

    pub(crate) fn request(&self) -> &Arc<ReservationCreateRequest> {
        &self.0.request
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("id", &self.id())
            .field("action", &self.action().name)
            .field("estimate", &self.estimate())
            .finish_non_exhaustive()
    }
}
