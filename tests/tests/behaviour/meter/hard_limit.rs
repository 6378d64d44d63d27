//! The output limit that `Meter::hard_limit` writes, and what it refuses.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{RunLimits, Usd, cycles};
use cycles_tests::Inspect;
use serde_json::json;
use tower::BoxError;

use super::{CHAT, COST, HOLD, Wire, kit, question_with, refusal};

#[tokio::test]
async fn a_hard_limit_is_written_where_each_api_reads_it() {
    let (kit, wire) = (kit(1_000_000), Wire::new(Meter::new().hard_limit()));
    for (url, pointer) in [
        (CHAT, "/max_tokens"),
        ("api.openai.com/v1/chat/completions", "/max_completion_tokens"),
        ("provider.test/v1/responses", "/max_output_tokens"),
        ("provider.test/v1/messages", "/max_tokens"),
        ("provider.test/v1beta/models/m:generateContent", "/generationConfig/maxOutputTokens"),
        ("provider.test/model/m/converse", "/inferenceConfig/maxTokens"),
        ("provider.test/api/chat", "/options/num_predict"),
    ] {
        kit.scope(wire.ask_at(url, &json!({ "model": "m" }))).await.unwrap();
        assert_eq!(wire.last().pointer(pointer), Some(&4_096.into()), "{url}");
    }
}

#[tokio::test]
async fn a_hard_limit_is_lowered_to_what_is_left_until_too_little_is() {
    #[cycles(estimate = HOLD - 300)]
    async fn estimated(wire: &Wire) -> Result<String, BoxError> {
        wire.ask().await
    }
    let (small, wire) = (kit(HOLD - 500), Wire::new(Meter::new().hard_limit()));
    let mut limits = Vec::new();
    while small.scope(wire.ask()).await.is_ok() {
        limits.push(wire.last()["max_tokens"].as_u64().unwrap());
    }
    assert_eq!((limits, small.spent_and_held().await), (vec![50, 40, 30, 20], (4 * COST, 0)));
    assert_eq!(small.reported().iter().filter(|name| *name == "Denied").count(), 1);

    let (large, run) = (kit(100_000), RunLimits::new().max_cost(Usd::from_microcents(HOLD - 200)));
    large.client().run(run, wire.ask()).await.unwrap();
    assert_eq!(wire.last()["max_tokens"], 80);
    large.scope(estimated(&wire)).await.unwrap();
    assert_eq!(wire.last()["max_tokens"], 70);
}

#[tokio::test]
async fn a_hard_limit_refuses_what_cannot_be_bounded() {
    let (kit, wire) = (TestKit::unlimited(), Wire::new(Meter::new().in_tokens().hard_limit()));
    for (url, members, cause) in [
        (CHAT, json!({ "previous_response_id": "r" }), "stored context"),
        (CHAT, json!({ "tools": [{ "type": "code_interpreter" }] }), "a server-side tool"),
        (CHAT, json!({ "messages": [{ "file": { "file_id": "f" } }] }), "media by reference"),
        ("provider.test/v1/images/generations", json!({}), "/images/generations"),
    ] {
        let error = kit.scope(wire.ask_at(url, &question_with(&members))).await.unwrap_err();
        assert!(refusal(&error).to_string().contains(cause), "{error}");
    }
    assert!(wire.received().is_empty());
}
