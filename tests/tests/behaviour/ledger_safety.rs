//! Spend on a ledger's file is safe through locks, bursts, kills, and a file that is swapped.

use std::path::Path;

use cycles_runtime::protocol::CommitRequest;
use cycles_runtime::{Amount, ErrorKind};
use cycles_tests::{
    Inspect, PATIENCE, builder_with, on_file, records_under, reserve_request, soon, spend, tokens,
    until,
};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rusqlite::Connection;
use serde_json::{Value, from_value, json};

use crate::ledger_file::home;
use crate::process::{Running, finish, worker};

fn locked(path: &Path) -> Connection {
    let other = Connection::open(path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    other
}

fn plain(path: &Path, limit: u64) -> cycles_runtime::ClientBuilder {
    builder_with(&[tokens(limit)]).ledger_path(path)
}

#[tokio::test]
async fn a_call_that_returns_while_the_file_is_locked_is_charged_after_a_kill() {
    let (dir, path) = home(100);
    let mut running =
        Running::start(worker("commit-when-told", dir.path()).env("CYCLES_READ_TIMEOUT", "100ms"));
    assert_eq!(running.line(), "held");
    let lock = locked(&path);
    running.tell();
    assert_eq!(running.line(), "returned");
    running.kill();
    drop(lock);
    assert_eq!(records_under(&dir.path().join("ledger.db-pending")).len(), 1);

    // Its hold has to be charged before this call can have the rest.
    let next = plain(&path, 100).build().unwrap();
    assert!(next.scope(spend(94, 0)).await.unwrap_err().is_ceiling());
    assert!(next.flush(PATIENCE).await.is_settled());
    assert_eq!(
        (on_file(&path, tokens(100)).spent_and_held().await, records_under(dir.path()).len()),
        ((7, 0), 0)
    );
}

#[tokio::test]
async fn a_dropped_call_is_journaled_while_it_still_waits_for_the_lock() {
    let (dir, path) = home(100);
    let journal = dir.path().join("elsewhere");
    let client =
        plain(&path, 100).journal_dir(&journal).read_timeout(PATIENCE * 2).build().unwrap();
    client.scope(spend(1, 1)).await.unwrap();
    assert!(!journal.exists(), "a commit that is in time needs no journal");
    let (guard, lock) = (client.reserve(Amount::tokens(10)).await.unwrap(), locked(&path));
    drop(guard.commit(7));
    until(|| records_under(&journal).len() == 1).await;
    drop(lock);
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(
        (on_file(&path, tokens(100)).spent_and_held().await, records_under(&journal).len()),
        ((8, 0), 0)
    );
}

#[tokio::test]
async fn a_burst_of_calls_is_charged_by_the_time_that_main_returns() {
    let (dir, path) = home(10_000);
    assert_eq!(finish(&mut worker("burst", dir.path())), "5000\n");
    assert_eq!(on_file(&path, tokens(10_000)).spent_and_held().await, (5_000, 0));
}

#[tokio::test]
async fn eight_processes_killed_at_random_lose_no_returned_calls_spend() {
    const KILLS: u64 = 40;
    let ((dir, path), mut rng, mut returned) = (home(1 << 40), StdRng::seed_from_u64(11), 0);
    let start = || Running::start(&mut worker("spend-until-refused", dir.path()));
    let mut workers: Vec<Running> = (0..8).map(|_| start()).collect();
    for kill in 0..KILLS {
        let mut victim = workers.swap_remove(rng.random_range(0..workers.len()));
        returned += victim.lines.by_ref().take(rng.random_range(0..3)).count() as u64;
        std::thread::sleep(std::time::Duration::from_micros(rng.random_range(0..8_000)));
        victim.kill();
        returned += victim.lines.by_ref().count() as u64;
        workers.extend((kill + 8 < KILLS).then(start));
    }
    assert!(plain(&path, 1 << 40).build().unwrap().flush(PATIENCE).await.is_settled());
    // Each kill may leave one hold, or one commit whose call had not yet returned.
    let (spent, held) = on_file(&path, tokens(1 << 40)).spent_and_held().await;
    assert!(
        returned > 0 && spent >= returned && spent + held <= returned + KILLS,
        "{spent} {held} {returned}"
    );
}

#[tokio::test]
async fn the_queue_of_reserves_is_bounded_and_a_dropped_caller_leaves_it() {
    let (_dir, path) = home(0);
    let client = plain(&path, 1 << 40).build().unwrap();
    client.scope(spend(1, 1)).await.unwrap();
    let lock = locked(&path);
    let mut waiting: FuturesUnordered<_> = (0..25_001).map(|_| client.scope(spend(1, 1))).collect();
    assert_eq!(soon(waiting.next()).await.unwrap().unwrap_err().kind(), ErrorKind::Overloaded);
    assert!(waiting.next().now_or_never().is_none());
    drop(waiting);
    assert_eq!(client.flush(PATIENCE).await.calls_in_flight, 0);
    drop(lock);
    client.scope(spend(1, 1)).await.unwrap();
    let rows: u32 = Connection::open(&path)
        .unwrap()
        .query_row("SELECT count(*) FROM holds", [], |row| row.get(0))
        .unwrap();
    assert_eq!(rows, 2);
}

#[tokio::test]
async fn calls_that_wait_together_share_a_transaction_and_one_that_is_refused_spoils_none() {
    let (_dir, path) = home(0);
    let (kit, frames) = (on_file(&path, tokens(150)), || {
        path.with_extension("db-wal").metadata().unwrap().len() / 4_096
    });
    let before = frames();
    let calls = join_all((0..200).map(|_| kit.scope(spend(1, 1)))).await;
    assert_eq!((calls.iter().flatten().count(), kit.spent_and_held().await), (150, (150, 0)));
    // Alone, each call writes over ten pages.
    assert!(frames() - before < 150 * 6, "{}", frames() - before);
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_is_deleted_or_replaced_is_reported_and_never_splits_a_budget() {
    for (script, is_reported, left) in [
        ("rm ledger.db ledger.db-wal ledger.db-shm", true, 93),
        ("rm ledger.db", true, 93),
        ("rm ledger.db-wal ledger.db-shm", true, 63),
        ("rm ledger.db-shm", true, 63),
        (
            "for f in ledger.db ledger.db-wal ledger.db-shm; do cp $f new && mv new $f; done",
            true,
            63,
        ),
        ("mv older.db ledger.db", true, 83),
        ("true", false, 63),
    ] {
        let ((dir, path), seen) = (home(100), cycles_tests::Seen::default());
        on_file(&dir.path().join("older.db"), tokens(100)).scope(spend(10, 10)).await.unwrap();
        let client = seen.watch(plain(&path, 100)).build().unwrap();
        client.scope(spend(30, 30)).await.unwrap();
        let running = client.reserve(Amount::tokens(10)).await.unwrap();
        // Reading the file by other means drops this process's locks on it.
        std::fs::read(&path).unwrap();
        assert!(
            std::process::Command::new("sh")
                .args(["-c", script])
                .current_dir(dir.path())
                .status()
                .unwrap()
                .success()
        );

        running.commit(7).await;
        finish(&mut worker("flush", dir.path()));
        client.scope(spend(1, 1)).await.unwrap();
        let by_another = finish(&mut worker("spend-until-refused", dir.path())).lines().count();
        assert_eq!(by_another + 1, left, "{script}");
        assert!(client.scope(spend(1, 1)).await.unwrap_err().is_ceiling(), "{script}");
        let reports = seen.reported().iter().filter(|name| *name == "LedgerReplaced").count();
        assert_eq!(reports, usize::from(is_reported), "{script}");
    }
}

#[tokio::test]
async fn a_repeat_with_floats_in_its_metadata_is_known_again() {
    let (_dir, path) = home(0);
    let (kit, mut rng) = (on_file(&path, tokens(100)), StdRng::seed_from_u64(1));
    let (api, mut commit) = (kit.client().api(), CommitRequest::new(Amount::tokens(1)));
    commit.metadata.insert("scores".into(), (0..500).map(|_| rng.random::<f64>() / 7.0).collect());
    let id =
        api.create_reservation(&reserve_request(1)).await.unwrap().body.reservation_id.unwrap();
    for _ in 0..2 {
        api.commit_reservation(&id, &commit).await.unwrap();
    }
    assert_eq!(kit.spent_and_held().await, (1, 0));
}

#[tokio::test]
async fn a_request_that_could_not_be_read_back_is_refused_alone() {
    let (_dir, path) = home(0);
    let client = plain(&path, 100).build().unwrap();
    let in_array: fn(Value) -> Value = |inner| json!([inner]);
    for wrap in [in_array, |inner| json!({ "in": inner })] {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| wrap(inner));
        let (api, mut asked) = (client.api(), reserve_request(1));
        asked.metadata.insert("deep".into(), nested(120));
        let id = api.create_reservation(&asked).await.unwrap().body.reservation_id.unwrap();

        asked.metadata.insert("deep".into(), nested(121));
        let mut body = json!(asked);
        (body["actual"], body["extend_by_ms"]) = (json!(asked.estimate), json!(1_000));
        let (refused, other) =
            tokio::join!(api.create_reservation(&asked), client.scope(spend(1, 1)));
        assert_eq!(other.unwrap(), 1);
        for error in [
            refused.unwrap_err(),
            api.decide(&from_value(body.clone()).unwrap()).await.unwrap_err(),
            api.create_event(&from_value(body.clone()).unwrap()).await.unwrap_err(),
            api.extend_reservation(&id, &from_value(body.clone()).unwrap()).await.unwrap_err(),
            api.commit_reservation(&id, &from_value(body).unwrap()).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidRequest);
            assert!(error.to_string().contains("120 levels"), "{error}");
        }
        api.commit_reservation(&id, &CommitRequest::new(asked.estimate)).await.unwrap();
    }
}
