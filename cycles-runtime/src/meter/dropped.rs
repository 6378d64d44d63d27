//! Keeps reading a reply that its caller dropped, when that reveals what the provider bills.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select;
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::charge::PendingCharge;
use super::hosts::{Host, Quirk};
use crate::call::End;
use crate::sync::lock;

/// The default time limit at a provider that bills the whole reply.
const TIME_TO_FINISH: Duration = Duration::from_secs(300);
/// The time limit for output that the model has already generated, which is free to read.
const TIME_FOR_THE_REST: Duration = Duration::from_secs(1);
/// A caller that has not polled a stream for this long may be behind the provider.
const BEHIND_AFTER: Duration = Duration::from_secs(1);
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(100);
const MAX_BYTES: usize = 64 << 20;

/// Decides whether a dropped reply is read to its end.
#[derive(Clone, Copy, Debug)]
pub(super) struct DropPolicy {
    /// The user's own time limit, for every host.
    asked: Option<Duration>,
    host: &'static Host,
}

/// The state of a reply at the moment it is dropped.
pub(super) struct Dropped {
    pub(super) is_streamed: bool,
    /// Only the usage has yet to arrive.
    pub(super) has_finish_reason: bool,
    /// The reply names a provider that keeps generating after a disconnect.
    pub(super) upstream_continues: bool,
    /// The total time during which the caller was not waiting for the reply.
    pub(super) unread_for: Duration,
}

/// Measures the total time during which a reply's caller is not waiting for it.
pub(super) struct UnreadTimer {
    so_far: Duration,
    polled: Instant,
    is_waiting: bool,
}

impl UnreadTimer {
    pub(super) fn new() -> Self {
        Self { so_far: Duration::ZERO, polled: Instant::now(), is_waiting: false }
    }

    pub(super) fn note_poll(&mut self, must_wait: bool) {
        let now = Instant::now();
        if !self.is_waiting {
            self.so_far += now - self.polled;
        }
        (self.polled, self.is_waiting) = (now, must_wait);
    }

    /// Includes the time since the last poll, because a waiting caller may have given up.
    pub(super) fn total(&self) -> Duration {
        self.so_far + self.polled.elapsed()
    }
}

impl DropPolicy {
    pub(super) fn new(asked: Option<Duration>, host: &'static Host) -> Self {
        Self { asked, host }
    }

    /// Whether the host or the user says that such a reply is billed in full after a disconnect.
    pub(super) fn continues(self, is_streamed: bool) -> bool {
        let host_says_so = self.host.has(Quirk::ContinuesAfterDisconnect)
            || (!is_streamed && self.host.has(Quirk::ContinuesUnlessStreamed));
        self.asked.map_or(host_says_so, |time| !time.is_zero())
    }

    /// Returns how long to keep reading, or zero if there is no reason to.
    pub(super) fn time_for(self, reply: &Dropped) -> Duration {
        let continues = self.continues(reply.is_streamed) || reply.upstream_continues;
        let to_finish = self.asked.or(continues.then_some(TIME_TO_FINISH)).unwrap_or_default();
        let for_generated_output = match reply {
            _ if !reply.is_streamed || reply.has_finish_reason => TIME_FOR_THE_REST,
            _ if reply.unread_for >= BEHIND_AFTER => TIME_TO_CATCH_UP,
            _ => Duration::ZERO,
        };
        to_finish.max(for_generated_output)
    }
}

/// A charge shared by two tasks. Whichever task ends first, in any way, settles it.
#[derive(Clone)]
struct SharedCharge(Arc<Mutex<PendingCharge>>);

impl Drop for SharedCharge {
    fn drop(&mut self) {
        lock(&self.0).close(End::Cancelled);
    }
}

async fn read_rest(mut body: reqwest::Body, charge: SharedCharge) {
    let mut length = 0;
    while length < MAX_BYTES && !lock(&charge.0).is_reply_over() {
        match body.frame().await {
            Some(Ok(frame)) => {
                let bytes = frame.data_ref().map_or(&[][..], |bytes| bytes);
                lock(&charge.0).feed(bytes);
                length += bytes.len().max(1);
            }
            Some(Err(_)) => return,
            None => return lock(&charge.0).end_of_body(),
        }
        tokio::task::consume_budget().await;
    }
}

/// Reads `body` for up to `time`, and then settles. With no runtime, it settles at once.
///
/// The reader runs on the caller's runtime, which owns the connection, so whatever was read is
/// settled when that runtime shuts down. The timer runs on the library's executor, because nothing
/// may be driving the caller's runtime.
pub(super) fn keep_reading(body: reqwest::Body, charge: PendingCharge, time: Duration) {
    let Ok(runtime) = Handle::try_current() else { return };
    let (executor, mut reading) =
        (charge.settler().executor.clone(), charge.settler().tracker.begin_reading());
    let charge = SharedCharge(Arc::new(Mutex::new(charge)));
    let mut reader = runtime.spawn(read_rest(body, charge.clone()));
    executor.spawn(async move {
        select(pin!(tokio::time::timeout(time, &mut reader)), pin!(reading.must_stop())).await;
        reader.abort();
        drop(charge);
        drop(reading);
    });
}
