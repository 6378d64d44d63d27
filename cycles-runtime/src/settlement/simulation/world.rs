//! Drives one run: advances time, injects incidents, and checks the result once the faults stop.

use std::fmt::Arguments;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::disk::Disk;
use super::network::{Downtime, Message, Sender};
use super::oracle::Oracle;
use super::process::{Process, Step};
use super::rng::Rng;
use super::scenario::{Incident, Scenario, TENANTS};
use super::trace::Trace;
use crate::authority::Answer;
use crate::journal::EVENT_MEMORY_MS;
use crate::schedule::Schedule;
use crate::settlement::Finish;
use crate::time::millis;

const START_MS: u64 = 1_800_000_000_000;
/// The time allowed after the last fault. It covers the longest body, hold, rest and jump of the
/// ledger's clock.
const TIME_TO_SETTLE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A run that takes more steps than this is in a livelock.
const MAX_STEPS: u64 = 500_000;

pub(super) enum Event {
    Call,
    Incident(Incident),
    Start { slot: usize },
    Arrive(Message),
    Reply(Sender, Answer),
}

pub(super) struct Machine {
    pub(super) disk: Disk,
    /// How far its wall clock is ahead.
    skew_ms: i64,
}

/// Everything outside the processes.
pub(super) struct Environment {
    pub(super) scenario: Scenario,
    pub(super) rng: Rng,
    pub(super) trace: Trace,
    pub(super) oracle: Oracle,
    pub(super) machines: Vec<Machine>,
    pub(super) now: Instant,
    pub(super) has_faults: bool,
    pub(super) downtime: Downtime,
    /// Some wall clock has jumped by more than the time for which an event's key is remembered.
    pub(super) has_jumped_far: bool,
    pub(super) requests: u64,
    began: Instant,
    ledger_skew_ms: i64,
    events: Schedule<Event>,
}

impl Environment {
    pub(super) fn log(&mut self, what: Arguments<'_>) {
        self.trace.step(self.now - self.began, what);
    }

    pub(super) fn after(&mut self, delay: Duration, event: Event) {
        self.events.add(self.now + delay, event);
    }

    fn unix_ms(&self, skew_ms: i64) -> u64 {
        (START_MS + millis(self.now - self.began)).saturating_add_signed(skew_ms)
    }

    pub(super) fn wall_clock(&self, machine: usize) -> u64 {
        self.unix_ms(self.machines[machine].skew_ms)
    }

    fn advance_to(&mut self, now: Instant) {
        self.now = self.now.max(now);
        let ledger_ms = self.unix_ms(self.ledger_skew_ms);
        self.oracle.clock_ms.store(ledger_ms, Ordering::Relaxed);
        self.oracle.latest_ms = self.oracle.latest_ms.max(ledger_ms);
    }
}

pub(super) struct World {
    env: Environment,
    /// A process that ends is started again in its slot.
    slots: Vec<Option<Process>>,
    started: usize,
    steps: u64,
}

impl World {
    pub(super) fn new(seed: u64, prints_steps: bool) -> Self {
        // Only differences from this instant are used, so the run stays deterministic.
        let (now, mut rng) = (Instant::now(), Rng::new(seed));
        let scenario = Scenario::choose(&mut rng);
        let slots = (0..scenario.processes).map(|_| None).collect();
        let env = Environment {
            oracle: Oracle::new(&scenario, &mut rng, START_MS),
            machines: (0..scenario.machines)
                .map(|_| Machine { disk: Disk::new(now), skew_ms: 0 })
                .collect(),
            scenario,
            rng,
            trace: Trace::new(prints_steps),
            now,
            has_faults: true,
            downtime: None,
            has_jumped_far: false,
            requests: 0,
            began: now,
            ledger_skew_ms: 0,
            events: Schedule::default(),
        };
        Self { env, slots, started: 0, steps: 0 }
    }

    pub(super) fn run(mut self) -> Trace {
        self.plan();
        self.run_for(Duration::from_millis(self.env.scenario.duration_ms));
        self.env.has_faults = false;
        self.env.log(format_args!("the faults stop"));
        self.settle();
        self.check_callers_with_money_are_admitted();
        self.env.trace
    }

    fn plan(&mut self) {
        let env = &mut self.env;
        env.trace.step(Duration::ZERO, format_args!("{:?}", env.scenario));
        env.trace.count_variant(&env.scenario.capabilities.journaling);
        let mut events: Vec<Event> = (0..env.scenario.calls).map(|_| Event::Call).collect();
        for &incident in &env.scenario.incidents {
            events.extend((0..env.rng.number(1..=3)).map(|_| Event::Incident(incident)));
        }
        for slot in 0..self.slots.len() {
            env.after(Duration::ZERO, Event::Start { slot });
        }
        for event in events {
            let delay = env.rng.millis(0..=env.scenario.duration_ms);
            env.after(delay, event);
        }
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.env.now + duration;
        loop {
            let due = |(slot, process): (usize, &Option<Process>)| {
                Some((process.as_ref()?.next_step()?, Some(slot)))
            };
            let processes = self.slots.iter().enumerate().filter_map(due);
            let next = processes.chain(self.env.events.next().map(|at| (at, None))).min();
            let Some((at, slot)) = next.filter(|next| next.0 <= end) else {
                return self.env.advance_to(end);
            };
            self.env.advance_to(at);
            match slot {
                Some(slot) => self.step_process(slot),
                None => self.step_environment(),
            }
            self.env.check_owed_spend_is_safe();
            self.steps += 1;
            assert!(self.steps < MAX_STEPS, "the run is spinning: {:?}", self.unsettled());
        }
    }

    fn step_process(&mut self, slot: usize) {
        let process = self.slots[slot].as_mut().unwrap();
        process.step(&mut self.env);
        if process.has_ended() {
            self.end_process(slot);
        }
    }

    fn step_environment(&mut self) {
        let env = &mut self.env;
        match env.events.pop_due(env.now).unwrap().1 {
            Event::Call => {
                let (slot, tenant) =
                    (env.rng.index(self.slots.len()), env.rng.index(TENANTS.len()));
                let estimate = env.rng.number(10..=100);
                if let Some(process) = &mut self.slots[slot] {
                    process.add_call(env, tenant, estimate);
                }
            }
            Event::Incident(incident) => self.inject(incident),
            Event::Start { slot } => {
                self.started += 1;
                self.slots[slot] =
                    Some(Process::start(env, self.started, slot % env.machines.len()));
            }
            Event::Arrive(message) => env.arrive(message),
            Event::Reply(sender, answer) => {
                if let Some(process) =
                    self.slots.iter_mut().flatten().find(|it| it.id == sender.process)
                {
                    process.receive(env, sender.request, answer);
                }
            }
        }
    }

    fn end_process(&mut self, slot: usize) {
        if let Some(process) = self.slots[slot].take() {
            process.end(&mut self.env);
            let delay = self.env.rng.pick(&[1, 200, 8_000]);
            self.env.after(Duration::from_millis(delay), Event::Start { slot });
        }
    }

    fn inject(&mut self, incident: Incident) {
        let env = &mut self.env;
        let slot = env.rng.index(self.slots.len());
        let (machine, max_ms) = (slot % env.machines.len(), env.rng.pick(&[500, 5_000, 40_000]));
        let lasts = env.rng.millis(1..=max_ms);
        let jump_ms = millis(lasts).cast_signed() * env.rng.pick(&[-1, 1]);
        env.log(format_args!("{incident:?} in slot {slot}, of {lasts:?}"));
        env.trace.count_variant(&incident);
        match (incident, &mut self.slots[slot]) {
            (Incident::Kill, _) => self.end_process(slot),
            (Incident::PowerCut, _) => self.cut_power(machine),
            (Incident::Shutdown, Some(process)) => {
                process.begin_flush(env, Finish::Shutdown, lasts);
            }
            (Incident::DropClient, Some(process)) => {
                process.after(env, Duration::ZERO, Step::DropClient);
            }
            (Incident::Flush, Some(process)) => process.begin_flush(env, Finish::Flush, lasts),
            (Incident::Pause, Some(process)) => process.suspend(env, lasts, Duration::ZERO),
            (Incident::Sleep, Some(process)) => process.suspend(env, lasts, lasts),
            (Incident::DiskFull, _) => env.machines[machine].disk.full_until = env.now + lasts,
            (Incident::DiskSlow, _) => env.machines[machine].disk.slow_until = env.now + lasts,
            (Incident::Hang | Incident::Refuse | Incident::RejectKeys, _) => {
                env.downtime = Some((incident, env.now + lasts));
            }
            (Incident::MachineClockJump, _) => {
                let is_far = env.rng.percent(10);
                env.has_jumped_far |= is_far;
                let far_ms = 2 * EVENT_MEMORY_MS.cast_signed() * jump_ms.signum();
                env.machines[machine].skew_ms += if is_far { far_ms } else { jump_ms };
            }
            (Incident::LedgerClockJump, _) => env.ledger_skew_ms += jump_ms,
            (_, None) => {}
        }
    }

    fn cut_power(&mut self, machine: usize) {
        for slot in (machine..self.slots.len()).step_by(self.env.machines.len()) {
            self.end_process(slot);
        }
        let env = &mut self.env;
        for name in env.machines[machine].disk.lose_power(&mut env.rng) {
            env.log(format_args!("the last change to {name:?} is lost"));
            env.trace.count("unsynced change lost");
        }
        // Only a journal that syncs promises to survive this.
        if !env.scenario.syncs_journal {
            self.excuse_spend_that_is_gone(machine);
        }
    }

    fn excuse_spend_that_is_gone(&mut self, machine: usize) {
        let mut owed = std::mem::take(&mut self.env.oracle.owed);
        owed.retain(|&call, &mut on| on != machine || self.env.is_on_disk(call, machine));
        self.env.oracle.owed = owed;
    }

    /// Describes something that has not reached its expected final state, if anything.
    fn unsettled(&mut self) -> Option<String> {
        let held: u64 = (0..TENANTS.len())
            .filter_map(|tenant| Some(self.env.oracle.balance(tenant).reserved?.amount))
            .sum();
        self.env.read_feed();
        let Environment { oracle, machines, events, .. } = &self.env;
        if let Some(call) = oracle.owed.keys().next() {
            return Some(format!("the spend of call {call} is not charged"));
        }
        if let Some(name) = machines.iter().find_map(|it| it.disk.files.keys().next()) {
            return Some(format!("the journal still has {name:?}"));
        }
        if held > 0 {
            return Some(format!("{held} is still held"));
        }
        let busy = self.slots.iter().flatten().find_map(|it| it.unfinished(self.env.now));
        busy.or_else(|| events.next().map(|_| "a message is still on its way".to_owned()))
    }

    /// Checks that everything settles in bounded time, and that no hold remains.
    fn settle(&mut self) {
        // A record's `Retry-After` is stored as a wall-clock time, and delays the record for up to
        // an hour each time that a scan loads it.
        let throttled = Duration::from_secs(if self.env.has_jumped_far { 6 * 3_600 } else { 0 });
        let deadline = self.env.now + TIME_TO_SETTLE + throttled;
        while let Some(problem) = self.unsettled() {
            assert!(self.env.now < deadline, "long after the last fault, {problem}");
            // With retries off, the program has to flush.
            if !self.env.scenario.config.policy.enabled {
                for process in self.slots.iter_mut().flatten() {
                    process.begin_flush(&mut self.env, Finish::Flush, Duration::from_secs(1));
                }
            }
            self.run_for(POLL_INTERVAL);
        }
        for process in self.slots.iter().flatten() {
            process.released.iter().for_each(|&call| self.env.oracle.check_release(call));
        }
    }

    /// Checks that no process still refuses calls because of a past outage or settled spend.
    fn check_callers_with_money_are_admitted(&mut self) {
        let env = &self.env;
        let disks = env.machines.iter().flat_map(|it| [it.disk.full_until, it.disk.slow_until]);
        let calm_from = disks.chain(env.downtime.map(|it| it.1)).max().unwrap_or(env.now);
        // An outage ends with the next probe.
        self.run_for(calm_from - env.now + POLL_INTERVAL);
        for (slot, tenant) in (0..self.slots.len()).flat_map(|slot| [(slot, 0), (slot, 1)]) {
            self.settle();
            let balance = self.env.oracle.balance(tenant);
            let left = u64::try_from(balance.remaining.amount).unwrap_or(0);
            if left > 0 && !balance.is_over_limit && balance.debt.is_none_or(|it| it.amount == 0) {
                let call = self.slots[slot].as_mut().unwrap().add_call(&mut self.env, tenant, left);
                self.run_for(POLL_INTERVAL);
                assert!(
                    self.env.oracle.calls[call].was_admitted,
                    "call {call} is refused although its budget has enough left"
                );
            }
        }
        self.settle();
    }
}
