//! The requests that wait for the file. Those that wait together share a transaction and a sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::batch::{self, Done};
use super::open::{Writer, is_busy};
use super::{File, Member, failed};
use crate::error::{Error, ErrorKind};
use crate::ledger::rules::{Op, Outcome, Stop};
use crate::occurrence::Occurrence;
use crate::sync::lock;

const MOST_IN_A_BATCH: usize = 512;
/// Of requests that start work. Those that end some are never refused.
pub(super) const MOST_WAITING: usize = 25_000;
/// After keeping the lock this long, a process leaves it for as long as others sleep between tries.
const LONGEST_TURN: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_micros(1_500);

/// Earlier kinds go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Charging,
    Ending,
    Starting,
}

type Key = (Kind, u64);

pub(super) struct Job {
    key: Key,
    pub(super) op: Op,
    pub(super) member: Arc<Member>,
    done: oneshot::Sender<(Result<Outcome, Error>, Vec<Occurrence>)>,
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: BTreeMap<Key, Job>,
    starting: usize,
    count: u64,
    is_draining: bool,
}

impl Queue {
    fn push(&mut self, job: Job) {
        self.starting += usize::from(job.key.0 == Kind::Starting);
        self.jobs.insert(job.key, job);
    }

    fn remove(&mut self, key: Key) -> Option<Job> {
        self.jobs.remove(&key).inspect(|_| self.starting -= usize::from(key.0 == Kind::Starting))
    }

    fn take(&mut self, from: Kind) -> Vec<Job> {
        let keys: Vec<Key> =
            self.jobs.range((from, 0)..).take(MOST_IN_A_BATCH).map(|(key, _)| *key).collect();
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }
}

/// A request's place in the queue, which it leaves when this is dropped.
pub(super) struct Place<'a> {
    file: &'a File,
    member: Arc<Member>,
    key: Option<Key>,
    done: oneshot::Receiver<(Result<Outcome, Error>, Vec<Occurrence>)>,
}

impl Place<'_> {
    pub(super) async fn outcome(&mut self) -> Result<Outcome, Error> {
        let (outcome, occurrences) =
            (&mut self.done).await.map_err(|_| failed("its writer has ended"))?;
        self.key = None;
        for occurrence in &occurrences {
            self.member.setup.reporter.report(occurrence);
        }
        outcome
    }

    /// Gives false if it is too late, since the request is being written.
    pub(super) fn leave(&mut self) -> bool {
        self.key.take().is_some_and(|key| lock(&self.file.queue).remove(key).is_some())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// The one thread that is writing. If it is dropped unfinished, all who wait are told.
struct Drain(Option<Arc<File>>);

impl Drop for Drain {
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            let mut queue = lock(&file.queue);
            *queue = Queue { count: queue.count, ..Queue::default() };
        }
    }
}

impl File {
    pub(super) fn submit(
        self: &Arc<Self>,
        op: Op,
        member: Arc<Member>,
    ) -> Result<Place<'_>, Error> {
        let kind = match (op.moves_money(), op.is_starting()) {
            (true, _) => Kind::Charging,
            (_, false) => Kind::Ending,
            (_, true) => Kind::Starting,
        };
        let mut queue = lock(&self.queue);
        if kind == Kind::Starting && queue.starting >= MOST_WAITING {
            let message = format!(
                "{MOST_WAITING} calls are waiting for the ledger's file; try again shortly"
            );
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        queue.count += 1;
        let (key, (sender, done)) = ((kind, queue.count), oneshot::channel());
        queue.push(Job { key, op, member: Arc::clone(&member), done: sender });
        let was_draining = std::mem::replace(&mut queue.is_draining, true);
        drop(queue);
        if !was_draining {
            let (file, mut drain) = (Arc::clone(self), Drain(Some(Arc::clone(self))));
            tokio::task::spawn_blocking(move || {
                file.drain();
                drain.finish();
            });
        }
        Ok(Place { file: self, member, key: Some(key), done })
    }

    fn drain(&self) {
        let mut turn_began = Instant::now();
        loop {
            let mut queue = lock(&self.queue);
            let Some(first) = queue.jobs.values().next() else { return queue.is_draining = false };
            let (kind, member) = (first.key.0, Arc::clone(&first.member));
            drop(queue);
            // An observer may use the client, so no lock is held while answers are given.
            for (job, done) in self.write_next(kind, (member.setup.clock)()) {
                self.answer(job, done);
            }
            if turn_began.elapsed() > LONGEST_TURN {
                std::thread::sleep(PAUSE);
                turn_began = Instant::now();
            }
        }
    }

    fn answer(&self, job: Job, Done { outcome, occurrences }: Done) {
        let unheard = match outcome {
            Ok(outcome) => job.done.send((Ok(outcome), occurrences)).err().map(|sent| sent.1),
            Err(Stop::Refused(error)) => {
                job.done.send((Err(error), occurrences)).err().map(|sent| sent.1)
            }
            Err(Stop::Unswept) => {
                let member = Arc::clone(&job.member);
                lock(&self.queue).push(job);
                return occurrences.iter().for_each(|it| member.setup.reporter.report(it));
            }
        };
        unheard
            .iter()
            .flatten()
            .for_each(|occurrence| job.member.setup.reporter.report(occurrence));
    }

    /// Waits one slice for the lock, and then writes whatever is waiting, from `kind` on.
    fn write_next(&self, kind: Kind, now_ms: u64) -> Vec<(Job, Done)> {
        let (mut slot, take) = (lock(&self.writer), || lock(&self.queue).take(kind));
        let fail = |jobs: Vec<Job>, error: Error| {
            jobs.into_iter().map(|job| (job, Done::of(Err(error.clone().into())))).collect()
        };
        let writer = match self.writer(&mut slot, now_ms) {
            Ok(writer) => writer,
            Err(error) => return fail(take(), error),
        };
        match writer.begin(kind == Kind::Charging) {
            Err(cause) if is_busy(&cause) => return Vec::new(),
            Err(cause) => return fail(take(), self.naming(failed(cause))),
            Ok(()) => {}
        }
        let jobs = take();
        let written = batch::write(self, writer, &jobs);
        if !writer.db.is_autocommit() && writer.db.execute_batch("ROLLBACK").is_err() {
            *slot = None;
        }
        match written {
            // What went into a file that nobody can see is written again. Keys make that safe.
            Ok(_) if slot.as_ref().is_some_and(|writer| !writer.is_current()) => {
                let mut queue = lock(&self.queue);
                for job in jobs {
                    queue.push(job);
                }
                Vec::new()
            }
            Ok(done) => jobs.into_iter().zip(done).collect(),
            Err(error) => fail(jobs, self.naming(error)),
        }
    }
}

impl Drain {
    fn finish(&mut self) {
        self.0 = None;
    }
}

impl Writer {
    /// Only a transaction that moves money waits for the disk, and that syncs all before it too.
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
