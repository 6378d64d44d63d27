//! The SQLite store: a file that survives the process, and that several processes can share.

mod batch;
mod drain;
mod erase;
#[cfg(feature = "cli")]
mod export;
mod format1;
mod format2;
mod history;
mod moved;
mod open;
mod prune;
mod tables;
mod view;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock, Weak};
use std::time::Duration;

#[cfg(feature = "cli")]
pub(super) use self::export::{MigrationLock, WorkingCopy};
#[cfg(feature = "cli")]
pub(super) use self::moved::MovedMark;
use self::open::{Check, WriteConnection};
use self::tables::Tables;
use super::columns::failed;
use super::participant::Participant;
use super::queue::Queue;
use crate::authority::{Attempt, timed_out};
use crate::error::{Error, ErrorKind};
use crate::ledger::read::Reader;
use crate::ledger::rules::{Op, Outcome};
use crate::ledger::{Opening, Setup};
use crate::protocol::trace::Trace;
use crate::sync::lock;

/// SQLite shares a file's locks within a process, so a single owner must reopen it for all clients.
static FILES: LazyLock<Mutex<HashMap<PathBuf, Weak<File>>>> = LazyLock::new(Mutex::default);

/// One file, shared by all the clients in this process.
struct File {
    /// The path is absolute, so it is never one of SQLite's special names, such as `:memory:`.
    path: PathBuf,
    queue: Arc<Queue>,
    writer: Mutex<Option<WriteConnection>>,
    /// Readers hold this lock shared, so that reopening the file waits for them all.
    readers: RwLock<()>,
    clients: AtomicUsize,
    /// How many times the file was found deleted or replaced.
    replacements: AtomicU64,
    /// Whether a process that knows only format 1 may still be settling its calls.
    has_format_1: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct LedgerFile {
    file: Arc<File>,
    participant: Arc<Participant>,
}

impl File {
    fn shared(path: PathBuf) -> Arc<Self> {
        let mut files = lock(&FILES);
        files.retain(|_, file| file.strong_count() > 0);
        files.get(&path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(Self {
                path: path.clone(),
                queue: Arc::default(),
                writer: Mutex::default(),
                readers: RwLock::default(),
                clients: 0.into(),
                replacements: 0.into(),
                has_format_1: false.into(),
            });
            files.insert(path, Arc::downgrade(&file));
            file
        })
    }

    /// Returns the write connection to the file that is now at the path. This blocks.
    fn writer<'a>(
        &self,
        slot: &'a mut Option<WriteConnection>,
        now_ms: u64,
    ) -> Result<&'a mut WriteConnection, Error> {
        let writer = match slot.take() {
            Some(writer) if writer.is_current() => return Ok(slot.insert(writer)),
            Some(stale) => {
                let _alone = self.readers.write().unwrap_or_else(PoisonError::into_inner);
                self.replacements.fetch_add(1, Ordering::SeqCst);
                stale.abandon();
                WriteConnection::open(&self.path, now_ms)?
            }
            None => WriteConnection::open(&self.path, now_ms)?,
        };
        let has_format_1 = Tables(&writer.db).header()?.format_1_until_ms.is_some();
        self.has_format_1.store(has_format_1, Ordering::SeqCst);
        Ok(slot.insert(writer))
    }

    /// Runs `work` on one snapshot, which delays no writer. This blocks.
    fn with_snapshot<T>(
        &self,
        check: Check,
        work: impl FnOnce(&Tables<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _reading = self.readers.read().unwrap_or_else(PoisonError::into_inner);
        work(&Tables(&open::snapshot(&self.path, check)?)).map_err(|error| self.with_path(error))
    }

    fn with_path(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Storage => error.with_note(&format!("the file is {}", self.path.display())),
            _ => error,
        }
    }
}

impl LedgerFile {
    pub(in crate::ledger) fn open(
        setup: Arc<Setup>,
        path: &Path,
        opening: Opening,
    ) -> Result<Self, Error> {
        let file = File::shared(std::path::absolute(path).map_err(failed)?);
        if opening != Opening::AtFirstUse {
            open::examine_file(&file.path, Check::IfSmall)?;
        }
        if opening == Opening::Now {
            Tables(&file.writer(&mut lock(&file.writer), (setup.clock)())?.db).require_unmoved()?;
        }
        file.clients.fetch_add(1, Ordering::SeqCst);
        let participant = Participant::new(setup, opening);
        participant.sees_another_store(file.replacements.load(Ordering::SeqCst));
        Ok(Self { file, participant: Arc::new(participant) })
    }

    /// When the last client closes, the log is checkpointed so that the main file contains
    /// everything. A later write reopens the file.
    pub(in crate::ledger) fn close(&self) {
        if self.file.clients.fetch_sub(1, Ordering::SeqCst) == 1
            && let Some(writer) = self.file.writer.try_lock().ok().and_then(|mut slot| slot.take())
        {
            writer.close();
        }
    }

    /// A request that starts work waits indefinitely, since a busy file is no reason to refuse a
    /// call. Any other request waits for the attempt's timeout.
    pub(in crate::ledger) async fn write(
        &self,
        op: Op,
        mut attempt: Attempt,
    ) -> Result<Outcome, Error> {
        let (is_starting, timeout) = (op.is_starting() && !op.is_shadow(), attempt.timeout);
        let (file, participant) = (&self.file, Arc::clone(&self.participant));
        let mut place =
            file.queue.submit(op, participant, Duration::MAX, |turn| file.start_writer(turn))?;
        if !is_starting {
            let locked = |_| timed_out(timeout).with_note("the ledger's file is locked");
            return tokio::time::timeout(timeout, place.outcome()).await.map_err(locked)?;
        }
        place.outcome_if_wanted(&mut attempt).await
    }

    async fn with_snapshot<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let file = Arc::clone(&self.file);
        tokio::task::spawn_blocking(move || file.with_snapshot(Check::Header, work))
            .await
            .map_err(failed)?
    }

    pub(in crate::ledger) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if self.file.has_format_1.load(Ordering::SeqCst)
            && self.with_snapshot(format1::has_forwarded).await?
        {
            self.write(Op::Upkeep, Attempt::new(Trace::fresh(), Duration::from_secs(5))).await?;
        }
        let setup = Arc::clone(&self.participant.setup);
        self.with_snapshot(move |view| work(&Reader::new(view, &setup))).await
    }

    #[cfg(feature = "cli")]
    pub(crate) fn path(&self) -> &Path {
        &self.file.path
    }

    /// Fails if the file is damaged, read-only or moved to a database. This reads every page, and
    /// blocks.
    #[cfg(feature = "cli")]
    pub(crate) fn verify(&self) -> Result<(), Error> {
        let db = open::snapshot(&self.file.path, Check::Whole)?;
        if db.is_readonly(rusqlite::MAIN_DB).map_err(failed)? {
            return Err(self.file.with_path(failed("it is read-only")));
        }
        Tables(&db).require_unmoved()
    }

    /// Writes a snapshot to a new file while calls continue. This blocks.
    #[cfg(feature = "cli")]
    pub(crate) fn back_up(&self, to: &Path) -> Result<(), Error> {
        open::back_up(&self.file.path, to)
    }
}

#[cfg(test)]
mod tests;
