//! The output limit that `Meter::hard_limit` writes, and what it refuses.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{ErrorKind, Price, RunLimits, Usd, cycles, usd};
use cycles_tests::Inspect;
use serde_json::{Value, json};
use tower::BoxError;

use super::{
    CHAT, COST, HOLD, Wire, input_of, kit, post, priced, question, question_with, refusal,
};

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
    assert_eq!(small.reserved().len(), 4, "asking what is left holds nothing");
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

/// What a hard meter sends for `members`, when the budget pays for `output` tokens beyond the input.
async fn sent_with_room_for(output: u64, members: Value) -> Option<Value> {
    let body = question_with(&members);
    let (kit, wire) = (kit(input_of(&body) + output * 10), Wire::new(Meter::new().hard_limit()));
    let outcome = kit.scope(wire.ask_at(CHAT, &body)).await;
    assert_eq!(kit.spent_and_held().await.1, 0, "asking what is left holds nothing");
    outcome.inspect_err(|error| assert!(refusal(error).is_ceiling())).ok().map(|_| wire.last())
}

#[tokio::test]
async fn what_is_left_is_shared_among_the_replies() {
    assert_eq!(sent_with_room_for(62, json!({ "n": 3 })).await.unwrap()["max_tokens"], 20);
    assert_eq!(sent_with_room_for(47, json!({ "n": 3 })).await, None);
}

#[tokio::test]
async fn thinking_stays_under_the_limit_and_above_its_own_minimum() {
    for (room, written) in [
        (3_000, Some((3_000, 2_000))),
        (2_000, Some((2_000, 1_999))),
        (1_025, Some((1_025, 1_024))),
        (1_024, None),
    ] {
        let members = json!({ "max_tokens": 4_000, "thinking": { "budget_tokens": 2_000 } });
        let sent = sent_with_room_for(room, members).await;
        let expected = written.map(|(limit, thinking)| {
            question_with(
                &json!({ "max_tokens": limit, "thinking": { "budget_tokens": thinking } }),
            )
        });
        assert_eq!(sent, expected, "{room}");
    }
}

#[tokio::test]
async fn a_limit_that_fits_is_left_as_it_was_written() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new().hard_limit()));
    let body = r#"{ "model": "m", "max_tokens": 100.0 }"#;
    kit.scope(wire.send(post(CHAT, body))).await.unwrap();
    assert_eq!(wire.received(), [body]);
}

#[tokio::test]
async fn a_limit_follows_the_spelling_of_geminis_request() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new().hard_limit()));
    let url = "provider.test/v1beta/models/m:generateContent";
    kit.scope(wire.ask_at(url, &json!({ "generation_config": {} }))).await.unwrap();
    assert_eq!(wire.last(), json!({ "generation_config": { "max_output_tokens": 4_096 } }));
}

#[tokio::test]
async fn a_signed_request_is_sent_unchanged_or_not_at_all() {
    let wire = Wire::new(Meter::new().hard_limit());
    let send = async |limit, body: &Value| {
        let mut request = post(CHAT, body.to_string());
        request.headers_mut().insert("authorization", "AWS4-HMAC-SHA256 x".parse().unwrap());
        kit(limit).scope(wire.send(request)).await.map_err(|error| refusal(&error))
    };
    let streamed = question_with(&json!({ "stream": true }));
    send(100_000, &streamed).await.unwrap();
    assert!(send(HOLD - 10, &question()).await.unwrap_err().is_ceiling());
    let error = send(100_000, &json!({ "model": "m" })).await.unwrap_err();
    assert!(error.to_string().contains("a signature and no output limit"), "{error}");
    assert_eq!(wire.received(), [streamed.to_string()]);
}

#[tokio::test]
async fn a_denial_that_no_lower_limit_would_mend_is_not_tried_again() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new().hard_limit()));
    kit.script(Operation::Reserve, Fault::deny(ErrorKind::BudgetFrozen));
    assert_eq!(refusal(&kit.scope(wire.ask()).await.unwrap_err()).kind(), ErrorKind::BudgetFrozen);
    assert_eq!(kit.operations(), [Operation::Reserve]);
}

#[tokio::test]
async fn a_shadow_call_a_free_model_or_a_plain_meter_has_no_limit_to_keep() {
    #[cycles(estimate = 1)]
    async fn estimated(wire: &Wire, body: &Value) -> Result<String, BoxError> {
        wire.ask_at(CHAT, body).await
    }
    #[cycles(estimate = 1, shadow)]
    async fn estimated_in_shadow(wire: &Wire, body: &Value) -> Result<String, BoxError> {
        wire.ask_at(CHAT, body).await
    }
    #[cycles(metered, shadow)]
    async fn metered_in_shadow(wire: &Wire, body: &Value) -> Result<String, BoxError> {
        wire.ask_at(CHAT, body).await
    }
    let zero = Price::per_million_tokens(usd!("$0"), usd!("$0"));
    let kit = TestKit::from_builder(priced(100_000).price("free", zero)).unwrap();
    let (hard, plain) = (Wire::new(Meter::new().hard_limit()), Wire::new(Meter::new()));
    let [paid, free, unpriced] = ["m", "free", "other"].map(|model| json!({ "model": model }));

    assert!(refusal(&kit.scope(estimated(&hard, &paid)).await.unwrap_err()).is_ceiling());
    let error = refusal(&kit.scope(estimated(&hard, &unpriced)).await.unwrap_err());
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);

    kit.scope(estimated(&plain, &paid)).await.unwrap();
    assert_eq!(plain.last(), paid);
    kit.scope(estimated(&hard, &free)).await.unwrap();
    kit.scope(hard.ask_at(CHAT, &free)).await.unwrap();
    kit.scope(estimated_in_shadow(&hard, &paid)).await.unwrap();
    kit.scope(estimated_in_shadow(&hard, &unpriced)).await.unwrap();
    kit.scope(metered_in_shadow(&hard, &paid)).await.unwrap();
    assert_eq!(hard.received(), [&free, &free, &paid, &unpriced, &paid].map(Value::to_string));
}
