//! Sends unconfirmed spend first, so that a new call cannot reserve money that is already spent.

use std::collections::BTreeMap;
use std::time::Duration;

use super::queue::shut_down;
use super::uncovered::FailureKind;
use super::{Began, Core, Cover, Effect, Job, ProbeTarget, Timer};
use crate::authority::{Group, timed_out};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Amount, Balance, ReservationCreateResponse};
use crate::schedule::Key;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// More than one, because the first probe may have failed only on a stale connection.
const MAX_PROBES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterId(pub(crate) u64);

/// A call that waits to reserve.
pub(crate) struct Waiter {
    pub(crate) target: ProbeTarget,
    /// The call found running calls in its group whose holds have expired.
    pub(crate) saw_expired_holds: bool,
}

/// What the core knew when a call began to wait.
struct Arrival {
    last_spend: u64,
    answers: u64,
}

/// One group's catch-up. It ends when the spend up to `last_spend` is confirmed or stuck, and
/// expired holds have been replaced.
pub(super) struct CatchUp {
    waiters: BTreeMap<WaiterId, (Waiter, Arrival)>,
    last_spend: u64,
    pause: Duration,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    /// After a failure, checks that the authority responds before sending it many requests.
    Probing {
        probes: u8,
    },
    Sending {
        timer: Key,
    },
    Renewing,
}

impl Core {
    /// Records the job's spend in `Uncovered`. The part that `hold` does not cover counts against
    /// new calls.
    pub(super) fn note_spend(&mut self, job: &Job, hold: Option<Cover>) {
        if let Some(record) = job.record() {
            self.uncovered.note(record, &*job.authority, hold);
        }
    }

    pub(super) fn note_failure(&mut self, job: &Job, hold: Option<Cover>, error: &Error) {
        let Some(record) = job.record() else { return };
        self.note_spend(job, hold);
        let now = self.now.instant;
        let is_due_soon = job.backoff.not_before.is_none_or(|at| at - now < self.config.timeout);
        let failure_kind = if error.is_outage() && is_due_soon {
            FailureKind::Outage { answers: self.health.answers }
        } else {
            FailureKind::Rejected
        };
        self.uncovered.failed(&record.id, failure_kind, now);
        self.review_catch_ups();
    }

    /// Stops tracking the spend of a job that is confirmed, or never will be.
    pub(super) fn note_end(&mut self, job: &Job, balances: &[Balance]) {
        if job.record().is_some_and(|record| self.uncovered.remove(&record.id, balances)) {
            self.close_limit_if_settled();
            self.review_catch_ups();
        }
    }

    /// Returns the number of unconfirmed records whose calls have returned or have no hold.
    pub(crate) fn pending_records(&self) -> usize {
        self.uncovered.len()
    }

    /// With retries off, only a flush sends earlier spend, so a call has nothing to wait for.
    fn is_delayed(&self, group: &Group, last_spend: u64) -> bool {
        self.config.policy.enabled && self.uncovered.delays(group, last_spend)
    }

    /// Whether a call in `group` has spend to wait for.
    pub(crate) fn is_behind(&self, group: impl FnOnce() -> Group) -> bool {
        !self.uncovered.is_empty() && self.is_delayed(&group(), u64::MAX)
    }

    pub(super) fn wait(&mut self, group: Group, id: WaiterId, waiter: Waiter) {
        if !waiter.saw_expired_holds && !self.is_delayed(&group, u64::MAX) {
            return self.effects.push(Effect::Wake(id, Ok(())));
        }
        let arrival = Arrival { last_spend: self.uncovered.latest(), answers: self.health.answers };
        match self.catch_ups.get_mut(&group) {
            Some(catch_up) => drop(catch_up.waiters.insert(id, (waiter, arrival))),
            None => self.begin_catch_up(group, BTreeMap::from([(id, (waiter, arrival))])),
        }
    }

    pub(super) fn stop_waiting(&mut self, group: &Group, id: WaiterId) {
        let waiter = self.catch_ups.get_mut(group).and_then(|it| it.waiters.remove(&id));
        let Some((_, arrival)) = waiter else { return };
        let error = if self.health.answers == arrival.answers {
            timed_out(self.config.timeout).with_note("earlier spend has to be sent first")
        } else {
            let message = "this client is still sending earlier spend on the same budgets, \
                           which has to be charged first; try again shortly";
            Error::new(ErrorKind::Overloaded, message)
        };
        self.effects.push(Effect::Wake(id, Err(error)));
    }

    fn begin_catch_up(&mut self, group: Group, waiters: BTreeMap<WaiterId, (Waiter, Arrival)>) {
        let (last_spend, step) = (self.uncovered.latest(), Step::Probing { probes: 0 });
        self.take_step(group, CatchUp { waiters, last_spend, pause: FIRST_PAUSE, step });
    }

    pub(super) fn continue_catch_up(&mut self, group: &Group) {
        if let Some((group, catch_up)) = self.catch_ups.remove_entry(group) {
            self.take_step(group, catch_up);
        }
    }

    fn take_step(&mut self, group: Group, mut catch_up: CatchUp) {
        let mut waiters = catch_up.waiters.values().map(|(waiter, _)| waiter);
        let Some(first) = waiters.clone().next() else { return };
        let probes = if let Step::Probing { probes } = catch_up.step { probes } else { 0 };
        let is_delayed = self.is_delayed(&group, catch_up.last_spend);
        if is_delayed && self.is_stopped() {
            self.catch_ups.insert(group.clone(), catch_up);
            return self.end_catch_up(&group, &Err(shut_down()));
        }
        let has_work = is_delayed || waiters.any(|waiter| waiter.saw_expired_holds);
        catch_up.step = if has_work && self.health.is_failing && probes < MAX_PROBES {
            self.probe(first.target.clone(), Some(group.clone()));
            Step::Probing { probes: probes + 1 }
        } else if is_delayed {
            self.expedite_awaited(&group.and_any());
            self.scan_left_behind();
            let timer =
                self.timers.add(self.now.instant + catch_up.pause, Timer::CatchUp(group.clone()));
            catch_up.pause = MAX_PAUSE.min(catch_up.pause * 2);
            Step::Sending { timer }
        } else {
            self.effects.push(Effect::Renew(group.clone()));
            Step::Renewing
        };
        self.catch_ups.insert(group, catch_up);
    }

    pub(super) fn catch_up_probed(&mut self, group: &Group, outcome: Result<(), Error>) {
        match (self.catch_ups.get(group).map(|it| it.step), outcome) {
            (Some(Step::Probing { probes: MAX_PROBES }), Err(error)) => {
                self.end_catch_up(group, &Err(error));
            }
            _ => self.continue_catch_up(group),
        }
    }

    /// Advances the catch-ups whose spend is now confirmed or stuck.
    pub(super) fn review_catch_ups(&mut self) {
        let is_finished = |(group, catch_up): (&Group, &CatchUp)| match catch_up.step {
            Step::Sending { timer } if !self.is_delayed(group, catch_up.last_spend) => {
                Some((group.clone(), timer))
            }
            _ => None,
        };
        let finished: Vec<_> = self.catch_ups.iter().filter_map(is_finished).collect();
        for (group, timer) in finished {
            self.timers.remove(timer);
            self.continue_catch_up(&group);
        }
    }

    pub(super) fn end_catch_up(&mut self, group: &Group, outcome: &Result<(), Error>) {
        let Some((group, CatchUp { mut waiters, .. })) = self.catch_ups.remove_entry(group) else {
            return;
        };
        if let Err(error) = outcome {
            self.record_result(Some(error));
        }
        // A call that joined later may know of spend that this catch-up did not include.
        waiters.retain(|&id, (_, arrival)| {
            let must_wait = outcome.is_ok() && self.is_delayed(&group, arrival.last_spend);
            if !must_wait {
                self.effects.push(Effect::Wake(id, outcome.clone()));
            }
            must_wait
        });
        self.begin_catch_up(group, waiters);
    }

    /// Refuses a hold that fits only because some spend has not reached the authority yet.
    pub(crate) fn check_remaining(
        &self,
        answer: &ReservationCreateResponse,
        first_sent: Began,
    ) -> Result<(), Error> {
        let Some((balance, unsent)) =
            self.uncovered.shortfall(&answer.balances, first_sent.confirmations)
        else {
            return Ok(());
        };
        let message = format!(
            "the budget of {} has too little left: it would have {} after this call, but {} that \
             this client has spent is not charged yet",
            balance.scope_path,
            balance.remaining,
            Amount::new(balance.remaining.unit, unsent),
        );
        Err(Error::new(ErrorKind::BudgetExceeded, message)
            .with_detail("scope", &*balance.scope_path))
    }
}
