//! Exports all the rows of a file, and closes the file to new spend.
//!
//! The export reads a copy, so that a failed migration changes neither the file nor its format.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Row};

use super::history::{COLUMNS, entry_row};
use super::moved::MovedMark;
use super::open::{self, Check, retry_while_busy};
use super::tables::{Tables, balance_row, hold_row, int, json, maybe_int};
use super::{LedgerFile, format1};
use crate::authority::Attempt;
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::ledger::rows::Memo;
use crate::ledger::rules::Op;
use crate::ledger::store::columns::failed;
use crate::ledger::store::export::Chunk;
use crate::ledger::{Opening, timestamp};
use crate::protocol::trace::Trace;

const CHUNK_ROWS: usize = 500;

impl Tables<'_> {
    fn in_chunks<T>(
        &self,
        sql: &str,
        read: fn(&Row<'_>) -> rusqlite::Result<T>,
        mut take: impl FnMut(Vec<T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut statement = self.0.prepare(sql).map_err(failed)?;
        let mut rows = statement.query_map([], read).map_err(failed)?.peekable();
        while rows.peek().is_some() {
            take(rows.by_ref().take(CHUNK_ROWS).collect::<Result<_, _>>().map_err(failed)?)?;
        }
        Ok(())
    }

    /// Fails if a call could still be charged to this file.
    fn require_no_running_calls(&self) -> Result<(), Error> {
        let sql = "SELECT count(*), max(deadline_ms) FROM holds WHERE deadline_ms IS NOT NULL";
        let message = match self.row(sql, [], |row| Ok((int(row, 0)?, maybe_int(row, 1)?)))? {
            Some((count, Some(last_ms))) => format!(
                "the file has running calls ({count}); stop the programs that use it. If they have stopped, \
                 the last hold expires at {:.0}",
                timestamp(last_ms)
            ),
            _ if format1::has_forwarded(self)? => {
                "the file has spend from an older release that none of these budgets covers; use that program's budgets".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Storage, message))
    }
}

/// Holds a file's write lock while it is migrated. Dropping this leaves the file unchanged.
pub(in crate::ledger::store) struct MigrationLock<'a> {
    file: &'a LedgerFile,
    db: Connection,
}

/// A private copy of a file, in the current format and with no active holds. Dropping this deletes
/// the copy.
pub(in crate::ledger::store) struct WorkingCopy {
    file: LedgerFile,
    _dir: tempfile::TempDir,
}

impl Drop for WorkingCopy {
    fn drop(&mut self) {
        self.file.close();
    }
}

/// All these methods block.
impl<'a> MigrationLock<'a> {
    pub(in crate::ledger::store) fn begin(file: &'a LedgerFile) -> Result<Self, Error> {
        let db = open::connect(file.path())?;
        retry_while_busy(|| db.execute_batch("PRAGMA synchronous = FULL; BEGIN IMMEDIATE"))
            .map_err(failed)?;
        Ok(Self { file, db })
    }

    pub(in crate::ledger::store) fn mark(&self) -> Result<Option<MovedMark>, Error> {
        Tables(&self.db).mark()
    }

    /// Makes the working copy. Fails while a call is running on the file.
    pub(in crate::ledger::store) fn copy(&self, executor: &Executor) -> Result<WorkingCopy, Error> {
        let original = self.file.path();
        let dir = tempfile::tempdir_in(original.parent().unwrap_or(original)).map_err(failed)?;
        let (path, setup) = (dir.path().join("copy.db"), &self.file.participant.setup);
        open::back_up(original, &path)?;
        if self.mark()?.is_some() {
            open::connect(&path)?.execute_batch("DROP TABLE moved").map_err(failed)?;
        }
        let file = LedgerFile::open(Arc::clone(setup), &path, Opening::ToInspect)?;
        let copy = WorkingCopy { file, _dir: dir };
        // Each write sweeps some expired holds, and applies spend forwarded from an older release.
        loop {
            let attempt = Attempt::new(Trace::fresh(), Duration::MAX);
            executor.block_on(copy.file.write(Op::Upkeep, attempt))?;
            let overdue = Tables(&copy.snapshot()?).holds_overdue((setup.clock)(), 1)?;
            if overdue.is_empty() {
                break;
            }
        }
        Tables(&copy.snapshot()?).require_no_running_calls()?;
        Ok(copy)
    }

    /// Marks the file as moved, and upgrades it to a format in which every release that writes sees
    /// the mark. Neither takes effect before `commit`.
    pub(in crate::ledger::store) fn put_mark(&self, mark: &MovedMark) -> Result<(), Error> {
        let tables = Tables(&self.db);
        open::upgrade_locked(&self.db, self.file.path(), (self.file.participant.setup.clock)())?;
        format1::drop_old_tables(&tables)?;
        tables.execute("DROP VIEW IF EXISTS moved", [])?;
        tables.execute("CREATE TABLE moved (target TEXT NOT NULL, token TEXT NOT NULL)", [])?;
        tables.execute("INSERT INTO moved VALUES (?, ?)", [&mark.target, &mark.token]).map(drop)
    }

    pub(in crate::ledger::store) fn commit(self) -> Result<(), Error> {
        retry_while_busy(|| self.db.execute_batch("COMMIT")).map_err(failed)
    }
}

impl WorkingCopy {
    fn snapshot(&self) -> Result<Connection, Error> {
        open::snapshot(self.file.path(), Check::Header)
    }

    /// Passes every row to `take`, in chunks. This blocks.
    pub(in crate::ledger::store) fn export(
        &self,
        take: &mut dyn FnMut(Chunk) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let db = self.snapshot()?;
        let tables = Tables(&db);
        tables.in_chunks("SELECT seq, record FROM holds ORDER BY seq", hold_row, |rows| {
            take(Chunk::Holds(rows))
        })?;
        let memo = |row: &Row<'_>| {
            Ok((row.get(0)?, Memo { keep_until_ms: int(row, 1)?, remembered: json(row, 2)? }))
        };
        tables.in_chunks("SELECT key, keep_until_ms, record FROM answers", memo, |rows| {
            take(Chunk::Memos(rows))
        })?;
        let sql = format!("SELECT {} FROM history ORDER BY position", *COLUMNS);
        tables.in_chunks(&sql, entry_row, |rows| take(Chunk::History(rows)))?;
        let sql = "SELECT path, unit, record FROM balances ORDER BY path, unit";
        tables.in_chunks(sql, balance_row, |rows| take(Chunk::Accounts(rows)))?;
        let header = tables.header()?;
        take(Chunk::Header {
            forgotten_ms: header.times.forgotten_ms,
            history_from_ms: header.history_from_ms,
        })
    }
}
