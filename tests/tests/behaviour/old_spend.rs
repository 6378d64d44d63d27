//! Spend that is known goes before new calls, and cannot block them for good.

use cycles_runtime::testing::Operation::{Commit, Event, Extend, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Amount, Budget, Client, ErrorKind, Settle, Subject};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, ms, secs, spend, tokens};
use tokio::time::{Instant, sleep, timeout};

use crate::process::{Running, served_worker};

/// Spends `amount` just as the authority goes down.
async fn spend_into_outage(kit: &TestKit, amount: u64) {
    let guard = kit.client().reserve(Amount::tokens(amount)).await.unwrap();
    kit.intercept(|_| Some(Fault::lose_request()));
    guard.commit(amount).await;
}

#[tokio::test(start_paused = true)]
async fn however_long_an_outage_lasts_its_spend_keeps_its_room() {
    for seconds in [1, 20, 59, 66, 76, 200, 5_000] {
        let kit = TestKit::new([tokens(100)]);
        spend_into_outage(&kit, 60).await;
        sleep(secs(seconds)).await;
        assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
        kit.intercept(|_| None);
        assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling(), "{seconds}");
        kit.scope(spend(40, 40)).await.unwrap();
        assert!(kit.client().flush(None).await.is_settled());
        assert_eq!(kit.spent_and_held().await, (100, 0), "{seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_expired_while_the_process_was_suspended_is_noticed() {
    let kit = TestKit::new([tokens(100)]);
    spend_into_outage(&kit, 60).await;
    kit.advance(secs(70));
    kit.intercept(|_| None);
    assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
    kit.client().flush(None).await;
    assert_eq!(kit.spent_and_held().await, (60, 0));
}

#[tokio::test]
async fn after_a_kill_and_a_late_restart_the_first_call_comes_second() {
    for retries in [true, false] {
        let served = Served::new(10);
        served.kit.script(Commit, Fault::hang());
        let worker = Running::start(&mut served_worker("spend", &served));
        served.kit.wait_for(Commit, 1).await;
        drop(worker);
        served.kit.advance(secs(70));

        let client = served.journaled().retry_enabled(retries).build().unwrap();
        assert!(client.scope(spend(4, 4)).await.unwrap_err().is_ceiling());
        assert!(client.flush(PATIENCE).await.is_settled());
        assert_eq!(served.kit.spent_and_held().await, (7, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn only_calls_that_could_share_a_budget_wait_and_only_for_their_timeout() {
    let each = [Amount::tokens(100), Amount::credits(100)].map(|it| Budget::new("tenant:*", it));
    let (kit, gate) = (TestKit::new(each), Gate::new());
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    let call = guard.call().clone();
    guard.commit(10).await;
    kit.script(Event, Fault::hold_request(&gate));
    call.add_spend(15);

    let (began, other) =
        (Instant::now(), kit.client().with_subject(Subject::new().tenant("other")));
    other.scope(spend(1, 1)).await.unwrap();
    kit.client().reserve(Amount::credits(1)).await.unwrap().commit(1).await;
    assert_eq!(began.elapsed(), secs(0));
    let (refused, _) = tokio::join!(kit.scope(spend(1, 1)), async {
        sleep(secs(1)).await;
        kit.intercept(|it| (it.operation == Event).then(Fault::hang));
        other.scope(spend(1, 1)).await
    });
    assert_eq!((refused.unwrap_err().kind(), began.elapsed()), (ErrorKind::Overloaded, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn any_good_answer_wakes_a_resting_settlement() {
    let kit = TestKit::new([tokens(100)]);
    spend_into_outage(&kit, 7).await;
    kit.wait_until_reported("Retained").await;
    kit.intercept(|_| None);
    kit.client().api().get_balances(&Subject::new().tenant("test").into()).await.unwrap();
    sleep(ms(10)).await;
    assert_eq!(kit.charges(), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_never_settles_keeps_its_room_for_an_hour_and_blocks_no_other_call() {
    for fault in
        [error_reply(403, "FORBIDDEN"), error_reply(500, "INTERNAL_ERROR"), Fault::throttle(9_000)]
    {
        let kit = TestKit::new([tokens(100)]);
        kit.intercept(move |it| (it.body["actual"]["amount"] == 60).then(|| fault.clone()));
        kit.client().reserve(Amount::tokens(60)).ttl(secs(2)).await.unwrap().commit(60).await;
        sleep(secs(100)).await;
        kit.scope(spend(10, 10)).await.unwrap();
        let error = kit.scope(spend(31, 31)).await.unwrap_err();
        assert!(error.is_ceiling() && error.to_string().contains("60 tokens that this"), "{error}");

        // Steady traffic does not turn its rests into a stream of retries.
        let before = kit.sent(Commit).len();
        for _ in 0..3_600 {
            kit.scope(spend(0, 0)).await.unwrap();
            sleep(secs(1)).await;
        }
        assert!(kit.sent(Commit).len() - before < 3_600 + 400);
        kit.scope(spend(31, 31)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_runs_through_an_outage_gets_a_new_hold_before_others_take_its_room() {
    let kit = TestKit::new([tokens(100)]);
    let running = kit.client().reserve(Amount::tokens(60)).await.unwrap();
    for _ in 0..2 {
        kit.intercept(|_| Some(Fault::lose_request()));
        sleep(secs(100)).await;
        assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
        kit.intercept(|_| None);
        assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
    }
    kit.scope(spend(40, 40)).await.unwrap();
    running.commit(60).await;
    assert_eq!((kit.spent_and_held().await, kit.sent(Event).len()), ((100, 0), 0));
    assert_eq!(kit.reported().iter().filter(|name| *name == "HoldReplaced").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_hold_taken_for_a_call_that_has_meanwhile_ended_is_given_back() {
    let builder = Client::builder().tenant("test").budget(tokens(100));
    let (kit, gate) = (TestKit::from_builder(builder).unwrap(), Gate::new());
    kit.script(Extend, Fault::deny(ErrorKind::MaxExtensionsExceeded));
    let running = kit.client().reserve(Amount::tokens(30)).await.unwrap();
    sleep(secs(100)).await;
    kit.script(Reserve, Fault::hold_reply(&gate));
    let (next, ()) = tokio::join!(kit.scope(spend(5, 5)), async {
        kit.wait_for(Reserve, 2).await;
        running.commit(30).await;
        gate.open();
    });
    next.unwrap();
    assert_eq!(kit.spent_and_held().await, (35, 0));
}

#[tokio::test(start_paused = true)]
async fn overage_that_is_settled_in_the_background_goes_before_the_next_call() {
    let kit = TestKit::new([tokens(100)]);
    kit.script(Commit, Fault::delay(secs(1)));
    let guard = kit.client().reserve(Amount::tokens(10)).settle(Settle::Background).await;
    guard.unwrap().commit(60).await;
    assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
    kit.scope(spend(40, 40)).await.unwrap();
    assert_eq!(kit.spent_and_held().await, (100, 0));
}

#[tokio::test(start_paused = true)]
async fn the_overage_of_a_dropped_call_goes_before_the_next_call() {
    for is_dropped_while_settling in [false, true] {
        let kit = TestKit::new([tokens(100)]);
        kit.script(Commit, Fault::delay(secs(1)));
        let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
        if is_dropped_while_settling {
            timeout(ms(1), guard.commit(60)).await.unwrap_err();
        } else {
            guard.call().add_spend(60);
            drop(guard);
        }
        assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
        assert_eq!(kit.spent_and_held().await, (60, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_expires_under_a_commit_in_the_background_is_noticed() {
    let kit = TestKit::new([tokens(100)]);
    kit.script(Commit, Fault::delay(secs(1)));
    let guard = kit.client().reserve(Amount::tokens(60)).settle(Settle::Background).await;
    guard.unwrap().commit(60).await;
    kit.advance(secs(70));
    assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
    kit.client().flush(None).await;
    assert_eq!(kit.spent_and_held().await, (60, 0));
}

/// Spends 60 on a hold of 10. The authority turns that commit away once, so no call waits for it.
async fn leave_overage_stuck(kit: &TestKit) {
    kit.script(Commit, error_reply(403, "FORBIDDEN"));
    kit.client().reserve(Amount::tokens(10)).await.unwrap().commit(60).await;
}

#[tokio::test(start_paused = true)]
async fn the_part_of_stuck_spend_that_is_held_counts_once() {
    let kit = TestKit::new([tokens(100)]);
    leave_overage_stuck(&kit).await;
    assert!(kit.scope(spend(41, 41)).await.unwrap_err().is_ceiling());
    kit.scope(spend(40, 40)).await.unwrap();
    assert!(kit.client().flush(None).await.is_settled());
    assert_eq!(kit.spent_and_held().await, (100, 0));
}

#[tokio::test(start_paused = true)]
async fn spend_that_lands_while_a_reserve_is_on_its_way_counts_exactly_once() {
    let reply_is_late: fn(&Gate) -> Fault = Fault::hold_reply;
    for (delay, estimate) in [(reply_is_late, 40), (reply_is_late, 41), (Fault::hold_request, 40)] {
        let (kit, gate) = (TestKit::new([tokens(100)]), Gate::new());
        leave_overage_stuck(&kit).await;
        kit.script(Reserve, delay(&gate));
        let (outcome, ()) = tokio::join!(kit.scope(spend(estimate, estimate)), async {
            sleep(ms(1)).await;
            drop(timeout(ms(100), kit.client().flush(None)).await);
            assert_eq!(kit.charges(), [60]);
            gate.open();
        });
        assert_eq!(
            outcome.map_err(|error| error.is_ceiling()),
            if estimate == 40 { Ok(40) } else { Err(true) }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_whose_heartbeat_is_stopped_covers_its_spend_until_it_expires() {
    for fault in [Fault::throttle(120), error_reply(403, "FORBIDDEN")] {
        let kit = TestKit::new([tokens(100)]);
        kit.intercept(move |it| (it.body["actual"]["amount"] == 60).then(|| fault.clone()));
        kit.client().reserve(Amount::tokens(60)).ttl(secs(600)).await.unwrap().commit(60).await;
        sleep(secs(200)).await;
        kit.scope(spend(40, 40)).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (40, 60));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_that_grew_delays_the_next_only_if_it_passed_all_its_holds() {
    for (spent, waits) in [(50, secs(0)), (60, secs(1))] {
        let kit = TestKit::new([tokens(100)]);
        kit.script(Commit, Fault::delay(secs(1)));
        let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
        guard.call().grow(40).await.unwrap();
        guard.call().add_spend(spent);
        drop(guard);
        let began = Instant::now();
        assert!(kit.scope(spend(101 - spent, 1)).await.unwrap_err().is_ceiling());
        assert_eq!(began.elapsed(), waits);
    }
}

#[tokio::test(start_paused = true)]
async fn overage_that_has_landed_and_was_refunded_takes_no_room() {
    let kit = TestKit::new([tokens(100)]);
    let guard = kit.client().reserve(Amount::tokens(10)).settle(Settle::Background).await.unwrap();
    let id = guard.call().id().unwrap().to_owned();
    guard.commit(60).await;
    kit.client().refund(&id).await.unwrap();
    kit.scope(spend(100, 100)).await.unwrap();
}
