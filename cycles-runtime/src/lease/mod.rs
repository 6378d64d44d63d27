//! Keeps holds alive. A lease is a row in a table until its first beat, and only then a task.

mod rules;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

pub(crate) use rules::Grant;

use self::rules::{Heartbeat, Stop, ceil_ms};
use crate::authority::{Answer, Attempt, Authority, Request, ReservationId, typed};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::occurrence::{Occurrence, Reporter};
use crate::protocol::trace::Trace;
use crate::protocol::{ReservationExtendRequest, ReservationExtendResponse};
use crate::sync::lock;
use crate::time::{after, millis, notified_by};

/// A hold, and where it is.
pub(crate) struct Held {
    pub(crate) id: ReservationId,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) trace: Trace,
}

struct Kept {
    held: Held,
    heartbeat: Heartbeat,
    began: Instant,
    settling: AtomicBool,
}

/// When a lease first beats, and its number.
type Key = (Instant, u64);

#[derive(Default)]
struct Table {
    waiting: BTreeMap<Key, Arc<Kept>>,
    beating: HashMap<Key, AbortHandle>,
    /// When the timer will next look by itself.
    alarm: Option<Instant>,
    count: u64,
}

struct Shared {
    table: Mutex<Table>,
    wake: Notify,
    turns: Semaphore,
    executor: Executor,
    reporter: Reporter,
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    timeout: Duration,
    timer: AbortHandle,
}

/// The heartbeat stops when this is dropped.
pub(crate) struct Lease {
    keeper: Arc<Keeper>,
    key: Key,
    kept: Arc<Kept>,
}

impl Keeper {
    pub(crate) fn start(
        executor: &Executor,
        reporter: Reporter,
        timeout: Duration,
        most_at_once: usize,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            table: Mutex::default(),
            wake: Notify::new(),
            turns: Semaphore::new(most_at_once),
            executor: executor.clone(),
            reporter,
        });
        let timer = executor.spawn_abortable(Arc::clone(&shared).watch());
        Arc::new(Self { shared, timeout, timer })
    }

    pub(crate) fn keep(self: &Arc<Self>, held: Held, ttl_ms: u64, grant: Grant) -> Lease {
        let (heartbeat, delay) = Heartbeat::start(ttl_ms, millis(self.timeout), grant);
        let began = self.shared.executor.now();
        let due = after(began, Duration::from_millis(delay));
        let kept = Arc::new(Kept { held, heartbeat, began, settling: AtomicBool::new(false) });
        let mut table = lock(&self.shared.table);
        table.count += 1;
        let key = (due, table.count);
        table.waiting.insert(key, Arc::clone(&kept));
        if table.alarm.is_none_or(|alarm| due < alarm) {
            table.alarm = Some(due);
            self.shared.wake.notify_one();
        }
        Lease { keeper: Arc::clone(self), key, kept }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.timer.abort();
    }
}

impl Lease {
    pub(crate) fn held(&self) -> &Held {
        &self.kept.held
    }

    pub(crate) fn age(&self) -> Duration {
        self.keeper.shared.executor.now() - self.kept.began
    }

    /// From here on, finding the reservation finished is no news.
    pub(crate) fn begin_settling(&self) {
        self.kept.settling.store(true, Ordering::Release);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut table = lock(&self.keeper.shared.table);
        if table.waiting.remove(&self.key).is_none()
            && let Some(task) = table.beating.remove(&self.key)
        {
            task.abort();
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
        while let Some(first) = table.waiting.first_entry().filter(|first| first.key().0 <= now) {
            let (key, kept) = first.remove_entry();
            table.beating.insert(key, self.executor.spawn_abortable(Arc::clone(self).beat(kept)));
        }
        // An alarm whose lease has ended is left set, so that short calls do not each wake this.
        let next = table.waiting.first_key_value().map(|(key, _)| key.0);
        table.alarm = next.into_iter().chain(table.alarm.filter(|&alarm| alarm > now)).min();
        table.alarm
    }

    async fn extend(
        &self,
        held: &Held,
        request: &Arc<ReservationExtendRequest>,
        timeout: Duration,
    ) -> Answer<Arc<ReservationExtendResponse>> {
        let _turn = self.turns.acquire().await;
        let request = Request::Extend(Arc::clone(&held.id), Arc::clone(request));
        typed(held.authority.send(request, Attempt::new(held.trace, timeout)).await)
    }

    async fn beat(self: Arc<Self>, kept: Arc<Kept>) {
        let mut heartbeat = kept.heartbeat;
        let fresh = |heartbeat: &Heartbeat| ReservationExtendRequest::new(heartbeat.extend_by());
        let mut request = Arc::new(fresh(&heartbeat));
        let mut clamp_reported = false;
        let id = || kept.held.id.to_string();
        loop {
            let timeout = Duration::from_millis(heartbeat.timeout());
            let answer = self.extend(&kept.held, &request, timeout).await;
            let now = ceil_ms(self.executor.now() - kept.began);
            let next = match &answer {
                Err(error) => heartbeat.on_failure(error, now),
                Ok(reply) => {
                    request = Arc::new(fresh(&heartbeat));
                    let grant = Grant {
                        remaining_ttl_ms: reply.remaining_ttl_ms,
                        expires_at_ms: Some(reply.expires_at_ms),
                        round_trip: reply.info.round_trip,
                    };
                    heartbeat.on_success(grant, now)
                }
            };
            if heartbeat.seems_clamped() && !std::mem::replace(&mut clamp_reported, true) {
                self.reporter.report(&Occurrence::LeaseClamped { reservation_id: id() });
            }
            let (delay, error) = match (next, answer.err()) {
                (Ok(delay), error) => (Duration::from_millis(delay), error),
                (Err(stop), error) => return self.report_stop(&kept, stop, error),
            };
            if let Some(error) = error {
                self.reporter.report(&Occurrence::LeaseRetry {
                    reservation_id: id(),
                    delay,
                    error,
                });
            }
            sleep(delay).await;
        }
    }

    fn report_stop(&self, kept: &Kept, stop: Stop, error: Option<Error>) {
        let finalized = error.as_ref().is_some_and(|e| e.kind() == ErrorKind::ReservationFinalized);
        if finalized && kept.settling.load(Ordering::Acquire) {
            return;
        }
        let cause = match stop {
            Stop::LeaseTooShort => "the lease is too short to renew safely; use a longer `ttl`",
            Stop::NoTimeToRetry => "no retry fits in what is left of the lease",
            Stop::Refused => "the extension was refused",
        };
        let reason = error.map_or_else(|| cause.to_owned(), |error| format!("{cause}: {error}"));
        let reservation_id = kept.held.id.to_string();
        self.reporter.report(&Occurrence::LeaseLost { reservation_id, reason });
    }
}
