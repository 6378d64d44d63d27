use rusqlite::Connection;

use super::open::{SLICE_MS, wait_briefly};
use super::*;
use crate::ledger::Plan;
use crate::occurrence::Reporter;

fn open(path: &Path, opening: Opening) -> Result<LedgerFile, Error> {
    let setup = Setup {
        plan: Plan::default(),
        clock: Arc::new(|| 1),
        is_clock_scripted: true,
        keep_history_ms: 0,
        reporter: Reporter::default(),
    };
    LedgerFile::open(Arc::new(setup), path, opening)
}

async fn write(file: &LedgerFile) -> Result<Outcome, Error> {
    file.write(Op::Upkeep, Attempt::new(Trace::fresh(), Duration::MAX)).await
}

#[test]
fn a_slice_of_waiting_has_an_end() {
    assert_eq!([0, SLICE_MS - 1, SLICE_MS].map(wait_briefly), [true, true, false]);
}

#[tokio::test]
async fn a_write_waits_for_the_lock_slice_after_slice_and_reads_go_on() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    let (file, other) = (open(&path, Opening::Now).unwrap(), Connection::open(&path).unwrap());
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (written, ()) = tokio::join!(biased; write(&file), async {
        file.with_snapshot(format1::has_forwarded).await.unwrap();
        for attempts in 0..SLICE_MS * 3 { wait_briefly(attempts); }
        other.execute_batch("COMMIT").unwrap();
    });
    written.unwrap();
}

#[tokio::test]
async fn a_failure_that_is_not_the_lock_ends_the_wait_and_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = open(&dir.path().join("ledger.db"), Opening::Now).unwrap();
    lock(&file.file.writer).as_ref().unwrap().db.execute_batch("PRAGMA query_only = ON").unwrap();
    let error = write(&file).await.unwrap_err();
    assert!(error.to_string().ends_with("ledger.db"), "{error}");
}

#[tokio::test]
async fn a_reader_creates_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = open(&dir.path().join("ledger.db"), Opening::ToInspect).unwrap();
    assert!(!file.with_snapshot(format1::has_forwarded).await.unwrap());
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn opening_waits_out_a_lock_that_lasts_longer_than_a_slice() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    std::thread::scope(|threads| {
        let opening = threads.spawn(|| open(&path, Opening::Now));
        for attempts in 0..SLICE_MS * 3 {
            wait_briefly(attempts);
        }
        drop(other);
        opening.join().unwrap().unwrap();
    });
}
