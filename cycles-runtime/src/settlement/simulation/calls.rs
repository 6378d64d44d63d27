//! Simulates a call's lifecycle, mirroring `call/`: wait, reserve, run, settle and return.

use std::sync::Arc;
use std::time::Duration;

use super::oracle::{Call, CallId};
use super::process::{Given, Process, Purpose, Step, journal_id};
use super::scenario::{Incident, TENANTS};
use super::world::Environment;
use crate::authority::{Answer, Authority, Group, Request, ReservationId, typed};
use crate::error::{Error, ErrorKind};
use crate::journal::{Reason, Record};
use crate::lease::LeaseTerms;
use crate::protocol::trace::Trace;
use crate::protocol::{
    Action, Amount, CommitRequest, ReleaseRequest, ReservationCreateRequest,
    ReservationCreateResponse, Subject,
};
use crate::settlement::Settle;
use crate::settlement::core::{
    Began, Cover, FailedReserve, Input, Job, JobId, ProbeTarget, Task, Waiter, WaiterId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    AwaitingJournal(usize),
    Reserving,
    InBody,
    Settling,
}

pub(super) struct Running {
    pub(super) stage: Stage,
    began: Began,
    /// The snapshot for the call's first reserve, and the number of requests sent before it.
    first_sent: (Began, u64),
}

impl Environment {
    pub(super) fn group_of(&self, call: CallId) -> Group {
        let request = &self.oracle.calls[call].request;
        self.oracle.ledger.group(&request.subject, request.estimate.unit)
    }

    fn probe_target(&self, call: CallId) -> ProbeTarget {
        ProbeTarget {
            authority: Process::authority(self),
            request: Arc::clone(&self.oracle.calls[call].request),
        }
    }

    pub(super) fn release_request(&mut self) -> Arc<ReleaseRequest> {
        Arc::new(ReleaseRequest { idempotency_key: self.rng.key(), reason: None })
    }
}

impl Process {
    pub(super) fn add_call(
        &mut self,
        env: &mut Environment,
        tenant: usize,
        estimate: u64,
    ) -> CallId {
        let call = env.oracle.calls.len();
        let (subject, action) =
            (Subject::new().tenant(TENANTS[tenant]), Action::new("sim", call.to_string()));
        let request = ReservationCreateRequest {
            ttl_ms: Some(env.scenario.ttl_ms),
            grace_period_ms: Some(env.scenario.grace_ms),
            overage_policy: env.scenario.overage_policy,
            ..ReservationCreateRequest::with_key(
                env.rng.key(),
                subject,
                action,
                Amount::tokens(estimate),
            )
        };
        env.oracle.calls.push(Call::new(tenant, request.into()));
        self.after(env, Duration::ZERO, Step::BeginCall(call));
        call
    }

    fn enter(&mut self, call: CallId, stage: Stage) {
        self.running.get_mut(&call).unwrap().stage = stage;
    }

    fn refuse(&mut self, env: &mut Environment, call: CallId, error: &Error) {
        env.log(format_args!("call {call} is refused: {error}"));
        self.running.remove(&call);
    }

    pub(super) fn begin_call(&mut self, env: &mut Environment, call: CallId) {
        let Call { tenant, ref request, .. } = env.oracle.calls[call];
        let estimate = request.estimate.amount;
        env.log(format_args!(
            "call {call} begins in process {}: {estimate} for tenant {tenant}",
            self.id
        ));
        if let Err(error) = self.core.admit() {
            return self.refuse(env, call, &error);
        }
        self.handle(env, Input::Reserving);
        let began = self.core.began();
        self.running
            .insert(call, Running { stage: Stage::Reserving, began, first_sent: (began, 0) });
        if let Some(error) = self.core.outage_refusal() {
            let failure = began.failure(error, false, self.now(env), env.scenario.config.timeout);
            return self.handle_outage(env, call, failure);
        }
        match env.scenario.journal_of(tenant).filter(|journal| !self.opened.contains(journal)) {
            Some(journal) => {
                self.enter(call, Stage::AwaitingJournal(journal));
                self.after(env, env.scenario.config.timeout, Step::StopWaitingForJournal(call));
            }
            None => self.wait_for_earlier_spend(env, call),
        }
    }

    pub(super) fn stop_waiting_for_journal(&mut self, env: &mut Environment, call: CallId) {
        if self.running.get(&call).is_some_and(|it| matches!(it.stage, Stage::AwaitingJournal(_))) {
            self.wait_for_earlier_spend(env, call);
        }
    }

    pub(super) fn wait_for_earlier_spend(&mut self, env: &mut Environment, call: CallId) {
        self.enter(call, Stage::Reserving);
        let calls = &mut env.oracle.calls;
        let is_relevant =
            |it: &CallId| calls[*it].tenant == calls[call].tenant && !calls[*it].is_charged;
        calls[call].knew_of = self.known.iter().copied().filter(is_relevant).collect();
        let (group, id) = (env.group_of(call), WaiterId(call as u64));
        let saw_expired_holds = !self.calls_with_expired_holds(env, &group).is_empty();
        if !saw_expired_holds && !self.core.is_behind(|| group.clone()) {
            return self.reserve(env, call, false);
        }
        env.trace.count("waited for old spend");
        if !env.scenario.capabilities.is_worth_waiting_for {
            let input = Input::WaitedTooLong(group.clone(), id);
            self.after(env, env.scenario.config.timeout, Step::Input(input));
        }
        let waiter = Waiter { target: env.probe_target(call), saw_expired_holds };
        self.handle(env, Input::Waiting(group, id, waiter));
    }

    pub(super) fn woken(
        &mut self,
        env: &mut Environment,
        call: CallId,
        outcome: Result<(), Error>,
    ) {
        match outcome {
            Ok(()) => self.reserve(env, call, false),
            Err(error) => self.not_reserved(env, call, error, self.running[&call].began, true),
        }
    }

    fn reserve(&mut self, env: &mut Environment, call: CallId, is_repeat: bool) {
        self.handle(env, Input::Reserving);
        if !is_repeat {
            self.running.get_mut(&call).unwrap().first_sent = (self.core.began(), env.requests);
        }
        let purpose = Purpose::Reserve { call, began: self.core.began(), is_repeat };
        let request = Request::Reserve(Arc::clone(&env.oracle.calls[call].request));
        self.send(env, purpose, request, env.scenario.config.timeout);
    }

    pub(super) fn reserved(
        &mut self,
        env: &mut Environment,
        call: CallId,
        answer: Answer,
        began: Began,
        is_repeat: bool,
    ) {
        let reply = match typed::<Arc<ReservationCreateResponse>>(answer) {
            Ok(reply) => reply,
            Err(error) => {
                if error.is_locked()
                    || !(error.is_outage() || error.kind() == ErrorKind::Overloaded)
                {
                    self.handle(env, Input::ReserveRefused(error.clone()));
                }
                return self.not_reserved(env, call, error, began, is_repeat);
            }
        };
        let (first, _) = self.running[&call].first_sent;
        self.handle(env, Input::Reserved(Arc::clone(&reply), first));
        self.check_spend_is_not_overcounted(env, call, &reply);
        let hold: ReservationId = reply.reservation_id.as_deref().unwrap().into();
        if let Err(error) = self.core.check_remaining(&reply, first) {
            env.log(format_args!("call {call} is refused: {error}"));
            env.trace.count("refused for unsent spend");
            return self.release(env, call, hold);
        }
        if reply.remaining_ttl_ms == Some(0) {
            return self.release(env, call, hold);
        }
        env.oracle.check_admission(call, &reply, |answer| self.core.check_remaining(answer, first));
        self.keep_lease(env, call, hold, LeaseTerms::of(&reply));
        self.run_body(env, call);
    }

    /// Checks that the call would be admitted if the remaining budget covered all the spend that
    /// the response may not include, other than spend that is known to be held.
    fn check_spend_is_not_overcounted(
        &self,
        env: &Environment,
        call: CallId,
        answer: &ReservationCreateResponse,
    ) {
        let (first, requests_before) = self.running[&call].first_sent;
        let latest_ms = env.oracle.latest_ms;
        let is_live =
            |it: &Cover| it.expiry.at > self.now(env) && it.expiry.authority_ms >= latest_ms;
        let mut max_unsent = 0;
        for (&other, given) in &self.given {
            let Call { tenant, spend, .. } = &env.oracle.calls[other];
            if *tenant == env.oracle.calls[call].tenant
                && given.confirmed_after.is_none_or(|it| it > requests_before)
            {
                let held = given.cover.filter(is_live).map_or(0, |cover| cover.amount);
                max_unsent += spend.as_ref().map_or(0, |it| it.0.saturating_sub(held));
            }
        }
        let mut answer = answer.clone();
        answer.balances[0].remaining.amount = max_unsent.cast_signed();
        if let Err(error) = self.core.check_remaining(&answer, first) {
            panic!("call {call} would be refused despite enough budget: {error}");
        }
    }

    fn not_reserved(
        &mut self,
        env: &mut Environment,
        call: CallId,
        error: Error,
        began: Began,
        is_repeat: bool,
    ) {
        if !error.is_ambiguous() {
            return self.refuse(env, call, &error);
        }
        let failure = began.failure(error, is_repeat, self.now(env), env.scenario.config.timeout);
        self.handle(env, Input::ReserveFailed(failure.clone(), env.probe_target(call)));
        if is_repeat || self.core.outage_refusal().is_some() {
            self.handle_outage(env, call, failure);
        } else {
            self.reserve(env, call, true);
        }
    }

    fn handle_outage(&mut self, env: &mut Environment, call: CallId, failure: FailedReserve) {
        if !env.scenario.runs_in_outage {
            return self.refuse(env, call, &failure.error);
        }
        self.handle(env, Input::RunningInOutage(failure, env.probe_target(call)));
        self.run_body(env, call);
    }

    fn run_body(&mut self, env: &mut Environment, call: CallId) {
        env.log(format_args!("call {call} runs"));
        env.oracle.calls[call].was_admitted = true;
        self.enter(call, Stage::InBody);
        let max_ms = if env.has_faults { env.rng.pick(&[20, 20, 500, 3_000, 25_000]) } else { 20 };
        let takes = env.rng.millis(0..=max_ms);
        self.after(env, takes, Step::EndBody(call));
    }

    pub(super) fn end_body(&mut self, env: &mut Environment, call: CallId) {
        let request = Arc::clone(&env.oracle.calls[call].request);
        let hold = self.leases.get(&call).map(|lease| Arc::clone(&lease.hold));
        // The run's final calls, which have the large estimates, only test admission and spend
        // nothing.
        if env.rng.percent(15) || request.estimate.amount > 100 {
            return match hold {
                Some(hold) => self.release(env, call, hold),
                None => drop(self.running.remove(&call)),
            };
        }
        let spent = request.estimate.amount * env.rng.pick(&[2, 5, 10, 10, 10, 13, 30]) / 10;
        let mut commit = CommitRequest {
            idempotency_key: env.rng.key(),
            ..CommitRequest::new(Amount::tokens(spent))
        };
        commit.metadata.insert("label".into(), "value".into());
        let mut record = if let Some(hold) = &hold {
            Record::commit(Arc::clone(hold), request, commit)
        } else {
            let id = format!("outage_{call}");
            Record::event(id.as_str().into(), &id, &request, commit, Reason::DuringOutage)
        };
        record.recorded_at_ms = env.wall_clock(self.machine);
        let settle = env.rng.pick(&[Settle::Await, Settle::Await, Settle::Background]);
        env.log(format_args!(
            "call {call} has spent {spent} on {hold:?}, and settles with {settle:?}"
        ));
        let truth = &mut env.oracle.calls[call];
        (truth.hold, truth.spend) = (hold, Some((spent, Arc::clone(&record.id))));
        truth.is_unjournaled = !env.scenario.has_journal;
        self.settle(env, call, Task::Spend(record), settle);
        if env.rng.percent(15) {
            let delay = env.rng.pick(&[0, 0, 10]);
            self.after(env, Duration::from_millis(delay), Step::DropCall(call));
        }
    }

    /// Drops a call. The program continues and knows of the spend, but has no guarantee yet that
    /// the spend is durable.
    pub(super) fn drop_call(&mut self, env: &mut Environment, call: CallId) {
        if self.running.contains_key(&call) {
            env.log(format_args!("call {call} is dropped"));
            self.handle(env, Input::CallDropped(JobId::Call(call as u64)));
            self.known.insert(call);
        }
    }

    fn release(&mut self, env: &mut Environment, call: CallId, id: ReservationId) {
        self.leases.remove(&call);
        self.released.push(call);
        env.oracle.calls[call].hold = Some(Arc::clone(&id));
        let task = Task::Release {
            id,
            body: env.release_request(),
            reserve: Arc::clone(&env.oracle.calls[call].request),
        };
        self.settle(env, call, task, Settle::Await);
    }

    fn settle(&mut self, env: &mut Environment, call: CallId, task: Task, settle: Settle) {
        self.enter(call, Stage::Settling);
        self.settling.insert(call);
        let Call { tenant, ref request, .. } = env.oracle.calls[call];
        let cover = self.leases.get(&call).map(|it| Cover {
            amount: request.estimate.amount,
            also_held: 0,
            expiry: it.expiry,
        });
        self.given.insert(call, Given { cover, confirmed_after: None });
        let journal = env.scenario.journal_of(tenant).map(journal_id);
        let job = Job::new(
            JobId::Call(call as u64),
            task,
            Self::authority(env),
            Trace::from_random(1),
            journal,
            cover,
        );
        self.handle(env, Input::Settle(job, settle, env.scenario.capabilities));
    }

    pub(super) fn call_returns(&mut self, env: &mut Environment, call: CallId) {
        if self.running.remove(&call).is_none() {
            return;
        }
        env.log(format_args!("call {call} returns"));
        let truth = &env.oracle.calls[call];
        if truth.spend.is_some() && !truth.is_charged && !env.oracle.written_off.contains(&call) {
            env.oracle.owed.insert(call, self.machine);
            self.known.insert(call);
            // This is the worst moment to sleep, and random incidents would seldom hit it.
            let may_sleep = env.has_faults && env.scenario.incidents.contains(&Incident::Sleep);
            if may_sleep && env.rng.percent(10) {
                env.log(format_args!("process {} sleeps until its holds have expired", self.id));
                let duration =
                    Duration::from_millis(2 * env.scenario.ttl_ms + env.scenario.grace_ms);
                self.suspend(env, duration, duration);
            }
        }
    }
}
