//! The feed, when transactions commit out of order.

use cycles_tests::database::Schema;
use cycles_tests::{ms, until};

use crate::accounts::{charge, plan};

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_reader_never_passes_an_entry_that_is_yet_to_commit() {
    let schema = Schema::required();
    let replica = || {
        schema.of(cycles_tests::builder_with(&[plan(10)])).journal_enabled(false).build().unwrap()
    };
    let (slow, quick) = (replica(), replica());
    charge(&quick, "first", 1).await.unwrap();
    let start = quick.feed().await.unwrap().cursor;
    // A charge of 7 draws its position, and then waits until the gate has a row.
    schema.sql(&format!(
        "CREATE TABLE gate (); CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            FOR turn IN 1..3000 LOOP EXIT WHEN EXISTS (SELECT FROM {}.gate); PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$;
         CREATE TRIGGER stall AFTER INSERT ON history FOR EACH ROW WHEN (new.amount = 7) EXECUTE FUNCTION stall()",
        schema.name
    ));
    let stalled = tokio::spawn(async move { charge(&slow, "slow", 7).await });
    until(|| schema.sql("SELECT last_value FROM history_seq_seq") == ["2"]).await;
    let later = charge(&quick, "quick", 2).await.unwrap();

    let mut page = quick.feed().after(start).into_future();
    assert!(tokio::time::timeout(ms(200), &mut page).await.is_err());
    // The reader holds up no call.
    charge(&quick, "another", 3).await.unwrap();
    schema.sql("INSERT INTO gate DEFAULT VALUES");
    let ids = page.await.unwrap().entries.into_iter().map(|entry| entry.id).collect::<Vec<_>>();
    assert_eq!(ids[..2], [stalled.await.unwrap().unwrap(), later]);
}
