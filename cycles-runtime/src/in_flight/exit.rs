//! Delays a program's normal exit until its spend is journaled or sent.
//!
//! A destructor cannot block an executor, so it only passes its spend to other threads. Each
//! runtime on which that has happened gets one idle task. The runtime drops the task as it shuts
//! down, when blocking is harmless. The task's destructor then waits until the spend is journaled,
//! or has been sent once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::watch;

use super::{Mark, Tracker};
use crate::blocking::{Thread, this_thread};
use crate::journal::Writer;
use crate::sync::lock;

const MAX_WAIT: Duration = Duration::from_secs(2);
/// After a wait times out, waits are skipped for this long, so that calls dropped later do not each
/// block.
const NO_WAIT_FOR: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub(crate) struct Exit {
    shared: Arc<Shared>,
    /// Dropping this ends the idle tasks.
    alive: watch::Sender<()>,
}

struct Shared {
    tracker: Tracker,
    writer: Option<Writer>,
    has_unsaved_spend: Box<dyn Fn(Mark) -> bool + Send + Sync>,
    watched: Mutex<HashSet<Id>>,
    gave_up: Mutex<Option<Instant>>,
}

/// Owned by a runtime's idle task. Unless canceled, dropping it blocks until pending spend is
/// journaled or sent.
struct ExitWait(Option<(Arc<Shared>, Id)>);

impl Exit {
    pub(crate) fn new(
        tracker: Tracker,
        writer: Option<Writer>,
        has_unsaved_spend: impl Fn(Mark) -> bool + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared {
            tracker,
            writer,
            has_unsaved_spend: Box::new(has_unsaved_spend),
            watched: Mutex::default(),
            gave_up: Mutex::default(),
        };
        Self { shared: Arc::new(shared), alive: watch::Sender::new(()) }
    }

    /// Makes the exit wait for pending spend. Call this after passing spend to settlement.
    pub(crate) fn guard(&self) {
        let runtime = match Handle::try_current() {
            Ok(runtime) => runtime,
            // This thread is about to block on the settlement anyway.
            Err(_) if this_thread() == Thread::Waiting => return,
            Err(_) => return self.shared.wait(),
        };
        if !lock(&self.shared.watched).insert(runtime.id()) {
            return;
        }
        let mut wait = ExitWait(Some((Arc::clone(&self.shared), runtime.id())));
        let (mut alive, writer) = (self.alive.subscribe(), self.shared.writer.clone());
        // A runtime that is already shutting down drops the task immediately.
        runtime.spawn(async move {
            drop(alive.changed().await);
            if let Some(writer) = writer {
                drop(writer.caught_up().await);
            }
            wait.cancel();
        });
    }
}

impl ExitWait {
    fn cancel(&mut self) {
        self.0 = None;
    }
}

impl Drop for ExitWait {
    fn drop(&mut self) {
        if let Some((shared, runtime)) = &self.0 {
            lock(&shared.watched).remove(runtime);
            shared.wait();
        }
    }
}

impl Shared {
    fn wait(&self) {
        if lock(&self.gave_up).is_some_and(|at| at.elapsed() < NO_WAIT_FOR) {
            return;
        }
        let (began, mark) = (Instant::now(), self.tracker.mark());
        let mut journal = self.writer.as_ref().map(Writer::caught_up);
        loop {
            journal.take_if(|caught_up| caught_up.try_recv() != Err(TryRecvError::Empty));
            if journal.is_none() && !(self.has_unsaved_spend)(mark) {
                return;
            }
            if began.elapsed() >= MAX_WAIT {
                *lock(&self.gave_up) = Some(Instant::now());
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests;
