//! Wakes settlements when the authority responds, and probes the authority when it does not.

use std::sync::Arc;
use std::time::Duration;

use super::{Began, Core, Effect, FailedReserve, Outage, Timer};
use crate::authority::{Authority, Group};
use crate::error::{Error, ErrorKind};
use crate::occurrence::Occurrence;
use crate::protocol::{Action, Amount, ReservationCreateRequest, ReservationCreateResponse};

const PROBE_EVERY: Duration = Duration::from_secs(1);

/// A call's reserve request, and the authority that it is sent to.
#[derive(Clone)]
pub(crate) struct ProbeTarget {
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) request: Arc<ReservationCreateRequest>,
}

/// A request that checks whether the authority responds.
pub(crate) struct Probe {
    pub(crate) target: ProbeTarget,
    /// A dry run for an amount of zero, which needs no more permissions than the call.
    pub(crate) request: Arc<ReservationCreateRequest>,
    began: Began,
    /// The group of the catch-up that is waiting for this probe, if any.
    group: Option<Group>,
}

/// Whether this error is a response from the authority itself.
fn is_answer(error: &Error) -> bool {
    error.is_locked() || (error.kind().code().is_some() && !error.is_outage())
}

impl Core {
    /// Updates the authority's health with the result of any request.
    pub(super) fn record_result(&mut self, error: Option<&Error>) {
        match error {
            Some(error) if !is_answer(error) => self.health.is_failing |= error.is_outage(),
            _ => {
                self.health.answered();
                // The refusal of one resting record is no reason to wake the others.
                if error.is_none_or(|it| it.is_ceiling() && it.kind() != ErrorKind::BudgetFrozen) {
                    self.wake_resting();
                }
            }
        }
    }

    pub(crate) fn outage(&self) -> Option<&Outage> {
        self.health.outage.as_ref()
    }

    /// Returns the error that a call fails fast with while the authority hangs.
    pub(crate) fn outage_refusal(&self) -> Option<Error> {
        self.health.refusal()
    }

    pub(crate) fn began(&self) -> Began {
        Began {
            at: self.now.instant,
            reserves_answered: self.health.reserves_answered,
            confirmations: self.uncovered.confirmations,
        }
    }

    pub(super) fn reserved(&mut self, answer: &ReservationCreateResponse, first_sent: Began) {
        self.call_answered();
        if let Some((expires_ms, left_ms)) = answer.expires_at_ms.zip(answer.remaining_ttl_ms) {
            self.uncovered.advance_authority(expires_ms.saturating_sub(left_ms));
        }
        // A hold that is about to be released occupies the budget that resting spend needs, so that
        // spend is not woken yet.
        if answer.reservation_id.is_none() || self.check_remaining(answer, first_sent).is_ok() {
            self.record_result(None);
        }
    }

    pub(super) fn call_answered(&mut self) {
        self.health.open_limit = None;
        self.end_outage();
    }

    fn end_outage(&mut self) {
        if let Some(lasted) = self.health.reserve_answered(self.now.instant) {
            self.report(Occurrence::OutageEnded { lasted });
        }
    }

    pub(super) fn close_limit_if_settled(&mut self) {
        if self.uncovered.is_empty() {
            self.health.open_limit = self.outage().map(|outage| outage.limit_of);
        }
    }

    pub(super) fn reserve_failed(&mut self, failure: &FailedReserve, target: ProbeTarget) {
        if self.health.reserve_failed(failure) {
            self.begin_outage(failure, target);
        }
    }

    pub(super) fn begin_outage(&mut self, failure: &FailedReserve, target: ProbeTarget) {
        if self.health.declare(failure, self.now.instant) {
            self.report(Occurrence::OutageBegan { error: failure.error.clone() });
            self.timers
                .add(self.now.instant + PROBE_EVERY, Timer::Probe(self.health.outages, target));
        }
    }

    pub(super) fn probe_outage(&mut self, number: u64, target: ProbeTarget) {
        if !self.is_closed && self.outage().is_some_and(|outage| outage.number == number) {
            // The next probe does not wait for this one, which may still hang after the recovery.
            self.timers.add(self.now.instant + PROBE_EVERY, Timer::Probe(number, target.clone()));
            self.probe(target, None);
        }
    }

    pub(super) fn probe(&mut self, target: ProbeTarget, group: Option<Group>) {
        let ReservationCreateRequest { subject, estimate, .. } = &*target.request;
        let (action, nothing) = (Action::new("cycles", "probe"), Amount::new(estimate.unit, 0));
        let key = self.random.unique("", self.now.unix_ms);
        let mut request = ReservationCreateRequest::with_key(key, subject.clone(), action, nothing);
        request.dry_run = true;
        self.effects.push(Effect::Probe(Probe {
            target,
            request: request.into(),
            began: self.began(),
            group,
        }));
    }

    pub(super) fn probed(&mut self, probe: Probe, outcome: Result<(), Error>) {
        let outcome = match outcome {
            Err(error) if error.is_ambiguous() => {
                if self.outage().is_some() {
                    let failure = probe.began.failure(
                        error.clone(),
                        true,
                        self.now.instant,
                        self.config.timeout,
                    );
                    self.reserve_failed(&failure, probe.target);
                }
                Err(error)
            }
            Err(error) if error.kind() == ErrorKind::Overloaded && !error.is_locked() => Err(error),
            answer => {
                self.end_outage();
                self.close_limit_if_settled();
                self.record_result(answer.as_ref().err());
                answer.or_else(|error| if is_answer(&error) { Ok(()) } else { Err(error) })
            }
        };
        if let Some(group) = probe.group {
            self.catch_up_probed(&group, outcome);
        }
    }
}
