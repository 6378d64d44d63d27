//! Files that earlier builds wrote. No fixture is ever rewritten.

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::protocol::{CommitRequest, EventCreateRequest};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, ErrorKind, Metrics, Period};
use cycles_tests::{Inspect, builder_with, on_file as open, reserve_request, secs, spend, tokens};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::ledger_file::home;
use crate::process::{Running, worker};

/// Written by 372beb7, with debt, a block and three live holds.
const IN_USE: &[u8] = include_bytes!("../../fixtures/ledger-format-1-in-use.db");
const WRITTEN: Duration = secs(1_800_000_000);

/// The requests that made the fixture. Sent again, each must get its first answer.
async fn fixture_requests(kit: &TestKit) -> Vec<serde_json::Value> {
    let keyed = |key: &str, estimate| {
        let mut request = reserve_request(estimate);
        (request.idempotency_key, request.subject.agent) = (key.into(), Some("ada".into()));
        request.metadata.insert("key".into(), key.into());
        request
    };
    let (api, mut answers) = (kit.client().api(), Vec::new());
    for (key, verb) in [("committed", "commit"), ("released", "release"), ("active", "extend")] {
        let created = api.create_reservation(&keyed(key, 10)).await.unwrap().body;
        let (id, next) = (
            created.reservation_id.unwrap(),
            serde_json::json!({
            "idempotency_key": verb, "actual": Amount::tokens(7), "extend_by_ms": 1_000, "metrics": { "latency_ms": 1 } }),
        );
        answers.push(match verb {
            "commit" => serde_json::json!(
                api.commit_reservation(&id, &serde_json::from_value(next).unwrap())
                    .await
                    .unwrap()
                    .body
            ),
            "release" => serde_json::json!(
                api.release_reservation(&id, &serde_json::from_value(next).unwrap())
                    .await
                    .unwrap()
                    .body
            ),
            _ => serde_json::json!(
                api.extend_reservation(&id, &serde_json::from_value(next).unwrap())
                    .await
                    .unwrap()
                    .body
            ),
        });
    }
    let mut other = serde_json::json!(keyed("other", 1));
    (other["actual"], other["dry_run"]) = (serde_json::json!(Amount::tokens(3)), true.into());
    api.create_event(&serde_json::from_value(other.clone()).unwrap()).await.unwrap();
    api.decide(&serde_json::from_value(other.clone()).unwrap()).await.unwrap();
    api.create_reservation(&serde_json::from_value(other).unwrap()).await.unwrap();
    answers
}

/// Every release must pass this with the file as it is.
#[tokio::test(start_paused = true)]
async fn a_file_of_format_1_opens_whole() {
    opens_whole(include_bytes!("../../fixtures/ledger-format-1.db")).await;
}

#[tokio::test(start_paused = true)]
async fn a_file_of_format_2_opens_whole() {
    let fixture = include_bytes!("../../fixtures/ledger-format-2.db");
    opens_whole(fixture).await;

    let (_dir, path) = home(0);
    std::fs::write(&path, fixture).unwrap();
    let kit = open(&path, wallet());
    kit.set_time(UNIX_EPOCH + WRITTEN);
    let ada = kit.client().budget("wallet").of("Ada/é");
    let standing = ada.credit(Amount::credits(20), "invoice").await.unwrap();
    let figures = [standing.limit, standing.spent, standing.credit].map(|it| it.amount);
    assert_eq!((figures, standing.left.amount), ([5, 22, 3], 3));
    // It has had its warning.
    kit.client()
        .reserve(Amount::credits(1))
        .dimension("user", "Ada/é")
        .await
        .unwrap()
        .commit(1)
        .await;
    assert!(!kit.reported().contains(&"BudgetWarning".to_owned()));
    for (query, amount) in [(kit.client().spend(), 23), (kit.client().spend().shadow(), 2)] {
        assert_eq!(query.filter("dimensions.user", "Ada/é").await.unwrap().rows[0].amount, amount);
    }
    assert!(kit.client().status().await.to_string().contains("shadow_spent: 2 credits"));
}

fn wallet() -> Budget {
    let each = Budget::new("tenant:test", Amount::credits(1)).name("wallet").per("dimensions.user");
    each.period(Period::Day).warn_at(80)
}

async fn opens_whole(fixture: &[u8]) {
    let (_dir, path) = home(0);
    std::fs::write(&path, fixture).unwrap();
    let kit = open(&path, tokens(100).period(Period::Month));
    kit.set_time(UNIX_EPOCH + WRITTEN);
    assert_eq!(kit.spent_and_held().await, (10, 10));
    let answers = fixture_requests(&kit).await;
    assert_eq!(
        (&answers[0]["balances"][0]["remaining"]["amount"], &answers[2]["remaining_ttl_ms"]),
        (&93.into(), &61_000.into())
    );
    assert_eq!(kit.spent_and_held().await, (10, 10));
    kit.advance(secs(67));
    kit.scope(spend(90, 90)).await.unwrap();
}

fn open_in_use(path: &std::path::Path) -> TestKit {
    let each = Budget::new("tenant:test/agent:*", Amount::tokens(100)).period(Period::Day);
    let budgets = [tokens(1_000), each.overdraft_limit(Amount::tokens(50))];
    let kit = TestKit::from_builder(builder_with(&budgets).ledger_path(path)).unwrap();
    kit.set_time(UNIX_EPOCH + WRITTEN);
    kit
}

#[tokio::test(start_paused = true)]
async fn debt_blocks_and_live_holds_come_through_the_migration() {
    let (_dir, path) = home(0);
    std::fs::write(&path, IN_USE).unwrap();
    let kit = open_in_use(&path);
    assert_eq!(kit.spent_and_held().await, (230, 90));
    assert_eq!(kit.balance("tenant:test/agent:owing").await.debt, Some(Amount::tokens(30)));
    let blocked = kit.client().reserve(Amount::tokens(0)).agent("blocked").await;
    assert_eq!(blocked.unwrap_err().kind(), ErrorKind::OverdraftLimitExceeded);

    let (api, mut again) = (kit.client().api(), reserve_request(20));
    (again.idempotency_key, again.subject.agent) = ("first".into(), Some("running".into()));
    let id = api.create_reservation(&again).await.unwrap().body.reservation_id.unwrap();
    api.commit_reservation(&id, &CommitRequest::new(Amount::tokens(5))).await.unwrap();
    assert_eq!(kit.spent_and_held().await, (235, 70));
    kit.advance(secs(86_400));
    assert_eq!(kit.spent_and_held().await, (235, 0));
    assert_eq!(kit.balance("tenant:test/agent:owing").await.remaining.amount, 70);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_reaches_the_tables_of_format_1() {
    let (_dir, path) = home(0);
    std::fs::write(&path, IN_USE).unwrap();
    assert!(open_in_use(&path).client().erase("agent", "owing").await.unwrap());
    let bytes = std::fs::read(&path).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    assert!(
        text.contains("agent:blocked")
            && !text.contains("agent:owing")
            && !text.contains("\"owing\"")
    );
}

#[tokio::test]
async fn a_migration_that_is_killed_at_any_point_loses_nothing() {
    const MORE: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
        INSERT INTO accounts SELECT 'tenant:test/agent:' || i, 'TOKENS', 100, 50, 1, 0, 0, 0, 1800000000000 FROM n";
    let mut rng = StdRng::seed_from_u64(5);
    let ((dir, path), mut cut_short) = (home(1_000), 0);
    std::fs::write(&path, IN_USE).unwrap();
    Connection::open(&path).unwrap().execute_batch(MORE).unwrap();
    let format = || {
        Connection::open(&path)
            .unwrap()
            .query_row("PRAGMA user_version", [], |row| row.get::<_, u8>(0))
    };
    // Each kill comes later than the last, until one comes too late.
    let mut wait = Duration::from_millis(2);
    while format().unwrap() == 1 {
        let mut opening = Running::start(&mut worker("linger", dir.path()));
        std::thread::sleep(wait);
        opening.kill();
        (wait, cut_short) = (wait.mul_f64(rng.random_range(1.1..1.4)), cut_short + 1);
    }
    let balances = open_in_use(&path).balances().await.unwrap();
    let spent: u64 = balances.iter().map(|balance| balance.spent.unwrap().amount).sum();
    assert_eq!((balances.len(), spent), (3_004, 230 + 200 + 3_000), "after {cut_short} kills");
}

/// Writes as a process of format 1 does.
fn put_reservation(old: &Connection, record: &Value) -> rusqlite::Result<usize> {
    let sql = "INSERT INTO reservations (id, key, record, settled) VALUES (?1, 'key', ?2, 1)
               ON CONFLICT (id) DO UPDATE SET record = ?2";
    old.execute(sql, (record["id"].as_str(), record.to_string()))
}

/// The fixture's reservation with this key, in another state.
fn ended(old: &Connection, key: &str, state: Value) -> Value {
    let sql = "SELECT record FROM reservations WHERE key = 'reserve:test:' || ?";
    let mut record: Value =
        old.query_row(sql, [key], |row| row.get::<_, String>(0)).unwrap().parse().unwrap();
    record["state"] = state;
    record
}

fn committed(amount: u64) -> Value {
    let (mut request, charged) =
        (CommitRequest::new(Amount::tokens(amount)), Amount::tokens(amount));
    request.metrics = Some(Metrics::new().model_version("old"));
    json!({ "committed": { "at_ms": 0, "by": { "request": request, "answer": { "status": "COMMITTED", "charged": charged } } } })
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_of_format_1_is_charged_once_and_waits_for_a_process_with_its_budget() {
    for (policy, charged) in [("REJECT", 500), ("ALLOW_IF_AVAILABLE", 100)] {
        let (_dir, path) = home(0);
        std::fs::write(&path, IN_USE).unwrap();
        let (old, stranger) = (
            Connection::open(&path).unwrap(),
            open(&path, Budget::new("app:other", Amount::tokens(1))),
        );
        let mut late = ended(&old, "third", committed(500));
        late["created"]["request"]["overage_policy"] = policy.into();
        for _ in 0..2 {
            put_reservation(&old, &late).unwrap();
        }
        stranger.set_time(UNIX_EPOCH + WRITTEN + secs(70));
        stranger.scope(spend(1, 1)).await.unwrap_err();

        let kit = open_in_use(&path);
        kit.advance(secs(70));
        let rows = kit.client().spend().filter("model", "old").await.unwrap().rows;
        assert_eq!((rows[0].calls, rows[0].amount, rows[0].charged), (1, 500, charged));
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_of_format_1_has_its_running_calls_counted_and_its_new_ones_refused() {
    let (_dir, path) = home(0);
    std::fs::write(&path, IN_USE).unwrap();
    let old = Connection::open(&path).unwrap();
    let kit = open_in_use(&path);

    put_reservation(&old, &ended(&old, "first", committed(7))).unwrap();
    let by = json!({ "request": { "idempotency_key": "k" }, "answer": { "status": "RELEASED", "released": Amount::tokens(30) } });
    put_reservation(&old, &ended(&old, "second", json!({ "released": { "at_ms": 0, "by": by } })))
        .unwrap();
    assert_eq!(kit.spent_and_held().await, (237, 40));

    kit.advance(secs(70));
    put_reservation(&old, &ended(&old, "third", committed(11))).unwrap();
    let asked = reserve_request(3);
    let event = EventCreateRequest::new(asked.subject, asked.action, asked.estimate);
    let memo = json!({ "event": { "request": event, "answer": { "status": "APPLIED", "event_id": "e" } } });
    old.execute(
        "REPLACE INTO memos (key, keep_until_ms, record) VALUES ('event:test:k', 0, ?)",
        [memo.to_string()],
    )
    .unwrap();
    assert_eq!([kit.spent_and_held().await, kit.spent_and_held().await], [(251, 0); 2]);

    let refusal = put_reservation(&old, &json!({ "id": "new" })).unwrap_err();
    assert!(refusal.to_string().contains("restart this program"), "{refusal}");

    kit.set_time(std::time::SystemTime::now().max(UNIX_EPOCH + WRITTEN) + secs(31 * 86_400));
    for _ in 0..2 {
        kit.advance(secs(60));
        kit.scope(spend(1, 1)).await.unwrap();
    }
    assert!(old.execute_batch("SELECT * FROM reservations").is_err());
    assert_eq!(kit.spent_and_held().await, (253, 0));
}
