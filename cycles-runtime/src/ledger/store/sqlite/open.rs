//! Opens the file, verifies that it is a ledger, and detects when it is deleted or replaced.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::tables::{self, Tables};
use super::{format1, format2};
use crate::error::{Cause, Error, ErrorKind};
use crate::ledger::store::columns::failed;
use crate::random::random;
use crate::time::now_ms;

/// "CYCL", stored in the header field that SQLite reserves for identifying applications.
const APPLICATION_ID: i32 = 0x4359_434c;
const FORMAT_VERSION: i32 = 3;
/// A wait for the lock is split into slices of about this many milliseconds, so that it can be
/// canceled.
pub(super) const SLICE_MS: i32 = 100;
/// How many slices opening may wait. This is limited because opening blocks its caller.
const OPENING_SLICES: usize = 300;
const SMALL_BYTES: i64 = 32 << 20;

/// The busy handler. SQLite's own backs off to long sleeps, during which busier processes keep the
/// lock.
pub(super) fn wait_briefly(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_micros(500 + random::<u64>() % 1_000));
    attempts < SLICE_MS
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

pub(super) fn retry_while_busy<T>(
    mut work: impl FnMut() -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    for _ in 0..OPENING_SLICES {
        match work() {
            Err(cause) if is_busy(&cause) => drop(wait_briefly(0)),
            outcome => return outcome,
        }
    }
    work()
}

/// How much of a file is read to look for damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Check {
    Header,
    IfSmall,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    Empty,
    Format1,
    Format2,
    Current,
}

fn unusable(path: &Path, cause: impl Into<Cause>) -> Error {
    Error::caused(ErrorKind::Storage, format!("cannot use the ledger {}", path.display()), cause)
}

/// Returns the file's format, or a description of what is wrong with it.
fn classify(db: &Connection, check: Check) -> rusqlite::Result<Result<Content, String>> {
    let (id, version, bytes, tables): (i32, i32, i64, i64) = db.query_row(
        "SELECT application_id, user_version, page_count * page_size, (SELECT count(*) FROM main.sqlite_schema)
         FROM pragma_application_id, pragma_user_version, pragma_page_count, pragma_page_size",
        [],
        |row| row.try_into(),
    )?;
    let content = match (id, version, tables) {
        (0, 0, 0) => return Ok(Ok(Content::Empty)),
        (APPLICATION_ID, 1, _) => Content::Format1,
        (APPLICATION_ID, 2, _) => Content::Format2,
        (APPLICATION_ID, FORMAT_VERSION, _) => Content::Current,
        (APPLICATION_ID, ..) => {
            return Ok(Err(format!(
                "it has format {version} and this release reads up to format {FORMAT_VERSION}; \
                 use a newer release"
            )));
        }
        _ => return Ok(Err("it is another program's database".to_owned())),
    };
    if check == Check::Header || (check == Check::IfSmall && bytes > SMALL_BYTES) {
        return Ok(Ok(content));
    }
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    Ok(if verdict == "ok" { Ok(content) } else { Err(format!("it is corrupt ({verdict})")) })
}

fn examine(db: &Connection, path: &Path, check: Check) -> Result<Content, Error> {
    let problem = match retry_while_busy(|| classify(db, check)) {
        Ok(Ok(content)) => return Ok(content),
        Ok(Err(problem)) => problem,
        Err(cause) => match cause.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => "it is not a Cycles ledger".to_owned(),
            Some(ErrorCode::DatabaseCorrupt) => format!("it is corrupt ({cause})"),
            _ => return Err(unusable(path, cause)),
        },
    };
    Err(unusable(path, format!("{problem}. The file is left as it is")))
}

/// Returns the paths of the write-ahead log and its index, which SQLite keeps alongside the file.
fn sidecars(path: &Path) -> [PathBuf; 2] {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ["-wal", "-shm"].map(|end| [real.as_os_str(), end.as_ref()].join("".as_ref()).into())
}

/// A connection that believes it is the last one deletes the sidecars when it closes. That belief
/// is wrong whenever a running program has also opened the file outside SQLite, which drops that
/// program's locks.
fn keep_sidecars(db: &Connection) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map(drop)
}

pub(super) fn connect(path: &Path) -> Result<Connection, Error> {
    let connected = || {
        let is_in_use = sidecars(path)[0].exists();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut db = Connection::open_with_flags(path, flags)?;
        db.busy_handler(Some(wait_briefly))?;
        db.set_prepared_statement_cache_capacity(48);
        is_in_use.then(|| keep_sidecars(&db)).transpose().map(|_| db)
    };
    connected().map_err(|cause| unusable(path, cause))
}

fn connect_if_there(path: &Path) -> Result<Option<Connection>, Error> {
    path.try_exists().map_err(|cause| unusable(path, cause))?.then(|| connect(path)).transpose()
}

/// Fails if the file exists but cannot be used. This changes nothing.
pub(super) fn examine_file(path: &Path, check: Check) -> Result<(), Error> {
    connect_if_there(path)?.map_or(Ok(()), |db| examine(&db, path, check).map(drop))
}

/// Opens a snapshot of the file that appears in the current format, without changing the file.
pub(super) fn snapshot(path: &Path, check: Check) -> Result<Connection, Error> {
    let db =
        connect_if_there(path)?.map_or_else(|| Connection::open_in_memory().map_err(failed), Ok)?;
    db.execute_batch("BEGIN").map_err(failed)?;
    let content = examine(&db, path, check)?;
    if content == Content::Format2 {
        format2::show_as_current(&Tables(&db))?;
    } else if content != Content::Current {
        // Temporary tables belong to this connection alone.
        let schema = tables::SCHEMA.replace("CREATE TABLE", "CREATE TEMP TABLE");
        Tables(&db).create(&schema, now_ms())?;
    }
    if content == Content::Format1 {
        format1::copy(&Tables(&db))?;
    }
    Ok(db)
}

fn create_private(path: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map(drop)
}

/// Locks the directory where that is supported, so that one process at a time creates or cleans up
/// a ledger's files.
fn lock_directory(path: &Path) -> Option<fs::File> {
    fs::File::open(path.parent()?).ok().filter(|directory| directory.lock().is_ok())
}

fn create_if_missing(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _turn = lock_directory(path);
    if path.try_exists()? {
        return Ok(());
    }
    // The sidecars of a deleted file must not be mistaken for the new file's.
    for sidecar in sidecars(path) {
        drop(fs::remove_file(sidecar));
    }
    // `create_new` fails on a dangling symlink, so create the link's target instead.
    let target =
        fs::read_link(path).map_or_else(|_| path.to_owned(), |target| path.with_file_name(target));
    create_private(&target).or_else(|cause| if path.exists() { Ok(()) } else { Err(cause) })
}

/// Distinguishes one file from another with the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileId(#[cfg(unix)] (u64, u64));

impl FileId {
    #[cfg(unix)]
    fn of(path: &Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|file| Self((file.dev(), file.ino())))
    }

    /// On these platforms, an open file cannot be deleted or replaced.
    #[cfg(not(unix))]
    fn of(path: &Path) -> Option<Self> {
        path.exists().then_some(Self())
    }
}

/// The connection that writes, and the files that it has open.
pub(super) struct WriteConnection {
    pub(super) db: Connection,
    /// The database, and then its sidecars.
    files: [(PathBuf, Option<FileId>); 3],
    pub(super) is_syncing: bool,
    /// Whether the last transaction left rows that still need pruning.
    pub(super) has_more_to_prune: bool,
}

impl WriteConnection {
    /// Writes nothing until the file is known to be empty or a ledger.
    pub(super) fn open(path: &Path, now_ms: u64) -> Result<Self, Error> {
        create_if_missing(path).map_err(|cause| unusable(path, cause))?;
        let (identity, db) = (FileId::of(path), connect(path)?);
        let run =
            |sql| retry_while_busy(|| db.execute_batch(sql)).map_err(|cause| unusable(path, cause));
        let content = examine(&db, path, Check::Header)?;
        run("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")?;
        if content != Content::Current {
            // One transaction, so that a crash leaves the file as it was.
            run("BEGIN IMMEDIATE")?;
            upgrade_locked(&db, path, now_ms)?;
            run("COMMIT")?;
        }
        run(
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864; SELECT count(*) FROM ledger",
        )?;
        keep_sidecars(&db).map_err(|cause| unusable(path, cause))?;
        let [log, index] = sidecars(path).map(|path| {
            let identity = FileId::of(&path);
            (path, identity)
        });
        Ok(Self {
            db,
            files: [(path.to_owned(), identity), log, index],
            is_syncing: true,
            has_more_to_prune: false,
        })
    }

    /// Whether a process that started now would see what this one writes.
    pub(super) fn is_current(&self) -> bool {
        self.files.iter().all(|(path, identity)| FileId::of(path) == *identity)
    }

    /// Closes the connection after any of its files was deleted or replaced.
    pub(super) fn abandon(self) {
        let [database, log, index] = &self.files;
        let is_ours = |(path, identity): &(PathBuf, _)| FileId::of(path) == *identity;
        let _turn = lock_directory(&database.0);
        if is_ours(database) && !is_ours(log) && !log.0.exists() {
            // The latest charges exist only in the deleted log.
            drop(self.db.execute_batch("PRAGMA wal_checkpoint(FULL)"));
        }
        // A log would corrupt any other database, and an index describes only its own log.
        let stale_files = if is_ours(database) { vec![index] } else { vec![log, index] };
        for (path, _) in stale_files.into_iter().filter(|file| is_ours(file)) {
            drop(fs::remove_file(path));
        }
    }

    /// Checkpoints the log into the file, unless another process is using it.
    pub(super) fn close(self) {
        if self.is_current() {
            drop(self.db.execute_batch("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)"));
        }
    }
}

/// Upgrades the file to the current format, inside a transaction that holds its write lock.
pub(super) fn upgrade_locked(db: &Connection, path: &Path, now_ms: u64) -> Result<(), Error> {
    upgrade(db, examine(db, path, Check::Header)?, now_ms).map_err(|cause| unusable(path, cause))
}

fn upgrade(db: &Connection, content: Content, now_ms: u64) -> Result<(), Error> {
    match content {
        Content::Current => return Ok(()),
        Content::Format2 => format2::upgrade(&Tables(db))?,
        Content::Empty | Content::Format1 => Tables(db).create(tables::SCHEMA, now_ms)?,
    }
    if content == Content::Format1 {
        format1::copy(&Tables(db))?;
        format1::start_forwarding(&Tables(db), now_ms)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID).map_err(failed)?;
    db.pragma_update(None, "user_version", FORMAT_VERSION).map_err(failed)
}

#[cfg(feature = "cli")]
pub(super) fn back_up(path: &Path, to: &Path) -> Result<(), Error> {
    let refuse = |problem: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::Storage,
            format!("cannot write the backup {}: {problem}", to.display()),
        )
    };
    let db = connect(path)?;
    examine(&db, path, Check::Header)?;
    let target = std::path::absolute(to).map_err(|cause| refuse(&cause))?;
    if target.symlink_metadata().is_ok() {
        return Err(refuse(&"it exists already; choose another name"));
    }
    // The backup gets its final name only once it is complete.
    let draft = target.with_file_name(format!(".{}.tmp", crate::random::unique()));
    create_private(&draft).map_err(|cause| refuse(&cause))?;
    let name = draft.as_os_str().as_encoded_bytes();
    let copied = retry_while_busy(|| db.execute("VACUUM INTO CAST(? AS TEXT)", [name]))
        .map_err(io::Error::other);
    let synced = copied.and_then(|_| OpenOptions::new().write(true).open(&draft)?.sync_all());
    synced.and_then(|()| fs::rename(&draft, &target)).map_err(|cause| {
        drop(fs::remove_file(&draft));
        refuse(&cause)
    })
}
