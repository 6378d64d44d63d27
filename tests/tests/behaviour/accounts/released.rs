//! What release 06194be stored, and that release's own program beside today's on one file.

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Client, ClientBuilder};
use cycles_tests::{PATIENCE, secs};

use super::{ADA, BOB, USER, charge, figures, story, whole_feed, with_plan};
use crate::process::{Running, old_replica};

/// When the fixtures were written, by these orders to `tests/old-replica`: `credit ADA 50 invoice-1`,
/// `spend ADA 30`, `limit BOB 100`, `spend BOB 7`, `shadow BOB 4` and `hold BOB 20`.
const WRITTEN: Duration = secs(1_800_000_001);

/// The same budgets as `with_plan(10)`.
pub(crate) const BUDGETS: &str = "[[budget]]\nname = 'org'\nscope = 'tenant:test'\nlimit = '1000 tokens'\n\
    [[budget]]\nname = 'plan'\nscope = 'tenant:test'\nper = 'dimensions.user'\nlimit = '10 tokens'\nperiod = 'month'\n";

pub(crate) fn open_fixture(builder: ClientBuilder) -> TestKit {
    let kit = TestKit::from_builder(builder).unwrap();
    kit.set_time(UNIX_EPOCH + WRITTEN);
    kit
}

/// What the released operations find in a fixture.
pub(crate) async fn assert_whole(client: &Client) {
    let account = |user| client.budget("plan").of(user);
    account(ADA).credit(Amount::tokens(50), "invoice-1").await.unwrap();
    assert_eq!(
        [figures(&account(ADA)).await, figures(&account(BOB)).await],
        [(30, 30, 30), (7, 0, 73)]
    );
    assert_eq!(client.spend().filter("model", "old").await.unwrap().rows[0].amount, 37);
    assert_eq!(client.spend().shadow().await.unwrap().rows[0].amount, 4);
}

/// The new operations work on what a fixture has.
pub(crate) async fn assert_new_operations_work(kit: &TestKit) {
    let (client, ada) = (kit.client(), kit.client().budget("plan").of(ADA));
    assert_eq!(story(client).await[..4], ["credit 50", "charge 30", "limit 100", "charge 7"]);
    let before = whole_feed(client).await;
    for given_back in [30, 0] {
        assert_eq!(client.refund(&before[1].id).await.unwrap().amount, given_back);
    }
    assert_eq!(figures(&ada).await, (0, 50, 60));
    assert_eq!(ada.revoke("invoice-1").await.unwrap().left.amount, 10);
    assert_eq!(whole_feed(client).await[..before.len()], before);
    kit.advance(secs(70));
    assert!(client.erase(USER, BOB).await.unwrap() && !client.erase(USER, BOB).await.unwrap());
    assert!(client.spend().shadow().filter(USER, BOB).await.unwrap().rows.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_file_of_the_release_opens_whole_and_has_a_feed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    std::fs::write(&path, include_bytes!("../../../fixtures/ledger-format-2-in-use.db")).unwrap();
    let kit = open_fixture(with_plan(10).ledger_path(path));
    assert_whole(kit.client()).await;
    assert_new_operations_work(&kit).await;
}

#[tokio::test]
#[ignore = "needs CYCLES_OLD_REPLICA"]
async fn a_process_of_the_release_on_the_file_is_told_to_restart_and_loses_nothing() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("cycles.toml");
    std::fs::write(&file, format!("tenant = 'test'\nledger.path = 'ledger.db'\n{BUDGETS}"))
        .unwrap();
    let mut old = Running::start(&mut old_replica(home.path()));
    assert_eq!([old.ask("spend ada 2"), old.ask("hold ada 5")], ["ok"; 2]);

    let new = || ClientBuilder::from_file(&file).unwrap().build().unwrap();
    charge(&new(), "ada", 1).await.unwrap();
    assert_eq!(old.ask("commit 4"), "ok");
    let refusal = old.ask("spend ada 1");
    assert!(refusal.contains("format 3; restart this program"), "{refusal}");
    old.kill();
    let restarted = Running::start(&mut old_replica(home.path())).line();
    assert!(restarted.contains("it has format 3"), "{restarted}");

    let client = new();
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(story(&client).await, ["charge 2", "charge 1", "charge 4"]);
}
