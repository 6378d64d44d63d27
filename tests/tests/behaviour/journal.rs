//! The journal's files: their format, their replay, and their recovery.

use std::fs;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cycles_runtime::testing::Operation::{Commit, Event, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Amount, Budget};
use cycles_tests::{
    Inspect, PATIENCE, Served, files_under, ms, quick, reserve_request, secs, spend, tokens, until,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::process::{Running, finish, served_worker};

pub(crate) fn standard_name(id: &str) -> String {
    format!("v2-{}.json", hex::encode(Sha256::digest(id)))
}

fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}

/// A journal folder for the tenant `test`, into which a test writes records as another SDK would.
pub(crate) struct Planted {
    pub(crate) served: Served,
    pub(crate) folder: PathBuf,
}

impl Planted {
    pub(crate) fn new() -> Self {
        let credits = Budget::new("tenant:test", Amount::credits(100));
        let served = Served::of(TestKit::new([tokens(1_000_000), credits]));
        let salt = format!("runcycles-commit-journal\n{}", served.server.url());
        let key = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(b"tenant\ntest", salt.as_bytes(), 30_000);
        let folder = served.dir.path().join(&hex::encode(key)[..16]);
        fs::create_dir(&folder).unwrap();
        Self { served, folder }
    }

    /// Reserves, and gives a record that would commit 7 tokens.
    pub(crate) async fn record(&self) -> Value {
        let mut request = reserve_request(10);
        request.ttl_ms = Some(3_600_000);
        let id = self
            .served
            .kit
            .client()
            .api()
            .create_reservation(&request)
            .await
            .unwrap()
            .body
            .reservation_id;
        let commit = json!({ "idempotency_key": id, "actual": { "unit": "TOKENS", "amount": 7 } });
        let mut event = commit.clone();
        (event["subject"], event["action"]) = (json!(request.subject), json!(request.action));
        json!({ "version": 1, "reservation_id": id, "base_url": self.served.server.url(),
            "commit_body": commit, "event_fallback_body": event, "recorded_at_ms": now_ms() })
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.folder.join(name), content).unwrap();
    }

    pub(crate) fn put(&self, record: &Value) {
        // Renamed into place, or a scan could find it half written.
        self.write("planted.tmp", record.to_string());
        let name = standard_name(record["reservation_id"].as_str().unwrap());
        fs::rename(self.folder.join("planted.tmp"), self.folder.join(name)).unwrap();
    }

    async fn flush(&self) -> cycles_runtime::FlushReport {
        self.served.journaled().build().unwrap().shutdown(PATIENCE).await
    }
}

#[tokio::test]
async fn a_record_has_the_shared_format_name_and_permissions() {
    let Planted { served, folder } = Planted::new();
    fs::remove_dir(&folder).unwrap();
    served.kit.script(Commit, Fault::lose_request());
    let client = served.journaled().retry_enabled(false).build().unwrap();
    client.scope(spend(10, 7)).await.unwrap();

    let (id, record) = (&served.kit.reserved()[0].id, &served.records()[0]);
    assert_eq!(served.files("json"), [folder.join(standard_name(id))]);
    let expected = json!({ "version": 1, "reservation_id": id, "base_url": served.server.url(), "mode": "commit",
        "commit_body": served.kit.sent(Commit)[0].body, "event_fallback_body": record["event_fallback_body"],
        "recorded_at_ms": record["recorded_at_ms"], "not_before_ms": null });
    assert_eq!(*record, expected);
    assert!(now_ms() - record["recorded_at_ms"].as_u64().unwrap() < 60_000);
    #[cfg(unix)]
    {
        let mode = |path: &PathBuf| {
            std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions()) & 0o777
        };
        assert_eq!(
            (mode(&folder), files_under(&folder).iter().map(mode).collect()),
            (0o700, vec![0o600; 2])
        );
    }
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(files_under(served.dir.path()), [] as [PathBuf; 0]);
}

#[test]
fn the_journal_is_on_by_default_under_the_home_folder() {
    let served = Served::new(100);
    served.kit.script(Commit, Fault::lose_request());
    finish(served_worker("spend", &served).env_remove("CYCLES_JOURNAL_DIR"));
    assert!(
        served.files("json")[0].starts_with(served.dir.path().join(".runcycles/commit-journal"))
    );
}

#[tokio::test]
async fn another_sdks_record_is_sent_byte_for_byte() {
    let journal = Planted::new();
    let mut record = journal.record().await;
    let body = r#"{"idempotency_key": "k", "metadata": {"z": 1.50, "a": {"y": 1, "b": 2}}, "actual": {"unit": "TOKENS", "amount": 7}}"#;
    record["commit_body"] = json!("BODY");
    journal.write("old-name.json", format!("\u{feff}{record}\r\n").replace("\"BODY\"", body));
    assert!(journal.flush().await.is_settled());
    let commit = &journal.served.kit.sent(Commit)[0];
    assert_eq!((commit.text.as_str(), commit.headers["x-idempotency-key"].as_str()), (body, "k"));
    assert!(files_under(&journal.folder).is_empty());
}

#[tokio::test]
async fn other_servers_records_and_fresh_temporary_files_are_left_alone() {
    let journal = Planted::new();
    let mut record = journal.record().await;
    record["base_url"] = json!("http://127.0.0.1:9");
    journal.put(&record);
    journal.write("fresh.tmp", "");
    journal.write("stale.tmp", "");
    journal.write("newer.v2.wal", "");
    let stale = fs::File::options().write(true).open(journal.folder.join("stale.tmp")).unwrap();
    stale.set_modified(SystemTime::now() - secs(3_700)).unwrap();
    drop(stale);
    assert!(journal.flush().await.is_settled());
    assert_eq!(
        (journal.served.records(), journal.served.kit.operations()),
        (vec![record], vec![Reserve])
    );
    assert_eq!(
        (journal.served.files("tmp"), journal.served.files("wal").len()),
        (vec![journal.folder.join("fresh.tmp")], 1)
    );
}

#[tokio::test]
async fn a_record_whose_outcome_cannot_be_known_is_set_aside() {
    let journal = Planted::new();
    for (mode, days) in [("event", 8), ("event", 6), ("commit", 8)] {
        let mut record = journal.record().await;
        (record["mode"], record["recorded_at_ms"]) =
            (json!(mode), json!(now_ms() - days * 86_400_000));
        journal.put(&record);
    }
    let mut no_fallback = journal.record().await;
    no_fallback["event_fallback_body"].take();
    journal.put(&no_fallback);
    journal.served.kit.advance(secs(4_000));

    let left = journal.flush().await;
    assert_eq!((left.pending, left.set_aside, journal.served.files("unresolved").len()), (0, 2, 2));
    assert_eq!(
        (journal.served.kit.sent(Event).len(), journal.served.kit.charges()),
        (2, vec![7, 7])
    );
    let planted = no_fallback.to_string();
    let as_it_was = |path: &PathBuf| fs::read_to_string(path).unwrap() == planted;
    assert!(journal.served.files("unresolved").iter().any(as_it_was));
}

#[tokio::test]
async fn setting_aside_never_overwrites_and_an_oversized_file_is_not_read() {
    let journal = Planted::new();
    journal.write("a.corrupt", "earlier");
    journal.write("a.json", "later");
    fs::File::create(journal.folder.join("huge.json")).unwrap().set_len((16 << 20) + 1).unwrap();
    assert_eq!(journal.flush().await.set_aside, 3);
    assert_eq!(fs::read(journal.folder.join("a.corrupt")).unwrap(), b"earlier");
    assert!(
        journal
            .served
            .kit
            .occurrences()
            .iter()
            .any(|seen| seen.to_string().contains("limit of 16 MiB"))
    );
}

#[tokio::test]
async fn a_record_is_not_lost_when_another_has_its_standard_name() {
    let journal = Planted::new();
    let (record, mut other) = (journal.record().await, journal.record().await);
    other["base_url"] = json!("http://127.0.0.1:9");
    journal.write("old-name.json", record.to_string());
    journal.write(&standard_name(record["reservation_id"].as_str().unwrap()), other.to_string());
    journal.served.journaled().build().unwrap().shutdown(ms(20)).await;
    assert_eq!(journal.served.records(), [record, other]);
}

#[tokio::test]
async fn status_counts_records_that_no_scan_has_reached_and_leaves_them_as_they_are() {
    let journal = Planted::new();
    journal.put(&journal.record().await);
    journal.write("broken.json", "{");
    let client = journal.served.journaled().retry_enabled(false).build().unwrap();
    let status = client.status().await.to_json();
    assert_eq!([&status["pending_records"], &status["set_aside_records"]], [1, 1]);
    assert_eq!(journal.served.files("json").len(), 2);
}

#[tokio::test]
async fn a_running_client_takes_up_records_that_appear_later() {
    let journal = Planted::new();
    let client = quick(journal.served.journaled()).build().unwrap();
    client.flush(None).await;
    journal.put(&journal.record().await);
    journal.served.kit.wait_until_reported("Committed").await;
}

#[tokio::test]
async fn a_flush_does_not_count_the_record_of_a_later_call() {
    let (served, gate) = (Served::new(100), Gate::new());
    let client = served.journaled().read_timeout(secs(600)).build().unwrap();
    served.kit.script(Commit, Fault::hold_request(&gate));
    served.kit.script(Commit, Fault::hang());
    let commit = async || drop(client.reserve(Amount::tokens(1)).await.unwrap().commit(1));
    commit().await;
    served.kit.wait_for(Commit, 1).await;
    let (left, ()) = tokio::join!(biased; client.flush(secs(5)), async {
        let began = now_ms();
        until(|| now_ms() > began).await;
        commit().await;
        served.kit.wait_for(Commit, 2).await;
        gate.open();
    });
    assert_eq!((left.pending, served.records().len()), (0, 1));
}

#[tokio::test]
async fn a_shutdown_leaves_what_is_journaled_to_others_and_a_flush_does_not() {
    let served = Served::new(100);
    let client = served.journaled().build().unwrap();
    served.kit.script(Commit, Fault::throttle(3_600));
    client.scope(spend(10, 7)).await.unwrap();
    assert_eq!(
        client.flush(ms(10)).await.to_string(),
        "commits pending: 1, releases pending: 0, calls in flight: 0, records set aside: 0"
    );
    // Another process settles it, which this one does not hear of.
    fs::remove_file(&served.files("json")[0]).unwrap();
    assert_eq!(client.shutdown(ms(10)).await.pending, 1);
    assert_eq!(client.shutdown(ms(10)).await.pending, 0);
    assert_eq!(served.kit.reported(), ["Retry"]);
}

#[tokio::test]
async fn a_disk_that_cannot_be_written_is_reported_and_does_not_stop_the_commit() {
    let served = Served::new(100);
    fs::write(served.dir.path().join("file"), "").unwrap();
    let client = quick(served.journaled())
        .journal_dir(served.dir.path().join("file/journal"))
        .build()
        .unwrap();
    served.kit.script(Commit, Fault::lose_request());
    assert_eq!(client.scope(spend(10, 7)).await.unwrap(), 7);
    assert!(served.kit.reported().contains(&"JournalFailure".to_owned()));
    served.kit.wait_until_reported("Committed").await;
    // To Windows, a folder inside a file is only missing, and so has no records.
    let is_unreadable = cfg!(unix);
    assert_eq!(client.flush(ms(100)).await.journal_error.is_some(), is_unreadable);
    assert_eq!(
        client.status().await.to_string().contains("Pending records: not known"),
        is_unreadable
    );
}

/// The journal's thread is stuck in its first scan, opening a named pipe that has no writer.
#[cfg(unix)]
#[tokio::test]
async fn a_disk_that_hangs_blocks_neither_the_executor_nor_the_commit() {
    let journal = Planted::new();
    let pipe = journal.folder.join("stuck.v1.wal");
    finish(std::process::Command::new("mkfifo").arg(&pipe));
    let client = journal.served.journaled().read_timeout(ms(500)).build().unwrap();
    let mut ticks = 0;
    tokio::select! {
        spent = client.scope(spend(10, 7)) => assert_eq!(spent.unwrap(), 7),
        () = until(|| { ticks += 1; false }) => unreachable!(),
    }
    assert!(ticks > 1);
    assert_eq!(journal.served.kit.reported(), ["JournalFailure", "Committed"]);
    drop(fs::File::create(pipe).unwrap());
}

#[tokio::test]
async fn ten_thousand_pending_records_replay_over_few_connections_while_other_budgets_are_used() {
    let (journal, gate) = (Planted::new(), Gate::new());
    for _ in 0..10_000 {
        journal.put(&journal.record().await);
    }
    let (kit, held) = (&journal.served.kit, gate.clone());
    kit.intercept(move |request| {
        (request.body["actual"]["amount"] == 7).then(|| Fault::hold_request(&held))
    });
    let client = journal.served.journaled().read_timeout(PATIENCE).build().unwrap();
    kit.wait_for(Commit, 16).await;
    client.reserve(Amount::credits(10)).await.unwrap().commit(1).await;
    assert_eq!((kit.charges(), kit.sent(Commit).len()), (vec![1], 17));

    gate.open();
    assert!(client.flush(secs(300)).await.is_settled());
    assert_eq!(kit.spent_and_held().await, (70_000, 0));
    assert!(journal.served.server.connections() <= 64, "{}", journal.served.server.connections());
}

#[tokio::test]
async fn a_call_waits_for_a_backlog_on_its_budget_that_is_too_long_to_keep_in_memory() {
    let journal = Planted::new();
    for _ in 0..1_500 {
        journal.put(&journal.record().await);
    }
    let kit = &journal.served.kit;
    kit.advance(secs(4_000));
    let client = journal.served.journaled().read_timeout(PATIENCE).build().unwrap();
    client.scope(spend(10, 1)).await.unwrap();
    assert_eq!((kit.charges().len(), kit.charges().pop()), (1_501, Some(1)));
}

#[tokio::test]
async fn records_that_keep_failing_do_not_keep_the_others_from_their_turn() {
    let journal = Planted::new();
    let template = journal.record().await;
    for n in 0..1_500 {
        let mut record = template.clone();
        record["reservation_id"] = json!(format!("forbidden-{n}"));
        journal.put(&record);
    }
    let kit = &journal.served.kit;
    kit.intercept(|_| Some(cycles_tests::error_reply(403, "FORBIDDEN")));
    let client = journal.served.journaled().retry_enabled(false).build().unwrap();
    assert_eq!(client.flush(PATIENCE).await.pending, 1_500);
    assert_eq!(kit.sent(Commit).len(), 1_500);

    kit.intercept(|_| Some(cycles_tests::error_reply(409, "RESERVATION_FINALIZED")));
    assert!(client.flush(PATIENCE).await.is_settled());
}

/// As a power cut would, after a kill: the unsynced record file is gone or empty.
#[tokio::test]
async fn the_log_restores_what_a_power_cut_took_and_not_what_was_settled() {
    for damage in [|path: &PathBuf| fs::remove_file(path), |path: &PathBuf| fs::write(path, "")] {
        let served = Served::new(100);
        served.kit.script(Commit, Fault::delay(ms(0)));
        served.kit.script(Commit, Fault::hang());
        let worker = Running::start(&mut served_worker("spend-until-refused", &served));
        served.kit.wait_for(Commit, 2).await;
        drop(worker);
        let [record] = &served.files("json")[..] else { panic!() };
        damage(record).unwrap();

        finish(&mut served_worker("flush", &served));
        assert_eq!((served.kit.charges(), served.kit.sent(Commit).len()), (vec![1, 1], 3));
        assert!(files_under(served.dir.path()).is_empty());
    }
}

#[tokio::test]
async fn a_lingering_record_gets_a_sync_of_its_own_and_a_dropped_client_leaves_no_log() {
    let (served, gate) = (Served::new(100), Gate::new());
    let client = served.journaled().read_timeout(secs(600)).build().unwrap();
    served.kit.script(Commit, Fault::hold_request(&gate));
    drop(client.reserve(Amount::tokens(10)).await.unwrap().commit(7));
    served.kit.wait_for(Commit, 1).await;
    let synced = [b"S", &Sha256::digest(&served.kit.reserved()[0].id)[..]].concat();
    let log = &served.files("wal")[0];
    until(|| fs::read(log).unwrap().windows(synced.len()).any(|bytes| bytes == synced)).await;

    gate.open();
    drop(client);
    until(|| files_under(served.dir.path()).is_empty()).await;
}

#[tokio::test]
async fn without_sync_there_is_no_log_and_a_crash_still_loses_nothing() {
    for sync in [true, false] {
        let served = Served::new(100);
        served.kit.intercept(|request| (request.operation == Commit).then(Fault::hang));
        let mut worker = served_worker("spend-in-background", &served);
        assert!(!worker.env("CYCLES_JOURNAL_SYNC", sync.to_string()).status().unwrap().success());
        assert_eq!((served.records().len(), served.files("wal").len()), (1, usize::from(sync)));
        served.kit.intercept(|_| None);
        finish(&mut served_worker("flush", &served));
        assert_eq!(served.kit.charges(), [7]);
    }
}

#[tokio::test]
async fn processes_share_a_folder_without_taking_each_others_logs() {
    let served = Served::new(100);
    let mut first = Running::start(&mut served_worker("spend-and-linger", &served));
    assert_eq!(first.line(), "7");
    let log = served.files("wal");
    finish(&mut served_worker("flush", &served));
    assert_eq!((log.len(), served.files("wal")), (1, log.clone()));
    drop(first);
    finish(&mut served_worker("flush", &served));
    assert!(served.files("wal").is_empty());
    assert_eq!(served.kit.charges(), [7]);
}
