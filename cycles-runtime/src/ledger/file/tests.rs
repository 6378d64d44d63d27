use super::*;

fn opened() -> (tempfile::TempDir, LedgerFile, Connection) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    let file = LedgerFile::open(&path, Access::Write).unwrap().unwrap();
    (dir, file, Connection::open(path).unwrap())
}

#[test]
fn a_slice_of_waiting_has_an_end() {
    assert_eq!([0, SLICE_MS - 1, SLICE_MS].map(wait_briefly), [true, true, false]);
}

#[tokio::test]
async fn a_write_waits_for_the_lock_slice_after_slice_and_reads_go_between() {
    let (_dir, file, other) = opened();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (written, ()) = tokio::join!(biased; file.transact(Access::Write, |_| Ok(7)), async {
        for _ in 0..2 {
            file.transact(Access::Read, |store| store.accounts()).await.unwrap();
        }
        other.execute_batch("COMMIT").unwrap();
    });
    assert_eq!(written.unwrap(), 7);
}

#[tokio::test]
async fn a_failure_that_is_not_the_lock_ends_the_wait_and_names_the_file() {
    let (_dir, file, _other) = opened();
    file.connection.lock().await.as_ref().unwrap().execute_batch("PRAGMA query_only = ON").unwrap();
    let error = file.transact(Access::Write, |_| Ok(())).await.unwrap_err();
    assert!(error.to_string().ends_with("ledger.db"), "{error}");
}

#[test]
fn a_reader_creates_no_file_and_finds_one_that_is_there() {
    let (dir, ..) = opened();
    let found = |name| LedgerFile::open(&dir.path().join(name), Access::Read).unwrap().is_some();
    assert_eq!(["ledger.db", "missing.db"].map(found), [true, false]);
    assert!(!dir.path().join("missing.db").exists());
}

#[test]
fn opening_waits_out_a_lock_that_lasts_longer_than_a_slice() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    std::thread::scope(|threads| {
        let opening = threads.spawn(|| LedgerFile::open(&path, Access::Write));
        for tries in 0..SLICE_MS * 3 {
            wait_briefly(tries);
        }
        drop(other);
        assert!(opening.join().unwrap().unwrap().is_some());
    });
}
