//! Finds the rows that contain a value to be erased, and wipes the remains of deleted rows from the
//! file.

use std::sync::{Arc, PoisonError};

use super::LedgerFile;
use super::open::retry_while_busy;
use super::tables::{COUNT_BITS, Tables, int};
use crate::authority::ReservationId;
use crate::error::{Error, ErrorKind};
use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;
use crate::ledger::read::Field;
use crate::ledger::rules::Traces;
use crate::ledger::store::columns::failed;
use crate::ledger::store::history::{column, entry_id};
use crate::ledger::store::needles::Needles;
use crate::sync::lock;

/// How many time slices a checkpoint waits for the file's readers and writers.
const CHECKPOINT_SLICES: usize = 300;

/// Returns the SQL condition that the column `record` contains the first parameter.
fn record_has(needles: &Needles) -> &'static str {
    if needles.ignores_case { "instr(lower(record), ?1)" } else { "instr(record, ?1)" }
}

impl Tables<'_> {
    /// `which` is a condition on the column `deadline_ms`.
    pub(super) fn holds_with(
        &self,
        target: &KeyValue,
        which: &str,
    ) -> Result<Vec<ReservationId>, Error> {
        let needles = Needles::of(target);
        let sql = format!("SELECT id FROM holds WHERE {which} AND {}", record_has(&needles));
        self.rows(&sql, [&needles.in_request], |row| row.get(0))
    }

    /// The format 1 tables remain for a while after a file is upgraded.
    fn erase_from_format_1(&self, target: &KeyValue) -> Result<(), Error> {
        if self.header()?.format_1_until_ms.is_none() {
            return Ok(());
        }
        let needles = Needles::of(target);
        self.execute(
            "DELETE FROM accounts WHERE instr('/' || scope || '/', '/' || ? || '/')",
            [&target.segment],
        )?;
        for table in ["reservations", "memos"] {
            self.execute(
                &format!("DELETE FROM {table} WHERE {}", record_has(&needles)),
                [&needles.in_request],
            )?;
        }
        Ok(())
    }

    pub(super) fn find_traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        let needles = Needles::of(target);
        let sql =
            format!("SELECT key FROM answers WHERE {} OR instr(key, ?2)", record_has(&needles));
        let memos = self.rows(&sql, [&needles.in_request, &target.segment], |row| row.get(0))?;

        let (in_charge, needle) = match &target.key {
            Key::Dimension(_) => ("instr(dimensions, ?1)".to_owned(), &needles.in_request),
            key => (format!("{} = ?1", column(&Field::Key(key.clone()))), &target.value),
        };
        let sql = format!(
            "SELECT id, seq FROM history
             WHERE {in_charge} OR instr(account, ?2) OR kind = 'warning' AND instr(detail, ?3)"
        );
        let entries = self.rows(&sql, [needle, &target.segment, &needles.in_json_path], |row| {
            let seq = int(row, 1)?;
            Ok(entry_id(row.get_ref(0)?.as_str_or_null()?, seq >> COUNT_BITS, seq))
        })?;
        let holds = self.holds_with(target, "deadline_ms IS NULL")?;
        Ok(Traces { holds, memos, entries, ..Traces::default() })
    }
}

impl LedgerFile {
    /// Rewrites the whole file and empties its log. SQLite's `secure_delete` is not enough, since
    /// it misses the copies that are left behind when a row moves within the file.
    pub(in crate::ledger) async fn wipe(&self, target: KeyValue) -> Result<(), Error> {
        let (file, now_ms) = (Arc::clone(&self.file), (self.participant.setup.clock)());
        let wipe = move || {
            let mut slot = lock(&file.writer);
            let db = &file.writer(&mut slot, now_ms)?.db;
            Tables(db).erase_from_format_1(&target)?;
            retry_while_busy(|| db.execute_batch("VACUUM")).map_err(failed)?;
            // The log cannot be truncated while a reader uses it.
            let _alone = file.readers.write().unwrap_or_else(PoisonError::into_inner);
            for _ in 0..CHECKPOINT_SLICES {
                let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
                let is_busy: bool =
                    db.query_row(checkpoint, [], |row| row.get(0)).map_err(failed)?;
                if !is_busy {
                    return Ok(());
                }
            }
            Err(Error::new(
                ErrorKind::Storage,
                "another program is still using the file's write-ahead log",
            ))
        };
        let wiped: Result<(), Error> = tokio::task::spawn_blocking(wipe).await.map_err(failed)?;
        wiped.map_err(|error| {
            error.with_note("the rows are erased, but the file may still have copies; erase again")
        })
    }
}
