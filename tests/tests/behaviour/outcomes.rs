//! What each way of ending is charged, for the attribute and the manual guard.

use std::future::pending;
use std::panic::AssertUnwindSafe;

use cycles_runtime::testing::Operation::{Commit, Event, Release, Reserve};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Charge, Error, Metrics, OveragePolicy, current, cycles, usd};
use cycles_tests::{Inspect, on_both_authorities, tokens};
use futures_util::FutureExt;

#[derive(Clone, Copy, Debug)]
enum Ending {
    Value,
    Error,
    Panic,
    Stall,
}

async fn end(recorded: Option<u64>, ending: Ending) -> anyhow::Result<()> {
    recorded.inspect(|spend| current().unwrap().add_spend(spend));
    match ending {
        Ending::Value => Ok(()),
        Ending::Error => anyhow::bail!("failed"),
        Ending::Panic => std::panic::resume_unwind(Box::new("panicked")),
        Ending::Stall => pending().await,
    }
}

/// Polls once, drops, and gives the one settlement in words.
fn settlement<T>(call: impl Future<Output = T>) -> String {
    let kit = TestKit::unlimited();
    AssertUnwindSafe(kit.scope(call)).catch_unwind().now_or_never();
    let [_, settle] = &kit.requests()[..] else { panic!("{:?}", kit.operations()) };
    match (settle.operation, settle.body["metadata"]["actual_source"].as_str()) {
        (Release, _) => format!("release: {}", settle.body["reason"].as_str().unwrap()),
        (_, Some(source)) => format!("{source} {}", settle.body["actual"]["amount"]),
        (_, None) => format!("commit {}", settle.body["actual"]["amount"]),
    }
}

#[tokio::test]
async fn each_ending_under_each_policy() {
    #[cycles(estimate = 10)]
    async fn plain(recorded: Option<u64>, ending: Ending) -> anyhow::Result<()> {
        end(recorded, ending).await
    }
    #[cycles(estimate = 10, on_error = "estimate")]
    async fn on_error(recorded: Option<u64>, ending: Ending) -> anyhow::Result<()> {
        end(recorded, ending).await
    }
    #[cycles(estimate = 10, on_cancel = "estimate")]
    async fn on_cancel(recorded: Option<u64>, ending: Ending) -> anyhow::Result<()> {
        end(recorded, ending).await
    }
    for (recorded, ending, expected) in [
        (None, Ending::Value, ["estimate 10"; 3]),
        (Some(3), Ending::Value, ["commit 3"; 3]),
        (None, Ending::Error, ["release: error", "estimate 10", "release: error"]),
        (Some(0), Ending::Error, ["commit 0", "estimate 10", "commit 0"]),
        (Some(10), Ending::Error, ["commit 10"; 3]),
        (Some(15), Ending::Error, ["commit 15"; 3]),
        (None, Ending::Panic, ["release: panic", "estimate 10", "release: panic"]),
        (Some(3), Ending::Panic, ["commit 3", "estimate 10", "commit 3"]),
        (None, Ending::Stall, ["release: cancelled", "release: cancelled", "estimate 10"]),
        (Some(3), Ending::Stall, ["commit 3", "commit 3", "estimate 10"]),
        (Some(15), Ending::Stall, ["commit 15"; 3]),
    ] {
        let found = [
            settlement(plain(recorded, ending)),
            settlement(on_error(recorded, ending)),
            settlement(on_cancel(recorded, ending)),
        ];
        assert_eq!(found, expected, "{recorded:?}, {ending:?}");
    }

    let sibling_panics =
        async { tokio::join!(biased; on_cancel(None, Ending::Stall), end(None, Ending::Panic)) };
    assert_eq!(settlement(sibling_panics), "estimate 10");
}

#[tokio::test]
async fn an_actual_that_is_not_known_or_panics_falls_back_and_keeps_the_value() {
    #[cycles(estimate = 10, actual = |text| match *text { "panic" => panic!("in actual"), _ => text.parse::<i128>() },
        metrics = |text| if *text == "panic" { panic!("in metrics") } else { Metrics::new() })]
    async fn ask(reply: &'static str, recorded: Option<u64>) -> anyhow::Result<&'static str> {
        end(recorded, Ending::Value).await.map(|()| reply)
    }
    assert_eq!(settlement(ask("4", Some(3))), "commit 4");
    assert_eq!(settlement(ask("0", None)), "commit 0");
    for unknown in ["x", "-1", "9223372036854775808", "panic"] {
        assert_eq!(
            [settlement(ask(unknown, Some(3))), settlement(ask(unknown, None))],
            ["commit 3", "estimate 10"]
        );
        let kit = TestKit::unlimited();
        assert_eq!(kit.scope(ask(unknown, None)).await.unwrap(), unknown);
        assert!(
            kit.reported()
                .ends_with(&["ValueIgnored", "EstimateUsed", "Committed"].map(String::from))
        );
    }
}

#[tokio::test]
async fn a_type_that_is_not_a_result_always_commits() {
    #[cycles(estimate = 10, actual = |found| found.map_or(1, u64::from), fallback = |_| None)]
    async fn find(found: Option<u8>) -> Option<u8> {
        found
    }
    assert_eq!([settlement(find(None)), settlement(find(Some(4)))], ["commit 1", "commit 4"]);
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

    let strict = |ending| async move {
        let reserve = cycles_runtime::Client::current().unwrap().reserve(Amount::tokens(10));
        let _guard = reserve.on_error(Charge::Estimate).overage_policy(OveragePolicy::Reject).await;
        end(None, ending).await
    };
    assert_eq!(
        [settlement(strict(Ending::Panic)), settlement(strict(Ending::Stall))],
        ["estimate 10", "release: cancelled"]
    );
}
