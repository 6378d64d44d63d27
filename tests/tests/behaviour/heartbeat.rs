//! Leases in virtual time.

use cycles_runtime::testing::Operation::{Commit, Event, Extend, Release, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, ErrorKind};
use cycles_tests::{Inspect, error_reply, ms, secs, tokens, until};
use tokio::time::sleep;

/// Works for `seconds` under a lease with no grace, so that any lapse shows as an event.
async fn work(kit: &TestKit, ttl_ms: u64, seconds: u64) {
    let guard =
        kit.client().reserve(Amount::tokens(10)).ttl(ms(ttl_ms)).grace_period(ms(0)).await.unwrap();
    sleep(secs(seconds)).await;
    guard.commit(7).await;
}

fn kit() -> TestKit {
    TestKit::new([tokens(100)])
}

#[tokio::test(start_paused = true)]
async fn any_ttl_from_two_seconds_holds() {
    for ttl_ms in [2_000, 2_500, 3_000, 3_001, 5_000, 7_000, 16_000, 60_000, 3_600_000] {
        let kit = kit();
        work(&kit, ttl_ms, ttl_ms * 8 / 1_000).await;
        assert_eq!(kit.reported(), ["Committed"], "ttl {ttl_ms}");
        let extends = kit.sent(Extend);
        assert!((7..=9).contains(&extends.len()), "ttl {ttl_ms}: {}", extends.len());
        assert!(extends.iter().all(|extend| extend.body["extend_by_ms"] == ttl_ms));
        assert_ne!(extends[0].body["idempotency_key"], extends[1].body["idempotency_key"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_five_second_lease_outlives_a_hung_extend_in_a_twenty_second_body() {
    let kit = kit();
    kit.script(Extend, Fault::hang());
    work(&kit, 5_000, 20).await;
    assert_eq!(kit.reported(), ["LeaseRetry", "Committed"]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_sends_no_more_extends() {
    let kit = kit();
    work(&kit, 60_000, 1).await;
    work(&kit, 60_000, 50).await;
    sleep(secs(600)).await;
    assert_eq!(kit.operations(), [Reserve, Commit, Reserve, Extend, Commit]);
}

#[tokio::test(start_paused = true)]
async fn a_short_lease_taken_after_a_long_one_is_still_kept() {
    let kit = kit();
    tokio::join!(work(&kit, 600_000, 30), async {
        sleep(secs(1)).await;
        work(&kit, 4_000, 20).await;
    });
    assert_eq!(kit.reported(), ["Committed", "Committed"]);
}

#[tokio::test(start_paused = true)]
async fn when_extensions_run_out_the_body_goes_on_and_is_charged_by_event() {
    let kit = cycles_tests::like_a_server(&[tokens(100)]);
    work(&kit, 10_000, 600).await;
    assert_eq!(kit.reported(), ["LeaseLost", "RecoveredByEvent"]);
    let lost = kit.news()[0].to_string();
    assert!(lost.contains(&kit.reserved()[0].id) && lost.contains("10 extensions"), "{lost}");
    assert_eq!(
        (kit.sent(Extend).len(), kit.sent(Event).len(), kit.spent_and_held().await),
        (11, 1, (7, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_lease_too_short_to_renew_stops_after_one_extension() {
    let kit = kit();
    work(&kit, 1_000, 10).await;
    assert_eq!((kit.sent(Extend).len(), kit.reported()[0].as_str()), (1, "LeaseLost"));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_extend_waits_for_retry_after_and_reuses_its_key() {
    let kit = kit();
    kit.script(Extend, Fault::throttle(3));
    let ((), waited) = tokio::join!(work(&kit, 60_000, 70), async {
        kit.wait_for(Extend, 1).await;
        let throttled = tokio::time::Instant::now();
        kit.wait_for(Extend, 2).await;
        throttled.elapsed()
    });
    assert_eq!((waited, &kit.sent(Extend)[0].text), (secs(3), &kit.sent(Extend)[1].text));
}

#[tokio::test(start_paused = true)]
async fn a_refused_extend_is_not_repeated() {
    for refusal in [error_reply(403, "FORBIDDEN"), Fault::deny(ErrorKind::ReservationFinalized)] {
        let kit = kit();
        kit.script(Extend, refusal);
        work(&kit, 60_000, 59).await;
        assert_eq!(
            (kit.operations(), kit.reported()[0].as_str()),
            (vec![Reserve, Extend, Commit], "LeaseLost")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_say_what_is_left_still_keeps_the_lease() {
    let kit = kit();
    kit.intercept(|_| Some(Fault::edit_reply(|reply| drop(reply["remaining_ttl_ms"].take()))));
    work(&kit, 10_000, 60).await;
    assert_eq!(kit.reported(), ["Committed"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_grants_nothing_is_reported_once() {
    let kit = kit();
    kit.intercept(|_| {
        Some(Fault::edit_reply(|reply| {
            reply["remaining_ttl_ms"].take();
            reply["expires_at_ms"] = 5.into();
        }))
    });
    work(&kit, 10_000, 20).await;
    assert_eq!(kit.reported(), ["LeaseClamped", "Committed"]);
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_kept_while_a_commit_is_retried() {
    let kit = kit();
    kit.intercept(|request| (request.operation == Commit).then(Fault::lose_request));
    work(&kit, 10_000, 1).await;
    sleep(secs(40)).await;
    kit.intercept(|_| None);
    kit.wait_until_reported("Committed").await;
    assert!(kit.sent(Extend).len() > 3 && kit.sent(Event).is_empty());
}

#[tokio::test(start_paused = true)]
async fn finding_a_commit_already_landed_is_not_a_lost_lease() {
    let kit = kit();
    kit.script(Commit, Fault::lose_reply());
    kit.script(Commit, Fault::throttle(20));
    work(&kit, 10_000, 1).await;
    kit.wait_until_reported("Committed").await;
    assert_eq!(
        (kit.sent(Extend).len(), kit.reported()),
        (1, ["Retry", "Retry", "Committed"].map(String::from).into())
    );
}

#[tokio::test(start_paused = true)]
async fn leases_that_fall_due_at_the_same_instant_are_all_kept() {
    let kit = kit();
    tokio::join!(work(&kit, 10_000, 30), work(&kit, 10_000, 30));
    assert_eq!(kit.reported(), ["Committed", "Committed"]);
}

#[tokio::test(start_paused = true)]
async fn a_beat_that_is_late_is_sent_once() {
    let kit = kit();
    tokio::join!(work(&kit, 60_000, 70), async {
        sleep(secs(1)).await;
        tokio::time::advance(secs(55)).await;
    });
    assert_eq!(kit.operations(), [Reserve, Extend, Commit]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_not_extended_while_its_release_is_retried() {
    let kit = kit();
    kit.intercept(|request| (request.operation == Release).then(Fault::lose_request));
    kit.client().reserve(Amount::tokens(10)).ttl(secs(5)).await.unwrap().release().await;
    kit.wait_until_reported("ReleaseFailed").await;
    assert!(kit.sent(Extend).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_commit_gives_the_age_of_its_hold_as_the_latency() {
    let kit = kit();
    work(&kit, 60_000, 3).await;
    assert_eq!(kit.sent(Commit)[0].body["metrics"]["latency_ms"], 3_000);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_client_leaves_no_task_behind() {
    work(&kit(), 60_000, 1).await;
    let tasks = tokio::runtime::Handle::current().metrics();
    until(|| tasks.num_alive_tasks() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn the_embedded_ledger_extends_a_hold_for_as_long_as_its_call_lives() {
    let kit = kit();
    work(&kit, 10_000, 600).await;
    assert!(kit.reported() == ["Committed"] && kit.sent(Extend).len() >= 59);
}
