//! A call that holds more as it goes.

use cycles_runtime::testing::Operation::{Commit, Release, Reserve};
use cycles_runtime::testing::{Fault, Gate, Received, TestKit};
use cycles_runtime::{
    Amount, Error, ErrorKind, Mode, OnOutage, OveragePolicy, RunLimits, Settle, current, cycles,
    run_left, usd,
};
use cycles_tests::{
    Inspect, Served, builder_with, in_every_store, on_both_authorities, secs, spend, tokens,
};
use futures_util::FutureExt;

/// Spends in steps of 10, each held beforehand, until it is refused. Gives the refusal.
#[cycles(estimate = 10, unit = "tokens", fallback = |error| error)]
async fn runaway() -> Error {
    let call = current().unwrap();
    loop {
        call.add_spend(10);
        if let Err(error) = call.grow(10).await {
            return error;
        }
    }
}

/// Holds 10, 20 and 30.
#[cycles(estimate = 10, actual = |spent| *spent, unit = "tokens")]
async fn grown(spent: Option<u64>) -> Result<Option<u64>, Error> {
    let call = current().unwrap();
    for more in [20, 0, 30] {
        call.grow(more).await?;
    }
    assert_eq!((call.estimate().amount, call.held().amount), (10, 60));
    Ok(spent)
}

#[tokio::test]
async fn a_loop_stops_at_the_limit_and_is_charged_with_one_commit() {
    in_every_store(builder_with(&[tokens(45)]), async |kit| {
        assert!(kit.scope(runaway()).await.is_ceiling());
        assert_eq!((kit.charges(), kit.spent_and_held().await), (vec![40], (40, 0)));
    })
    .await;
}

#[tokio::test]
async fn on_a_server_each_reservation_is_committed_for_its_part() {
    for (spent, parts) in [
        (Some(4), vec![4]),
        (Some(15), vec![5, 10]),
        (None, vec![10, 20, 30]),
        (Some(67), vec![17, 20, 30]),
    ] {
        let served = Served::of(cycles_tests::like_a_server(&[tokens(67)]));
        served.client().scope(grown(spent)).await.unwrap();
        let mut charges = served.kit.charges();
        charges.sort_unstable();
        assert_eq!((charges, served.kit.spent_and_held().await), (parts, (spent.unwrap_or(60), 0)));
        let is_marked = |it: &Received| it.body["metadata"]["actual_source"] == "estimate";
        assert!(served.kit.sent(Commit).iter().all(|it| is_marked(it) == spent.is_none()));
        let holds = served.kit.reserved();
        assert_eq!(holds[2].metadata["grows"], holds[0].id);
    }
}

#[tokio::test]
async fn under_a_servers_rules_the_ledger_too_charges_a_grown_call_in_full() {
    let kit = cycles_tests::like_a_server(&[tokens(60)]);
    kit.scope(grown(Some(60))).await.unwrap();
    assert_eq!(kit.spent_and_held().await, (60, 0));
}

#[tokio::test]
async fn a_growth_is_in_the_trace_of_its_call() {
    let served = Served::new(100);
    let guard = served.client().reserve(Amount::tokens(10)).await.unwrap();
    guard.call().grow(20).await.unwrap();
    assert_eq!(served.kit.sent(Reserve)[1].headers["x-cycles-trace-id"], guard.call().trace_id());
}

#[tokio::test]
async fn spend_within_a_growth_is_no_overage() {
    on_both_authorities(&[tokens(30)], async |kit, client| {
        let asked = client.reserve(Amount::tokens(10)).overage_policy(OveragePolicy::Reject);
        let guard = asked.await.unwrap();
        guard.call().grow(20).await.unwrap();
        guard.commit(30).await;
        assert_eq!(kit.spent_and_held().await, (30, 0));
    })
    .await;
}

#[tokio::test]
async fn every_hold_ends_with_the_call_however_it_ends() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        for (recorded, total) in [(None, 0), (Some(25), 25)] {
            let guard = client.reserve(Amount::tokens(10)).await.unwrap();
            let call = guard.call().clone();
            call.grow(20).await.unwrap();
            assert_eq!(client.flush(None).await.calls_in_flight, 1);
            recorded.inspect(|spend| call.add_spend(spend));
            drop(guard);
            assert_eq!(call.grow(1).await.unwrap_err().kind(), ErrorKind::ReservationFinalized);
            assert!(client.flush(None).await.is_settled());
            assert_eq!(kit.spent_and_held().await, (total, 0));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_growth_is_kept_alive_and_keeps_its_room_until_the_commit_lands() {
    let kit = TestKit::new([tokens(30)]);
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    guard.call().grow(20).await.unwrap();
    tokio::time::sleep(secs(200)).await;
    kit.script(Commit, Fault::lose_request());
    guard.commit(25).await;
    assert_eq!(kit.spent_and_held().await, (0, 30));
    kit.wait_for(Release, 1).await;
    assert_eq!(kit.spent_and_held().await, (25, 0));
}

#[tokio::test]
async fn a_growth_that_comes_after_its_call_has_ended_is_given_back() {
    let (kit, gate) = (TestKit::new([tokens(100)]), Gate::new());
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    kit.script(Reserve, Fault::hold_reply(&gate));
    let call = guard.call().clone();
    let mut growing = Box::pin(call.grow(20));
    assert!(growing.as_mut().now_or_never().is_none());
    guard.commit(5).await;
    gate.open();
    assert_eq!(growing.await.unwrap_err().kind(), ErrorKind::ReservationFinalized);
    assert_eq!(kit.spent_and_held().await, (5, 0));
}

#[tokio::test]
async fn a_growth_counts_on_a_runs_tokens_and_is_no_step() {
    let kit = TestKit::unlimited();
    let agent = async { (runaway().await.kind(), run_left()) };
    let (kind, left) = kit.client().run(RunLimits::new().max_steps(1).max_tokens(35), agent).await;
    assert_eq!((kind, left.steps, left.tokens), (ErrorKind::RunCeiling, Some(0), Some(5)));
}

#[tokio::test]
async fn a_shutdown_lets_a_running_call_grow_and_a_wrong_amount_is_refused() {
    let kit = TestKit::new([tokens(100)]);
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    let finish = async {
        assert!(guard.call().grow(usd!("$1")).await.unwrap_err().to_string().contains("grow by"));
        guard.call().grow(20).await.unwrap();
        guard.commit(None::<u64>).await;
    };
    let (report, ()) = tokio::join!(biased; kit.client().shutdown(None), finish);
    assert!(report.is_settled());
    assert_eq!(kit.spent_and_held().await, (30, 0));
}

#[tokio::test]
async fn in_shadow_it_always_succeeds_and_the_call_is_counted_once() {
    let kit = TestKit::from_builder(builder_with(&[tokens(50)]).mode(Mode::Shadow)).unwrap();
    kit.scope(grown(Some(15))).await.unwrap();
    kit.scope(spend(36, 0)).await.unwrap();
    kit.scope(spend(35, 0)).await.unwrap();
    let allowed: Vec<bool> = kit.reported().iter().map(|it| it == "ShadowAllowed").collect();
    assert_eq!(allowed, [true, true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_it_grows_up_to_the_outage_limit_and_all_is_charged_later() {
    let builder = builder_with(&[tokens(100)]).on_outage(OnOutage::Allow);
    let kit = TestKit::from_builder(builder.outage_limit(Amount::tokens(35))).unwrap();
    kit.intercept(|_| Some(Fault::lose_request()));
    assert_eq!(kit.scope(runaway()).await.kind(), ErrorKind::OutageLimit);
    kit.intercept(|_| None);
    assert!(kit.client().flush(secs(600)).await.is_settled());
    assert_eq!(kit.spent_and_held().await, (30, 0));
}

#[tokio::test]
async fn a_call_that_settles_in_the_background_leaves_no_growth_in_the_way() {
    let kit = TestKit::new([tokens(70)]);
    let guard = kit.client().reserve(Amount::tokens(10)).settle(Settle::Background).await.unwrap();
    guard.call().grow(50).await.unwrap();
    guard.commit(60).await;
    kit.scope(spend(10, 10)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_stuck_does_not_keep_its_growth_for_good() {
    let kit = TestKit::new([tokens(100)]);
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    guard.call().grow(50).await.unwrap();
    kit.intercept(|it| (it.operation == Commit).then(Fault::lose_request));
    guard.commit(60).await;
    tokio::time::sleep(secs(1_000)).await;
    assert_eq!(kit.spent_and_held().await, (0, 0));
    kit.intercept(|_| None);
    kit.client().flush(secs(600)).await;
    assert_eq!(kit.spent_and_held().await, (60, 0));
}
