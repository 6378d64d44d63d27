//! The endings that every function has. `tests/build` writes these for plain functions too.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Metrics, current, cycles};
use cycles_tests::Inspect;

use super::settlement;

#[derive(Clone, Copy, Debug)]
enum Ending {
    Value,
    Error,
    Panic,
}

#[allow(clippy::unused_async, reason = "it stands for work that waits")]
async fn end(recorded: Option<u64>, ending: Ending) -> anyhow::Result<()> {
    recorded.inspect(|spend| current().unwrap().add_spend(spend));
    match ending {
        Ending::Value => Ok(()),
        Ending::Error => anyhow::bail!("failed"),
        Ending::Panic => std::panic::resume_unwind(Box::new("panicked")),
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
    ] {
        let found = [
            settlement(plain(recorded, ending)),
            settlement(on_error(recorded, ending)),
            settlement(on_cancel(recorded, ending)),
        ];
        assert_eq!(found, expected, "{recorded:?}, {ending:?}");
    }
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
