//! One call's place in the queues, from its arrival until it is admitted, refused or dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::{Limit, Need, Queues, ReadHeadroom};
use crate::error::Error;
use crate::sync::lock;
use crate::time::after;

/// When a call arrived, and how long it may wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    number: u64,
    wait: Duration,
    deadline: Instant,
}

impl Queues {
    /// Issues a ticket, or returns `None` for a call that does not wait.
    pub(crate) fn ticket(&self, wait: Duration) -> Option<Ticket> {
        (!wait.is_zero()).then(|| Ticket {
            number: self.tickets.fetch_add(1, Ordering::SeqCst),
            wait,
            deadline: after(self.executor.now(), wait),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    TimedOut,
    NotQueued,
}

/// Dropping it leaves the queue.
pub(crate) struct Place {
    queues: Arc<Queues>,
    ticket: Option<Ticket>,
    /// The limit whose queue the call is in.
    limit: Option<Limit>,
    ending: Option<Ending>,
}

impl Place {
    pub(crate) fn new(queues: &Arc<Queues>, ticket: Option<Ticket>) -> Self {
        Self { queues: Arc::clone(queues), ticket, limit: None, ending: None }
    }

    pub(crate) fn can_wait(&self) -> bool {
        self.ticket.is_some() && self.ending.is_none()
    }

    /// Waits at `limit` for a turn, and returns the amount that fits. Returns `None` if the wait
    /// has ended, or if the call can no longer fit within the limit.
    pub(crate) async fn wait(
        &mut self,
        limit: Limit,
        need: Need,
        headroom: ReadHeadroom,
    ) -> Option<u64> {
        let Ticket { number, deadline, .. } = self.ticket?;
        let (queues, executor) = (&self.queues, &self.queues.executor);
        if let Some(other) = self.limit.take_if(|other| *other != limit) {
            queues.leave(&other, number);
        }
        let time_left = deadline - executor.now();
        if time_left.is_zero() {
            self.ending = Some(Ending::TimedOut);
            return None;
        }
        let Some(turn) = queues.join(&limit, number, need, headroom) else {
            self.ending = Some(Ending::NotQueued);
            return None;
        };
        self.limit = Some(limit);
        // The caller may have no runtime for a timer.
        let timed = executor.spawn(async move { tokio::time::timeout(time_left, turn).await });
        let Ok(Ok(turn)) = timed.await else {
            self.ending = Some(Ending::TimedOut);
            return None;
        };
        turn.ok()
    }

    /// Marks the refusal as busy, and says why the call did not wait for longer.
    pub(crate) fn busy(&self, refusal: Error) -> Error {
        let outcome = match (self.ticket, self.ending) {
            (None, _) => "try again shortly, or give the call a `wait`".to_owned(),
            (_, Some(Ending::NotQueued)) if !lock(&self.queues.state).is_closed => {
                "too many calls are waiting already".to_owned()
            }
            (Some(ticket), Some(Ending::TimedOut)) => {
                format!(
                    "not enough was released within wait = {}",
                    humantime::format_duration(ticket.wait)
                )
            }
            _ => "try again shortly".to_owned(),
        };
        refusal
            .into_busy()
            .with_note(&format!("blocked only by the holds of running calls: {outcome}"))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some((limit, ticket)) = self.limit.as_ref().zip(self.ticket) {
            self.queues.leave(limit, ticket.number);
        }
    }
}
