//! One simulated client: the real core, and a driver that performs its effects in the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::calls::Running;
use super::disk::FileName;
use super::leases::{Lease, Renewal};
use super::network::{Sender, describe};
use super::oracle::{CallId, call_of};
use super::scenario::TENANTS;
use super::world::Environment;
use crate::authority::{Answer, Authority, Request, ReservationId, timed_out};
use crate::journal::{JournalId, Owner};
use crate::lease::Expiry;
use crate::occurrence::Occurrence;
use crate::schedule::Schedule;
use crate::settlement::Finish;
use crate::settlement::core::{
    Began, Core, Cover, Effect, Input, JobId, JournalOp, Probe, Progress, WaiterId,
};
use crate::time::Now;

/// Something that a process does at a time on its own monotonic clock.
pub(super) enum Step {
    Input(Input),
    Answer(u64, Answer),
    /// An operation for the disk thread, and the job that is still waiting for a write's result, if
    /// any.
    Disk(usize, JournalOp, Option<JobId>),
    Opened(usize),
    BeginCall(CallId),
    StopWaitingForJournal(CallId),
    EndBody(CallId),
    DropCall(CallId),
    Beat(CallId, ReservationId),
    Expire(CallId, ReservationId),
    DropClient,
    BeginFlush(Finish, Duration),
    PollFlush(Finish, Instant),
}

/// What a request was sent for.
pub(super) enum Purpose {
    Job(JobId),
    Probe(Probe),
    Reserve { call: CallId, began: Began, is_repeat: bool },
    Extend(CallId, ReservationId),
    Renew(CallId, ReservationId),
    ReleaseSpare { tenant: usize },
}

/// What a core knows of one call's spend.
#[derive(Default)]
pub(super) struct Given {
    /// The call's hold, as long as the core has no reason to doubt it.
    pub(super) cover: Option<Cover>,
    /// The number of requests that had been sent when the core saw the spend confirmed.
    pub(super) confirmed_after: Option<u64>,
}

pub(super) struct Process {
    pub(super) id: usize,
    pub(super) machine: usize,
    pub(super) core: Core,
    has_exited: bool,
    pub(super) steps: Schedule<Step>,
    /// How far its monotonic clock is behind, because of the time that it has slept.
    lag: Duration,
    resumes_at: Instant,
    /// The requests in flight, each with the time when it was sent.
    requests: BTreeMap<u64, (Purpose, Instant)>,
    /// When its disk thread will have finished all queued operations.
    pub(super) disk_free_at: Instant,
    /// The records that it is settling, which a scan does not return again.
    pub(super) owned: BTreeSet<FileName>,
    pub(super) opened: BTreeSet<usize>,
    pub(super) running: BTreeMap<CallId, Running>,
    pub(super) leases: BTreeMap<CallId, Lease>,
    pub(super) renewals: BTreeMap<usize, Renewal>,
    /// The calls whose spend it knows of: its own that have returned, and those in its journal.
    pub(super) known: BTreeSet<CallId>,
    /// All the spend that its core has been given.
    pub(super) given: BTreeMap<CallId, Given>,
    /// Its own calls whose jobs have not ended.
    pub(super) settling: BTreeSet<CallId>,
    /// Its own calls that ended with a release.
    pub(super) released: Vec<CallId>,
}

pub(super) fn journal_id(journal: usize) -> JournalId {
    JournalId::new(Owner::ledger(), TENANTS[journal])
}

impl Process {
    pub(super) fn start(env: &mut Environment, id: usize, machine: usize) -> Self {
        env.log(format_args!("process {id} starts on machine {machine}"));
        let now = Now { instant: env.now, unix_ms: env.wall_clock(machine) };
        let mut core = Core::new(env.scenario.config, env.rng.generator(), now);
        core.queue_limits = env.scenario.queue_limits;
        let mut process = Self {
            id,
            machine,
            core,
            has_exited: false,
            steps: Schedule::default(),
            lag: Duration::ZERO,
            resumes_at: env.now,
            requests: BTreeMap::new(),
            disk_free_at: env.now,
            owned: BTreeSet::new(),
            opened: BTreeSet::new(),
            running: BTreeMap::new(),
            leases: BTreeMap::new(),
            renewals: BTreeMap::new(),
            known: BTreeSet::new(),
            given: BTreeMap::new(),
            settling: BTreeSet::new(),
            released: Vec::new(),
        };
        let journals: BTreeSet<usize> =
            (0..TENANTS.len()).filter_map(|it| env.scenario.journal_of(it)).collect();
        for journal in journals {
            process.handle(env, Input::Serve(journal_id(journal), Self::authority(env)));
        }
        process
    }

    pub(super) fn authority(env: &Environment) -> Arc<dyn Authority> {
        env.oracle.ledger.clone()
    }

    /// Ends the process. Spend that is not in a journal is lost with it.
    pub(super) fn end(self, env: &mut Environment) {
        env.log(format_args!("process {} ends", self.id));
        for call in self.settling {
            excuse_if_unjournaled(env, call, self.machine);
        }
    }

    pub(super) fn suspend(
        &mut self,
        env: &Environment,
        duration: Duration,
        clock_stops_for: Duration,
    ) {
        self.resumes_at = self.resumes_at.max(env.now) + duration;
        self.lag += clock_stops_for;
    }

    /// Returns the time on its monotonic clock or, if it is suspended, the time when it will
    /// resume.
    pub(super) fn now(&self, env: &Environment) -> Instant {
        env.now.max(self.resumes_at) - self.lag
    }

    pub(super) fn after(&mut self, env: &Environment, delay: Duration, step: Step) {
        self.steps.add(self.now(env) + delay, step);
    }

    pub(super) fn next_step(&self) -> Option<Instant> {
        let next = self.steps.next().into_iter().chain(self.core.next_tick()).min()?;
        Some((next + self.lag).max(self.resumes_at))
    }

    /// A real client's thread ends when its core needs no more ticks.
    pub(super) fn has_ended(&self) -> bool {
        let is_idle = self.running.is_empty() && !self.core.has_jobs();
        self.has_exited || (is_idle && self.core.next_tick().is_none())
    }

    pub(super) fn unfinished(&self, now: Instant) -> Option<String> {
        let Self { id, running, core, .. } = self;
        if self.resumes_at >= now || self.disk_free_at + self.lag > now + Duration::from_secs(1) {
            return Some(format!("process {id} is suspended, or waits for its disk"));
        }
        if let Some(call) = running.keys().next() {
            return Some(format!("call {call} has not returned"));
        }
        (core.has_jobs() || core.pending_records() > 0 || core.is_closed())
            .then(|| format!("process {id} has not finished settling"))
    }

    pub(super) fn step(&mut self, env: &mut Environment) {
        let now = self.now(env);
        let is_tick_first =
            self.core.next_tick().is_some_and(|at| self.steps.next().is_none_or(|step| at < step));
        let step = if is_tick_first {
            Step::Input(Input::Tick)
        } else {
            self.steps.pop_due(now).unwrap().1
        };
        match step {
            Step::Input(input) => self.handle(env, input),
            Step::Answer(request, answer) => self.answered(env, request, answer),
            Step::Disk(journal, op, job) => self.use_disk(env, journal, op, job),
            Step::Opened(journal) => self.journal_opened(env, journal),
            Step::BeginCall(call) => self.begin_call(env, call),
            Step::StopWaitingForJournal(call) => self.stop_waiting_for_journal(env, call),
            Step::EndBody(call) => self.end_body(env, call),
            Step::DropCall(call) => self.drop_call(env, call),
            Step::Beat(call, hold) => self.beat(env, call, &hold),
            Step::Expire(call, hold) => self.mark_expired(env, call, &hold),
            Step::DropClient => self.handle(env, Input::Close),
            Step::BeginFlush(finish, limit) => {
                self.handle(env, Input::FlushBegan);
                if finish == Finish::Shutdown {
                    self.handle(env, Input::Close);
                }
                self.handle(env, Input::Flush);
                self.poll_flush(env, finish, now + limit);
            }
            Step::PollFlush(finish, deadline) => self.poll_flush(env, finish, deadline),
        }
    }

    pub(super) fn begin_flush(&mut self, env: &mut Environment, finish: Finish, limit: Duration) {
        self.after(env, Duration::ZERO, Step::BeginFlush(finish, limit));
    }

    fn poll_flush(&mut self, env: &mut Environment, finish: Finish, deadline: Instant) {
        let has_calls = finish == Finish::Shutdown && !self.running.is_empty();
        if (has_calls || self.core.is_busy(JobId::Call(u64::MAX))) && self.now(env) < deadline {
            return self.after(env, Duration::from_millis(100), Step::PollFlush(finish, deadline));
        }
        self.handle(env, Input::FlushEnded(finish));
        self.has_exited = finish == Finish::Shutdown;
    }

    pub(super) fn handle(&mut self, env: &mut Environment, input: Input) {
        let now = Now { instant: self.now(env), unix_ms: env.wall_clock(self.machine) };
        let replayed = match &input {
            Input::Found(_, record) => std::slice::from_ref(record),
            Input::Page(_, Some(page)) => &page.records,
            _ => &[],
        };
        for record in replayed {
            self.given.insert(call_of(&record.action().unwrap()), Given::default());
        }
        for effect in self.core.handle(now, input) {
            self.perform(env, effect);
        }
    }

    fn perform(&mut self, env: &mut Environment, effect: Effect) {
        let timeout = env.scenario.config.timeout;
        match effect {
            Effect::Send(job, _, request, _) => {
                if matches!(request, Request::Get(_)) {
                    env.trace.count("looked up");
                }
                self.send(env, Purpose::Job(job), request, timeout);
            }
            Effect::Journal(id, op) => {
                let journal = (0..TENANTS.len()).find(|&it| journal_id(it) == id).unwrap();
                self.queue_for_disk(env, journal, op);
            }
            Effect::Probe(probe) => {
                let request = Request::Reserve(Arc::clone(&probe.request));
                self.send(env, Purpose::Probe(probe), request, timeout);
            }
            Effect::Renew(group) => self.renew_expired(env, group),
            Effect::Wake(WaiterId(call), outcome) => {
                self.woken(env, usize::try_from(call).unwrap(), outcome);
            }
            Effect::Progress(job, progress) => self.progress(env, job, progress),
            Effect::Confirmed(job, _) => {
                if let Some(given) = self.given.get_mut(&call_of(&job.about().2)) {
                    given.confirmed_after = Some(env.requests);
                }
                self.progress(env, job.id, Progress::Ended);
            }
            Effect::Report(occurrence) => self.report(env, &occurrence),
        }
    }

    fn report(&mut self, env: &mut Environment, occurrence: &Occurrence) {
        env.log(format_args!("process {}: {occurrence}", self.id));
        env.trace.count_variant(occurrence);
        let is_too_old = matches!(occurrence, Occurrence::RecordSetAside { reason, .. } if reason.contains("7 days"));
        let call = match occurrence {
            Occurrence::Abandoned { action, .. } => {
                assert!(self.core.is_closed(), "a client that is still in use gives up spend");
                return excuse_if_unjournaled(env, call_of(action), self.machine);
            }
            Occurrence::RecordSetAside { reservation_id: Some(id), .. } => env
                .oracle
                .calls
                .iter()
                .position(|it| it.spend.as_ref().is_some_and(|it| *it.1 == **id))
                .unwrap(),
            Occurrence::Retained { action, error, .. } if error.is_outage() => {
                return self.doubt_hold(call_of(action));
            }
            Occurrence::CommitRefused { action, .. } => call_of(action),
            _ => return,
        };
        let is_excused = (is_too_old && env.has_jumped_far) || env.oracle.calls[call].is_charged;
        assert!(is_excused, "the spend of call {call} is set aside, and could be charged");
        env.oracle.owed.remove(&call);
        env.oracle.written_off.insert(call);
    }

    fn latest_expiry(&mut self, job: JobId) -> Option<Expiry> {
        let call = own_call(job)?;
        let expiry = self.leases.get(&call)?.expiry;
        if let Some(cover) = &mut self.given.get_mut(&call)?.cover {
            cover.expiry.at = cover.expiry.at.min(expiry.at);
        }
        Some(expiry)
    }

    fn doubt_hold(&mut self, call: CallId) {
        if let Some(given) = self.given.get_mut(&call) {
            given.cover = None;
        }
    }

    fn progress(&mut self, env: &mut Environment, job: JobId, progress: Progress) {
        let Some(call) = own_call(job) else { return };
        if matches!(progress, Progress::StopHeartbeat | Progress::GiveUpHolds | Progress::Ended) {
            self.leases.remove(&call);
        }
        if progress == Progress::StopHeartbeat {
            self.doubt_hold(call);
        }
        if matches!(progress, Progress::MayReturn | Progress::Ended) {
            self.call_returns(env, call);
        }
        if progress == Progress::Ended {
            self.settling.remove(&call);
        }
    }

    pub(super) fn send(
        &mut self,
        env: &mut Environment,
        purpose: Purpose,
        request: Request,
        timeout: Duration,
    ) {
        env.requests += 1;
        let number = env.requests;
        let about = match &purpose {
            Purpose::Job(job) => format!("{job:?}"),
            Purpose::Reserve { call, .. } | Purpose::Extend(call, _) | Purpose::Renew(call, _) => {
                format!("call {call}")
            }
            Purpose::Probe(_) => "a probe".to_owned(),
            Purpose::ReleaseSpare { .. } => "a spare hold".to_owned(),
        };
        env.log(format_args!(
            "process {} sends request {number}: {} for {about}",
            self.id,
            request.operation()
        ));
        self.requests.insert(number, (purpose, self.now(env)));
        self.after(env, timeout, Step::Answer(number, Err(timed_out(timeout))));
        env.transmit(Sender { process: self.id, request: number }, request);
    }

    pub(super) fn receive(&mut self, env: &Environment, request: u64, answer: Answer) {
        self.after(env, Duration::ZERO, Step::Answer(request, answer));
    }

    /// Handles a reply or its timeout, whichever comes first.
    fn answered(&mut self, env: &mut Environment, request: u64, mut answer: Answer) {
        let Some((purpose, sent_at)) = self.requests.remove(&request) else { return };
        env.log(format_args!(
            "process {} gets for request {request}: {}",
            self.id,
            describe(&answer)
        ));
        if let Ok(reply) = &mut answer {
            reply.info.round_trip = self.now(env) - sent_at;
        }
        match purpose {
            Purpose::Job(job) => {
                let expiry = self.latest_expiry(job);
                self.handle(env, Input::Answered(job, answer.map(|reply| reply.body), expiry));
            }
            Purpose::Probe(probe) => self.handle(env, Input::Probed(probe, answer.map(drop))),
            Purpose::Reserve { call, began, is_repeat } => {
                self.reserved(env, call, answer, began, is_repeat);
            }
            Purpose::Extend(call, hold) => self.extended(env, call, &hold, answer),
            Purpose::Renew(call, hold) => self.renewed(env, call, &hold, answer),
            Purpose::ReleaseSpare { tenant } => self.end_renewal(env, tenant, Ok(())),
        }
    }
}

fn own_call(job: JobId) -> Option<CallId> {
    if let JobId::Call(call) = job { usize::try_from(call).ok() } else { None }
}

fn excuse_if_unjournaled(env: &mut Environment, call: CallId, machine: usize) {
    if env.oracle.calls[call].is_unjournaled && !env.is_on_disk(call, machine) {
        env.oracle.owed.remove(&call);
        env.oracle.written_off.insert(call);
        env.trace.count("lost with no journal");
    }
}
