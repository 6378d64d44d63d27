//! Closing a file to new spend, and reading all of it out.

use rusqlite::Row;

use super::history::{COLUMNS, entry_row};
use super::moved::MovedMark;
use super::open::Check;
use super::tables::{Tables, balance_row, hold_row, int, json, maybe_int};
use super::{LedgerFile, format1, format2};
use crate::error::{Error, ErrorKind};
use crate::ledger::rows::Memo;
use crate::ledger::store::columns::failed;
use crate::ledger::store::export::Chunk;
use crate::ledger::timestamp;
use crate::sync::lock;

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

    /// Refuses while a call could still be charged here.
    fn require_quiet(&self) -> Result<(), Error> {
        let sql = "SELECT count(*), max(deadline_ms) FROM holds WHERE deadline_ms IS NOT NULL";
        let message = match self.row(sql, [], |row| Ok((int(row, 0)?, maybe_int(row, 1)?)))? {
            Some((count, Some(last_ms))) => format!(
                "the file has running calls ({count}); stop the programs that use it. If they have stopped, \
                 the last hold expires at {:.0}",
                timestamp(last_ms)
            ),
            _ if format1::has_forwarded(self)? => {
                "the file has spend of an older release that none of these budgets covers; use that program's budgets".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Storage, message))
    }
}

/// Each of these blocks.
impl LedgerFile {
    fn change<T>(&self, work: impl FnOnce(&Tables<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let mut slot = lock(&self.file.writer);
        let db = &self.file.writer(&mut slot, (self.participant.setup.clock)())?.db;
        super::open::patiently(|| db.execute_batch("PRAGMA synchronous = FULL; BEGIN IMMEDIATE"))
            .map_err(failed)?;
        let done = work(&Tables(db));
        let ended = db.execute_batch(if done.is_ok() { "COMMIT" } else { "ROLLBACK" });
        *slot = None;
        ended.map_err(failed).and(done)
    }

    pub(in crate::ledger) fn mark(&self) -> Result<Option<MovedMark>, Error> {
        Tables(&super::open::snapshot(&self.file.path, Check::Header)?).mark()
    }

    pub(in crate::ledger) fn has_overdue_holds(&self) -> Result<bool, Error> {
        let now_ms = (self.participant.setup.clock)();
        self.file.look(Check::Header, |tables| Ok(!tables.holds_overdue(now_ms, 1)?.is_empty()))
    }

    /// Marks it as moved, unless it is already. From then on no release writes to it.
    pub(in crate::ledger) fn seal(&self, target: &str) -> Result<MovedMark, Error> {
        self.change(|tables| {
            if let Some(mark) = tables.mark()? {
                return Ok(mark);
            }
            tables.require_quiet()?;
            let mut header = tables.header()?;
            if header.format_1_until_ms.take().is_some() {
                format1::stop_forwarding(tables)?;
                tables.put_header(&header)?;
            }
            let mark = MovedMark { target: target.to_owned(), token: crate::random::unique() };
            tables.execute("DROP VIEW IF EXISTS moved", [])?;
            tables.execute("CREATE TABLE moved (target TEXT NOT NULL, token TEXT NOT NULL)", [])?;
            tables
                .execute("INSERT INTO moved VALUES (?, ?)", [&mark.target, &mark.token])
                .map(|_| mark)
        })
    }

    pub(in crate::ledger) fn unseal(&self) -> Result<(), Error> {
        self.change(|tables| {
            if tables.mark()?.is_some() {
                tables.execute("DROP TABLE moved", [])?;
            }
            tables.execute(format2::FENCE, []).map(drop)
        })
    }

    pub(in crate::ledger::store) fn export(
        &self,
        take: &mut dyn FnMut(Chunk) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.file.look(Check::Header, |tables| {
            let header = tables.header()?;
            take(Chunk::Header {
                forgotten_ms: header.times.forgotten_ms,
                history_from_ms: header.history_from_ms,
            })?;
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
            tables.in_chunks(sql, balance_row, |rows| take(Chunk::Accounts(rows)))
        })
    }
}
