//! Decides whether a call may run, by checking the client, then the run, then the authority.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use super::context::Context;
use super::denials::Caller;
use super::hold::Unheld;
use super::outage::OutageHold;
use super::outcome::Terms;
use super::reserve::{NotReserved, Reserved, reserve};
use super::run::RunHold;
use super::shadow::Prediction;
use super::span::CallSpan;
use super::spec::{Draft, Leniency, Role};
use super::{Call, Engine, Hold, Host, Mode, Run, Spec};
use crate::authority::Request;
use crate::error::{Error, ErrorKind};
use crate::executor::Started;
use crate::in_flight::Phase;
use crate::lease::{HoldRef, LeaseTerms};
use crate::occurrence::Occurrence;
use crate::protocol::trace::Trace;
use crate::protocol::{
    Balance, Decision, Metrics, Reply, ReservationCreateRequest, ReservationCreateResponse,
};
use crate::random::unique;
use crate::receipts::Receipts;
use crate::settlement::{Delivery, FailedReserve, ProbeTarget, Settle};
use crate::telemetry;
use crate::waiting::{Limit, Ticket};

/// Starts admission immediately. If the future is dropped, a hold that arrives later is released.
pub(crate) fn begin(
    spec: Spec,
    host: Arc<dyn Host>,
    around: Context,
) -> impl Future<Output = Result<Hold, Error>> {
    let arrival = Admission::arrive(spec, host, around);
    async move {
        let outcome = match arrival {
            Arrival::Requested(asked) => match asked.await? {
                Verdict::Decided(outcome) => outcome,
                Verdict::DoesNotFit(admission, refusal) => {
                    Box::pin(admission.find_headroom(refusal)).await
                }
            },
            Arrival::Behind(admission, limit) => Box::pin(admission.queue_up(limit)).await,
        };
        outcome.map(Hold::started)
    }
}

fn is_out_of_budget(error: &Error) -> bool {
    use ErrorKind::{BudgetExceeded, DebtOutstanding, OverdraftLimitExceeded};
    matches!(error.kind(), BudgetExceeded | DebtOutstanding | OverdraftLimitExceeded)
}

enum Arrival {
    Requested(PendingVerdict),
    /// Earlier calls are waiting at this limit.
    Behind(Box<Admission>, Limit),
}

/// The result of requesting one amount.
pub(super) enum Verdict {
    Decided(Result<Hold, Error>),
    /// The amount does not fit. No denial has been reported yet.
    DoesNotFit(Box<Admission>, Error),
}

/// A verdict that is still to come. Dropping it abandons a reserve request that is not yet sent.
pub(super) struct PendingVerdict {
    verdict: Started<Verdict>,
    _caller: Option<oneshot::Receiver<()>>,
}

impl From<Verdict> for PendingVerdict {
    fn from(verdict: Verdict) -> Self {
        Self { verdict: Started::Finished(Some(verdict)), _caller: None }
    }
}

impl Future for PendingVerdict {
    type Output = Result<Verdict, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.verdict).poll(cx)
    }
}

pub(super) struct Admission {
    pub(super) host: Arc<dyn Host>,
    run: Option<Arc<Run>>,
    /// The enclosing call.
    pub(super) parent: Option<Call>,
    receipts: Receipts,
    pub(super) request: Arc<ReservationCreateRequest>,
    /// The original estimate, before any reduction.
    pub(super) wanted: u64,
    pub(super) delivery: Delivery,
    run_hold: Option<RunHold>,
    terms: Terms,
    wait: Option<Duration>,
    settle: Settle,
    span: CallSpan,
    pub(super) leniency: Leniency,
    pub(super) ticket: Option<Ticket>,
    role: Role,
    /// A run's refusal, which a shadow call only reports.
    ceiling: Option<Error>,
}

impl Admission {
    fn arrive(spec: Spec, host: Arc<dyn Host>, around: Context) -> Arrival {
        let Draft { mut request, terms, wait, settle, shadow, leniency, role, problem, .. } =
            *spec.0;
        let engine = host.engine();
        request.subject.fill_from(host.defaults());
        engine.cut_labels(&request.action, "metadata", &mut request.metadata);
        // Track the call first, so that a shutdown either waits for it or refuses it.
        let mut tracked = engine.settler.tracker.live(Phase::Reserving);
        let ready = match host.route().authority.ready().and_then(|()| engine.settler.admit()) {
            // The shutdown is waiting for the growing call, so it must also wait for the growth.
            Err(error) if role == Role::Growth && error.kind() == ErrorKind::ShutDown => {
                tracked = engine.settler.tracker.old(Phase::Reserving);
                Ok(())
            }
            ready => ready,
        };
        let ready = problem
            .map_or_else(|| ready.and_then(|()| request.check().map_err(Error::invalid)), Err);

        request.is_shadow = !request.dry_run && (shadow || engine.mode == Mode::Shadow);
        request.dry_run |= request.is_shadow;
        let ticket = wait
            .or(engine.wait)
            .filter(|_| !request.dry_run)
            .and_then(|wait| engine.settler.queues.ticket(wait));
        let trace = around.trace.unwrap_or_else(Trace::fresh);
        let delivery = Delivery::new(host.route().clone(), trace, tracked);
        let span = if role == Role::Call { CallSpan::begin(&request) } else { CallSpan::default() };
        let admission = Box::new(Self {
            host,
            run: around.run,
            parent: around.call,
            receipts: around.receipts,
            wanted: request.estimate.amount,
            request: Arc::new(request),
            delivery,
            run_hold: None,
            terms,
            wait,
            settle,
            span,
            leniency,
            ticket,
            role,
            ceiling: None,
        });
        let outcome = match ready {
            Ok(()) => {
                return match admission.queue_ahead() {
                    Some(limit) => Arrival::Behind(admission, limit),
                    None => Arrival::Requested(admission.ask()),
                };
            }
            Err(error) if admission.request.is_shadow => {
                admission.report_prediction(Err(error));
                Ok(admission.open(None))
            }
            Err(error) => Err(admission.denied(error)),
        };
        Arrival::Requested(Verdict::Decided(outcome).into())
    }

    /// The innermost run that the call counts against.
    pub(super) fn counted_run(&self) -> Option<&Arc<Run>> {
        self.host.engine().counted_run(self.run.as_ref())
    }

    /// Asks the run, and then the authority.
    fn ask(mut self: Box<Self>) -> PendingVerdict {
        let Engine { mode, settler, .. } = self.host.engine();
        let admit = |run: &Arc<Run>| run.admit(self.request.estimate, self.role, &settler.queues);
        match self.counted_run().map(admit) {
            Some(Err(error)) if self.request.is_shadow => self.ceiling = Some(error),
            Some(Err(error)) => return self.refused(error).into(),
            // A single shadow call must not use up a run that is enforced on other calls.
            Some(Ok(run_hold)) if !self.request.is_shadow || *mode == Mode::Shadow => {
                self.run_hold = Some(run_hold);
            }
            _ => {}
        }
        self.start()
    }

    pub(super) fn ask_again(mut self: Box<Self>, amount: u64) -> PendingVerdict {
        self.delivery.tracked.enter(Phase::Reserving);
        if self.role == Role::Call
            && let Err(error) = self.host.engine().settler.admit()
        {
            return Verdict::Decided(Err(self.denied(error))).into();
        }
        let request = Arc::make_mut(&mut self.request);
        request.estimate.amount = amount;
        request.idempotency_key = unique();
        self.span.resized(amount);
        self.ask()
    }

    /// Like `denied`, for a server's refusal that was remembered as permanent before the balances
    /// showed that the call is only busy.
    pub(super) fn denied_as_busy(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::BudgetExceeded {
            return self.denied(error);
        }
        self.remember_allowed(&[]);
        self.denied(self.remember_denial(error))
    }

    fn refused(mut self: Box<Self>, error: Error) -> Verdict {
        // A call holds nothing while it waits, so two calls cannot deadlock.
        self.run_hold = None;
        if self.needs_limit_snapshot(&error) {
            return Verdict::DoesNotFit(self, error);
        }
        Verdict::Decided(Err(self.denied(error)))
    }

    pub(super) fn denied(&self, error: Error) -> Error {
        let outcome = if error.is_ceiling() { "denied" } else { "refused" };
        self.span.refused(outcome, &error);
        if self.role == Role::Call {
            telemetry::call_ended(&self.request, outcome, None, &Metrics::new());
        }
        let ReservationCreateRequest { subject, action, estimate, .. } = (*self.request).clone();
        self.host.engine().report(&Occurrence::Denied {
            subject,
            action,
            estimate,
            error: error.clone(),
        });
        error
    }

    fn start(self: Box<Self>) -> PendingVerdict {
        let authority = &self.delivery.route.authority;
        if let Some(answer) = authority.answer_at_once(&Request::Reserve(Arc::clone(&self.request)))
        {
            let answer =
                answer.and_then(TryInto::try_into).map(Reply::bare).map_err(NotReserved::Refused);
            return self.conclude(answer).into();
        }
        let (capabilities, host) = (authority.capabilities(), Arc::clone(&self.host));
        let (caller, waiting) = oneshot::channel();
        let verdict = capabilities.start(&host.engine().settler.executor, async move {
            let settler = Arc::clone(&self.host.engine().settler);
            let (reply, first_sent) =
                match reserve(&settler, &self.delivery, &self.request, caller).await {
                    Ok(reserved) => reserved,
                    Err(not_reserved) => return self.conclude(Err(not_reserved)),
                };
            if let Err(error) = settler.reserved(&reply, first_sent)
                && let Some(id) = reply.reservation_id.as_deref().filter(|_| !self.request.dry_run)
            {
                // Until it is released, this hold takes budget that the unconfirmed spend needs.
                let error = self.denied(error);
                drop(settler.release(self.delivery, id.into(), self.request, "refused").await);
                return Verdict::Decided(Err(error));
            }
            self.conclude(Ok(reply))
        });
        PendingVerdict { verdict, _caller: Some(waiting) }
    }

    fn conclude(self: Box<Self>, answer: Result<Reserved, NotReserved>) -> Verdict {
        // The caller is gone, so there is no refusal to report.
        if let Err(NotReserved::Refused(error)) = &answer
            && error.kind() == ErrorKind::ShutDown
        {
            return Verdict::Decided(Err(error.clone()));
        }
        if self.request.is_shadow {
            let answer = answer.map_err(|not| self.explain(not.into_error()));
            return Verdict::Decided(Ok(self.run_in_shadow(answer)));
        }
        let error = match answer {
            Ok(reply) => return Verdict::Decided(self.accept(reply)),
            Err(NotReserved::Outage(failure)) => match self.hold_in_outage(&failure) {
                Ok(hold) => return Verdict::Decided(Ok(self.run_in_outage(hold))),
                Err(error) if self.leniency == Leniency::Free && is_out_of_budget(&error) => {
                    return Verdict::Decided(Ok(self.open(None)));
                }
                Err(error) => return Verdict::Decided(Err(self.denied(error))),
            },
            Err(NotReserved::Refused(error))
                if self.leniency == Leniency::Free && is_out_of_budget(&error) =>
            {
                return Verdict::Decided(Ok(self.open(None)));
            }
            Err(NotReserved::Refused(error)) => self.remember_denial(self.explain(error)),
        };
        self.refused(error)
    }

    pub(super) fn remember_allowed(&self, balances: &[Balance]) {
        if let Some(allowance) = &self.host.engine().allowance {
            allowance.allowed(&self.request, &*self.delivery.route.authority, balances);
        }
    }

    fn remember_denial(&self, error: Error) -> Error {
        let Engine { allowance, settler, .. } = self.host.engine();
        if let Some(allowance) = allowance.as_ref().filter(|_| error.is_ceiling()) {
            let caller = Caller::new(&self.request, &*self.delivery.route.authority);
            allowance.denied(&caller, &error, settler.executor.now());
        }
        error
    }

    fn hold_in_outage(&self, failure: &FailedReserve) -> Result<OutageHold, Error> {
        let Engine { allowance, settler, .. } = self.host.engine();
        let allowance = allowance.as_ref().filter(|_| !self.request.dry_run);
        let allowance = allowance.ok_or_else(|| failure.error.clone())?;
        let authority = Arc::clone(&self.delivery.route.authority);
        let caller = Caller::new(&self.request, &*authority);
        let target =
            ProbeTarget { authority: Arc::clone(&authority), request: Arc::clone(&self.request) };
        let outage = settler.declare_outage(failure, target);
        let hold = allowance.admit(&caller, &failure.error, outage, settler.executor.now())?;
        // If no budget matches the call, its spend could never be charged.
        authority.require_budget(&self.request).map(|()| hold)
    }

    fn run_in_outage(self: Box<Self>, hold: OutageHold) -> Hold {
        let ReservationCreateRequest { subject, action, estimate, .. } = (*self.request).clone();
        self.host.engine().report(&Occurrence::AllowedInOutage { subject, action, estimate });
        self.open(None).with(Unheld::InOutage(hold))
    }

    fn accept(mut self: Box<Self>, reply: Reserved) -> Result<Hold, Error> {
        let id = reply.reservation_id.as_deref().filter(|id| !id.is_empty());
        let error = match (self.refusal(&reply), id) {
            (Some(refusal), _) => self.remember_denial(refusal),
            (None, _) if self.request.dry_run => {
                let message = format!("dry run: {} would be allowed", self.asked());
                Error::new(ErrorKind::DryRun, message)
                    .with_info(reply.info.clone())
                    .with_answer(&reply)
            }
            (None, None) => Error::new(
                ErrorKind::UnexpectedReply,
                "the server allowed the call but holds nothing for it, as it does for a tenant in \
                 observe mode; turn that off, or set mode = \"shadow\" here",
            )
            .with_info(reply.info.clone()),
            (None, Some(_)) if reply.remaining_ttl_ms == Some(0) => Error::new(
                ErrorKind::Unreachable,
                "the hold expired before the reply arrived; try again, or use a longer `ttl`",
            ),
            (None, Some(id)) => {
                let authority = Arc::clone(&self.delivery.route.authority);
                let (trace, request) = (self.delivery.trace, Arc::clone(&self.request));
                let held = HoldRef { id: id.into(), authority, trace, request };
                self.delivery.lease =
                    Some(self.host.engine().settler.leases.keep(held, LeaseTerms::of(&reply)));
                self.remember_allowed(&reply.balances);
                self.report_hold(id);
                return Ok(self.open(Some(reply.body)));
            }
        };
        let error = if error.kind() == ErrorKind::DryRun { error } else { self.denied(error) };
        if let Some(id) = id {
            self.host.engine().settler.release(self.delivery, id.into(), self.request, "refused");
        }
        Err(error)
    }

    fn report_hold(&self, id: &str) {
        let engine = self.host.engine();
        if engine.settler.reporter.wants_routine_events() {
            let ReservationCreateRequest { subject, action, estimate, .. } = &*self.request;
            let (subject, action, estimate) = (subject.clone(), action.clone(), *estimate);
            engine.report(&Occurrence::Reserved {
                reservation_id: id.to_owned(),
                subject,
                action,
                estimate,
            });
        }
    }

    fn run_in_shadow(mut self: Box<Self>, answer: Result<Reserved, Error>) -> Hold {
        let answered = answer.as_ref().map_err(Clone::clone);
        let answered =
            answered.and_then(|reply| self.refusal(reply).map_or(Ok(reply.decision), Err));
        let allowed_at = answered.is_ok().then(|| self.host.engine().settler.executor.now());
        let verdict = self.ceiling.take().map_or(answered, Err);
        let prediction = Prediction { allowed_at, is_denied: verdict.is_err() };
        self.report_prediction(verdict);
        self.open(answer.ok().map(|reply| reply.body)).with(Unheld::InShadow(prediction))
    }

    fn report_prediction(&self, verdict: Result<Decision, Error>) {
        let ReservationCreateRequest { subject, action, estimate, .. } = (*self.request).clone();
        self.host.engine().report(&match verdict {
            Ok(decision) => Occurrence::ShadowAllowed { subject, action, estimate, decision },
            Err(error) => Occurrence::ShadowDenied { subject, action, estimate, error },
        });
    }

    fn open(self: Box<Self>, answer: Option<Arc<ReservationCreateResponse>>) -> Hold {
        let Self {
            host,
            run,
            parent,
            receipts,
            request,
            delivery,
            run_hold,
            terms,
            wait,
            settle,
            span,
            role,
            ..
        } = *self;
        let around = Context { run, call: parent, receipts, ..Context::default() };
        Hold::new(
            Call::new(host, request, answer, delivery.trace, around, terms, wait),
            delivery,
            run_hold,
            settle,
            span,
            role,
        )
    }
}
