//! The ledger's file: lasting, shared between processes, and refused when it is not ours.

use std::path::{Path, PathBuf};

use cycles_runtime::protocol::{CommitRequest, ReservationQuery};
use cycles_runtime::testing::Operation::Commit;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, Client, ErrorKind, OveragePolicy, Period};
use cycles_tests::{
    Inspect, ms, on_file as open, quick, reserve_request, secs, soon, spend, tokens,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::process::{Running, worker};

/// A folder whose `cycles.toml` puts a budget of `limit` tokens in a file.
pub(crate) fn home(limit: u64) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let file = format!(
        "tenant = 'test'\nledger.path = 'ledger.db'\n[[budget]]\nscope = 'tenant:test'\nlimit = '{limit} tokens'"
    );
    std::fs::write(dir.path().join("cycles.toml"), file).unwrap();
    let path = dir.path().join("ledger.db");
    (dir, path)
}

#[tokio::test]
async fn four_processes_racing_on_one_budget_spend_exactly_its_limit() {
    let (dir, path) = home(600);
    let mut workers =
        [(); 4].map(|()| Running::start(&mut worker("spend-until-refused", dir.path())));
    let ran: usize = workers.iter_mut().map(|worker| worker.lines.by_ref().count()).sum();
    assert!(workers.iter_mut().all(Running::succeeded));
    assert_eq!((ran, open(&path, tokens(600)).spent_and_held().await), (600, (600, 0)));
}

#[tokio::test]
async fn with_one_killed_at_random_moments_the_ledger_still_balances() {
    const KILLS: u64 = 12;
    let ((dir, path), mut rng) = (home(1_500), StdRng::seed_from_u64(7));
    let start = || Running::start(&mut worker("spend-until-refused", dir.path()));
    let (mut steady, mut returned) = ([(); 3].map(|()| start()), 0);
    for _ in 0..KILLS {
        let mut victim = start();
        returned += victim.lines.by_ref().take(rng.random_range(0..3)).count();
        std::thread::sleep(std::time::Duration::from_micros(rng.random_range(0..8_000)));
        victim.kill();
        returned += victim.lines.by_ref().count();
    }
    returned += steady.iter_mut().map(|worker| worker.lines.by_ref().count()).sum::<usize>();
    assert!(steady.iter_mut().all(Running::succeeded));

    // Each kill may leave one hold, or one commit whose call had not yet returned.
    let (kit, returned) = (open(&path, tokens(1_500)), returned as u64);
    let (spent, held) = kit.spent_and_held().await;
    assert!(
        spent + held == 1_500 && spent >= returned && 1_500 - returned <= KILLS,
        "{spent} {held} {returned}"
    );
    let rows =
        futures_util::TryStreamExt::try_collect::<Vec<_>>(kit.client().api().reservations({
            let mut query = ReservationQuery::default();
            query.limit = Some(200);
            query
        }));
    assert_eq!(rows.await.unwrap().iter().filter_map(|row| row.committed).count() as u64, spent);
}

#[tokio::test]
async fn a_commit_that_returned_survives_a_kill_and_a_dead_process_holds_expire() {
    let (dir, path) = home(100);
    assert_eq!(Running::start(&mut worker("spend-and-linger", dir.path())).line(), "7");
    assert_eq!(Running::start(&mut worker("hold", dir.path())).line(), "held");
    let kit = open(&path, tokens(100));
    assert_eq!(kit.spent_and_held().await, (7, 10));
    kit.advance(secs(66));
    kit.scope(spend(93, 93)).await.unwrap();
}

#[tokio::test]
async fn a_locked_file_delays_a_call_without_refusing_it_and_a_commit_is_retried() {
    let (_dir, path) = home(100);
    let builder = quick(Client::builder()).tenant("test").ledger_path(&path).budget(tokens(100));
    let kit = TestKit::from_builder(builder.read_timeout(ms(20))).unwrap();
    let (guard, other) =
        (kit.client().reserve(Amount::tokens(10)).await.unwrap(), Connection::open(&path).unwrap());
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(kit.spent_and_held().await, (0, 10));

    soon(guard.commit(7)).await;
    let (waited, ()) = tokio::join!(kit.scope(spend(10, 1)), async {
        kit.wait_for(Commit, 10).await;
        other.execute_batch("COMMIT").unwrap();
    });
    waited.unwrap();
    assert!(kit.client().flush(cycles_tests::PATIENCE).await.is_settled());
    assert_eq!(kit.spent_and_held().await, (8, 0));
}

#[tokio::test]
async fn a_locked_file_does_not_delay_a_query() {
    let (_dir, path) = home(100);
    let (kit, other) = (open(&path, tokens(100)), Connection::open(&path).unwrap());
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let listed = kit.client().api().list_reservations(&ReservationQuery::default()).await;
    assert!(listed.unwrap().reservations.is_empty());
}

#[tokio::test]
async fn a_write_that_fails_changes_nothing_and_is_retried() {
    let (_dir, path) = home(100);
    let kit = open(&path, tokens(100));
    let (guard, other) =
        (kit.client().reserve(Amount::tokens(10)).await.unwrap(), Connection::open(&path).unwrap());
    other
        .execute_batch(
            "CREATE TRIGGER full BEFORE UPDATE ON holds BEGIN SELECT RAISE(FAIL, 'disk full'); END",
        )
        .unwrap();
    guard.commit(7).await;
    assert!(kit.news()[0].to_string().contains("disk full"));
    assert_eq!(kit.spent_and_held().await, (0, 10));
    other.execute_batch("DROP TRIGGER full").unwrap();
    kit.wait_until_reported("Committed").await;
    assert_eq!(kit.spent_and_held().await, (7, 0));
}

#[tokio::test]
async fn changing_a_limit_keeps_what_was_spent_and_raising_it_repays_debt_first() {
    let (_dir, path) = home(0);
    let budget = |limit, overdraft| tokens(limit).overdraft_limit(Amount::tokens(overdraft));
    let kit = open(&path, budget(10, 20));
    let reserve = |policy| kit.client().reserve(Amount::tokens(5)).overage_policy(policy);
    let guards = (
        reserve(OveragePolicy::AllowWithOverdraft).await,
        reserve(OveragePolicy::AllowIfAvailable).await,
    );
    guards.0.unwrap().commit(20).await;
    guards.1.unwrap().commit(6).await;

    for (limit, overdraft, expected) in [
        (10, 20, (-15, 10, 15, true)),
        (4, 20, (-15, 10, 15, true)),
        (12, 5, (-13, 12, 13, true)),
        (12, 13, (-13, 12, 13, false)),
        (10, 21, (-15, 10, 15, false)),
        (40, 0, (15, 25, 0, false)),
    ] {
        let balance = open(&path, budget(limit, overdraft)).balance("tenant:test").await;
        let debt = balance.debt.map_or(0, |debt| debt.amount);
        assert_eq!(
            (balance.remaining.amount, balance.spent.unwrap().amount, debt, balance.is_over_limit),
            expected
        );
    }
    open(&path, tokens(40).period(Period::Month)).scope(spend(15, 15)).await.unwrap();
    assert!(open(&path, tokens(40)).scope(spend(1, 1)).await.is_err());
}

#[tokio::test]
async fn a_hold_is_settled_even_if_its_budget_was_removed_meanwhile() {
    let (_dir, path) = home(0);
    let (before, after) =
        (open(&path, tokens(100)), open(&path, Budget::new("app:other", Amount::tokens(1))));
    let id = before
        .client()
        .api()
        .create_reservation(&reserve_request(10))
        .await
        .unwrap()
        .body
        .reservation_id;
    after
        .client()
        .api()
        .commit_reservation(&id.unwrap(), &CommitRequest::new(Amount::tokens(7)))
        .await
        .unwrap();
    assert_eq!(before.spent_and_held().await, (7, 0));
}

type Damage<'a> = &'a dyn Fn(&Path);

#[test]
fn a_newer_foreign_or_corrupt_file_is_refused_by_name_and_left_untouched() {
    let sql = |path: &Path, sql: &str| Connection::open(path).unwrap().execute_batch(sql).unwrap();
    let damages: [(Damage<'_>, &str); 5] = [
        (&|path| sql(path, "PRAGMA user_version = 4"), "it has format 4"),
        (
            &|path| sql(path, "PRAGMA application_id = 0; PRAGMA journal_mode = DELETE"),
            "another program's",
        ),
        (&|path| std::fs::write(path, "tenant = 'a'\n".repeat(50)).unwrap(), "not a Cycles ledger"),
        (
            &|path| {
                let mut bytes = std::fs::read(path).unwrap();
                bytes[4096..8192].fill(0xAB);
                std::fs::write(path, bytes).unwrap();
            },
            "it is corrupt",
        ),
        (
            &|path| std::fs::write(path, &std::fs::read(path).unwrap()[..4096]).unwrap(),
            "it is corrupt",
        ),
    ];
    for (damage, cause) in damages {
        let (dir, path) = home(0);
        let build = || Client::builder().ledger_path(&path).budget(tokens(1)).build();
        drop(build().unwrap());
        damage(&path);
        let (bytes, files) = (std::fs::read(&path).unwrap(), cycles_tests::files_under(dir.path()));
        let error = build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert!(
            error.to_string().contains(cause) && error.to_string().contains("ledger.db"),
            "{error}"
        );
        assert!(
            std::fs::read(&path).unwrap() == bytes
                && cycles_tests::files_under(dir.path()) == files,
            "{cause}"
        );
    }
}

#[tokio::test]
async fn settled_reservations_are_pruned_by_count_and_expired_ones_are_kept() {
    let (_dir, path) = home(0);
    let kit = open(&path, tokens(100));
    let outliving = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    kit.advance(secs(66));
    for _ in 0..256 {
        kit.scope(spend(0, 0)).await.unwrap();
    }
    // As if 100,000 others had come and gone since.
    Connection::open(&path)
        .unwrap()
        .execute("UPDATE ledger SET holds_ahead = holds_ahead + 100000", [])
        .unwrap();
    kit.advance(secs(2));
    kit.scope(spend(2, 2)).await.unwrap();
    outliving.commit(7).await;
    assert_eq!(kit.spent_and_held().await, (9, 0));
    let (api, held) = (kit.client().api(), kit.reserved());
    assert!(
        api.get_reservation(&held[255].id).await.is_err()
            && api.get_reservation(&held[256].id).await.is_ok()
    );
    let file = Connection::open(&path).unwrap();
    assert_eq!(file.query_row("SELECT holds_ahead FROM ledger", [], |row| row.get(0)), Ok(100_002));
    // It was charged, so its repeat must not be told that it expired and be charged as an event.
    let repeat =
        api.commit_reservation(&held[255].id, &CommitRequest::new(Amount::tokens(0))).await;
    assert_eq!(repeat.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_limit_raised_across_a_periods_end_still_repays_debt_from_the_new_period() {
    let (_dir, path) = home(0);
    let daily =
        |limit| open(&path, tokens(limit).period(Period::Day).overdraft_limit(Amount::tokens(50)));
    let overdrawing = daily(100)
        .client()
        .reserve(Amount::tokens(1))
        .overage_policy(OveragePolicy::AllowWithOverdraft);
    overdrawing.await.unwrap().commit(150).await;
    let raised = daily(200);
    raised.advance(secs(86_400));
    assert_eq!(raised.spent_and_held().await, (50, 0));
}
