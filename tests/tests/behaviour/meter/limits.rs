//! What is held before a request, and what is written into it.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{Caps, RunLimits, Usd, cycles};
use cycles_tests::Inspect;
use serde_json::{Value, json};
use tower::BoxError;

use super::{CHAT, COST, HOLD, Wire, kit, post, question, question_with, refusal, whole};

/// What is held beyond the request's own bytes and a provider's additions to them.
async fn held_for(meter: Meter, members: Value) -> i64 {
    let (kit, body) = (kit(u64::MAX >> 2), question_with(&members));
    kit.scope(Wire::new(meter).ask_at(CHAT, &body)).await.unwrap();
    let text = body.to_string().len() as u64 + 1_024;
    kit.reserved()[0].amount.amount.cast_signed() - text.cast_signed()
}

#[tokio::test]
async fn the_hold_is_the_input_and_the_limit_of_every_reply_or_else_the_assumption() {
    let assuming = || Meter::new().assume_output_tokens(7).assume_input_tokens(500);
    for (meter, members, held) in [
        (Meter::new(), json!({ "n": 3 }), 3_000),
        (Meter::new(), json!({ "max_tokens": "20" }), 200),
        (Meter::new(), json!({ "max_tokens": null }), 40_960),
        (assuming(), json!({ "max_tokens": -1 }), 70),
        (assuming(), json!({ "tools": [{ "type": "function" }] }), 1_000),
        (assuming(), json!({ "tools": [{ "type": "web_search" }] }), 1_500),
        (assuming(), json!({ "messages": [{ "image_url": "https://a.test/b" }] }), 1_500),
    ] {
        assert_eq!(held_for(meter, members.clone()).await, held, "{members}");
    }
    let image = format!("data:image/png;base64,{}", "A".repeat(999_978));
    let members = json!({ "messages": [{ "image_url": { "url": image } }] });
    assert_eq!(held_for(Meter::new(), members).await, 1_000 + 3_000 - 1_000_000);
}

#[tokio::test]
async fn a_request_that_does_not_fit_is_never_sent() {
    let (kit, wire) = (kit(HOLD - 1), Wire::new(Meter::new()));
    assert!(refusal(&kit.scope(wire.ask()).await.unwrap_err()).is_ceiling());
    assert!(wire.received().is_empty());
}

#[tokio::test]
async fn the_only_change_is_to_ask_a_stream_for_its_usage() {
    let (kit, wire) = (kit(1_000_000), Wire::new(Meter::new()));
    let plain = r#"{ "z": 1.50, "model": "m" }"#;
    let streamed = r#"{"z":{"b":1.50, "a":2},"stream":true,"stream_options":{"x":1},"model":"m"}"#;
    for body in [plain.into(), reqwest::Body::wrap_stream(whole(plain)), streamed.into()] {
        kit.scope(wire.send(post(CHAT, body))).await.unwrap();
    }
    let asking = streamed.replace(r#""x":1"#, r#""x":1,"include_usage":true"#);
    assert_eq!(wire.received(), [plain, plain, &asking]);
}

#[tokio::test]
async fn a_cap_lowers_the_limit_and_never_raises_it() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new()));
    for (cap, written) in [(5, 5), (500, 100)] {
        kit.script(Operation::Reserve, Fault::caps(Caps::new().max_tokens(cap)));
        kit.scope(wire.ask()).await.unwrap();
        assert_eq!(wire.last()["max_tokens"], written);
    }
}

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
