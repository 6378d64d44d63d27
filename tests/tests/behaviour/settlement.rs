//! What each reply to a commit or release leads to, and when it is tried again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cycles_runtime::testing::Operation::{Commit, Event, Release, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{
    Amount, Client, ClientBuilder, Error, ErrorKind, Occurrence, OveragePolicy, cycles,
};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, ms, quick, secs, spend, tokens};
use tokio::time::{Instant, sleep};

fn kit_with(settings: impl FnOnce(ClientBuilder) -> ClientBuilder) -> TestKit {
    TestKit::from_builder(settings(Client::builder().tenant("test").budget(tokens(1_000_000))))
        .unwrap()
}

/// Loses every commit, and gives when each came.
pub(crate) fn losing_commits(kit: &TestKit) -> impl Fn() -> Vec<Duration> + use<> {
    let (times, began) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let seen = Arc::clone(&times);
    kit.intercept(move |request| {
        (request.operation == Commit)
            .then(|| seen.lock().unwrap().push(began.elapsed()))
            .map(|()| Fault::lose_request())
    });
    move || times.lock().unwrap().clone()
}

#[tokio::test]
async fn each_reply_to_a_commit_has_its_consequence() {
    let html = |status| Fault::reply(status, &[], "<html>proxy</html>");
    for (reply, reported, pending, set_aside) in [
        (error_reply(503, "INTERNAL_ERROR"), "Retry", 1, 0),
        (error_reply(500, "BUDGET_EXCEEDED"), "Retry", 1, 0),
        (html(502), "Retry", 1, 0),
        (html(429), "Retry", 1, 0),
        (error_reply(409, "LIMIT_EXCEEDED"), "Retry", 1, 0),
        (error_reply(401, "UNAUTHORIZED"), "Retained", 1, 0),
        (error_reply(403, "NOT_FOUND"), "Retained", 1, 0),
        (error_reply(409, "A_NEWER_CODE"), "Retained", 1, 0),
        (html(404), "Retained", 1, 0),
        (html(307), "Retained", 1, 0),
        (Fault::reply(410, &[], ""), "RecoveredByEvent", 0, 0),
        (error_reply(409, "RESERVATION_EXPIRED"), "RecoveredByEvent", 0, 0),
        (error_reply(404, "NOT_FOUND"), "RecordSetAside", 0, 1),
        (error_reply(409, "RESERVATION_FINALIZED"), "CommitRefused", 0, 1),
        (error_reply(400, "UNIT_MISMATCH"), "CommitRefused", 0, 1),
    ] {
        let served = Served::new(100);
        let client = served.journaled().retry_initial_delay(secs(30)).build().unwrap();
        served.kit.script(Commit, reply);
        assert_eq!(client.scope(spend(10, 7)).await.unwrap(), 7);
        served.kit.wait_until_reported(reported).await;
        let status = client.status().await.to_json();
        assert_eq!(
            (served.records().len(), served.files("unresolved").len()),
            (pending, set_aside),
            "{reported}"
        );
        assert_eq!(status["set_aside_records"], set_aside);
        assert!(served.kit.sent(Release).is_empty());
    }
}

#[tokio::test]
async fn the_caller_gets_its_value_after_one_attempt_when_the_server_refuses_hangs_or_is_down() {
    let served = Served::new(100);
    let client = served
        .server
        .client_builder()
        .read_timeout(ms(300))
        .retry_initial_delay(secs(30))
        .build()
        .unwrap();
    for (attempts, fault) in
        (1..).zip([error_reply(409, "BUDGET_EXCEEDED"), Fault::hang(), Fault::lose_request()])
    {
        served.kit.script(Commit, fault);
        assert_eq!(client.scope(spend(10, 7)).await.unwrap(), 7);
        assert_eq!(served.kit.sent(Commit).len(), attempts);
    }
    let guard = client.reserve(Amount::tokens(10)).await.unwrap();
    drop(served.server);
    guard.commit(7).await;
    assert_eq!(client.flush(ms(50)).await.pending, 3);
}

#[tokio::test]
async fn background_settlement_returns_once_journaled() {
    #[cycles(estimate = 10, actual = 7, unit = "tokens", settle = "background")]
    async fn ask() -> Result<(), Error> {
        Ok(())
    }
    let (served, gate) = (Served::new(100), Gate::new());
    let client = served.journaled().read_timeout(secs(600)).build().unwrap();
    served.kit.script(Commit, Fault::hold_request(&gate));
    cycles_tests::soon(client.scope(ask())).await.unwrap();
    assert_eq!((served.records().len(), served.kit.charges()), (1, vec![]));
    gate.open();
    served.kit.wait_until_reported("Committed").await;
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_rest_and_start_again_by_themselves() {
    let kit = kit_with(|builder| builder);
    let times = losing_commits(&kit);
    kit.scope(spend(10, 7)).await.unwrap();
    sleep(secs(90)).await;
    let times = times();
    let gaps: Vec<u128> =
        times.windows(2).map(|pair| pair[1].abs_diff(pair[0]).as_millis()).collect();
    for (gap, full) in gaps.iter().zip([500, 1_000, 2_000, 4_000, 8_000, 60_000, 500, 1_000]) {
        assert!((full * 3 / 4..=full + 2).contains(gap), "{gaps:?}");
    }
    assert!(
        gaps.len() >= 8 && kit.sent(Commit).windows(2).all(|pair| pair[0].text == pair[1].text)
    );
    assert_eq!(
        kit.reported()[..7],
        ["Retry", "Retry", "Retry", "Retry", "Retry", "Retained", "Retry"]
    );

    kit.intercept(|_| None);
    sleep(secs(70)).await;
    assert_eq!(kit.spent_and_held().await, (7, 0));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_a_floor_even_for_a_flush_and_is_honoured_up_to_an_hour() {
    let kit = kit_with(|builder| builder);
    kit.script(Commit, Fault::throttle(u64::MAX));
    kit.scope(spend(10, 7)).await.unwrap();
    assert_eq!(kit.client().flush(secs(1)).await.pending, 1);
    sleep(secs(3_598)).await;
    assert_eq!(kit.sent(Commit).len(), 1);
    sleep(secs(2)).await;
    assert_eq!(kit.charges(), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_keeps_trying_until_its_timeout_and_no_longer() {
    let kit = kit_with(|builder| builder.retry_max_attempts(1));
    let times = losing_commits(&kit);
    kit.scope(spend(10, 7)).await.unwrap();
    let began = Instant::now();
    assert_eq!(kit.client().flush(secs(20)).await.pending, 1);
    assert!(
        (secs(19)..=ms(20_010)).contains(&began.elapsed()) && times().len() > 20,
        "{:?}",
        began.elapsed()
    );

    kit.intercept(|_| None);
    let began = Instant::now();
    assert!(kit.client().flush(secs(20)).await.is_settled());
    assert!(began.elapsed() < ms(20));
}

#[tokio::test(start_paused = true)]
async fn a_flush_does_not_wait_for_running_or_later_calls() {
    let kit = kit_with(|builder| builder);
    let running = kit.client().reserve(Amount::tokens(1)).await.unwrap();
    kit.script(Commit, Fault::delay(ms(100)));
    kit.script(Commit, Fault::hang());
    drop(kit.client().reserve(Amount::tokens(1)).await.unwrap().commit(1));
    let began = Instant::now();
    let (left, _) = tokio::join!(biased; async { (kit.client().flush(secs(20)).await, began.elapsed()) }, kit.scope(spend(1, 1)));
    assert!(left.0.is_settled() && left.0.calls_in_flight == 1 && left.1 < secs(1), "{left:?}");
    drop(running);
}

#[tokio::test(start_paused = true)]
async fn a_failed_release_is_retried_for_one_round() {
    let kit = kit_with(|builder| builder.retry_max_attempts(2));
    let release = async || kit.client().reserve(Amount::tokens(10)).await.unwrap().release().await;
    kit.script(Release, Fault::throttle(4));
    release().await;
    sleep(ms(3_900)).await;
    assert_eq!(kit.spent_and_held().await, (0, 10));
    sleep(ms(200)).await;
    assert_eq!(kit.spent_and_held().await, (0, 0));

    kit.script(Release, Fault::deny(ErrorKind::ReservationExpired));
    release().await;
    kit.intercept(|request| (request.operation == Release).then(Fault::lose_request));
    release().await;
    sleep(secs(600)).await;
    assert_eq!(
        kit.reported(),
        ["Retry", "Released", "Released", "Retry", "Retry", "ReleaseFailed"]
    );
}

#[tokio::test]
async fn a_charge_that_a_budget_cannot_cover_is_reported() {
    let kit = cycles_tests::like_a_server(&[tokens(30)]);
    let guard = kit
        .client()
        .reserve(Amount::tokens(10))
        .overage_policy(OveragePolicy::Reject)
        .await
        .unwrap();
    guard.commit(11).await;
    kit.scope(spend(10, 25)).await.unwrap();
    assert_eq!(kit.reported(), ["Committed", "Capped", "Committed", "Capped"]);
    let Occurrence::Capped { actual, charged, .. } = kit.news()[3] else { panic!() };
    assert_eq!((actual.amount, charged.amount), (25, 20));

    let kit = cycles_tests::like_a_server(&[tokens(10)]);
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    kit.advance(secs(100));
    kit.scope(spend(10, 10)).await.unwrap();
    guard.commit(7).await;
    assert_eq!(
        (kit.sent(Event).len(), kit.charges(), kit.reported()[2].as_str()),
        (1, vec![10, 0], "Capped")
    );
}

#[tokio::test(start_paused = true)]
async fn spend_that_no_journal_holds_is_bounded_by_refusing_calls_never_by_dropping_it() {
    let kit = kit_with(|builder| builder.retry_enabled(false));
    kit.intercept(|request| (request.operation == Commit).then(Fault::lose_request));
    for _ in 0..10_000 {
        kit.scope(spend(1, 1)).await.unwrap();
    }
    assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
    assert_eq!(kit.sent(Reserve).len(), 10_000);
    kit.intercept(|_| None);
    assert!(kit.client().flush(PATIENCE).await.is_settled());
    assert_eq!(kit.spent_and_held().await, (10_000, 0));
}

#[tokio::test]
async fn a_dropped_client_finishes_its_round_and_then_reports_what_it_gives_up() {
    let served = Served::new(100);
    served.kit.script(Commit, Fault::lose_request());
    served.client().scope(spend(10, 7)).await.unwrap();
    served.kit.wait_until_reported("Committed").await;

    served.kit.intercept(|request| (request.operation == Commit).then(Fault::lose_request));
    let client = served
        .server
        .client_builder()
        .retry_max_attempts(1)
        .retry_initial_delay(ms(1))
        .build()
        .unwrap();
    client.scope(spend(10, 7)).await.unwrap();
    drop(client);
    served.kit.wait_until_reported("Abandoned").await;
}

#[tokio::test]
async fn retries_use_a_tenants_newest_key() {
    let served = Served::new(100);
    let is_old = |request: &cycles_runtime::testing::Received| {
        request.headers["x-cycles-api-key"] != "rotated"
    };
    served.kit.intercept(move |r| {
        (r.operation == Commit && is_old(r)).then(|| error_reply(401, "UNAUTHORIZED"))
    });
    let client = quick(served.journaled()).build().unwrap();
    client.scope(spend(10, 7)).await.unwrap();
    client.for_tenant("test", "rotated").unwrap();
    served.kit.wait_until_reported("Committed").await;
}

#[tokio::test]
async fn a_wrong_key_for_a_tenant_does_not_stop_the_retries_of_a_right_one() {
    let served = Served::new(100);
    served.kit.intercept(|r| {
        (r.headers["x-cycles-api-key"] == "mistyped").then(|| error_reply(401, "UNAUTHORIZED"))
    });
    let client = quick(served.journaled()).build().unwrap();
    client.flush(None).await;
    client.for_tenant("test", "mistyped").unwrap();
    served.kit.script(Commit, Fault::lose_request());
    client.scope(spend(10, 7)).await.unwrap();
    served.kit.wait_until_reported("Committed").await;
}

#[tokio::test(start_paused = true)]
async fn spend_that_no_journal_holds_finishes_its_round_after_a_shutdown() {
    let kit = kit_with(|builder| builder);
    kit.script(Commit, Fault::throttle(5));
    kit.scope(spend(10, 7)).await.unwrap();
    assert_eq!(kit.client().shutdown(secs(1)).await.pending, 1);
    kit.wait_until_reported("Committed").await;
}
