//! Keeps holds alive. A lease is only a table entry until its first heartbeat, which starts a task.

mod renew;
pub(crate) mod rules;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

pub(crate) use rules::LeaseTerms;

use self::renew::ExpiredLease;
use self::rules::{Halt, Heartbeat, ceil_ms};
use crate::authority::{Answer, Attempt, Authority, Group, Request, ReservationId, typed};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::occurrence::{Occurrence, Reporter};
use crate::protocol::trace::Trace;
use crate::protocol::{
    Action, ReservationCreateRequest, ReservationExtendRequest, ReservationExtendResponse, Subject,
};
use crate::schedule::{Key, Schedule};
use crate::sync::lock;
use crate::time::{after, millis, notified_by};

/// Identifies a hold and the authority that has it.
pub(crate) struct HoldRef {
    pub(crate) id: ReservationId,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) trace: Trace,
    pub(crate) request: Arc<ReservationCreateRequest>,
}

/// When a hold expires unless it is extended, not counting its grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Expiry {
    /// By the local clock, and never later than the real expiry.
    pub(crate) at: Instant,
    /// By the authority's clock.
    pub(crate) authority_ms: u64,
}

impl Expiry {
    pub(crate) fn granted(grant: LeaseTerms, ttl_ms: u64, now: Instant) -> Self {
        let left = Duration::from_millis(grant.remaining_ttl_ms.unwrap_or(ttl_ms));
        let at = after(now, left.saturating_sub(grant.round_trip));
        Self { at, authority_ms: grant.expires_at_ms.unwrap_or(u64::MAX) }
    }
}

struct Leased {
    held: HoldRef,
    heartbeat: Heartbeat,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    expiry: Expiry,
    is_settling: bool,
    /// The lease of the hold that replaced this one after it expired.
    successor: Option<Box<Lease>>,
}

#[derive(Default)]
struct Table {
    /// The leases that have had no heartbeat yet, ordered by when the first is due.
    waiting: Schedule<Arc<Leased>>,
    beating: HashMap<Key, AbortHandle>,
    /// The leases whose holds may have expired while their calls still run.
    expired: HashMap<Group, HashMap<Key, ExpiredLease>>,
    /// When the timer task next wakes, unless it is notified sooner.
    alarm: Option<Instant>,
}

struct Shared {
    table: Mutex<Table>,
    wake: Notify,
    turns: Semaphore,
    executor: Executor,
    reporter: Reporter,
    /// Called when an extension shows that the authority is responding.
    on_answer: Box<dyn Fn() + Send + Sync>,
}

pub(crate) struct Leases {
    shared: Arc<Shared>,
    timeout: Duration,
    timer: AbortHandle,
}

/// The heartbeat stops when this is dropped.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    key: Key,
    kept: Arc<Leased>,
}

impl Leases {
    pub(crate) fn start(
        executor: &Executor,
        reporter: Reporter,
        timeout: Duration,
        max_concurrent: usize,
        on_answer: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            table: Mutex::default(),
            wake: Notify::new(),
            turns: Semaphore::new(max_concurrent),
            executor: executor.clone(),
            reporter,
            on_answer: Box::new(on_answer),
        });
        let timer = executor.spawn_abortable(Arc::clone(&shared).watch());
        Arc::new(Self { shared, timeout, timer })
    }

    pub(crate) fn keep(self: &Arc<Self>, held: HoldRef, grant: LeaseTerms) -> Lease {
        let ttl_ms = held.request.ttl_or_default();
        let (heartbeat, delay) = Heartbeat::start(ttl_ms, millis(self.timeout), grant);
        let began = self.shared.executor.now();
        let due = after(began, Duration::from_millis(delay));
        let expiry = Expiry::granted(grant, ttl_ms, began);
        let state = Mutex::new(State { expiry, is_settling: false, successor: None });
        let kept = Arc::new(Leased { held, heartbeat, began, state });
        let mut table = lock(&self.shared.table);
        let key = table.waiting.add(due, Arc::clone(&kept));
        if table.alarm.is_none_or(|alarm| due < alarm) {
            table.alarm = Some(due);
            self.shared.wake.notify_one();
        }
        Lease { leases: Arc::clone(self), key, kept }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.timer.abort();
    }
}

impl Lease {
    pub(crate) fn held(&self) -> &HoldRef {
        &self.kept.held
    }

    pub(crate) fn age(&self) -> Duration {
        self.leases.shared.executor.now() - self.kept.began
    }

    pub(crate) fn expiry(&self) -> Expiry {
        lock(&self.kept.state).expiry
    }

    /// Returns the call's latest lease, and prevents it from being replaced. After this, a
    /// heartbeat that finds the reservation finalized is not reported.
    pub(crate) fn into_settling(self) -> Self {
        let successor = {
            let mut state = lock(&self.kept.state);
            state.is_settling = true;
            state.successor.take()
        };
        successor.map_or(self, |successor| successor.into_settling())
    }
}

impl HoldRef {
    /// Returns the hold's reservation id, subject and action.
    fn about(&self) -> (String, Subject, Action) {
        (self.id.to_string(), self.request.subject.clone(), self.request.action.clone())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut table = lock(&self.leases.shared.table);
        if table.waiting.remove(self.key).is_none()
            && let Some(task) = table.beating.remove(&self.key)
        {
            task.abort();
            let expired = table.take_expired(&self.kept, self.key);
            drop(table);
            drop(expired);
        }
    }
}

impl Shared {
    async fn watch(self: Arc<Self>) {
        loop {
            let alarm = self.start_due();
            notified_by(&self.wake, alarm).await;
        }
    }

    fn start_due(self: &Arc<Self>) -> Option<Instant> {
        let now = self.executor.now();
        let mut table = lock(&self.table);
        while let Some((key, kept)) = table.waiting.pop_due(now) {
            table
                .beating
                .insert(key, self.executor.spawn_abortable(Arc::clone(self).beat(key, kept)));
        }
        // An alarm whose lease has ended is left set, so that short calls do not each wake the
        // timer task.
        let next = table.waiting.next();
        table.alarm = next.into_iter().chain(table.alarm.filter(|&alarm| alarm > now)).min();
        table.alarm
    }

    async fn extend(
        &self,
        held: &HoldRef,
        request: &Arc<ReservationExtendRequest>,
        timeout: Duration,
    ) -> Answer<Arc<ReservationExtendResponse>> {
        let _turn = self.turns.acquire().await;
        let request = Request::Extend(Arc::clone(&held.id), Arc::clone(request));
        typed(held.authority.send(request, Attempt::new(held.trace, timeout)).await)
    }

    async fn beat(self: Arc<Self>, key: Key, kept: Arc<Leased>) {
        let mut heartbeat = kept.heartbeat;
        let fresh = |heartbeat: &Heartbeat| ReservationExtendRequest::new(heartbeat.extend_by());
        let mut request = Arc::new(fresh(&heartbeat));
        let (mut clamp_reported, mut was_failing) = (false, false);
        loop {
            let timeout = Duration::from_millis(heartbeat.timeout());
            let answer = self.extend(&kept.held, &request, timeout).await;
            let now = ceil_ms(self.executor.now() - kept.began);
            let next = match &answer {
                Err(error) => heartbeat.on_failure(error, now),
                Ok(reply) => {
                    request = Arc::new(fresh(&heartbeat));
                    let grant = LeaseTerms::of_extension(reply);
                    self.extended(key, &kept, grant, was_failing);
                    heartbeat.on_success(grant, now)
                }
            };
            was_failing = answer.is_err();
            if heartbeat.seems_clamped() && !std::mem::replace(&mut clamp_reported, true) {
                let (reservation_id, subject, action) = kept.held.about();
                self.reporter.report(&Occurrence::LeaseClamped { reservation_id, subject, action });
            }
            let (delay, error) = match (next, answer.err()) {
                (Ok(delay), error) => (Duration::from_millis(delay), error),
                (Err(stop), error) => {
                    self.report_stop(&kept, stop, error.as_ref());
                    return self.await_expiry(key, &kept, error.as_ref()).await;
                }
            };
            if let Some(error) = error {
                if after(self.executor.now(), delay) >= lock(&kept.state).expiry.at {
                    self.mark_expired(key, &kept);
                }
                let (reservation_id, subject, action) = kept.held.about();
                self.reporter.report(&Occurrence::LeaseRetry {
                    reservation_id,
                    subject,
                    action,
                    delay,
                    error,
                });
            }
            sleep(delay).await;
        }
    }

    fn extended(&self, key: Key, kept: &Leased, grant: LeaseTerms, was_failing: bool) {
        let mut state = lock(&kept.state);
        let ttl_ms = kept.held.request.ttl_or_default();
        state.expiry = Expiry::granted(grant, ttl_ms, self.executor.now());
        // If a commit keeps failing while its heartbeat keeps succeeding, another successful
        // heartbeat is no reason to retry the commit.
        let should_notify = was_failing || !state.is_settling;
        drop(state);
        if was_failing {
            let expired = lock(&self.table).take_expired(kept, key);
            drop(expired);
        }
        if should_notify {
            (self.on_answer)();
        }
    }

    fn report_stop(&self, kept: &Leased, stop: Halt, error: Option<&Error>) {
        let finalized = error.is_some_and(|e| e.kind() == ErrorKind::ReservationFinalized);
        if finalized && lock(&kept.state).is_settling {
            return;
        }
        let cause = match stop {
            Halt::LeaseTooShort => "the lease is too short to renew safely; use a longer `ttl`",
            Halt::NoTimeToRetry => "too little of the lease is left for a retry",
            Halt::Refused => "the extension was refused",
        };
        let reason = error.map_or_else(|| cause.to_owned(), |error| format!("{cause}: {error}"));
        let (reservation_id, subject, action) = kept.held.about();
        self.reporter.report(&Occurrence::LeaseLost { reservation_id, subject, action, reason });
    }
}
