//! The thread that takes the file's lock and writes the queued requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::open::{WriteConnection, is_busy};
use super::{File, batch};
use crate::ledger::store::columns::failed;
use crate::ledger::store::queue::{Done, Priority, QueuedWrite, WriterTurn, fail};
use crate::sync::lock;

const MAX_BATCH_SIZE: usize = 512;
/// After holding the lock this long, a process releases it for as long as others sleep between
/// attempts.
const MAX_LOCK_TIME: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_micros(1_500);

impl File {
    pub(super) fn start_writer(self: &Arc<Self>, turn: WriterTurn) {
        let file = Arc::clone(self);
        tokio::task::spawn_blocking(move || {
            file.drain();
            turn.finish();
        });
    }

    fn drain(&self) {
        let mut turn_began = Instant::now();
        while let Some((priority, participant)) = self.queue.first() {
            for (job, done) in self.write_next(priority, (participant.setup.clock)()) {
                // An observer may use the client, so no lock is held here.
                let participant = Arc::clone(&job.participant);
                participant.report(&self.queue.answer(job, done));
            }
            if turn_began.elapsed() > MAX_LOCK_TIME {
                std::thread::sleep(PAUSE);
                turn_began = Instant::now();
            }
        }
    }

    /// Waits one time slice for the lock, and then writes the queued requests from `priority` on.
    fn write_next(&self, priority: Priority, now_ms: u64) -> Vec<(QueuedWrite, Done)> {
        let (mut slot, take) = (lock(&self.writer), || self.queue.take(priority, MAX_BATCH_SIZE));
        let writer = match self.writer(&mut slot, now_ms) {
            Ok(writer) => writer,
            Err(error) => return fail(take(), &error),
        };
        match writer.begin(priority == Priority::Charging) {
            Err(cause) if is_busy(&cause) => return Vec::new(),
            Err(cause) => return fail(take(), &self.with_path(failed(cause))),
            Ok(()) => {}
        }
        let jobs = take();
        let written = batch::write(self, writer, &jobs);
        if !writer.db.is_autocommit() && writer.db.execute_batch("ROLLBACK").is_err() {
            *slot = None;
        }
        match written {
            // The file was deleted or replaced, so the batch is written again. Idempotency keys make
            // that safe.
            Ok(_) if slot.as_ref().is_some_and(|writer| !writer.is_current()) => {
                for job in jobs {
                    self.queue.put_back(job);
                }
                Vec::new()
            }
            Ok(done) => jobs.into_iter().zip(done).collect(),
            Err(error) => fail(jobs, &self.with_path(error)),
        }
    }
}

impl WriteConnection {
    /// Only a transaction that moves money uses fsync, which also syncs all earlier transactions.
    fn begin(&mut self, syncs: bool) -> rusqlite::Result<()> {
        if syncs != self.is_syncing {
            self.db.execute_batch(if syncs {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })?;
            self.is_syncing = syncs;
        }
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([]).map(drop)
    }
}
