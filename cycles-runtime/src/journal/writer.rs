//! The thread that does a client's journal I/O.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::Place;
use super::directory::{Batch, Directory, Put};
use super::disk::Durability;
use super::record::Name;
use crate::error::Error;
use crate::executor::no_thread;
use crate::occurrence::{Occurrence, Reporter};

const MAX_BATCH_SIZE: usize = 256;
/// Each log uses a file descriptor. The records of further tenants are synced one by one.
const MAX_LOGS: usize = 32;
const TIDY_EVERY: Duration = Duration::from_millis(250);

type Task = dyn FnOnce(&mut Directory, &Path) -> io::Result<()> + Send;

pub(super) enum Command {
    Put(Arc<Place>, Put),
    Remove(Arc<Place>, Name),
    /// Runs once every earlier command is done.
    Task(Arc<Place>, Box<Task>),
    /// Runs once every earlier command is done, without ending the batch.
    Then(Box<dyn FnOnce() + Send>),
}

/// A handle to the writer thread, which ends when the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Writer(Sender<Command>);

impl Writer {
    pub(crate) fn start(durability: Durability, reporter: Reporter) -> Result<Self, Error> {
        let (sender, commands) = mpsc::channel();
        let writer = WriterThread {
            durability,
            reporter,
            directories: HashMap::new(),
            batches: HashMap::new(),
        };
        let thread = std::thread::Builder::new().name("cycles-journal".to_owned());
        thread.spawn(move || writer.serve(&commands)).map_err(no_thread)?;
        Ok(Self(sender))
    }

    /// If the thread has ended, the command is dropped, and any waiter sees its channel close.
    pub(super) fn send(&self, command: Command) {
        drop(self.0.send(command));
    }

    /// Resolves once every command sent so far is done.
    pub(crate) fn caught_up(&self) -> tokio::sync::oneshot::Receiver<()> {
        let (done, finished) = tokio::sync::oneshot::channel();
        self.send(Command::Then(Box::new(move || done.send(()).unwrap_or_default())));
        finished
    }
}

struct WriterThread {
    durability: Durability,
    reporter: Reporter,
    directories: HashMap<Arc<Path>, Directory>,
    batches: HashMap<Arc<Path>, Batch>,
}

impl WriterThread {
    fn serve(mut self, commands: &Receiver<Command>) {
        crate::blocking::mark_as_background();
        let mut tidied = Instant::now();
        let mut any_log = false;
        loop {
            match commands.recv_timeout(if any_log { TIDY_EVERY } else { Duration::MAX }) {
                Ok(first) => {
                    any_log = true;
                    self.work(std::iter::once(first).chain(commands.try_iter()));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.each(Directory::close),
            }
            if tidied.elapsed() >= TIDY_EVERY {
                tidied = Instant::now();
                self.each(|directory, dir| directory.tidy(dir, tidied));
                self.directories.retain(|_, directory| !directory.is_idle());
                any_log = self.directories.values().any(Directory::has_log);
            }
        }
    }

    fn work(&mut self, commands: impl Iterator<Item = Command>) {
        let mut waiting = Vec::new();
        for command in commands.take(MAX_BATCH_SIZE) {
            match command {
                Command::Put(place, put) => self.batch(&place).puts.push(put),
                Command::Remove(place, name) => {
                    let batch = self.batch(&place);
                    // A record that is settled before its batch is written need not be written.
                    batch.puts.retain(|put| put.name != name);
                    batch.removals.push(name);
                }
                Command::Then(then) => waiting.push(then),
                Command::Task(place, task) => {
                    self.apply();
                    let dir = place.dir();
                    let done = task(self.directories.entry(Arc::clone(dir)).or_default(), dir);
                    report(&self.reporter, dir, done);
                }
            }
        }
        self.apply();
        for then in waiting {
            then();
        }
    }

    fn batch(&mut self, place: &Place) -> &mut Batch {
        self.batches.entry(Arc::clone(place.dir())).or_default()
    }

    fn apply(&mut self) {
        for (dir, mut batch) in self.batches.drain() {
            if !self.directories.get(&dir).is_some_and(Directory::has_log) {
                let logs = self.directories.values().filter(|directory| directory.has_log());
                batch.without_new_log =
                    self.durability == Durability::PowerLoss && logs.count() >= MAX_LOGS;
            }
            let directory = self.directories.entry(Arc::clone(&dir)).or_default();
            report(&self.reporter, &dir, directory.apply(&dir, batch, self.durability));
        }
    }

    fn each(&mut self, task: impl Fn(&mut Directory, &Path) -> io::Result<()>) {
        for (dir, directory) in &mut self.directories {
            report(&self.reporter, dir, task(directory, dir));
        }
    }
}

pub(super) fn failure(path: &Path, cause: &io::Error) -> Occurrence {
    Occurrence::JournalFailure { reason: format!("{}: {cause}", path.display()) }
}

fn report(reporter: &Reporter, dir: &Path, result: io::Result<()>) {
    if let Err(cause) = result {
        reporter.report(&failure(dir, &cause));
    }
}
