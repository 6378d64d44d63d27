//! What the tables keep, and for how long.

use cycles_runtime::protocol::CommitRequest;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, ErrorKind, Period, Subject};
use cycles_tests::database::Schema;
use cycles_tests::{builder_with, monday, reserve_request, secs, spend, until};

const DAY: u64 = 86_400;

fn kit(schema: &Schema, budget: Budget) -> TestKit {
    let kit = TestKit::from_builder(schema.of(builder_with(&[budget]))).unwrap();
    kit.set_time(monday());
    kit
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn any_text_is_an_account_of_its_own_and_comes_back_as_it_was() {
    let schema = Schema::required();
    let keys = ["dimensions.a", "dimensions.b", "dimensions.c\0", "dimensions.d"];
    let kit = kit(&schema, Budget::new("tenant:test", Amount::tokens(10)).name("each").per(keys));
    // Text that does not compress, and differs only at its end. Four of it overflow an index row.
    let long: String =
        (0..254).filter_map(|at: u32| char::from_u32(0x4E00 + at * at * 7919 % 20_011)).collect();
    let values = [
        "'); DROP TABLE holds; --",
        "\\'\"$$",
        "\0",
        "\u{1}0",
        "\u{1}",
        "{schema}",
        &format!("{long}a"),
        &format!("{long}b"),
    ];
    for value in values {
        let subject = ["a", "b", "c\0", "d"]
            .into_iter()
            .fold(Subject::new(), |it, name| it.dimension(name, value));
        let client = kit.client().with_subject(subject);
        client.scope(spend(10, 7)).await.unwrap();
        assert!(client.scope(spend(4, 4)).await.unwrap_err().is_ceiling());
        let account = kit.client().budget("each").of(value).of(value).of(value).of(value);
        // A key of control characters alone is blank.
        let key = format!("k{value}");
        account.credit(Amount::tokens(1), &key).await.unwrap();
        assert_eq!(account.credit(Amount::tokens(1), &key).await.unwrap().left.amount, 4);
    }
    let report = kit.client().spend().by(keys[2]).await.unwrap();
    let mut shown: Vec<&str> =
        report.rows.iter().map(|row| row.by[keys[2]].as_deref().unwrap()).collect();
    let mut values = values.to_vec();
    shown.sort_unstable();
    values.sort_unstable();
    assert_eq!(shown, values);
    assert_eq!(kit.balances().await.unwrap().len(), values.len());
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn old_rows_go_by_themselves_and_a_refused_stranger_leaves_none() {
    let schema = Schema::required();
    let kit = kit(
        &schema,
        Budget::new("tenant:test", Amount::tokens(10))
            .name("each")
            .per("agent")
            .period(Period::Day),
    );
    let as_agent = |name: &str| kit.client().with_subject(Subject::new().agent(name));
    let counts = || {
        ["accounts", "holds", "history", "answers"]
            .map(|table| schema.sql(&format!("SELECT count(*) FROM {table}")).remove(0))
    };
    as_agent("ada").scope(spend(10, 7)).await.unwrap();
    kit.client().budget("each").of("bob").credit(Amount::tokens(1), "kept").await.unwrap();
    let mut orphan = reserve_request(1);
    orphan.subject = orphan.subject.agent("cy");
    kit.client().api().create_reservation(&orphan).await.unwrap();
    let (eve, ada) = (as_agent("eve"), as_agent("ada"));
    let (refused, _) = tokio::join!(eve.scope(spend(11, 0)), ada.scope(spend(1, 1)));
    assert!(refused.unwrap_err().is_ceiling());
    assert_eq!(counts(), ["3", "3", "3", "1"]);

    for days in [1, 100, 1] {
        kit.advance(secs(days * DAY));
        let seen = schema.sql("SELECT seen_ms FROM ledger");
        as_agent("eve").scope(spend(11, 0)).await.unwrap_err();
        until(|| schema.sql("SELECT seen_ms FROM ledger") != seen).await;
    }
    assert_eq!(counts(), ["1", "0", "0", "1"]);
    assert_eq!(schema.sql("SELECT count(DISTINCT account) FROM segments"), ["1"]);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn only_the_last_250_000_settled_holds_are_kept() {
    let schema = Schema::required();
    let kit = kit(&schema, cycles_tests::tokens(100));
    kit.scope(spend(1, 1)).await.unwrap();
    kit.client().api().create_reservation(&reserve_request(1)).await.unwrap();
    schema.sql("ALTER TABLE holds ALTER seq RESTART WITH 250003");
    kit.advance(secs(120));
    kit.scope(spend(1, 1)).await.unwrap();
    until(|| schema.sql("SELECT seq FROM holds ORDER BY seq") == ["2", "250003"]).await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_damaged_row_fails_only_the_calls_that_touch_it() {
    let schema = Schema::required();
    let kit =
        kit(&schema, Budget::new("tenant:test", Amount::tokens(100)).name("each").per("agent"));
    let call = async |name: &str| {
        kit.client().with_subject(Subject::new().agent(name)).scope(spend(1, 1)).await.is_ok()
    };
    assert!(call("ada").await);
    schema.sql("UPDATE accounts SET record = 'torn'");
    let names = ["a", "b", "c", "ada", "d", "e"];
    assert_eq!(
        futures_util::future::join_all(names.map(call)).await,
        names.map(|name| name != "ada")
    );
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_commit_that_is_repeated_after_its_hold_is_forgotten_is_known_to_be_charged() {
    let schema = Schema::required();
    let kit = kit(&schema, cycles_tests::tokens(100));
    let api = kit.client().api();
    let held = api.create_reservation(&reserve_request(10)).await.unwrap();
    let (id, commit) =
        (held.reservation_id.clone().unwrap(), CommitRequest::new(Amount::tokens(7)));
    api.commit_reservation(&id, &commit).await.unwrap();
    schema.sql("ALTER TABLE holds ALTER seq RESTART WITH 250003");
    kit.advance(secs(120));
    kit.scope(spend(1, 1)).await.unwrap();
    until(|| schema.sql("SELECT seq FROM holds") == ["250003"]).await;

    let repeated = api.commit_reservation(&id, &commit).await.unwrap_err();
    assert_eq!(repeated.kind(), ErrorKind::IdempotencyMismatch, "{repeated}");
    assert_eq!(kit.client().spend().await.unwrap().rows[0].amount, 8);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn under_a_long_snapshot_a_call_does_not_pass_its_accounts_old_versions() {
    let schema = Schema::required();
    let client = super::replica(&schema, 1_000);
    client.scope(spend(1, 1)).await.unwrap();
    let _dump = schema.leave_open("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    for _ in 1..300 {
        client.scope(spend(1, 1)).await.unwrap();
    }
    drop(client);
    let updates = "SELECT n_tup_upd FROM pg_stat_user_tables WHERE relid = 'accounts'::regclass";
    until(|| schema.sql(updates) == ["600"]).await;
    let entries =
        "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = 'accounts'::regclass";
    let entries: u32 = schema.sql(entries)[0].parse().unwrap();
    assert!(entries < 4_000, "600 transactions read {entries} index entries");
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_dimensions_name_past_its_limit_is_refused_before_anything_is_stored() {
    let schema = Schema::required();
    let client = super::replica(&schema, 100);
    let call = |length| client.reserve(Amount::tokens(1)).dimension(&"n".repeat(length), "value");
    call(256).await.unwrap().commit(1).await;
    for length in [257, 30_000_000] {
        let refused = call(length).await.unwrap_err();
        let said = refused.to_string();
        assert_eq!(refused.kind(), ErrorKind::InvalidRequest);
        assert!(said.len() < 200 && said.contains("the most allowed is 256"), "{said}");
    }
    assert_eq!(schema.sql("SELECT count(*) FROM holds"), ["1"]);
    assert!(client.freeze(&format!("dimensions.{}", "n".repeat(256)), "value").await.unwrap());
}
