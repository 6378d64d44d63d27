//! The first-come, first-served queues in which busy calls wait for other holds to end.
//!
//! Each queue has one task, which reads the limit's headroom whenever a call in this process
//! settles, and also polls it. The task gives a *turn* to each waiter that fits, and the waiter
//! then requests its own hold.

mod place;
mod rules;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

pub(crate) use place::{Place, Ticket};
pub(crate) use rules::{Demand, Fit, Headroom, Identity, Need};

use self::rules::{Turns, queues_behind};
use crate::executor::Executor;
use crate::protocol::Unit;
use crate::sync::lock;

/// The longest `wait` that a setting or the attribute can have.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(86_400);
/// Polling detects budget freed by another process, a top-up or a reset.
const POLL_EVERY: Duration = Duration::from_millis(250);
/// Headroom is set aside for a turn only this long, since the waiter's future might not be polled.
const TURN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_WAITERS_PER_LIMIT: usize = 4_096;
const MAX_WAITERS: usize = 65_536;

/// What calls take holds on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limit {
    Account(Arc<str>, Unit),
    Run(Identity, Unit),
    /// A call's estimate, which its metered requests share.
    #[cfg(feature = "meter")]
    Estimate(Identity),
}

/// Reads one limit's current headroom, or `None` if it cannot be read.
pub(crate) type ReadHeadroom = Box<dyn Fn() -> BoxFuture<'static, Option<Headroom>> + Send + Sync>;

enum Waiter {
    /// `turn` receives the amount to request. It is dropped if the call can no longer fit.
    Waiting { need: Need, turn: oneshot::Sender<u64> },
    /// The waiter keeps its place while it requests its hold.
    Reserving { need: Need, amount: u64, since: Instant },
}

struct Queue {
    waiters: BTreeMap<u64, Waiter>,
    /// Wakes its task.
    changed: Arc<Notify>,
}

impl Queue {
    fn give_turns(&mut self, mut headroom: Headroom, now: Instant) {
        for waiter in self.waiters.values() {
            if let Waiter::Reserving { amount, since, .. } = *waiter
                && now - since < TURN_TIMEOUT
            {
                headroom = headroom.after_holding(amount);
            }
        }
        let mut turns = Turns::new(headroom);
        for waiter in self.waiters.values_mut() {
            let need = match waiter {
                Waiter::Waiting { need, turn } if !turn.is_closed() => *need,
                _ => continue,
            };
            let granted = match turns.next(need) {
                Fit::Now(amount) => Some(amount),
                Fit::Later(_) => continue,
                Fit::Never => None,
            };
            let reserving = Waiter::Reserving { need, amount: granted.unwrap_or(0), since: now };
            if let (Waiter::Waiting { turn, .. }, Some(amount)) =
                (std::mem::replace(waiter, reserving), granted)
            {
                turn.send(amount).unwrap_or(());
            }
        }
    }
}

#[derive(Default)]
struct State {
    queues: HashMap<Limit, Queue>,
    is_closed: bool,
}

/// All the queues of one client.
pub(crate) struct Queues {
    executor: Executor,
    state: Mutex<State>,
    /// Read without the lock, since nearly always there are none.
    waiters: AtomicUsize,
    tickets: AtomicU64,
}

impl Queues {
    pub(crate) fn new(executor: Executor) -> Arc<Self> {
        Arc::new(Self { executor, state: Mutex::default(), waiters: 0.into(), tickets: 0.into() })
    }

    fn is_empty(&self) -> bool {
        self.waiters.load(Ordering::SeqCst) == 0
    }

    /// Notifies the queues of these limits that a hold has ended.
    pub(crate) fn wake<L: IntoIterator<Item = Limit>>(&self, limits: impl FnOnce() -> L) {
        if self.is_empty() {
            return;
        }
        let limits = limits();
        let state = lock(&self.state);
        for queue in limits.into_iter().filter_map(|limit| state.queues.get(&limit)) {
            queue.changed.notify_one();
        }
    }

    /// Returns the first of a new call's limits at which it must queue behind other calls. Each
    /// limit comes with its `parent`, as in [`Need`].
    pub(crate) fn first_contended<L: IntoIterator<Item = (Limit, Option<Identity>)>>(
        &self,
        limits: impl FnOnce() -> L,
    ) -> Option<Limit> {
        if self.is_empty() {
            return None;
        }
        let limits: Vec<_> = limits().into_iter().collect();
        let state = lock(&self.state);
        let is_contended = |(limit, parent): &(Limit, _)| {
            let mut waiters =
                state.queues.get(limit).into_iter().flat_map(|it| it.waiters.values());
            waiters.any(|(Waiter::Waiting { need, .. } | Waiter::Reserving { need, .. })| {
                queues_behind(*parent, need.parent)
            })
        };
        limits.into_iter().find(is_contended).map(|(limit, _)| limit)
    }

    /// Ends every wait, and lets none begin.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        for (_, queue) in state.queues.drain() {
            queue.changed.notify_one();
        }
        self.waiters.store(0, Ordering::SeqCst);
    }

    /// Adds a waiter, or requeues one whose turn failed. Returns `None` if the call cannot wait.
    fn join(
        self: &Arc<Self>,
        limit: &Limit,
        number: u64,
        need: Need,
        read_headroom: ReadHeadroom,
    ) -> Option<oneshot::Receiver<u64>> {
        let mut state = lock(&self.state);
        let waiters = state.queues.get(limit).map(|queue| &queue.waiters);
        let is_new = waiters.is_none_or(|waiters| !waiters.contains_key(&number));
        let is_full = waiters.is_some_and(|waiters| waiters.len() >= MAX_WAITERS_PER_LIMIT)
            || self.waiters.load(Ordering::SeqCst) >= MAX_WAITERS;
        if state.is_closed || (is_new && is_full) {
            return None;
        }
        let mut task = None;
        let queue = state.queues.entry(limit.clone()).or_insert_with(|| {
            let changed = Arc::new(Notify::new());
            task = Some(Arc::clone(self).serve(limit.clone(), Arc::clone(&changed), read_headroom));
            Queue { waiters: BTreeMap::new(), changed }
        });
        let (turn, receiver) = oneshot::channel();
        queue.waiters.insert(number, Waiter::Waiting { need, turn });
        // A hold may have ended since a new waiter was refused, so check now. A requeued waiter
        // waits for the next change instead, so that overly optimistic balances cannot make it
        // spin.
        if is_new {
            self.waiters.fetch_add(1, Ordering::SeqCst);
            queue.changed.notify_one();
        }
        drop(state);
        if let Some(task) = task {
            self.executor.spawn(task);
        }
        Some(receiver)
    }

    fn leave(&self, limit: &Limit, number: u64) {
        let mut state = lock(&self.state);
        let Some(queue) = state.queues.get_mut(limit) else { return };
        if queue.waiters.remove(&number).is_some() {
            self.waiters.fetch_sub(1, Ordering::SeqCst);
        }
        queue.changed.notify_one();
        if queue.waiters.is_empty() {
            state.queues.remove(limit);
        }
    }

    /// Runs `work` on the queue that has `changed`, unless that has gone.
    fn with_queue(
        &self,
        limit: &Limit,
        changed: &Arc<Notify>,
        work: impl FnOnce(&mut Queue),
    ) -> bool {
        let mut state = lock(&self.state);
        let queue = state.queues.get_mut(limit).filter(|it| Arc::ptr_eq(&it.changed, changed));
        queue.map(work).is_some()
    }

    async fn serve(
        self: Arc<Self>,
        limit: Limit,
        changed: Arc<Notify>,
        read_headroom: ReadHeadroom,
    ) {
        loop {
            tokio::time::timeout(POLL_EVERY, changed.notified()).await.unwrap_or(());
            if !self.with_queue(&limit, &changed, |_| {}) {
                return;
            }
            if let Some(headroom) = read_headroom().await {
                let now = self.executor.now();
                self.with_queue(&limit, &changed, |queue| queue.give_turns(headroom, now));
            }
        }
    }
}
