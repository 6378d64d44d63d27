//! Catching up: sends earlier spend first, so that a new call cannot reserve money already spent.

use std::collections::hash_map::Entry;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::uncovered::{Setback, Spend};
use super::{Asking, Job, Route, Settler};
use crate::authority::{Authority, Group, timed_out};
use crate::error::{Error, ErrorKind};
use crate::journal::Record;
use crate::lease::Expiry;
use crate::protocol::{
    Action, Amount, ReservationCreateRequest, ReservationCreateResponse, SignedAmount,
};
use crate::sync::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How catching up with one group ended, once it has.
pub(super) type CatchUp = watch::Sender<Option<Result<(), Error>>>;

impl Spend {
    pub(super) fn of(record: &Record, authority: &dyn Authority) -> Option<Self> {
        let (Amount { unit, amount }, subject) = (record.actual()?, record.subject());
        let group =
            subject.as_ref().map_or_else(|| Group::any(unit), |it| authority.group(it, unit));
        let action = record.action().unwrap_or_else(Action::unknown);
        let accounts = subject.map(|subject| authority.accounts(&subject, &action, unit));
        Some(Self { group, accounts: accounts.unwrap_or_default(), amount })
    }
}

impl Job {
    /// When the job's hold expires, if that hold *covers* the spend: it is at least as large.
    pub(super) fn cover(&self) -> Option<Expiry> {
        let lease = self.delivery.lease.as_ref()?;
        (self.actual()?.amount <= lease.held().request.estimate.amount).then(|| lease.expiry())
    }
}

impl Settler {
    /// Enters the job's spend in `Uncovered`. It counts against new calls once `hold` ends, or at
    /// once if there is none.
    pub(super) fn note_spend(&self, job: &mut Job, hold: Option<Expiry>) {
        let Some(record) = job.record() else { return };
        if let Some(spend) = Spend::of(record, &*job.delivery.route.authority) {
            lock(&self.uncovered).note(&record.id, &spend, hold);
            job.is_noted = true;
        }
    }

    pub(super) fn note_failure(&self, job: &mut Job, hold: Option<Expiry>, error: &Error) {
        self.note_spend(job, hold);
        let now = self.executor.now();
        let setback = if error.is_outage() && job.floor.is_none_or(|at| at - now < self.timeout) {
            Setback::Outage { answers: lock(&self.health).answers }
        } else {
            Setback::TurnedAway
        };
        if let Some(record) = job.record() {
            lock(&self.uncovered).failed(&record.id, setback, now);
            self.progress.notify_waiters();
        }
    }

    /// For a job that has landed, or never will.
    pub(super) fn note_end(&self, job: &Job) {
        if let Some(record) = job.record().filter(|_| job.is_noted) {
            lock(&self.uncovered).remove(&record.id);
            self.close_limit_if_settled();
            self.progress.notify_waiters();
        }
    }

    /// With retries off only a flush sends old spend, so there is nothing to wait for.
    fn is_delayed(&self, group: &Group, mark: u64) -> bool {
        let mut uncovered = lock(&self.uncovered);
        uncovered.advance(self.executor.now());
        self.policy.enabled && uncovered.delays(group, mark)
    }

    /// Whether a reserve must wait for [`make_way`](Self::make_way).
    pub(crate) fn is_behind(&self, route: &Route, request: &ReservationCreateRequest) -> bool {
        let is_unread = route.outbox.as_ref().is_some_and(|outbox| !outbox.is_read());
        is_unread
            || self.has_to_catch_up(&route.authority.group(&request.subject, request.estimate.unit))
    }

    fn has_to_catch_up(&self, group: &Group) -> bool {
        self.is_delayed(group, u64::MAX) || self.leases.has_lapsed(group)
    }

    /// Waits until the group's uncovered spend, as known now, has landed or is stuck, and lapsed
    /// holds of running calls are replaced.
    pub(crate) async fn make_way(
        self: Arc<Self>,
        route: Route,
        asking: Asking,
    ) -> Result<(), Error> {
        if let Some(outbox) = &route.outbox {
            self.await_reading(outbox).await;
        }
        let group = route.authority.group(&asking.request.subject, asking.request.estimate.unit);
        if !self.has_to_catch_up(&group) {
            return Ok(());
        }
        let (mark, answers) = (lock(&self.uncovered).mark(), lock(&self.health).answers);
        let caught_up = async {
            loop {
                // A catch-up that is already under way may not include all the spend up to `mark`.
                let mut ended = self.join_catch_up(&group, &asking);
                ended.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).transpose()?;
                if !self.is_delayed(&group, mark) {
                    return Ok(());
                }
            }
        };
        if route.authority.capabilities().is_worth_waiting_for && !self.executor.is_blocked() {
            return caught_up.await;
        }
        timeout(self.timeout, caught_up).await.unwrap_or_else(|_| {
            if lock(&self.health).answers == answers {
                return Err(timed_out(self.timeout).with_note("earlier spend has to be sent first"));
            }
            let message = "this client is still sending earlier spend on the same budgets, \
                           which has to be charged first; try again shortly";
            Err(Error::new(ErrorKind::Overloaded, message))
        })
    }

    fn join_catch_up(
        self: &Arc<Self>,
        group: &Group,
        asking: &Asking,
    ) -> watch::Receiver<Option<Result<(), Error>>> {
        let mut under_way = lock(&self.catch_ups);
        let vacant = match under_way.entry(group.clone()) {
            Entry::Occupied(running) => return running.get().subscribe(),
            Entry::Vacant(vacant) => vacant,
        };
        let ended = vacant.insert(CatchUp::default()).subscribe();
        drop(under_way);
        let (settler, group, asking) = (Arc::clone(self), group.clone(), asking.clone());
        self.executor.spawn(async move {
            settler.hurrying.fetch_add(1, Ordering::SeqCst);
            let outcome = settler.catch_up(&group, &asking).await;
            settler.hurrying.fetch_sub(1, Ordering::SeqCst);
            if let Some(waiting) = lock(&settler.catch_ups).remove(&group) {
                waiting.send_replace(Some(outcome));
            }
        });
        ended
    }

    async fn catch_up(self: &Arc<Self>, group: &Group, asking: &Asking) -> Result<(), Error> {
        let (mark, mut pause) = (lock(&self.uncovered).mark(), FIRST_PAUSE);
        while self.is_delayed(group, mark) {
            if lock(&self.catch_ups).get(group).is_none_or(|it| it.receiver_count() == 0) {
                return Ok(());
            }
            self.require_answer(asking).await?;
            self.hurry_awaited(&group.and_any());
            self.scan_left_behind();
            self.await_progress(group, mark, Instant::now() + pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        if self.leases.has_lapsed(group) {
            self.require_answer(asking).await?;
        }
        self.leases.renew_lapsed(group).await.inspect_err(|error| self.heard(Some(error)))
    }

    /// After a failure, sees that the authority is there before much is sent to it.
    async fn require_answer(self: &Arc<Self>, asking: &Asking) -> Result<(), Error> {
        let mut outcome = Ok(());
        for _ in 0..2 {
            if !lock(&self.health).is_failing {
                return Ok(());
            }
            outcome = Arc::clone(self).probe(asking.clone()).await;
        }
        outcome
    }

    async fn await_progress(&self, group: &Group, mark: u64, until: Instant) {
        loop {
            let progress = pin!(self.progress.notified());
            if !self.is_delayed(group, mark) || timeout_at(until, progress).await.is_err() {
                return;
            }
        }
    }

    /// Refuses a hold that fits only because the authority has not heard of some spend.
    pub(crate) fn check_room(&self, answer: &ReservationCreateResponse) -> Result<(), Error> {
        let mut uncovered = lock(&self.uncovered);
        if uncovered.is_empty() {
            return Ok(());
        }
        uncovered.advance(self.executor.now());
        if let Some((expires_ms, left_ms)) = answer.expires_at_ms.zip(answer.remaining_ttl_ms) {
            uncovered.advance_authority(expires_ms.saturating_sub(left_ms));
        }
        let Some((balance, unsent)) = uncovered.shortfall(&answer.balances) else { return Ok(()) };
        let SignedAmount { unit, .. } = balance.remaining;
        let message = format!(
            "the budget of {} has too little left: it would have {}, and {} that this client has \
             spent is not charged yet",
            balance.scope_path,
            balance.remaining,
            Amount::new(unit, unsent),
        );
        Err(Error::new(ErrorKind::BudgetExceeded, message)
            .with_detail("scope", &*balance.scope_path))
    }
}
