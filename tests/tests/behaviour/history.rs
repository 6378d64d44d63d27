//! Reports on what was spent.

use std::time::Duration;

use cycles_runtime::protocol::EventCreateRequest;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, Metrics, OveragePolicy, SpendQuery, id, usd};
use cycles_tests::{
    Served, builder_with, in_every_store, monday, reserve_request, secs, spend, tokens,
};
use serde_json::json;

use crate::ledger_file::home;

const HOUR: Duration = secs(3_600);

async fn call(kit: &TestKit, user: &str, model: &str, spent: u64) {
    let guard = kit
        .client()
        .reserve(Amount::tokens(10))
        .agent(id(user))
        .dimension("user \"é\"", user)
        .await
        .unwrap();
    guard.call().set_metrics(Metrics::new().model_version(model).tokens_input(3).tokens_output(1));
    guard.commit(spent).await;
}

/// Each row as its values, in the order of their keys' names, and its amount.
async fn rows(query: SpendQuery) -> Vec<String> {
    let show = |row: cycles_runtime::ReportRow| {
        let values = row.by.into_values().map(|value| value.unwrap_or("-".into()) + " ");
        values.chain([row.amount.to_string()]).collect()
    };
    query.await.unwrap().rows.into_iter().map(show).collect()
}

#[tokio::test(start_paused = true)]
async fn a_report_groups_filters_and_ranges_by_any_keys() {
    in_every_store(builder_with(&[tokens(1_000)]), async |kit| {
        for (user, model, spent) in [("Ada\n\"", "small", 1), ("bob", "small", 20), ("Ada\n\"", "large", 300)] {
            call(kit, user, model, spent).await;
            kit.advance(HOUR * 5);
        }
        let asked = reserve_request(50);
        kit.client().api().create_event(&EventCreateRequest::new(asked.subject, asked.action, asked.estimate)).await.unwrap();

        let all = || kit.client().spend();
        assert_eq!(rows(all()).await, ["371"]);
        for key in ["Agent", "dimensions.user \"é\""] {
            assert_eq!(rows(all().by(key)).await, ["Ada\n\" 301", "- 50", "bob 20"]);
            assert_eq!(rows(all().filter(key, "Ada\n\"").by("model")).await, ["large 300", "small 1"]);
        }
        assert_eq!(rows(all().by(["model", "action_name"]).filter("model", "small").filter("model", "x")).await, ["unknown small 21"]);
        assert_eq!(rows(all().by("agent").filter("agent", "bob").filter("model", "small")).await, ["bob 20"]);
        assert_eq!(rows(all().since(monday() + HOUR * 5).until(monday() + HOUR * 15)).await, ["320"]);
        assert_eq!(rows(all().by("day")).await, ["2028-02-28 321", "2028-02-29 50"]);
        assert_eq!(rows(all().by("day").timezone("Asia/Tokyo")).await, ["2028-02-28 1", "2028-02-29 370"]);
        assert_eq!(rows(all().by("hour").timezone("Asia/Kolkata")).await[0], "2028-02-28T16:00+05:30 1");
        assert_eq!(rows(all().by(["week", "month"])).await, ["2028-02 2028-02-28 371"]);
        assert_eq!(
            json!(all().by("workflow").await.unwrap().rows),
            json!([{ "by": { "workflow": null }, "unit": "TOKENS", "amount": 371, "calls": 4, "tokens_input": 9, "tokens_output": 3,
                "charged": 371, "estimate": 30, "amount_with_estimate": 321, "calls_over_estimate": 2, "calls_denied": 0 }])
        );
        for (query, why) in [
            (all().by("modle"), "the nearest is \"model\""),
            (all().filter("day", "x"), "give a range"),
            (all().timezone("Tokyo"), "Asia/Tokyo"),
            (all().since(monday() + HOUR).until(monday()), "starts after it ends"),
        ] {
            assert!(query.await.unwrap_err().to_string().contains(why), "{why}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_report_has_what_was_really_spent_when_a_policy_charges_less() {
    in_every_store(
        builder_with(&[tokens(10), Budget::new("tenant:test", usd!("$0.50"))]),
        async |kit| {
            let capped =
                kit.client().reserve(usd!("$0.10")).overage_policy(OveragePolicy::AllowIfAvailable);
            capped.await.unwrap().commit(usd!("$3")).await;
            kit.client()
                .reserve(Amount::tokens(4))
                .overage_policy(OveragePolicy::Reject)
                .await
                .unwrap()
                .commit(9)
                .await;
            let report = kit.client().spend().await.unwrap();
            let figures: Vec<_> = report.rows.iter().map(|row| (row.amount, row.charged)).collect();
            assert_eq!(figures, [(300_000_000, 50_000_000), (9, 4)]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn history_is_kept_for_its_setting_and_a_report_says_from_when() {
    let ((_dir, path), builder) =
        (home(0), builder_with(&[tokens(1_000)]).ledger_keep_history(HOUR * 48));
    for builder in [builder.clone(), builder.ledger_path(&path)] {
        let kit = TestKit::from_builder(builder).unwrap();
        for day in 0..6 {
            kit.set_time(monday() + HOUR * 24 * day);
            kit.scope(spend(1, 1)).await.unwrap();
        }
        let report = kit.client().spend().await.unwrap();
        assert_eq!((report.rows[0].calls, report.data_from), (3, monday() + HOUR * 72));
    }
    let kept: u32 = rusqlite::Connection::open(path)
        .unwrap()
        .query_row("SELECT count(*) FROM history", [], |row| row.get(0))
        .unwrap();
    assert_eq!(kept, 4);
}

#[tokio::test]
async fn memory_keeps_bounded_rows_and_every_total() {
    let client = builder_with(&[tokens(1 << 40)]).build().unwrap();
    let began = client.spend().await.unwrap().data_from;
    for user in 0..21_000 {
        client.reserve(Amount::tokens(1)).agent(user.to_string()).await.unwrap().commit(1).await;
    }
    let report = client.spend().by("agent").await.unwrap();
    assert!(
        report.rows.len() <= 20_001
            && report.rows[0].by["agent"].is_none()
            && report.data_from > began
    );
    assert_eq!(report.rows.iter().map(|row| row.amount).sum::<u64>(), 21_000);
}

#[tokio::test]
async fn with_a_server_it_says_what_cannot_be_known() {
    let error = Served::new(1).client().spend().await.unwrap_err();
    assert!(error.to_string().contains("has no history: it cannot tell events"), "{error}");
}
