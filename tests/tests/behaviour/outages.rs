//! Calls while the authority is down: refused at once, or run up to a limit.

use cycles_runtime::testing::Operation::{Event, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Client, ClientBuilder, ErrorKind, OnOutage, usd};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, secs, spend, tokens};
use tokio::time::{Instant, sleep};

fn allowing(builder: ClientBuilder, limit: u64) -> ClientBuilder {
    builder.on_outage(OnOutage::Allow).outage_limit(Amount::tokens(limit))
}

fn kit_allowing(budget: u64, limit: u64) -> TestKit {
    TestKit::from_builder(allowing(Client::builder().tenant("test").budget(tokens(budget)), limit))
        .unwrap()
}

/// How many calls of 10 run before one is refused, and that refusal's kind.
async fn run_until_refused(client: &Client) -> (u64, ErrorKind) {
    for ran in 0..100 {
        if let Err(error) = client.scope(spend(10, 10)).await {
            return (ran, error.kind());
        }
    }
    panic!("nothing stopped the calls")
}

fn count(kit: &TestKit, name: &str) -> usize {
    kit.reported().iter().filter(|seen| *seen == name).count()
}

#[tokio::test(start_paused = true)]
async fn after_a_few_failures_a_hung_authority_delays_no_call_and_a_probe_finds_it_again() {
    let kit = TestKit::new([tokens(100)]);
    kit.intercept(|_| Some(Fault::hang()));
    let mut waits = Vec::new();
    for _ in 0..5 {
        let began = Instant::now();
        assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
        waits.push(began.elapsed().as_secs());
    }
    assert_eq!(waits, [10, 10, 0, 0, 0]);
    sleep(secs(30)).await;
    let status = kit.client().status().await;
    assert!(status.to_string().contains("Outage: for 30s; calls are refused"), "{status}");
    assert!(
        status.line().contains("outage for 30s") && status.to_json()["outage"]["seconds"] == 30
    );

    kit.intercept(|_| None);
    sleep(secs(2)).await;
    for _ in 0..10 {
        kit.scope(spend(1, 1)).await.unwrap();
        sleep(secs(1)).await;
    }
    assert_eq!([count(&kit, "OutageBegan"), count(&kit, "OutageEnded")], [1, 1]);
    assert!(kit.client().status().await.to_json()["outage"].is_null());
}

#[tokio::test(start_paused = true)]
async fn allowed_calls_run_up_to_the_limit_of_each_outage_and_are_charged_afterwards() {
    for fault in [Fault::hang(), Fault::lose_request(), error_reply(503, "INTERNAL_ERROR")] {
        let kit = kit_allowing(1_000, 35);
        for outages in 1..=2 {
            let fault = fault.clone();
            kit.intercept(move |_| Some(fault.clone()));
            kit.scope(spend(10, 10)).await.unwrap();
            let began = Instant::now();
            assert_eq!(run_until_refused(kit.client()).await, (2, ErrorKind::OutageLimit));
            assert_eq!(began.elapsed(), secs(0));
            let error = kit.scope(spend(6, 6)).await.unwrap_err();
            assert!(error.is_ceiling() && !error.is_outage(), "{error}");
            assert_eq!(kit.client().status().await.to_json()["outage"]["left"], "5 tokens");

            sleep(secs(100)).await;
            kit.intercept(|_| None);
            sleep(secs(20)).await;
            assert_eq!(kit.spent_and_held().await, (30 * outages, 0));
        }
        assert_eq!(count(&kit, "AllowedInOutage"), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_counts_running_estimates_and_then_what_was_really_spent() {
    let kit = kit_allowing(1_000, 100);
    kit.intercept(|_| Some(Fault::lose_request()));
    let reserve = |amount| kit.client().reserve(Amount::tokens(amount));
    let (first, second) = (reserve(50).await.unwrap(), reserve(50).await.unwrap());
    assert!(reserve(1).await.unwrap_err().is_ceiling() && first.call().id().is_none());
    let call = first.call().clone();
    first.commit(70).await;
    second.release().await;
    call.set_spend(80);
    assert_eq!(run_until_refused(kit.client()).await, (2, ErrorKind::OutageLimit));
    kit.intercept(|_| None);
    kit.client().flush(None).await;
    assert_eq!(kit.spent_and_held().await, (100, 0));
}

#[tokio::test(start_paused = true)]
async fn an_authority_that_answers_only_probes_earns_no_new_limit() {
    let kit = kit_allowing(1_000, 30);
    kit.intercept(|it| (it.body["dry_run"] != true).then(Fault::lose_request));
    let mut ran = 0;
    for _ in 0..60 {
        ran += usize::from(kit.scope(spend(10, 10)).await.is_ok());
        sleep(secs(2)).await;
    }
    assert_eq!(ran, 3);
}

#[tokio::test(start_paused = true)]
async fn a_denial_a_mistake_and_another_unit_are_never_let_through() {
    let kit = kit_allowing(20, 1_000);
    kit.script(Reserve, error_reply(401, "UNAUTHORIZED"));
    assert_eq!(run_until_refused(kit.client()).await, (0, ErrorKind::Unauthorized));
    assert_eq!(run_until_refused(kit.client()).await, (2, ErrorKind::BudgetExceeded));

    kit.intercept(|_| Some(Fault::lose_request()));
    assert_eq!(run_until_refused(kit.client()).await, (0, ErrorKind::BudgetExceeded));
    let error = kit.client().reserve(usd!("$1")).await.unwrap_err();
    assert!(error.to_string().contains("outage_limit is in TOKENS"), "{error}");
    let on_the_same_account = kit.client().reserve(Amount::tokens(10)).agent("another");
    assert_eq!(on_the_same_account.await.unwrap_err().kind(), ErrorKind::BudgetExceeded);
}

#[tokio::test]
async fn a_servers_denial_is_remembered_by_the_scope_that_it_names_or_else_the_narrowest() {
    for (message, refused) in [("No room", [true, false]), ("No room in tenant:test", [true, true])]
    {
        let served = Served::new(1_000);
        let client = allowing(served.journaled(), 1_000).build().unwrap();
        let call =
            |agent, chat| client.reserve(Amount::tokens(10)).agent(agent).dimension("chat", chat);
        let body = serde_json::json!({ "error": "BUDGET_EXCEEDED", "message": message, "request_id": "r" });
        served.kit.script(Reserve, Fault::reply(409, &[], body.to_string()));
        assert!(call("ada", "1").await.unwrap_err().is_ceiling());

        served.kit.intercept(|_| Some(Fault::lose_request()));
        assert_eq!([call("ada", "2").await.is_err(), call("bob", "3").await.is_err()], refused);
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_of_a_call_that_no_period_has_room_for_ends_at_the_reset() {
    let daily = tokens(20).period(cycles_runtime::Period::Day);
    let kit = TestKit::from_builder(allowing(cycles_tests::builder_with(&[daily]), 1_000)).unwrap();
    kit.set_time(std::time::SystemTime::now() + secs(60));
    kit.scope(spend(20, 20)).await.unwrap();
    assert_eq!(kit.scope(spend(21, 21)).await.unwrap_err().retry_after(), None);
    kit.intercept(|_| Some(Fault::lose_request()));
    assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_ceiling());
    tokio::time::advance(secs(2 * 86_400)).await;
    kit.scope(spend(1, 1)).await.unwrap();
}

#[tokio::test]
async fn spend_in_an_outage_is_journaled_and_the_next_client_charges_it() {
    let served = Served::new(100);
    served.kit.intercept(|_| Some(Fault::lose_request()));
    let client = allowing(served.journaled(), 20).retry_enabled(false).build().unwrap();
    assert_eq!(run_until_refused(&client).await, (2, ErrorKind::OutageLimit));
    assert_eq!(served.records().iter().filter(|record| record["mode"] == "event").count(), 2);
    drop(client);

    served.kit.intercept(|_| None);
    assert!(served.journaled().build().unwrap().flush(PATIENCE).await.is_settled());
    assert_eq!(served.kit.charges(), [10, 10]);
    assert_eq!(
        served.kit.sent(Event)[0].body["metadata"]["recovery_reason"],
        "spend_during_outage"
    );
}

#[tokio::test]
async fn allowing_needs_a_limit_and_either_is_named_where_it_does_nothing() {
    let builder = || Client::builder().budget(tokens(1));
    let error = builder().on_outage(OnOutage::Allow).build().unwrap_err();
    assert!(error.to_string().contains("outage_limit = \"$5\""), "{error}");
    for (builder, why) in [
        (builder().outage_limit(usd!("$5")), "on_outage is \"refuse\""),
        (allowing(builder(), 5), "a ledger in memory has no outages"),
    ] {
        let status = builder.build().unwrap().status().await.to_string();
        assert!(status.contains(why), "{status}");
    }
}
