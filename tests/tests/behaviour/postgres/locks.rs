//! Rows and tables that another session keeps locked, and turns on an account that many replicas want.

use cycles_runtime::{Amount, Budget, Client, ClientBuilder, Error, ErrorKind, OnOutage, Subject};
use cycles_tests::database::{Schema, Server, sql};
use cycles_tests::{PATIENCE, Seen, ms, reserve_request, secs, soon, spend, until};
use futures_util::future::join_all;

use super::{builder, rolling, spent_and_held};

const LOCK_ADA: &str = "SELECT FROM accounts WHERE path LIKE '%:ada%' FOR UPDATE";

/// Each user has 100 tokens, and all share the tenant's account. An outage would let anyone through.
fn with_users(schema: &Schema) -> ClientBuilder {
    let each = Budget::new("tenant:test", Amount::tokens(100)).name("each").per("dimensions.user");
    let builder = schema.of(builder(&schema.url, 1_000_000)).budget(each);
    builder.on_outage(OnOutage::Allow).outage_limit(Amount::tokens(1_000_000))
}

fn user(client: &Client, name: &str) -> Client {
    client.with_subject(Subject::new().dimension("user", name))
}

async fn serve_99_others(client: &Client) {
    let calls = (0..99).map(|number| user(client, &format!("u{number}")).scope(spend(1, 1)));
    for outcome in soon(join_all(calls)).await {
        outcome.unwrap();
    }
}

fn assert_locked(error: &Error, words: &str) {
    assert!(
        error.kind() == ErrorKind::Overloaded && error.to_string().contains(words),
        "{error:?}"
    );
    assert!(!error.is_outage() && !error.is_ceiling());
}

fn assert_no_outage(seen: &Seen) {
    let reported = seen.reported();
    assert!(!reported.iter().any(|name| name.contains("Outage")), "{reported:?}");
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_locked_account_delays_only_its_own_calls_and_is_no_outage() {
    let in_schema = async |schema: Schema| {
        let seen = Seen::default();
        let client = seen.watch(with_users(&schema)).build().unwrap();
        let ada = user(&client, "ada");
        ada.scope(spend(90, 90)).await.unwrap();

        let lock = schema.leave_open(LOCK_ADA);
        let (too_much, ()) = tokio::join!(ada.scope(spend(50, 50)), serve_99_others(&client));
        assert_locked(&too_much.unwrap_err(), "user:ada");

        let waiting = tokio::spawn(ada.scope(spend(10, 10)));
        serve_99_others(&client).await;
        drop(lock);
        assert_eq!(waiting.await.unwrap().unwrap(), 10);
        assert_eq!(client.budget("each").of("ada").standing().await.unwrap().spent.amount, 100);
        assert_no_outage(&seen);
    };
    tokio::join!(in_schema(Schema::required()), in_schema(rolling::fixture()));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn an_account_that_another_session_is_still_inserting_delays_only_its_own_calls() {
    let schema = Schema::required();
    let client = with_users(&schema).build().unwrap();
    user(&client, "bob").scope(spend(1, 1)).await.unwrap();
    let lock = schema.leave_open(
        "INSERT INTO accounts (id) SELECT replace(id, ':bob', ':ada') FROM accounts WHERE id LIKE '%:bob%'",
    );
    let ada = user(&client, "ada");
    let (refused, ()) = tokio::join!(ada.scope(spend(1, 1)), serve_99_others(&client));
    assert_locked(&refused.unwrap_err(), "user:ada");
    drop(lock);
    ada.scope(spend(1, 1)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn calls_that_end_on_a_locked_account_return_and_are_charged_once_it_is_free() {
    let (schema, seen) = (Schema::required(), Seen::default());
    let client = seen.watch(with_users(&schema)).build().unwrap();
    let ada = user(&client, "ada");
    let reserve = || ada.reserve(Amount::tokens(2)).into_future();
    let guards = join_all((0..40).map(|_| reserve())).await;

    let lock = schema.leave_open(LOCK_ADA);
    soon(join_all(guards.into_iter().map(|guard| guard.unwrap().commit(2)))).await;
    serve_99_others(&client).await;
    assert_eq!(spent_and_held(&client).await, (99, 80));
    drop(lock);
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(spent_and_held(&client).await, (179, 0));
    assert_no_outage(&seen);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn holds_that_expire_on_a_locked_account_hold_up_no_other_call() {
    let schema = Schema::required();
    let client =
        with_users(&schema).ledger_on_expiry(cycles_runtime::OnExpiry::Charge).build().unwrap();
    let running = user(&client, "ada").reserve(Amount::tokens(5)).ttl(secs(1)).grace_period(ms(0));
    let running = running.await.unwrap();
    let mut orphan = reserve_request(7);
    orphan.subject = orphan.subject.dimension("user", "bob");
    (orphan.ttl_ms, orphan.grace_period_ms) = (Some(1_000), Some(0));
    client.api().create_reservation(&orphan).await.unwrap();

    let lock = schema.leave_open(LOCK_ADA);
    let unexpired = "SELECT FROM holds WHERE deadline_ms > extract(epoch FROM now()) * 1000 - 100";
    until(|| schema.sql(&format!("SELECT 1 WHERE EXISTS ({unexpired})")).is_empty()).await;
    serve_99_others(&client).await;
    // Bob's hold is charged, and Ada's is left for later.
    assert_eq!(soon(spent_and_held(&client)).await.0, 99 + 7);
    drop(lock);
    running.commit(3).await;
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(spent_and_held(&client).await, (99 + 7 + 3, 0));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_locked_hold_delays_only_its_own_commit() {
    let (schema, seen) = (Schema::required(), Seen::default());
    let client = seen.watch(with_users(&schema)).build().unwrap();
    let guard = user(&client, "ada").reserve(Amount::tokens(5)).await.unwrap();
    let lock = schema.leave_open("SELECT FROM holds FOR UPDATE");
    tokio::join!(guard.commit(5), serve_99_others(&client));
    drop(lock);
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(spent_and_held(&client).await, (104, 0));
    assert_no_outage(&seen);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_locked_table_refuses_calls_in_time_and_is_no_outage() {
    let with_lock = async |statement: &str| {
        let (schema, seen) = (Schema::required(), Seen::default());
        // Only the first has a connection already.
        let replicas =
            [(); 4].map(|()| user(&seen.watch(with_users(&schema)).build().unwrap(), "ada"));
        replicas[0].scope(spend(1, 1)).await.unwrap();
        let lock = schema.leave_open(statement);
        let calls = replicas.iter().chain(&replicas).map(|ada| ada.scope(spend(1, 1)));
        for refused in soon(join_all(calls)).await {
            assert_locked(&refused.expect_err(statement), "");
        }
        drop(lock);
        replicas[0].scope(spend(1, 1)).await.unwrap();
        assert_no_outage(&seen);
    };
    join_all(["LOCK accounts", "LOCK holds IN SHARE MODE", "LOCK cycles_format"].map(with_lock))
        .await;
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
async fn a_database_that_cannot_finish_a_commit_is_an_outage_although_it_keeps_the_locks() {
    let server = Server::start(&[], "");
    let schema = Schema { url: server.url(), name: "stalled".to_owned() };
    let [first, second] = [(); 2].map(|()| user(&with_users(&schema).build().unwrap(), "ada"));
    first.scope(spend(1, 1)).await.unwrap();
    sql(&server.url(), "ALTER SYSTEM SET synchronous_standby_names = 'gone'");
    sql(&server.url(), "SELECT pg_reload_conf()");
    let calls = tokio::spawn(async move { while first.scope(spend(0, 0)).await.is_ok() {} });
    until(|| !schema.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'").is_empty())
        .await;
    let guard = second.reserve(Amount::tokens(1)).await;
    calls.abort();
    server.crash();
    drop(guard.unwrap());
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn replicas_get_their_turns_on_an_account_in_the_order_in_which_they_asked() {
    let schema = Schema::required();
    let url = format!("{}?application_name={}", schema.url, schema.name);
    let replica =
        || builder(&url, 1_000).ledger_schema(&schema.name).read_timeout(PATIENCE).build();
    let replicas: Vec<Client> = (0..8).map(|_| replica().unwrap()).collect();
    for replica in &replicas {
        replica.scope(spend(0, 0)).await.unwrap();
    }
    let waiting = format!(
        "SELECT pid FROM pg_stat_activity WHERE application_name = '{}' AND wait_event = 'advisory'",
        schema.name
    );
    // A replica that a busy machine stalls in its turn costs the next one its place.
    for _ in 0..5 {
        let in_turn = schema.leave_open(&format!(
            "SELECT pg_advisory_xact_lock(hashtextextended('\"{}\"' || id, 0)) FROM accounts FOR UPDATE",
            schema.name
        ));
        let mut calls = Vec::new();
        for (estimate, replica) in (1..).zip(&replicas) {
            let api = replica.api();
            calls.push(tokio::spawn(async move {
                api.create_reservation(&reserve_request(estimate)).await.unwrap();
            }));
            until(|| schema.sql(&waiting).len() == calls.len()).await;
        }
        drop(in_turn);
        join_all(calls).await.into_iter().for_each(Result::unwrap);
        let latest_first = "SELECT record::json #>> '{request,estimate,amount}' FROM holds ORDER BY seq DESC LIMIT 8";
        if schema.sql(latest_first) == ["8", "7", "6", "5", "4", "3", "2", "1"] {
            return;
        }
    }
    panic!("the turns were never in order");
}
