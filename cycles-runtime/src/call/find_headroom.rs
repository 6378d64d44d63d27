//! Handles a call whose hold does not fit: asks for less, waits, or finds out whether the call is
//! busy.

use super::Hold;
use super::admit::{Admission, Verdict};
use super::snapshot::{Constraint, limits_of};
use super::spec::Leniency;
use crate::error::{Error, ErrorKind};
use crate::in_flight::Phase;
use crate::waiting::{Demand, Fit, Limit, Need, Place};

/// How many times a call retries at once when other calls took the headroom that it saw, or when
/// the balances could not be read.
const MAX_RACES: usize = 3;

impl Admission {
    /// Whether the call's limits must be read to decide what to do about `refusal`.
    pub(super) fn needs_limit_snapshot(&self, refusal: &Error) -> bool {
        let adapts = self.ticket.is_some() || self.leniency != Leniency::None;
        let is_worth_it = match refusal.kind() {
            ErrorKind::RunCeiling => refusal.details().contains_key("requested"),
            ErrorKind::BudgetExceeded if refusal.is_busy() => true,
            // A refusal that includes the account's figures already says whether the call is busy.
            ErrorKind::BudgetExceeded if self.has_figures(refusal) => {
                self.leniency != Leniency::None
            }
            // Reading a server's balances costs another request. Skip it if the call can neither
            // wait nor shrink, and this client has no holds.
            ErrorKind::BudgetExceeded => adapts || self.host.engine().settler.has_holds(),
            _ => false,
        };
        is_worth_it && !self.request.dry_run
    }

    fn has_figures(&self, refusal: &Error) -> bool {
        self.delivery.route.authority.capabilities().is_local
            || refusal.details().contains_key("held")
    }

    /// Returns the limit at which earlier calls are waiting, if this call must queue behind them.
    pub(super) fn queue_ahead(&self) -> Option<Limit> {
        if self.ticket.is_none() || self.request.estimate.amount == 0 {
            return None;
        }
        self.host.engine().settler.queues.first_contended(|| {
            let limits = limits_of(&*self.host, self.counted_run(), &self.request);
            limits.into_iter().map(|limit| (limit.clone(), self.parent_on(&limit)))
        })
    }

    /// Waits in the queue of `at`. Returns the amount that fits, if the call got a turn.
    async fn wait_at(&self, at: &Constraint, demand: Demand, place: &mut Place) -> Option<u64> {
        let need = Need { demand, parent: self.parent_on(&at.limit), enclosing: at.enclosing };
        self.delivery.tracked.enter(Phase::Waiting);
        // The budget can afford this call, so an outage must not treat its refusal as permanent.
        self.remember_allowed(&[]);
        place.wait(at.limit.clone(), need, self.read_headroom(&at.source)).await
    }

    /// Waits behind the calls at `limit`, unless the call could never fit.
    pub(super) async fn queue_up(self: Box<Self>, limit: Limit) -> Result<Hold, Error> {
        let mut place = Place::new(&self.host.engine().settler.queues, self.ticket);
        let demand = self.leniency.demand(self.wanted, true);
        let snapshot = self.snapshot(demand).await;
        let ahead = snapshot.constraints.iter().find(|it| it.limit == limit);
        let turn = match (snapshot.fit(demand), ahead) {
            (Fit::Now(wanted) | Fit::Later(wanted), Some(ahead)) => {
                self.wait_at(ahead, Demand { wanted, ..demand }, &mut place).await
            }
            _ => None,
        };
        match self.ask_again(turn.unwrap_or(demand.wanted)).await? {
            Verdict::Decided(outcome) => outcome,
            Verdict::DoesNotFit(admission, refusal) => {
                admission.find_headroom_from(place, refusal).await
            }
        }
    }

    pub(super) async fn find_headroom(self: Box<Self>, refusal: Error) -> Result<Hold, Error> {
        let place = Place::new(&self.host.engine().settler.queues, self.ticket);
        self.find_headroom_from(place, refusal).await
    }

    async fn find_headroom_from(
        mut self: Box<Self>,
        mut place: Place,
        mut refusal: Error,
    ) -> Result<Hold, Error> {
        let mut races = 0;
        loop {
            let demand = self.leniency.demand(self.wanted, place.can_wait());
            let asked = self.request.estimate.amount;
            let asks_again = self.ticket.is_some() || demand.least < demand.wanted;
            if refusal.is_busy() && !asks_again {
                return Err(self.denied(place.busy(refusal)));
            }
            let snapshot = self.snapshot(demand).await;
            let lacks_balances =
                refusal.kind() == ErrorKind::BudgetExceeded && snapshot.balances().next().is_none();
            let fit = if lacks_balances { Fit::Never } else { snapshot.fit(demand) };
            let amount = match (fit, snapshot.tightest().filter(|_| place.can_wait())) {
                (Fit::Now(amount), _) if asks_again && races < MAX_RACES => {
                    races += 1;
                    amount
                }
                (Fit::Never, _) if snapshot.has_failed && asks_again && races < MAX_RACES => {
                    races += 1;
                    asked
                }
                (Fit::Now(wanted) | Fit::Later(wanted), Some(tightest)) => {
                    races = 0;
                    let turn = self.wait_at(tightest, Demand { wanted, ..demand }, &mut place);
                    turn.await.unwrap_or(demand.wanted)
                }
                (Fit::Now(_) | Fit::Later(_), None) => {
                    return Err(
                        self.denied_as_busy(place.busy(snapshot.add_figures(refusal, asked)))
                    );
                }
                // Ask for the minimum, because that refusal says when the call would fit. The
                // exception is when there are no balances to go by: the call might then be
                // admitted, and shortened needlessly.
                (Fit::Never, _)
                    if asked > demand.least && !(lacks_balances && self.leniency.shortens()) =>
                {
                    demand.least
                }
                (Fit::Never, _) => {
                    let mut refusal = snapshot.add_figures(refusal, asked);
                    if !lacks_balances && snapshot.fit_by(demand, |it| it.headroom) != Fit::Never {
                        refusal = refusal.into_busy().with_note(
                            "the enclosing calls hold the budget that it needs, so waiting cannot \
                             help; lower their estimates",
                        );
                        return Err(self.denied_as_busy(refusal));
                    }
                    return Err(self.denied(refusal));
                }
            };
            (self, refusal) = match self.ask_again(amount).await? {
                Verdict::Decided(outcome) => return outcome,
                Verdict::DoesNotFit(admission, refusal) => (admission, refusal),
            };
        }
    }
}
