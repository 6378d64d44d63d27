//! Limits the requests in flight to a server. A *turn* is a permit to send one, as from a semaphore.
//! Settlements go first, and a request that would finish too late gets none.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::sync::lock;

/// Who goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// It ends work that has begun: a settlement, or the repeat of a reserve that may have landed.
    Finishing,
    Starting,
}

/// Why a request got no turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoTurn {
    /// The server kept answering, and there were too many others to send.
    Overloaded,
    /// The requests ahead of it got no answer.
    Unanswered,
}

/// Its priority, and its number in order of arrival.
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

/// A place in the queue and then a turn. Dropping it gives up either.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    place: Option<Place>,
    round_trip: Option<Duration>,
}

impl Turns {
    pub(super) fn new(most: usize) -> Self {
        Self(Mutex::new(State { free: most, ..State::default() }))
    }

    /// Gives a turn for a request that has until `deadline`, `timeout` from now.
    pub(super) async fn take(
        &self,
        priority: Priority,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<Turn<'_>, NoTurn> {
        let (turn, called, answers_before) = {
            let mut state = lock(&self.0);
            if state.free > 0 {
                state.free -= 1;
                return Ok(Turn { turns: self, place: None, round_trip: None });
            }
            state.arrivals += 1;
            let (place, (call, called)) = ((priority, state.arrivals), oneshot::channel());
            state.waiting.insert(place, call);
            (Turn { turns: self, place: Some(place), round_trip: None }, called, state.answers)
        };
        let was_called = timeout_at(deadline, called).await.is_ok();
        let (answers, round_trip) = {
            let state = lock(&self.0);
            (state.answers, state.round_trip)
        };
        // A reserve that times out on the way leaves a hold, so the margin is generous.
        let needed = round_trip.saturating_mul(2).max(timeout / 10);
        match was_called && Instant::now() + needed <= deadline {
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
        // If that request has just given up, dropping its own `Turn` passes this one on.
        match state.waiting.pop_first() {
            Some((_, call)) => call.send(()).unwrap_or_default(),
            None => state.free += 1,
        }
    }
}

#[cfg(test)]
mod tests;
