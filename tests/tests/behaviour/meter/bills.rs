//! How the counts and figures in a reply become its charge.

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::{Operation, TestKit};
use cycles_runtime::usd;
use cycles_tests::Inspect;
use futures_util::stream;
use serde_json::{Value, json};

use super::{ANSWER, CHAT, COST, Wire, input_of, kit, merged, question, question_with, reply};

/// Has the reply to `asked` come in these pieces.
async fn exchange(url: &str, asked: &Value, pieces: &[&str]) -> TestKit {
    let kind =
        if pieces[0].starts_with("data:") { "text/event-stream" } else { "application/json" };
    let pieces: Vec<Bytes> = pieces.iter().map(|&piece| piece.to_owned().into()).collect();
    let wire = Wire::answering(Meter::new(), move || {
        Ok(reply(200, kind, stream::iter(pieces.clone().into_iter().map(Ok))))
    });
    let kit = kit(1 << 40);
    kit.scope(wire.ask_at(url, asked)).await.unwrap();
    kit
}

/// A reply of 30 tokens in and 7 out, with these members in its usage too.
fn answer_with(members: &Value) -> String {
    let mut answer: Value = ANSWER.parse().unwrap();
    answer["usage"] = merged(answer["usage"].take(), members);
    answer.to_string()
}

#[tokio::test]
async fn a_providers_own_figure_is_charged_with_what_it_passed_on_and_zero_is_no_figure() {
    let upstream = json!({ "upstream_inference_cost": 2.0 });
    for (members, charge) in [
        (json!({ "cost": 0.5, "cost_details": upstream }), usd!("$0.50").microcents()),
        (
            json!({ "cost": 0.5, "cost_details": upstream, "is_byok": true }),
            usd!("$2.50").microcents(),
        ),
        (json!({ "cost": 0 }), COST),
    ] {
        let kit = exchange(CHAT, &question(), &[&answer_with(&members)]).await;
        assert_eq!(kit.charges(), [charge], "{members}");
    }
}

#[tokio::test]
async fn tokens_that_only_the_total_shows_are_output_unless_they_are_sound_that_was_sent() {
    for (audio, charge) in [(0, COST + 5 * 10), (5, COST + 5)] {
        let members =
            json!({ "total_tokens": 42, "prompt_tokens_details": { "audio_tokens": audio } });
        assert_eq!(
            exchange(CHAT, &question(), &[&answer_with(&members)]).await.charges(),
            [charge]
        );
    }
}

#[tokio::test]
async fn an_embedding_is_held_and_charged_for_input_alone() {
    let (asked, answer) =
        (json!({ "model": "m", "input": "a" }), r#"{"usage":{"total_tokens":9}}"#);
    let kit = exchange("provider.test/v1/embeddings", &asked, &[answer]).await;
    let hold = &kit.reserved()[0];
    assert!(hold.amount.amount < input_of(&asked));
    assert_eq!((&*hold.action.kind, kit.charges()), ("llm.embedding", vec![9]));
}

#[tokio::test]
async fn cached_tokens_are_among_the_metrics_only_if_there_are_any() {
    for (cached, custom) in [(0, Value::Null), (4, json!({ "cache_read_tokens": 4 }))] {
        let answer = answer_with(&json!({ "prompt_tokens_details": { "cached_tokens": cached } }));
        let kit = exchange(CHAT, &question(), &[&answer]).await;
        assert_eq!(kit.sent(Operation::Commit)[0].body["metrics"]["custom"], custom);
    }
}

#[tokio::test]
async fn a_models_tool_call_cannot_pass_for_a_tier_a_model_or_a_search() {
    let fake = json!({ "service_tier": "flex", "model": "gpt-5-nano", "type": "web_search_call", "webSearchQueries": ["a"] });
    let (url, asked) = ("api.openai.com/v1/responses", question_with(&json!({ "model": "gpt-5" })));
    let mut charges = Vec::new();
    for arguments in [json!({}), fake] {
        let output = json!([{ "call": { "arguments": arguments } }]);
        let usage = json!({ "input_tokens": 1_000, "output_tokens": 1_000 });
        let answer = format!(r#"{{"output":{output},"model":"gpt-5","usage":{usage}}}"#);
        charges.extend(exchange(url, &asked, &[&answer]).await.charges());
    }
    assert_eq!(charges, [usd!("$0.01125").microcents(); 2]);
}

#[tokio::test]
async fn a_reply_is_read_the_same_wherever_it_is_split() {
    let answer = ANSWER.replacen('{', r#"{"a":"\\","b":"\"}\\\"","#, 1);
    for at in 1..answer.len() {
        let kit = exchange(CHAT, &question(), &<[&str; 2]>::from(answer.split_at(at))).await;
        assert_eq!(kit.charges(), [COST], "{at}");
    }
}

#[tokio::test]
async fn the_last_usage_of_a_stream_stands_alone_even_after_a_broken_event() {
    let earlier = answer_with(&json!({ "cost": 1 }));
    let events = [&earlier, r#"{"usage":{"a":"cut"#, ANSWER, "[DONE]"];
    let events = events.map(|data| format!("data: {data}\n\n")).concat();
    assert_eq!(exchange(CHAT, &question(), &[&events]).await.charges(), [COST]);
}
