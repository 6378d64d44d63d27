//! What each way of ending is charged, for the attribute and the manual guard.

mod endings;

use std::future::pending;
use std::panic::AssertUnwindSafe;

use cycles_runtime::testing::Operation::{Commit, Event, Release, Reserve};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Charge, Error, Guard, Metrics, OveragePolicy, current, cycles, usd};
use cycles_tests::{Inspect, on_both_authorities, tokens};
use futures_util::FutureExt;

/// Polls once, drops, and gives the one settlement in words.
fn settlement<T>(call: impl Future<Output = T>) -> String {
    let kit = TestKit::unlimited();
    AssertUnwindSafe(kit.scope(call)).catch_unwind().now_or_never();
    in_words(&kit)
}

mod plain {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    fn settlement<T>(call: impl FnOnce() -> T) -> String {
        let kit = super::TestKit::unlimited();
        drop(catch_unwind(AssertUnwindSafe(|| kit.scope_blocking(call))));
        super::in_words(&kit)
    }

    mod endings {
        include!(concat!(env!("OUT_DIR"), "/plain_endings.rs"));
    }
}

fn in_words(kit: &TestKit) -> String {
    let [_, settle] = &kit.requests()[..] else { panic!("{:?}", kit.operations()) };
    match (settle.operation, settle.body["metadata"]["actual_source"].as_str()) {
        (Release, _) => format!("release: {}", settle.body["reason"].as_str().unwrap()),
        (_, Some(source)) => format!("{source} {}", settle.body["actual"]["amount"]),
        (_, None) => format!("commit {}", settle.body["actual"]["amount"]),
    }
}

/// Panics, or else never ends.
async fn stall(recorded: Option<u64>, panics: bool) -> Result<(), Error> {
    recorded.inspect(|spend| current().unwrap().add_spend(spend));
    if panics {
        std::panic::resume_unwind(Box::new("panicked"));
    }
    pending().await
}

#[tokio::test]
async fn a_dropped_future_is_charged_as_on_cancel_says() {
    #[cycles(estimate = 10, on_error = "estimate")]
    async fn lenient(recorded: Option<u64>) -> Result<(), Error> {
        stall(recorded, false).await
    }
    #[cycles(estimate = 10, on_cancel = "estimate")]
    async fn strict(recorded: Option<u64>) -> Result<(), Error> {
        stall(recorded, false).await
    }
    for (recorded, expected) in [
        (None, ["release: cancelled", "estimate 10"]),
        (Some(3), ["commit 3", "estimate 10"]),
        (Some(15), ["commit 15"; 2]),
    ] {
        assert_eq!([settlement(lenient(recorded)), settlement(strict(recorded))], expected);
    }
    let sibling_panics = async { tokio::join!(biased; strict(None), stall(None, true)) };
    assert_eq!(settlement(sibling_panics), "estimate 10");
}

#[tokio::test]
async fn spend_that_is_no_amount_is_reported_and_a_destructor_can_record() {
    struct Meter;
    impl Drop for Meter {
        fn drop(&mut self) {
            current().unwrap().add_spend(6);
        }
    }
    #[cycles(estimate = 10, unit = "tokens")]
    async fn ask() -> Result<(), Error> {
        let _meter = Meter;
        current().unwrap().add_spend(-1);
        current().unwrap().set_spend(usd!("$1"));
        pending().await
    }
    let kit = TestKit::unlimited();
    assert!(kit.scope(ask()).now_or_never().is_none());
    assert_eq!(
        (kit.charges(), kit.reported()),
        (vec![6], ["ValueIgnored", "ValueIgnored", "Committed"].map(String::from).into())
    );
}

#[tokio::test]
async fn no_metric_gets_a_commit_refused() {
    let kit = TestKit::unlimited();
    let guard = kit.client().reserve(Amount::tokens(1)).await.unwrap();
    let mut metrics =
        Metrics::new().tokens_input(u64::MAX).tokens_output(-1).model_version("🙂".repeat(100));
    metrics.latency_ms = Some(u64::MAX);
    guard.call().set_metrics(metrics);
    guard.commit(1).await;
    let expected = serde_json::json!({ "tokens_input": i32::MAX, "latency_ms": i32::MAX, "model_version": "🙂".repeat(64) });
    assert_eq!(kit.sent(Commit)[0].body["metrics"], expected);
}

#[tokio::test]
async fn spend_recorded_after_the_end_is_charged_once_as_an_event() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        let guard = client.reserve(Amount::tokens(10)).await.unwrap();
        let call = guard.call().clone();
        guard.commit(8).await;
        call.add_spend(8);
        call.add_spend(3);
        call.set_spend(11);
        client.flush(None).await;
        assert_eq!((kit.operations(), kit.charges()), (vec![Reserve, Commit, Event], vec![8, 3]));
    })
    .await;
}

#[tokio::test]
async fn a_manual_guard_follows_the_same_rules() {
    let guard = || async {
        cycles_runtime::Client::current().unwrap().reserve(Amount::tokens(10)).await.unwrap()
    };
    let recorded = || async {
        let guard = guard().await;
        guard.scope(async { current().unwrap().add_spend(3) }).await;
        guard
    };
    assert_eq!(settlement(async { guard().await.commit(4).await }), "commit 4");
    assert_eq!(settlement(async { drop(guard().await.commit(4)) }), "commit 4");
    assert_eq!(settlement(async { guard().await.commit(None::<u8>).await }), "estimate 10");
    assert_eq!(settlement(async { guard().await.release().await }), "release: released");
    assert_eq!(settlement(async { recorded().await.release().await }), "commit 3");
    assert_eq!(settlement(guard()), "release: cancelled");
    assert_eq!(settlement(recorded()), "commit 3");

    assert_eq!(settlement(async { guard().await.fail().await }), "release: error");
    assert_eq!(settlement(async { recorded().await.fail().await }), "commit 3");

    let streaming = || guard().map(Guard::streaming);
    assert_eq!(settlement(streaming()), "estimate 10");
    assert_eq!(settlement(streaming().then(Guard::fail)), "estimate 10");
    assert_eq!(settlement(streaming().then(Guard::release)), "release: released");
    assert_eq!(settlement(recorded().map(Guard::streaming)), "commit 3");

    let strict = |panics| async move {
        let reserve = cycles_runtime::Client::current().unwrap().reserve(Amount::tokens(10));
        let _guard = reserve.on_error(Charge::Estimate).overage_policy(OveragePolicy::Reject).await;
        stall(None, panics).await
    };
    assert_eq!(
        [settlement(strict(true)), settlement(strict(false))],
        ["estimate 10", "release: cancelled"]
    );
}
