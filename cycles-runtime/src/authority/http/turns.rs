//! Limits the requests in flight to a server.
//!
//! A *turn* is a permit to send one request, as from a semaphore. Settlements have priority, and a
//! request that would finish too late gets no turn.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::sync::lock;

/// The order in which waiting requests get a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// The request finishes work that has begun: it is a settlement, or the repeat of a reserve
    /// that may have been applied.
    Finishing,
    Starting,
}

/// Why a request got no turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoTurn {
    /// The server kept responding, but too many other requests were waiting.
    Overloaded,
    /// The requests ahead of this one got no response.
    Unanswered,
}

/// A request's priority, and its number in order of arrival.
type Place = (Priority, u64);

#[derive(Debug, Default)]
struct State {
    free: usize,
    waiting: BTreeMap<Place, oneshot::Sender<()>>,
    arrivals: u64,
    answers: u64,
    /// A moving average.
    round_trip: Duration,
}

#[derive(Debug)]
pub(super) struct Turns(Mutex<State>);

/// A place in the queue, which later becomes a turn. Dropping it releases either one.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    place: Option<Place>,
    round_trip: Option<Duration>,
}

impl Turns {
    pub(super) fn new(max_requests: usize) -> Self {
        Self(Mutex::new(State { free: max_requests, ..State::default() }))
    }

    /// Waits for a turn for a request that must finish by `deadline`, which is `timeout` from now.
    pub(super) async fn take(
        &self,
        priority: Priority,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<Turn<'_>, NoTurn> {
        let (turn, woken, answers_before) = {
            let mut state = lock(&self.0);
            if state.free > 0 {
                state.free -= 1;
                return Ok(Turn { turns: self, place: None, round_trip: None });
            }
            state.arrivals += 1;
            let (place, (wake, woken)) = ((priority, state.arrivals), oneshot::channel());
            state.waiting.insert(place, wake);
            (Turn { turns: self, place: Some(place), round_trip: None }, woken, state.answers)
        };
        let was_woken = timeout_at(deadline, woken).await.is_ok();
        let (answers, round_trip) = {
            let state = lock(&self.0);
            (state.answers, state.round_trip)
        };
        // A reserve that times out in flight leaves a hold behind, so the margin is generous.
        let needed = round_trip.saturating_mul(2).max(timeout / 10);
        match was_woken && Instant::now() + needed <= deadline {
            true => Ok(turn),
            false if answers > answers_before => Err(NoTurn::Overloaded),
            false => Err(NoTurn::Unanswered),
        }
    }
}

impl Turn<'_> {
    pub(super) fn answered_after(&mut self, round_trip: Duration) {
        self.round_trip = Some(round_trip);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.turns.0);
        if self.place.is_some_and(|place| state.waiting.remove(&place).is_some()) {
            return;
        }
        if let Some(latest) = self.round_trip {
            state.answers += 1;
            state.round_trip =
                if state.answers == 1 { latest } else { (state.round_trip * 7 + latest) / 8 };
        }
        // If the woken request has just timed out, dropping its `Turn` passes the permit on.
        match state.waiting.pop_first() {
            Some((_, wake)) => wake.send(()).unwrap_or_default(),
            None => state.free += 1,
        }
    }
}

#[cfg(test)]
mod tests;
