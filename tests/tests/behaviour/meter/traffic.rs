//! Which requests are metered, and which pass.

use cycles_runtime::meter::Meter;
use cycles_tests::Inspect;
use serde_json::json;

use super::{CHAT, Wire, kit, post, question};

#[tokio::test]
async fn other_traffic_passes_and_a_paid_endpoint_that_is_not_understood_is_named_once() {
    let (kit, wire) = (kit(0), Wire::new(Meter::new()));
    let mut get = post(CHAT, "");
    *get.method_mut() = reqwest::Method::GET;
    kit.scope(wire.send(get)).await.unwrap();
    for url in ["shop.test/orders", "survey.test/v1/responses"] {
        kit.scope(wire.ask_at(url, &json!({ "rating": 5 }))).await.unwrap();
    }
    kit.scope(wire.ask_at("api.anthropic.com/v1/messages/count_tokens", &question()))
        .await
        .unwrap();
    assert!(kit.requests().is_empty() && kit.news().is_empty());

    for _ in 0..2 {
        kit.scope(wire.ask_at("api.openai.com/v1/audio/speech", &question())).await.unwrap();
    }
    let [notice] = &kit.news()[..] else { panic!("{:?}", kit.news()) };
    assert!(notice.to_string().contains("/audio/speech"));
}
