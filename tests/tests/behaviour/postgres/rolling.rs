//! A schema of format 1, which replicas of release 06194be may share, and `cycles upgrade`.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cycles_runtime::{Amount, ClientBuilder, ErrorKind, FeedKind, Metrics, OnExpiry};
use cycles_tests::database::Schema;
use cycles_tests::{Inspect, monday, reserve_request, secs};

use crate::accounts::released::{BUDGETS, assert_new_operations_work, assert_whole, open_fixture};
use crate::accounts::{ADA, BOB, USER, call, charge, figures, story, whole_feed, with_plan};
use crate::process::{Running, finish, old_replica};

pub(super) fn fixture() -> Schema {
    let schema = Schema::required();
    schema.sql(
        &include_str!("../../../fixtures/schema-format-1.sql").replace("fixture", &schema.name),
    );
    schema
}

fn home_of(Schema { url, name }: &Schema, budgets: &str) -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    let file =
        format!("tenant = 'test'\nledger.url = '{url}'\nledger.schema = '{name}'\n{budgets}");
    std::fs::write(home.path().join("cycles.toml"), file).unwrap();
    home
}

/// Runs today's command, which cargo puts beside the worker.
fn upgrade(home: &Path) -> String {
    let mut command =
        Command::new(Path::new(env!("CARGO_BIN_EXE_worker")).with_file_name("cycles"));
    finish(command.arg("upgrade").env_clear().env("HOME", home).current_dir(home))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_schema_of_the_release_keeps_its_format_until_it_is_upgraded() {
    let schema = fixture();
    let kit = open_fixture(schema.of(with_plan(10)));
    let (client, ada) = (kit.client(), kit.client().budget("plan").of(ADA));
    assert_whole(client).await;
    for error in [
        client.feed().await.unwrap_err(),
        client.refund("rsv_1").await.unwrap_err(),
        client.freeze(USER, ADA).await.unwrap_err(),
        client.erase(USER, ADA).await.unwrap_err(),
        ada.set_anchor(monday()).await.unwrap_err(),
        ada.credit_until(Amount::tokens(1), "promo", monday()).await.unwrap_err(),
        ada.revoke("invoice-1").await.unwrap_err(),
    ] {
        assert!(
            error.kind() == ErrorKind::InvalidConfig
                && error.to_string().contains("`cycles upgrade`"),
            "{error}"
        );
    }
    assert_eq!(schema.sql("SELECT version FROM cycles_format"), ["1"]);

    let home = home_of(&schema, BUDGETS);
    assert!(upgrade(home.path()).contains("now has format 2"));
    assert!(upgrade(home.path()).contains("Nothing to do"));
    assert_whole(client).await;
    assert_new_operations_work(&kit).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn what_a_new_replica_wrote_before_the_upgrade_keeps_its_id_and_its_details() {
    let schema = fixture();
    let warning = crate::accounts::plan(10).warn_at(50);
    let kit =
        open_fixture(schema.of(with_plan(10).budget(warning).ledger_on_expiry(OnExpiry::Charge)));
    let (client, cyd) = (kit.client(), kit.client().budget("plan").of("cyd"));
    cyd.credit(Amount::tokens(5), "invoice").await.unwrap();
    let guard = call(client, "cyd", 12).await.unwrap();
    let id = guard.call().id().unwrap().to_owned();
    guard.call().set_metrics(Metrics::new().custom("cache_read_tokens", 4));
    guard.call().set_metadata("gen_ai.provider.name", "acme");
    guard.commit(12).await;
    let cached =
        async || client.spend().filter("provider", "acme").await.unwrap().rows[0].tokens_cache_read;
    assert_eq!(cached().await, 4);
    // The setting waits for the upgrade, and says so once.
    client.api().create_reservation(&reserve_request(100)).await.unwrap();
    let notices =
        kit.news().iter().filter(|it| it.to_string().contains("on_expiry is not in force")).count();
    assert_eq!(notices, 1);
    kit.advance(secs(70));

    upgrade(home_of(&schema, BUDGETS).path());
    assert_eq!(
        (cached().await, &story(client).await[4..]),
        (4, &["credit 5", "charge 12", "warning 50%"].map(String::from)[..])
    );
    client.refund(&id).await.unwrap();
    assert_eq!(figures(&cyd).await, (0, 5, 15));
    cyd.revoke("invoice").await.unwrap();
    client.erase(USER, "cyd").await.unwrap();
    assert!(schema.sql("SELECT 1 FROM history t WHERE t::text LIKE '%cyd%'").is_empty());
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL and CYCLES_OLD_REPLICA"]
async fn replicas_of_the_release_share_the_schema_and_nothing_is_lost() {
    let schema = Schema::required();
    let home = home_of(&schema, &BUDGETS.replace("period = 'month'", "warn_at = '50%'"));
    let start_old = || Running::start(&mut old_replica(home.path()));
    let builder = ClientBuilder::from_file(home.path().join("cycles.toml")).unwrap();
    let new = builder.journal_enabled(false).build().unwrap();
    let (ada, mut old) = (new.budget("plan").of(ADA), start_old());
    assert_eq!(old.ask(&format!("hold {ADA} 4")), "ok");

    // A new replica does everything that format 1 allows.
    crate::accounts::overspend(&new, BOB, 1, 12).await.unwrap();
    new.budget("plan").of(BOB).credit(Amount::tokens(5), "late").await.unwrap();
    ada.reset().await.unwrap();
    ada.credit(Amount::tokens(20), "invoice").await.unwrap();
    charge(&new, ADA, 6).await.unwrap();
    let fields = "SELECT DISTINCT json_object_keys(record::json) FROM (SELECT record FROM accounts UNION SELECT record FROM holds) t";
    let written = schema.sql(fields);
    for field in ["resets", "arrears", "grants", "anchor_ms", "charges_on_expiry"] {
        assert!(!written.contains(&field.to_owned()), "{field}");
    }

    assert_eq!([old.ask("commit 3"), old.ask(&format!("credit {ADA} 20 invoice"))], ["ok"; 2]);
    old = start_old();
    assert_eq!([old.ask(&format!("spend {ADA} 5")), old.ask(&format!("spend {BOB} 3"))], ["ok"; 2]);
    assert_eq!(figures(&ada).await, (14, 16, 16));
    let said = |command: &[&str]| finish(old_replica(home.path()).args(command));
    assert!(said(&["report", "--json"]).contains("\"amount\": 29,"));
    assert_eq!(said(&["changes"]).lines().count(), 3);

    upgrade(home.path());
    let refusal = old.ask(&format!("spend {ADA} 1"));
    assert!(refusal.contains("use a newer release"), "{refusal}");
    let charges = story(&new).await.into_iter().filter(|it| it.starts_with("charge"));
    assert_eq!(
        charges.collect::<Vec<_>>(),
        [12, 6, 3, 5, 3].map(|amount| format!("charge {amount}"))
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn calls_go_on_through_an_upgrade_and_each_is_in_the_feed_with_its_id() {
    let schema = fixture();
    let each = cycles_tests::builder_with(&[crate::accounts::plan(1 << 40)]).journal_enabled(false);
    let (made, mut replicas) = (Arc::new(Mutex::new(Vec::new())), tokio::task::JoinSet::new());
    let (stop, is_stopped) = tokio::sync::watch::channel(false);
    for user in ["a", "b", "c"] {
        let (client, made, is_stopped) =
            (schema.of(each.clone()).build().unwrap(), Arc::clone(&made), is_stopped.clone());
        replicas.spawn(async move {
            while !*is_stopped.borrow() {
                let id = charge(&client, user, 1).await.unwrap();
                made.lock().unwrap().push(id);
            }
            assert!(client.flush(None).await.is_settled());
        });
    }
    let count = || made.lock().unwrap().len();
    cycles_tests::until(|| count() > 30).await;
    let home = home_of(&schema, BUDGETS);
    tokio::task::spawn_blocking(move || upgrade(home.path())).await.unwrap();
    let at_the_end = count();
    cycles_tests::until(|| count() > at_the_end + 30).await;
    stop.send_replace(true);
    replicas.join_all().await;

    let feed = whole_feed(&schema.of(each).build().unwrap()).await.into_iter();
    let is_new = |kind: &FeedKind| matches!(kind, FeedKind::Charge(charge) if charge.amount == 1);
    let mut ids =
        feed.filter(|entry| is_new(&entry.kind)).map(|entry| entry.id).collect::<Vec<_>>();
    let mut made = made.lock().unwrap().clone();
    ids.sort();
    made.sort();
    assert_eq!(ids, made);
}
