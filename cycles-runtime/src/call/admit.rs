//! Decides whether a body may run: the client, the run, and then the authority.

use std::fmt::Write;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::context::Context;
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
use crate::lease::{HoldRef, LeaseTerms};
use crate::occurrence::Occurrence;
use crate::protocol::trace::Trace;
use crate::protocol::{
    Decision, Metrics, Reply, ReservationCreateRequest, ReservationCreateResponse,
};
use crate::settlement::{Asking, Delivery, FailedReserve, Phase, Settle};
use crate::telemetry;

/// Starts the call at once. If the result is dropped, a hold that comes is released.
pub(crate) fn begin(
    spec: Spec,
    host: Arc<dyn Host>,
    around: Context,
) -> impl Future<Output = Result<Hold, Error>> {
    let (started, waiting) = Admission::begin(spec, host, around);
    async move {
        let _waiting = waiting;
        started.await?.map(Hold::started)
    }
}

fn has_no_room(error: &Error) -> bool {
    use ErrorKind::{BudgetExceeded, DebtOutstanding, OverdraftLimitExceeded};
    matches!(error.kind(), BudgetExceeded | DebtOutstanding | OverdraftLimitExceeded)
}

type Begun = (Started<Result<Hold, Error>>, Option<oneshot::Receiver<()>>);

struct Admission {
    host: Arc<dyn Host>,
    run: Option<Arc<Run>>,
    request: Arc<ReservationCreateRequest>,
    delivery: Delivery,
    run_hold: Option<RunHold>,
    terms: Terms,
    settle: Settle,
    span: CallSpan,
    leniency: Leniency,
    role: Role,
    /// A run's refusal, which a shadow call only reports.
    ceiling: Option<Error>,
}

impl Admission {
    /// Also gives a receiver for the caller to keep. Dropping it abandons a reserve that is not yet sent.
    fn begin(spec: Spec, host: Arc<dyn Host>, around: Context) -> Begun {
        let Draft { mut request, terms, settle, shadow, leniency, role, problem, .. } = *spec.0;
        let engine = host.engine();
        request.subject.fill_from(host.defaults());
        engine.cut_labels(&request.action, "metadata", &mut request.metadata);
        // It is tracked first, so that a shutdown either waits for this call or refuses it.
        let mut tracked = engine.settler.tracker.live(Phase::Reserving);
        let ready = match host.route().authority.ready().and_then(|()| engine.settler.admit()) {
            // The shutdown is waiting for the call that grows, and must wait for this too.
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
        let run = around.run_of(&*host).filter(|_| ready.is_ok());
        let (run_hold, ceiling) = match run.map(|run| run.admit(request.estimate, role)) {
            Some(Err(error)) => (None, Some(error)),
            // One call in shadow must not use up a run that is enforced on the others.
            Some(Ok(run_hold)) if !request.is_shadow || engine.mode == Mode::Shadow => {
                (Some(run_hold), None)
            }
            _ => (None, None),
        };
        let trace = around.trace.unwrap_or_else(Trace::fresh);
        let delivery = Delivery::new(host.route().clone(), trace, tracked);
        let span = if role == Role::Call { CallSpan::begin(&request) } else { CallSpan::default() };
        let request = Arc::new(request);
        let mut admission = Box::new(Self {
            host,
            run: around.run,
            request,
            delivery,
            run_hold,
            terms,
            settle,
            span,
            leniency,
            role,
            ceiling,
        });
        let in_shadow = admission.request.is_shadow;
        let outcome = match ready.err().or_else(|| admission.ceiling.take_if(|_| !in_shadow)) {
            None => return admission.start(),
            Some(error) if in_shadow => {
                admission.report_prediction(Err(error));
                Ok(admission.open(None))
            }
            Some(error) => Err(admission.denied(error)),
        };
        (Started::Finished(Some(outcome)), None)
    }

    fn denied(&self, error: Error) -> Error {
        if self.leniency == Leniency::Tentative && error.kind() == ErrorKind::BudgetExceeded {
            return error;
        }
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

    fn start(self: Box<Self>) -> Begun {
        let authority = &self.delivery.route.authority;
        if let Some(answer) = authority.answer_at_once(&Request::Reserve(Arc::clone(&self.request)))
        {
            let answer =
                answer.and_then(TryInto::try_into).map(Reply::bare).map_err(NotReserved::Refused);
            return (Started::Finished(Some(self.conclude(answer))), None);
        }
        let (capabilities, host) = (authority.capabilities(), Arc::clone(&self.host));
        let (caller, waiting) = oneshot::channel();
        let started = capabilities.start(&host.engine().settler.executor, async move {
            let settler = Arc::clone(&self.host.engine().settler);
            let answer = reserve(&settler, &self.delivery, &self.request, caller).await;
            let Ok(reply) = &answer else { return self.conclude(answer) };
            if let Some(id) = reply.reservation_id.as_deref().filter(|_| !self.request.dry_run)
                && let Err(error) = settler.check_room(reply)
            {
                // Until it is given back, this hold has the room that the old spend needs.
                let error = self.denied(error);
                drop(settler.release(self.delivery, id.into(), self.request, "refused").await);
                return Err(error);
            }
            settler.heard(None);
            self.conclude(answer)
        });
        (started, Some(waiting))
    }

    fn conclude(self: Box<Self>, answer: Result<Reserved, NotReserved>) -> Result<Hold, Error> {
        // Its caller has gone, so nobody was refused.
        if let Err(NotReserved::Refused(error)) = &answer
            && error.kind() == ErrorKind::ShutDown
        {
            return Err(error.clone());
        }
        if self.request.is_shadow {
            let answer = answer.map_err(|not| self.explain(not.into_error()));
            return Ok(self.run_in_shadow(answer));
        }
        let error = match answer {
            Ok(reply) => return self.accept(reply),
            Err(NotReserved::Outage(failure)) => match self.hold_in_outage(&failure) {
                Ok(hold) => return Ok(self.run_in_outage(hold)),
                Err(error) => error,
            },
            Err(NotReserved::Refused(error))
                if self.leniency == Leniency::Free && has_no_room(&error) =>
            {
                return Ok(self.open(None));
            }
            Err(NotReserved::Refused(error)) => self.remembering(self.explain(error)),
        };
        Err(self.denied(error))
    }

    fn remember(&self, denial: Option<&Error>) {
        let Engine { allowance, settler, .. } = self.host.engine();
        if let Some(allowance) = allowance {
            allowance.remember(&self.request, denial, settler.executor.now());
        }
    }

    fn remembering(&self, error: Error) -> Error {
        if error.is_ceiling() {
            self.remember(Some(&error));
        }
        error
    }

    fn hold_in_outage(&self, failure: &FailedReserve) -> Result<OutageHold, Error> {
        let Engine { allowance, settler, .. } = self.host.engine();
        let allowance = allowance.as_ref().filter(|_| !self.request.dry_run);
        let allowance = allowance.ok_or_else(|| failure.error.clone())?;
        let authority = Arc::clone(&self.delivery.route.authority);
        let asking = Asking { authority, request: Arc::clone(&self.request) };
        let outage = settler.declare_outage(failure, &asking);
        allowance.admit(&self.request, &failure.error, outage, settler.executor.now())
    }

    fn run_in_outage(self: Box<Self>, hold: OutageHold) -> Hold {
        let ReservationCreateRequest { subject, action, estimate, .. } = (*self.request).clone();
        self.host.engine().report(&Occurrence::AllowedInOutage { subject, action, estimate });
        self.open(None).with(Unheld::InOutage { _hold: hold })
    }

    fn asked(&self) -> String {
        format!("{} for {}", self.request.estimate, self.request.subject.scope_path())
    }

    /// Adds what a server leaves out of its refusals.
    fn explain(&self, error: Error) -> Error {
        if self.delivery.route.authority.capabilities().is_local && error.info().status.is_none() {
            return error;
        }
        let (asked, unit) = (self.asked(), self.request.estimate.unit);
        let detail = |key| error.details().get(key);
        let note = match (error.kind(), detail("expected_units"), detail("remaining")) {
            (ErrorKind::UnitMismatch, Some(units), _) => {
                format!(
                    "the call is in {unit} and the budget in {units}, so change the call's `unit`"
                )
            }
            (ErrorKind::UnitMismatch | ErrorKind::NotFound, ..) => {
                format!("asked {asked}; check that one of its scopes has a budget in {unit}")
            }
            (.., Some(left)) if error.is_ceiling() => format!("asked {asked}, with {left} left"),
            _ if error.is_ceiling() => format!("asked {asked}"),
            _ => return error,
        };
        error.with_note(&note)
    }

    /// The error for an answer that is not an allow.
    fn refusal(&self, reply: &Reserved) -> Option<Error> {
        let reason = reply.reason_code.as_deref().unwrap_or("no reason given");
        let (kind, mut message) = match reply.decision {
            Decision::Allow | Decision::AllowWithCaps => return None,
            Decision::Deny => (ErrorKind::from_reason(reason), format!("denied ({reason})")),
            Decision::Unknown => {
                (ErrorKind::UnexpectedReply, "the decision is not one this release knows".into())
            }
        };
        write!(message, ": asked {}", self.asked()).unwrap_or_default();
        if let Some(tightest) = reply.balances.iter().min_by_key(|b| b.remaining.amount) {
            write!(message, ", with {} left in {}", tightest.remaining, tightest.scope_path)
                .unwrap_or_default();
        }
        Some(Error::new(kind, message).with_info(reply.info.clone()).with_answer(reply))
    }

    fn accept(mut self: Box<Self>, reply: Reserved) -> Result<Hold, Error> {
        let id = reply.reservation_id.as_deref().filter(|id| !id.is_empty());
        let error = match (self.refusal(&reply), id) {
            (Some(refusal), _) => self.remembering(refusal),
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
                "the hold had expired by the time its answer came; try again, or use a longer `ttl`",
            ),
            (None, Some(id)) => {
                let authority = Arc::clone(&self.delivery.route.authority);
                let (trace, request) = (self.delivery.trace, Arc::clone(&self.request));
                let held = HoldRef { id: id.into(), authority, trace, request };
                self.delivery.lease =
                    Some(self.host.engine().settler.leases.keep(held, LeaseTerms::of(&reply)));
                self.remember(None);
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
        if engine.settler.reporter.hears_routine() {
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
        let Self { host, run, request, delivery, run_hold, terms, settle, span, role, .. } = *self;
        Hold::new(
            Call::new(host, request, answer, delivery.trace, run),
            delivery,
            run_hold,
            terms,
            settle,
            span,
            role,
        )
    }
}
