//! A database that is up, and is slow or makes transactions collide.

use cycles_runtime::ErrorKind;
use cycles_runtime::testing::{Operation, TestKit};
use cycles_tests::database::Schema;
use cycles_tests::{Inspect, PATIENCE, ms, reserve_request, spend};
use futures_util::future::join_all;

use super::{builder, spent_and_held};

/// A kit on a ledger that runs the PL/pgSQL in `body` before it stores each new hold.
async fn with_trigger(schema: &Schema, setup: &str, body: &str) -> TestKit {
    let builder = schema.of(builder(&schema.url, 1_000)).read_timeout(PATIENCE);
    let kit = TestKit::from_builder(builder).unwrap();
    kit.scope(spend(1, 1)).await.unwrap();
    schema.sql(&format!(
        "{setup};
         CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
             AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER meddle BEFORE INSERT ON holds FOR EACH ROW EXECUTE FUNCTION meddle()"
    ));
    kit
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_transaction_that_deadlocks_is_repeated_but_not_for_ever() {
    for (deadlocks, failure) in [(2, None), (1_000, Some(ErrorKind::Storage))] {
        let schema = Schema::required();
        let body =
            format!("IF nextval('tries') <= {deadlocks} THEN RAISE deadlock_detected; END IF");
        let kit = with_trigger(&schema, "CREATE SEQUENCE tries", &body).await;
        let answer = kit.client().api().create_reservation(&reserve_request(1)).await;
        assert_eq!(answer.err().map(|error| error.kind()), failure);
    }
}

/// A kit whose new holds wait until `gate.open_to` has reached their `seq`, which starts at 2.
async fn behind_a_gate(schema: &Schema) -> TestKit {
    let setup = "CREATE SEQUENCE reached; CREATE TABLE gate AS SELECT 1 AS open_to";
    let body = "PERFORM setval('reached', NEW.seq);
                WHILE NEW.seq > (SELECT open_to FROM gate) AND clock_timestamp() < now() + '1 min'
                LOOP PERFORM pg_sleep(0.002); END LOOP";
    with_trigger(schema, setup, body).await
}

/// Waits until a transaction is held up at the hold with this `seq`. It needs no timer.
async fn until_stuck_at(schema: &Schema, seq: u32) {
    let began = std::time::Instant::now();
    while schema.sql("SELECT last_value FROM reached") != [seq.to_string()] {
        assert!(began.elapsed() < PATIENCE, "no transaction came to hold {seq}");
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_request_that_times_out_is_an_outage_only_if_nothing_was_written_meanwhile() {
    /// The most requests in one transaction.
    const BATCH: usize = 128;
    let schema = Schema::required();
    let kit = behind_a_gate(&schema).await;
    let reserve = || {
        let api = kit.client().api();
        tokio::spawn(async move { api.create_reservation(&reserve_request(1)).await.err() })
    };
    tokio::time::pause();
    let late = PATIENCE + ms(10);

    let first = reserve();
    until_stuck_at(&schema, 2).await;
    tokio::time::advance(late).await;
    assert!(first.await.unwrap().unwrap().is_outage());

    let mut waiting: Vec<_> = (0..=BATCH).map(|_| reserve()).collect();
    kit.wait_for_requests(|all| all.len() == 4 + BATCH).await;
    schema.sql("UPDATE gate SET open_to = 2");
    until_stuck_at(&schema, 3).await;
    tokio::time::advance(late).await;
    assert_eq!(waiting.pop().unwrap().await.unwrap().unwrap().kind(), ErrorKind::Overloaded);
    schema.sql("UPDATE gate SET open_to = 1000");
    assert!(join_all(waiting).await.into_iter().all(|failure| failure.unwrap().is_none()));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_hold_whose_caller_leaves_while_it_is_being_written_is_given_back() {
    let schema = Schema::required();
    let kit = behind_a_gate(&schema).await;
    let caller = tokio::spawn(kit.scope(spend(10, 10)));
    until_stuck_at(&schema, 2).await;
    caller.abort();
    caller.await.unwrap_err();
    tokio::task::yield_now().await;
    schema.sql("UPDATE gate SET open_to = 2");
    kit.wait_for(Operation::Release, 1).await;
    assert!(kit.client().flush(PATIENCE).await.is_settled());
    assert_eq!(spent_and_held(kit.client()).await, (1, 0));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn an_account_that_another_replica_has_just_made_and_moved_on_is_not_made_twice() {
    let schema = Schema::required();
    let client = schema.of(builder(&schema.url, 1_000)).read_timeout(PATIENCE).build().unwrap();
    client.scope(spend(5, 5)).await.unwrap();
    // The client does not find the row, and is held up just before it inserts one.
    schema.sql(
        "CREATE TABLE elsewhere AS SELECT * FROM accounts; DELETE FROM accounts; CREATE SEQUENCE reached;
         CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
             PERFORM setval('reached', 2);
             WHILE EXISTS (TABLE elsewhere) AND clock_timestamp() < now() + '1 min' LOOP PERFORM pg_sleep(0.002); END LOOP;
             RETURN NEW;
         END $$;
         CREATE TRIGGER meddle BEFORE INSERT ON accounts FOR EACH ROW WHEN (NEW.record IS NULL) EXECUTE FUNCTION meddle()",
    );
    let call = tokio::spawn(client.scope(spend(7, 7)));
    until_stuck_at(&schema, 2).await;
    schema.sql("UPDATE elsewhere SET generation = 3; INSERT INTO accounts TABLE elsewhere; DELETE FROM elsewhere");
    call.await.unwrap().unwrap();
    assert_eq!(schema.sql("SELECT count(*) FROM accounts"), ["1"]);
    assert_eq!(spent_and_held(&client).await, (12, 0));
}
