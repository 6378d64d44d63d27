//! Keeps unsettled spend on disk, in the format that the other Cycles SDKs also read and write.

mod directory;
mod disk;
mod fingerprint;
mod log;
mod record;
mod scan;
mod spend;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::select;
use tokio::sync::Semaphore;
use tokio::sync::oneshot::{self, Receiver};

pub(crate) use disk::Durability;
pub(crate) use log::EVENT_MEMORY_MS;
pub(crate) use record::{Record, RecordMode};
pub(crate) use scan::{Listed, Page};
pub(crate) use spend::Reason;
pub(crate) use writer::Writer;

use self::directory::{Directory, Put};
use self::fingerprint::fingerprint;
use self::record::Name;
use self::writer::Command;
use crate::authority::http::ApiKey;
use crate::occurrence::Occurrence;

/// The owner of the records in a directory. This is the tenant if it is known, so that records
/// survive a change of API key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner(String);

impl Owner {
    /// A ledger has no API keys, so all its tenants share one directory.
    pub(crate) fn ledger() -> Self {
        Self("ledger".to_owned())
    }

    pub(crate) fn new(tenant: Option<&str>, key: &ApiKey) -> Self {
        Self(match tenant {
            Some(tenant) => format!("tenant\n{tenant}"),
            None => format!("key\n{}", key.expose()),
        })
    }
}

/// Identifies one of a client's journals by its owner and its authority.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JournalId {
    owner: Arc<Owner>,
    base_url: Arc<str>,
}

impl JournalId {
    pub(crate) fn new(owner: Owner, base_url: &str) -> Self {
        Self { owner: Arc::new(owner), base_url: base_url.into() }
    }
}

struct Place {
    base: PathBuf,
    id: JournalId,
    dir: OnceLock<Arc<Path>>,
}

impl Place {
    /// The first call runs PBKDF2, so it must not happen on an executor; see [`Journal::locate`].
    fn dir(&self) -> &Arc<Path> {
        self.dir
            .get_or_init(|| self.base.join(fingerprint(&self.id.owner.0, &self.id.base_url)).into())
    }
}

/// One owner's journal directory. Each method queues its work immediately, whether or not the
/// result is awaited.
#[derive(Clone)]
pub(crate) struct Journal {
    writer: Writer,
    place: Arc<Place>,
}

impl Journal {
    pub(crate) fn new(writer: Writer, base: PathBuf, base_url: &str, owner: Owner) -> Self {
        let place = Place { base, id: JournalId::new(owner, base_url), dir: OnceLock::new() };
        Self { writer, place: Arc::new(place) }
    }

    /// Creates a journal directly in `dir`, for the one ledger file that is stored alongside it.
    pub(crate) fn in_directory(writer: Writer, dir: PathBuf) -> Self {
        let id = JournalId::new(Owner::ledger(), "file:");
        let place = Place { dir: OnceLock::from(Arc::from(&*dir)), base: dir, id };
        Self { writer, place: Arc::new(place) }
    }

    /// Returns the same owner's journal for another authority.
    pub(crate) fn sibling(&self, base_url: &str) -> Self {
        Self::new(
            self.writer.clone(),
            self.place.base.clone(),
            base_url,
            Owner::clone(&self.place.id.owner),
        )
    }

    pub(crate) fn id(&self) -> JournalId {
        self.place.id.clone()
    }

    /// Returns the journal's directory. This may block.
    #[cfg(feature = "cli")]
    pub(crate) fn dir(&self) -> &Path {
        self.place.dir()
    }

    pub(crate) fn is_located(&self) -> bool {
        self.place.dir.get().is_some()
    }

    /// Computes the directory's name, off the thread that writes every tenant's records.
    ///
    /// The hash is slow, so journals queue for it. Once `wanted` resolves, this journal also joins
    /// a priority queue, which contains only the journals that calls are waiting for.
    pub(crate) async fn locate(&self, wanted: impl Future<Output = ()>) {
        static BACKGROUND: Semaphore = Semaphore::const_new(1);
        static PRIORITY: Semaphore = Semaphore::const_new(2);
        if self.is_located() {
            return;
        }
        let priority = async {
            wanted.await;
            PRIORITY.acquire().await
        };
        let _turn =
            select(pin!(BACKGROUND.acquire()), pin!(priority)).map(|it| it.factor_first().0).await;
        let place = Arc::clone(&self.place);
        drop(tokio::task::spawn_blocking(move || Arc::clone(place.dir())).await);
    }

    /// Restores records from the logs of dead processes. This blocks.
    pub(crate) fn recover(&self) -> Vec<Occurrence> {
        scan::recover(self.place.dir())
    }

    pub(crate) fn writer(&self) -> &Writer {
        &self.writer
    }

    pub(crate) fn failure(&self, cause: &io::Error) -> Occurrence {
        writer::failure(&self.place.base, cause)
    }

    /// Writes a record. Resolves when the record is as durable as the client promises.
    pub(crate) fn put(&self, record: &Record) -> Receiver<io::Result<()>> {
        let (done, written) = oneshot::channel();
        match record.to_json(&self.place.id.base_url) {
            Ok(json) => {
                let put = Put { name: Name::of(&record.id), json, done };
                self.writer.send(Command::Put(Arc::clone(&self.place), put));
            }
            Err(cause) => drop(done.send(Err(cause.into()))),
        }
        written
    }

    pub(crate) fn remove(&self, id: &str) {
        self.writer.send(Command::Remove(Arc::clone(&self.place), Name::of(id)));
    }

    fn task<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Directory, &Path) -> io::Result<T> + Send + 'static,
    ) -> Receiver<T> {
        let (done, finished) = oneshot::channel();
        let task = move |directory: &mut Directory, dir: &Path| {
            task(directory, dir).map(|outcome| drop(done.send(outcome)))
        };
        self.writer.send(Command::Task(Arc::clone(&self.place), Box::new(task)));
        finished
    }

    /// Leaves the record on disk for a later scan.
    pub(crate) fn disown(&self, id: &str) {
        let name = Name::of(id);
        drop(self.task(move |directory, dir| {
            directory.owned.remove(&name);
            directory.sync_records(dir, &[name])
        }));
    }

    /// Sets a record aside. Resolves to its new path, if it was on disk.
    pub(crate) fn set_aside(&self, id: &str) -> Receiver<Option<PathBuf>> {
        let name = Name::of(id);
        self.task(move |directory, dir| {
            directory.sync_records(dir, &[name])?;
            let aside = disk::set_aside(&dir.join(name.file()), disk::UNRESOLVED);
            let aside = disk::unless_missing(aside)?;
            directory.owned.remove(&name);
            Ok(aside)
        })
    }

    /// Starts a scan, or continues one with the files that remained `from` the previous page.
    pub(crate) fn scan(&self, from: Option<Vec<PathBuf>>) -> Receiver<Page> {
        let base_url = self.place.id.base_url.clone();
        self.task(move |directory, dir| Ok(Page::read(dir, from, &base_url, &mut directory.owned)))
    }

    /// Syncs the remaining records and removes the log. A later put starts a new log.
    pub(crate) fn checkpoint(&self) -> Receiver<()> {
        self.task(Directory::close)
    }

    /// Calls `visit` for each record without changing anything. This blocks.
    pub(crate) fn list(&self, visit: impl FnMut(Listed)) -> io::Result<()> {
        scan::list(self.place.dir(), &self.place.id.base_url, visit)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;
    use crate::occurrence::Reporter;

    #[tokio::test]
    async fn a_journal_that_a_call_needs_is_located_ahead_of_those_that_only_started() {
        let writer = Writer::start(Durability::ProcessCrash, Reporter::default()).unwrap();
        let journal =
            |n: u32| Journal::new(writer.clone(), "unused".into(), "", Owner(n.to_string()));
        let started: Vec<Journal> = (1..=200).map(journal).collect();
        for journal in started.clone() {
            tokio::spawn(async move { journal.locate(pending()).await });
        }
        tokio::task::yield_now().await;
        let calling = journal(0);
        calling.locate(ready(())).await;
        assert!(calling.is_located() && !started[199].is_located());
    }
}
