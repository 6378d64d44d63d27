//! What a hard limit holds for each part of a request, and what it does when that was too little.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Usd, cycles, usd};
use cycles_tests::Inspect;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tower::BoxError;

use super::{
    CHAT, COST, HOLD, Wire, input_of, kit, notices, post, question, question_with, refusal,
};

const OPENAI: &str = "api.openai.com/v1/chat/completions";
const RESPONSES: &str = "provider.test/v1/responses";
const MESSAGES: &str = "provider.test/v1/messages";
const GEMINI: &str = "provider.test/v1beta/models/m:generateContent";
const CONVERSE: &str = "provider.test/model/m/converse";

fn hard() -> Meter {
    Meter::new().hard_limit()
}

fn content(block: Value) -> Value {
    let blocks = Value::Array(vec![block]);
    json!({ "messages": [{ "role": "user", "content": blocks }] })
}

/// The tokens that a hard limit holds beyond the request's bytes and its limit, or why it refuses.
async fn extra_tokens(url: &str, mut body: Value) -> Result<i64, String> {
    body.as_object_mut().unwrap().entry("model").or_insert("m".into());
    let (kit, wire) = (TestKit::unlimited(), Wire::new(hard().in_tokens()));
    kit.scope(wire.ask_at(url, &body)).await.map_err(|error| refusal(&error).to_string())?;
    assert_eq!(notices(&kit), [""; 0]);
    Ok(kit.reserved()[0].amount.amount.cast_signed() - (input_of(&body) + 4_096).cast_signed())
}

#[tokio::test]
async fn whatever_brings_in_input_or_escapes_the_limit_is_refused_with_its_cause() {
    let (stored, tool, media) = ("stored context", "a server-side tool", "media by reference");
    let input = |item: Value| json!({ "input": [item] });
    let linked = json!({ "type": "image", "source": { "type": "url", "url": "https://a.test" } });
    for (url, body, cause) in [
        (CHAT, json!({ "messages": [{ "audio": { "id": "a" } }] }), stored),
        (CHAT, json!({ "web_search_options": {} }), tool),
        (CHAT, json!({ "model": "gpt-4o-search-preview" }), tool),
        (CHAT, json!({ "model": "perplexity/sonar-pro" }), tool),
        (CHAT, json!({ "models": ["a", "b"] }), "a choice of models"),
        (CHAT, json!({ "model": "grok-4" }), "reasoning ignores the output limit"),
        (CHAT, json!({ "max_tokens": 0 }), "a limit of 0"),
        (OPENAI, json!({ "prediction": { "content": "a" } }), "a predicted output"),
        (RESPONSES, json!({ "conversation": "c" }), stored),
        (RESPONSES, json!({ "prompt": { "id": "p" } }), stored),
        (RESPONSES, input(json!({ "id": "msg_1" })), stored),
        (RESPONSES, input(json!({ "type": "reasoning", "id": "r" })), stored),
        (RESPONSES, input(json!({ "tools": [{ "type": "web_search" }] })), tool),
        (RESPONSES, input(json!({ "output": [{ "file_id": "f" }] })), media),
        (RESPONSES, json!({ "tools": [{ "type": "shell" }] }), tool),
        ("provider.test/v1/responses/compact", json!({}), "compaction"),
        (MESSAGES, json!({ "thread": { "type": "continue" } }), stored),
        (MESSAGES, json!({ "mcp_servers": [{}] }), tool),
        (MESSAGES, json!({ "fallbacks": "default" }), "a choice of models"),
        (
            MESSAGES,
            json!({ "context_management": { "edits": [{ "type": "compact_1" }] } }),
            "compaction",
        ),
        (MESSAGES, content(json!({ "type": "tool_result", "content": [linked] })), media),
        (GEMINI, json!({ "cached_content": "c" }), stored),
        (GEMINI, json!({ "contents": [{ "parts": [{ "fileData": {} }] }] }), media),
        (CONVERSE, content(json!({ "image": { "source": { "s3Location": {} } } })), media),
        (CONVERSE, json!({ "toolConfig": { "tools": [{ "systemTool": {} }] } }), tool),
    ] {
        let problem = extra_tokens(url, body.clone()).await.expect_err(&body.to_string());
        assert!(problem.contains(cause), "{body}: {problem}");
    }
}

#[tokio::test]
async fn a_tools_arguments_a_label_or_a_models_name_is_only_text() {
    let lookalike = json!({ "file_id": "f", "image_url": "https://a.test", "fileData": {}, "source": { "type": "url" } });
    let parts = |part: Value| json!({ "contents": [{ "parts": [part] }] });
    for (url, body) in [
        (CHAT, json!({ "model": "nousresearch/hermes-4" })),
        (CHAT, json!({ "model": "grok-4", "reasoning_effort": "none" })),
        (CHAT, json!({ "metadata": lookalike, "response_format": lookalike })),
        (
            CHAT,
            json!({ "tools": [{ "type": "function", "function": { "parameters": lookalike } }] }),
        ),
        (RESPONSES, json!({ "previous_response_id": null, "tools": [] })),
        (
            RESPONSES,
            json!({ "input": [{ "type": "reasoning", "id": "r", "encrypted_content": "a" }] }),
        ),
        (RESPONSES, json!({ "input": [{ "id": "msg_1", "role": "assistant", "content": "a" }] })),
        (MESSAGES, content(json!({ "type": "tool_use", "input": lookalike }))),
        (MESSAGES, content(json!({ "type": "search_result", "source": "https://a.test" }))),
        (MESSAGES, json!({ "context_management": { "edits": [{ "type": "clear_thinking_1" }] } })),
        (GEMINI, parts(json!({ "functionCall": { "args": lookalike } }))),
        (GEMINI, parts(json!({ "functionResponse": { "response": lookalike } }))),
        (CONVERSE, content(json!({ "toolUse": { "input": lookalike } }))),
    ] {
        assert_eq!(extra_tokens(url, body.clone()).await, Ok(0), "{body}");
    }
}

#[tokio::test]
async fn a_small_file_is_held_for_the_most_tokens_that_it_can_become() {
    // Each is 100 bytes, which are not held as text too.
    let [png, pdf] = ["iVBOR", "JVBER"].map(|start| format!("{start:A<100}"));
    for (model, data, tokens) in [
        ("gpt-4o-mini", &png, 48_169),
        ("claude-sonnet-4-5", &png, 5_000),
        ("m", &png, 36_000),
        // A few bytes can be hundreds of pages, so only the context window bounds a document.
        ("gpt-4o", &pdf, 128_000),
        ("gemini-2.5-pro", &pdf, 1_048_576),
    ] {
        let source = json!({ "type": "base64", "media_type": "application/pdf", "data": data });
        let mut body = content(json!({ "source": source }));
        body["model"] = model.into();
        assert_eq!(extra_tokens(MESSAGES, body).await, Ok(tokens - 100), "{model}");
    }
}

#[tokio::test]
async fn a_file_of_text_is_held_as_its_bytes() {
    let data = "A".repeat(1_000);
    for kind in ["text/csv", "application/json", "application/ld+json", "application/x-python-code"]
    {
        let part = json!({ "inlineData": { "mimeType": kind, "data": data } });
        let gemini = json!({ "contents": [{ "parts": [part] }] });
        assert_eq!(extra_tokens(GEMINI, gemini).await, Ok(0), "{kind}");
        let chat =
            content(json!({ "file": { "file_data": format!("data:{kind};base64,{data}") } }));
        assert_eq!(extra_tokens(CHAT, chat).await, Ok(0), "{kind}");
    }
}

#[tokio::test]
async fn a_tool_that_the_provider_describes_and_the_caller_runs_is_held_for_that_text() {
    for (url, kind) in [(MESSAGES, "bash_20250124"), (RESPONSES, "apply_patch")] {
        assert_eq!(extra_tokens(url, json!({ "tools": [{ "type": kind }] })).await, Ok(2_048));
    }
}

#[tokio::test]
async fn each_fallback_is_held_for_the_input_its_own_output_and_all_output_before_it() {
    let body =
        json!({ "model": "m", "fallbacks": [{ "model": "m" }, { "model": "m", "max_tokens": 7 }] });
    let input = input_of(&body).cast_signed();
    let (second, third) = (input + 4_096 + 4_096, input + 2 * 4_096 + 7);
    assert_eq!(extra_tokens(MESSAGES, body).await, Ok(second + third));
}

/// The microcents that a hard limit holds for a token of output.
async fn output_rate(url: &str, body: &Value) -> u64 {
    let kit = kit(1 << 50);
    for limit in [1_000, 2_000] {
        let wire = Wire::new(hard().assume_output_tokens(limit));
        kit.scope(wire.ask_at(url, body)).await.unwrap();
    }
    (kit.reserved()[1].amount.amount - kit.reserved()[0].amount.amount) / 1_000
}

#[tokio::test]
async fn output_is_held_at_the_dearest_rate_that_it_can_have() {
    let image = "provider.test/v1beta/models/gemini-2.5-flash-image:generateContent";
    let deployment =
        |name| format!("a.openai.azure.com/openai/deployments/{name}/chat/completions");
    let text_only = json!({ "generationConfig": { "responseModalities": ["TEXT"] } });
    for (url, body, dollars_a_million) in [
        (CHAT, json!({ "model": "gpt-audio" }), usd!("$10")),
        (CHAT, json!({ "model": "gpt-audio", "modalities": ["text", "audio"] }), usd!("$64")),
        (image, json!({}), usd!("$30")),
        (image, text_only, usd!("$2.50")),
        (OPENAI, json!({ "model": "gpt-5", "service_tier": "default" }), usd!("$10")),
        // The account's default tier may be priority, and flex may not be granted.
        (OPENAI, json!({ "model": "gpt-5" }), usd!("$20")),
        (OPENAI, json!({ "model": "gpt-5", "service_tier": "flex" }), usd!("$10")),
        (CHAT, json!({ "model": "m", "n": 2, "best_of": 5 }), usd!("$0.50")),
        // The deployment is what runs, but its name may not be its model's.
        (&deployment("gpt-5"), json!({ "model": "gpt-4o-mini" }), usd!("$10")),
        (&deployment("gpt-4o-mini"), json!({ "model": "gpt-5" }), usd!("$10")),
        (&deployment("gpt-5"), json!({ "model": "unpriced" }), usd!("$10")),
        (&deployment("gpt-5"), json!({ "model": "m" }), usd!("$0.10")),
        (&deployment("unpriced"), json!({ "model": "gpt-5" }), usd!("$10")),
    ] {
        let held = Usd::from_microcents(output_rate(url, &body).await * 1_000_000);
        assert_eq!(held, dollars_a_million, "{url} {body}");
    }
}

#[tokio::test]
async fn requests_that_run_together_share_an_estimate_and_give_back_what_they_did_not_use() {
    #[cycles(estimate = 3 * HOLD - 500)]
    async fn together(wire: &Wire) -> Result<usize, BoxError> {
        let sent = (0..20).map(|_| wire.send(post(CHAT, question().to_string())));
        let mut admitted = 0;
        for response in join_all(sent).await.into_iter().flatten() {
            response.bytes().await?;
            admitted += 1;
        }
        wire.ask().await?;
        Ok(admitted)
    }
    let (kit, wire) = (kit(100_000), Wire::new(hard()));
    assert_eq!(kit.scope(together(&wire)).await.unwrap(), 3);
    let limit = |body: &String| body.parse::<Value>().unwrap()["max_tokens"].take();
    assert_eq!(wire.received().iter().map(limit).collect::<Vec<_>>(), [100, 100, 50, 100]);
    assert_eq!(kit.charges(), [4 * COST]);
}

#[tokio::test]
async fn a_reply_that_costs_more_than_its_hold_is_charged_in_full_and_reported() {
    let answer =
        json!({ "model": "m", "usage": { "prompt_tokens": 30, "completion_tokens": 5_000 } });
    for (meter, reports) in [(hard(), 1), (Meter::new(), 0)] {
        let kit = kit(HOLD);
        kit.scope(Wire::giving(meter, &answer).ask()).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (50_030, 0));
        let overruns = notices(&kit).into_iter().filter(|it| it.contains("hard limit held"));
        assert_eq!(overruns.count(), reports, "{:?}", kit.news());
    }
}

#[tokio::test]
async fn a_field_that_no_sdk_had_is_sent_and_warned_of_once() {
    for url in [CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE] {
        let kit = TestKit::unlimited();
        let (wire, body) =
            (Wire::new(hard().in_tokens()), json!({ "model": "m", "turbo": "a secret" }));
        for _ in 0..2 {
            kit.scope(wire.ask_at(url, &body)).await.unwrap();
        }
        let [notice] = &notices(&kit)[..] else { panic!("{:?}", notices(&kit)) };
        assert!(notice.contains("\"turbo\"") && !notice.contains("secret"), "{notice}");
        assert_eq!(wire.last()["turbo"], "a secret");
    }
    let kit = kit(100_000);
    let known = question_with(&json!({ "temperature": 0, "safety_identifier": "a" }));
    kit.scope(Wire::new(hard()).ask_at(CHAT, &known)).await.unwrap();
    assert_eq!(notices(&kit), [""; 0]);
}
