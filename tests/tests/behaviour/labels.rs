//! No metadata or metric makes a call free.

use cycles_runtime::testing::Operation::Commit;
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Client, Metrics};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, tokens};
use serde_json::{Value, json};

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!([inner]))
}

/// Spends 7 tokens with `label` in every place that takes free-form JSON.
async fn spend_with(client: &Client, label: &Value) {
    let guard = client.reserve(Amount::tokens(10)).metadata("asked", label).await.unwrap();
    guard.call().set_metadata("reply", label);
    guard.call().set_metadata("job", 4);
    guard.call().set_metrics(Metrics::new().custom("raw", label.clone()));
    guard.commit(7).await;
}

#[tokio::test]
async fn labels_past_a_limit_are_cut_and_reported_and_the_spend_is_charged() {
    let wide = (0..20_000).map(|n| (n.to_string(), n)).collect::<Value>();
    let reserved = json!({ "$serde_json::private::RawValue": "{" });
    for label in [nested(33), nested(200), "x".repeat(5 << 20).into(), wide, reserved] {
        let served = Served::new(100);
        let path = served.dir.path().join("ledger.db");
        let on_file = Client::builder().tenant("test").budget(tokens(100)).ledger_path(path);
        let on_file = TestKit::from_builder(on_file).unwrap();
        let remote = served.journaled().build().unwrap();
        for (kit, client) in [(&on_file, on_file.client()), (&served.kit, &remote)] {
            spend_with(client, &label).await;
            assert_eq!(kit.spent_and_held().await, (7, 0));
            assert_eq!(
                kit.reported(),
                ["ValueIgnored", "ValueIgnored", "ValueIgnored", "Committed"]
            );
            assert_eq!(kit.committed()[0].metadata["job"], 4);
        }
    }
}

#[tokio::test]
async fn labels_within_the_limits_are_kept_whole() {
    for label in [nested(32), "x".repeat(32_000).into()] {
        let kit = TestKit::new([tokens(100)]);
        spend_with(kit.client(), &label).await;
        assert_eq!(kit.reported(), ["Committed"]);
        assert_eq!(kit.committed()[0].metadata["reply"], label);
    }
}

#[tokio::test]
async fn a_server_with_lower_limits_gets_the_spend_without_its_labels() {
    for refusal in [Fault::reply(413, &[], "<html>"), error_reply(400, "INVALID_REQUEST")] {
        let served = Served::new(100);
        served.kit.intercept(move |request| {
            (request.operation == Commit && request.text.len() > 500).then(|| refusal.clone())
        });
        let client = served.journaled().build().unwrap();
        spend_with(&client, &"x".repeat(1_000).into()).await;
        assert!(client.flush(PATIENCE).await.is_settled());
        assert_eq!(served.kit.charges(), [7]);
        assert_eq!(served.kit.reported(), ["ValueIgnored", "Committed"]);
    }
}
