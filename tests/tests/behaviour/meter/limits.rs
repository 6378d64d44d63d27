//! What is held before a request, and what is written into it.

use cycles_runtime::Caps;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::{Fault, Operation};
use serde_json::{Value, json};

use super::{CHAT, HOLD, Wire, input_of, kit, post, question_with, refusal, whole};

/// What is held beyond the request's own bytes and a provider's additions to them.
async fn held_for(meter: Meter, members: Value) -> i64 {
    let (kit, body) = (kit(u64::MAX >> 2), question_with(&members));
    kit.scope(Wire::new(meter).ask_at(CHAT, &body)).await.unwrap();
    let text = input_of(&body);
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
async fn each_prompt_of_a_list_gets_replies_and_a_list_of_token_ids_is_one_prompt() {
    for (prompt, held) in [(json!(["a", "b", "c"]), 6_000), (json!([1, 2, 3]), 2_000)] {
        assert_eq!(held_for(Meter::new(), json!({ "n": 2, "prompt": prompt })).await, held);
    }
}

#[tokio::test]
async fn only_what_the_provider_brings_in_adds_the_assumed_input() {
    for (members, is_assumed) in [
        (json!({ "tools": [{ "googleSearch": {} }] }), true),
        (json!({ "tools": { "codeExecution": {} } }), true),
        (json!({ "tools": [{ "functionDeclarations": [{}], "retrieval": null }] }), false),
        (json!({ "tools": [{ "name": "add", "input_schema": {} }] }), false),
        (json!({ "tools": [{ "name": "read", "file_id": "a parameter" }] }), false),
        (json!({ "plugins": [] }), false),
        (json!({ "reasoning": { "mode": "pro" } }), true),
        (json!({ "input": [{ "type": "item_reference" }] }), true),
        (json!({ "messages": [{ "content": "https://a.test/b" }] }), false),
        (json!({ "source": { "type": "text", "data": "https://a.test/b" } }), false),
    ] {
        let held = held_for(Meter::new(), members.clone()).await;
        assert_eq!(held, if is_assumed { 21_000 } else { 1_000 }, "{members}");
    }
}

#[tokio::test]
async fn inline_media_is_held_by_its_sort_and_by_its_size_under_a_hard_limit() {
    let media = |key: &str, start: &str, bytes: usize| json!({ "source": { key: start.to_owned() + &"A".repeat(bytes - start.len()) } });
    for (members, beyond_bytes) in [
        (media("data", "JVBER", 240_000), 10_000 - 240_000),
        (media("data", "iVBOR", 240_000), 3_000 - 240_000),
        (media("data", "", 512), 3_000 - 512),
        (media("data", "", 511), 0),
        (media("title", "", 512), 0),
    ] {
        assert_eq!(held_for(Meter::new(), members).await, 1_000 + beyond_bytes);
    }
    assert_eq!(held_for(Meter::new().hard_limit(), media("data", "iVBOR", 240_000)).await, 1_000);
}
