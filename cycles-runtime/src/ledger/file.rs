//! Opening the ledger's file, and sharing it with other processes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};
use tokio::sync::Mutex;

use super::Access;
use super::sqlite::{SCHEMA, Tables, failed};
use super::store::Store;
use crate::error::{Error, ErrorKind};
use crate::random::random;

/// "CYCL", in the header field that SQLite keeps for telling applications apart.
const APPLICATION_ID: i32 = 0x4359_434c;
const FORMAT_VERSION: i32 = 1;
/// A wait for the lock is made of slices of about this many milliseconds, so it can be cancelled.
const SLICE_MS: i32 = 100;
/// How many slices opening may take, since it blocks its caller.
const OPENING_SLICES: usize = 300;

#[derive(Clone)]
pub(super) struct LedgerFile {
    connection: Arc<Mutex<Option<Connection>>>,
    path: Arc<Path>,
}

/// SQLite's own handler backs off to long sleeps, in which busier processes keep the lock.
fn wait_briefly(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(500 + random::<u64>() % 1_000));
    tries < SLICE_MS
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

enum Content {
    Empty,
    Ledger,
    Unusable(String),
}

fn examine(db: &Connection) -> rusqlite::Result<Content> {
    let (id, version, tables): (i32, i32, i64) = db.query_row(
        "SELECT *, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    Ok(match (id, version, tables) {
        (0, 0, 0) => Content::Empty,
        (APPLICATION_ID, FORMAT_VERSION, _) => {
            match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
                verdict if verdict == "ok" => Content::Ledger,
                verdict => Content::Unusable(format!("it is corrupt ({verdict})")),
            }
        }
        (APPLICATION_ID, ..) => Content::Unusable(format!(
            "it has format {version} and this release reads format {FORMAT_VERSION}; \
             use a newer release"
        )),
        _ => Content::Unusable("it is another program's database".to_owned()),
    })
}

/// Writes nothing until the file is known to be empty or ours.
fn prepare(db: &mut Connection, access: Access) -> rusqlite::Result<Content> {
    let mut content = examine(db)?;
    if access == Access::Read || matches!(content, Content::Unusable(_)) {
        return Ok(content);
    }
    if matches!(content, Content::Empty) {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        content = examine(&transaction)?;
        if matches!(content, Content::Empty) {
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
            transaction.commit()?;
            content = Content::Ledger;
        }
    }
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(content)
}

impl LedgerFile {
    /// Gives `None` to a reader when no ledger has been written there yet.
    pub(super) fn open(path: &Path, access: Access) -> Result<Option<Self>, Error> {
        let opened = |db| Self { connection: Arc::new(Mutex::new(Some(db))), path: path.into() };
        Ok(Self::connect(path, access)?.map(opened))
    }

    pub(super) fn unopened(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            connection: Arc::default(),
            path: std::path::absolute(path).map_err(failed)?.into(),
        })
    }

    fn connect(path: &Path, access: Access) -> Result<Option<Connection>, Error> {
        let refuse = |problem: &dyn std::fmt::Display| {
            let message = format!("cannot use the ledger {}: {problem}", path.display());
            Error::new(ErrorKind::Storage, message)
        };
        // An absolute path is never one of SQLite's special names, such as `:memory:`.
        let absolute = std::path::absolute(path).map_err(|cause| refuse(&cause))?;
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if access == Access::Write {
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
            absolute.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|e| refuse(&e))?;
        } else if !absolute.try_exists().map_err(|cause| refuse(&cause))? {
            return Ok(None);
        }
        let mut db = Connection::open_with_flags(&absolute, flags).map_err(|e| refuse(&e))?;
        db.busy_handler(Some(wait_briefly)).map_err(|cause| refuse(&cause))?;
        db.set_prepared_statement_cache_capacity(32);

        let mut content = prepare(&mut db, access);
        for _ in 0..OPENING_SLICES {
            if !content.as_ref().is_err_and(is_busy) {
                break;
            }
            wait_briefly(0);
            content = prepare(&mut db, access);
        }
        let problem = match content {
            Ok(Content::Empty) => return Ok(None),
            Ok(Content::Ledger) => return Ok(Some(db)),
            Ok(Content::Unusable(problem)) => problem,
            Err(cause) => match cause.sqlite_error_code() {
                Some(ErrorCode::NotADatabase) => "it is not a Cycles ledger".to_owned(),
                Some(ErrorCode::DatabaseCorrupt) => format!("it is corrupt ({cause})"),
                _ => return Err(refuse(&cause)),
            },
        };
        Err(refuse(&format!("{problem}. The file is left as it is")))
    }

    pub(super) async fn transact<T, W>(&self, access: Access, mut work: W) -> Result<T, Error>
    where
        T: Send + 'static,
        W: FnOnce(&mut dyn Store) -> Result<T, Error> + Send + 'static,
    {
        let behavior = match access {
            Access::Read => TransactionBehavior::Deferred,
            Access::Write => TransactionBehavior::Immediate,
        };
        let outcome = loop {
            let mut db = Arc::clone(&self.connection).lock_owned().await;
            let path = Arc::clone(&self.path);
            let slice = tokio::task::spawn_blocking(move || {
                let db = match &mut *db {
                    Some(db) => db,
                    unopened => match Self::connect(&path, Access::Write) {
                        Ok(Some(db)) => unopened.insert(db),
                        Ok(None) => return Err(work),
                        Err(error) => return Ok(Err(error)),
                    },
                };
                match db.transaction_with_behavior(behavior) {
                    Err(cause) if is_busy(&cause) => Err(work),
                    begun => Ok(begun.map_err(failed).and_then(|begun| run(begun, work))),
                }
            });
            match slice.await {
                Ok(Ok(outcome)) => break outcome,
                Ok(Err(not_begun)) => work = not_begun,
                Err(cause) => break Err(Error::new(ErrorKind::Storage, cause.to_string())),
            }
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Storage => error.with_note(&format!("the file is {}", self.path.display())),
            _ => error,
        })
    }
}

/// A refusal still keeps the sweep that came before it; only a storage failure rolls back.
fn run<T>(
    transaction: Transaction<'_>,
    work: impl FnOnce(&mut dyn Store) -> Result<T, Error>,
) -> Result<T, Error> {
    let outcome = work(&mut Tables(&transaction));
    if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Storage) {
        transaction.commit().map_err(failed)?;
    }
    outcome
}

#[cfg(test)]
mod tests;
