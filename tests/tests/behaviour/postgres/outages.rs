//! Who is let through while the database is down.

use cycles_runtime::{Amount, Budget, Client, ErrorKind, OnOutage};
use cycles_tests::builder_with;
use cycles_tests::database::Schema;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// A client with 100 tokens for each organisation, and the relay that it reaches the database through.
async fn behind_a_relay(schema: &Schema) -> (Client, JoinHandle<()>) {
    let mut url = reqwest::Url::parse(&schema.url).unwrap();
    let database = (url.host_str().unwrap().to_owned(), url.port().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let relay = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&database).await.unwrap();
            connections
                .spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let builder = each_org().ledger_url(url).ledger_schema(&schema.name);
    (builder.on_outage(OnOutage::Allow).outage_limit(Amount::tokens(500)).build().unwrap(), relay)
}

fn each_org() -> cycles_runtime::ClientBuilder {
    let each = Budget::new("tenant:test", Amount::tokens(100)).name("org").per("dimensions.org");
    builder_with(&[each]).journal_enabled(false)
}

async fn cut(relay: JoinHandle<()>) {
    relay.abort();
    relay.await.unwrap_err();
    tokio::task::yield_now().await;
}

/// Spends `amount` in a conversation of its own.
async fn call(client: &Client, org: &str, amount: u64) -> Result<(), ErrorKind> {
    let reserve = client.reserve(Amount::tokens(amount)).dimension("org", org);
    let reserve = reserve.dimension("conversation", rand::random::<u64>().to_string());
    reserve.await.map_err(|error| error.kind())?.commit(amount).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_denied_customer_gets_only_what_was_left_whatever_the_conversation() {
    let schema = Schema::required();
    let (client, relay) = behind_a_relay(&schema).await;
    for (org, spent) in [("spent", 100), ("low", 70), ("topped-up", 100)] {
        call(&client, org, spent).await.unwrap();
        assert_eq!(call(&client, org, 50).await, Err(ErrorKind::BudgetExceeded));
    }
    call(&client, "low", 5).await.unwrap();
    client.budget("org").of("topped-up").credit(Amount::tokens(50), "invoice").await.unwrap();
    cut(relay).await;

    assert_eq!(call(&client, "spent", 1).await, Err(ErrorKind::BudgetExceeded));
    let unused = client.reserve(Amount::tokens(25)).dimension("org", "low").await.unwrap();
    unused.release().await;
    for expected in [Ok(()), Ok(()), Err(ErrorKind::BudgetExceeded)] {
        assert_eq!(call(&client, "low", 10).await, expected);
    }
    call(&client, "topped-up", 50).await.unwrap();
    call(&client, "new", 50).await.unwrap();
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_freeze_lasts_through_an_outage() {
    let schema = Schema::required();
    let (client, relay) = behind_a_relay(&schema).await;
    let operator = schema.of(each_org()).build().unwrap();
    for org in ["by-another", "thawed"] {
        operator.freeze("dimensions.org", org).await.unwrap();
        assert_eq!(call(&client, org, 10).await, Err(ErrorKind::BudgetFrozen));
    }
    client.freeze("dimensions.org", "by-this-client").await.unwrap();
    client.unfreeze("dimensions.org", "thawed").await.unwrap();
    cut(relay).await;

    for org in ["by-another", "by-this-client"] {
        assert_eq!(call(&client, org, 0).await, Err(ErrorKind::BudgetFrozen));
    }
    call(&client, "thawed", 10).await.unwrap();
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_call_that_no_budget_covers_is_refused_in_an_outage_too() {
    let schema = Schema::required();
    let (client, relay) = behind_a_relay(&schema).await;
    cut(relay).await;
    call(&client, "covered", 10).await.unwrap();
    let refused = client.reserve(Amount::tokens(10)).await.unwrap_err();
    assert!(
        refused.kind() == ErrorKind::NotFound && refused.to_string().contains("no budget covers")
    );
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_customer_whose_last_answer_was_busy_gets_what_the_account_has_and_no_more() {
    let schema = Schema::required();
    let (client, relay) = behind_a_relay(&schema).await;
    let reserve = || client.reserve(Amount::tokens(60)).dimension("org", "eager");
    let running = reserve().await.unwrap();
    assert!(reserve().await.unwrap_err().is_busy());
    running.release().await;
    cut(relay).await;
    call(&client, "eager", 60).await.unwrap();
    call(&client, "eager", 40).await.unwrap();
    assert_eq!(call(&client, "eager", 1).await, Err(ErrorKind::BudgetExceeded));
}
