//! What a reply is charged that is stopped or cut before it says what it cost.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Price, cycles, usd};
use cycles_tests::{Inspect, ms, secs};
use futures_util::{StreamExt, stream};
use reqwest::Response;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, ServiceExt};

use super::{ANSWER, CHAT, Wire, events, merged, post, priced, reply, whole};

const GEMINI: &str =
    "generativelanguage.googleapis.com/v1beta/models/gemini-2.0-flash:streamGenerateContent";
/// The likely input of [`asking`], whose prompt is 1,000 words.
const INPUT: std::ops::Range<u64> = 1_100..1_120;

fn asking(members: &Value) -> Value {
    let prompt = json!([{ "role": "user", "content": "word ".repeat(1_000) }]);
    merged(json!({ "model": "gpt-4o", "stream": true, "messages": prompt }), members)
}

fn word() -> Value {
    json!({ "model": "m", "choices": [{ "delta": { "content": " the" } }] })
}

/// Its provider sends each event after its delay, and then stalls. It counts the events that were taken.
fn paced(meter: Meter, script: Vec<(Duration, Value)>) -> (Wire, Arc<AtomicU64>) {
    let taken = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&taken);
    let wire = Wire::answering(meter.in_tokens(), move || {
        let (count, mut due) = (Arc::clone(&count), Instant::now());
        let timed = script.clone().into_iter().map(move |(delay, event)| {
            due += delay;
            (due, event)
        });
        let chunks = stream::iter(timed).then(move |(due, event)| {
            let count = Arc::clone(&count);
            async move {
                tokio::time::sleep_until(due).await;
                count.fetch_add(1, Ordering::SeqCst);
                Ok(Bytes::from(events(&[event])))
            }
        });
        Ok(reply(200, "text/event-stream", chunks.chain(stream::pending())))
    });
    (wire, taken)
}

fn words(count: usize) -> Vec<(Duration, Value)> {
    vec![(ms(10), word()); count]
}

async fn read_for(mut response: Response, time: Duration) {
    let read = async { while response.chunk().await.unwrap().is_some() {} };
    timeout(time, read).await.unwrap_err();
}

/// The input and the output that are charged, for a reply that is dropped after `time`.
async fn stopped_after(time: Duration, wire: &Wire, url: &str, body: &Value) -> (u64, u64) {
    let kit = TestKit::unlimited();
    read_for(kit.scope(wire.send(post(url, body.to_string()))).await.unwrap(), time).await;
    tokens_charged(&kit).await
}

async fn tokens_charged(kit: &TestKit) -> (u64, u64) {
    assert!(kit.client().flush(secs(600)).await.is_settled());
    let [charge] = &kit.committed()[..] else { panic!("{:?}", kit.committed()) };
    let metrics = charge.metrics.as_ref().unwrap();
    let (input, output) = (metrics.tokens_input.unwrap(), metrics.tokens_output.unwrap());
    assert_eq!(charge.amount.amount, input + output);
    (input, output)
}

fn is_marked(kit: &TestKit) -> bool {
    kit.reported().contains(&"EstimateUsed".to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_stopped_stream_is_charged_its_input_and_what_was_seen_unless_the_hold_is_asked_for() {
    async fn read(wire: &Wire) -> Result<(), BoxError> {
        read_for(wire.send(post(CHAT, asking(&json!({})).to_string())).await?, ms(65)).await;
        Ok(())
    }
    #[cycles(metered, unit = "tokens", on_cancel = "recorded")]
    async fn recorded(wire: &Wire) -> Result<(), BoxError> {
        read(wire).await
    }
    #[cycles(metered, unit = "tokens", on_cancel = "estimate")]
    async fn at_the_hold(wire: &Wire) -> Result<(), BoxError> {
        read(wire).await
    }
    #[cycles(estimate = 50_000, unit = "tokens")]
    async fn estimated(wire: &Wire) -> Result<(), BoxError> {
        read(wire).await
    }
    let [plain, soft, hard] = [Meter::new(), Meter::new().soft_limit(), Meter::new().hard_limit()]
        .map(|meter| paced(meter, words(100)).0);
    let kits = [(); 6].map(|()| TestKit::unlimited());
    kits[0].scope(read(&plain)).await.unwrap();
    kits[1].scope(read(&soft)).await.unwrap();
    kits[2].scope(recorded(&plain)).await.unwrap();
    kits[3].scope(estimated(&plain)).await.unwrap();
    kits[4].scope(at_the_hold(&plain)).await.unwrap();
    kits[5].scope(recorded(&hard)).await.unwrap();
    for kit in &kits[..4] {
        let (input, output) = tokens_charged(kit).await;
        assert!(INPUT.contains(&input) && output == 6 && is_marked(kit), "{input} {output}");
    }
    for kit in &kits[4..] {
        assert!(kit.charges() == [kit.reserved()[0].amount.amount] && is_marked(kit));
    }
}

#[tokio::test(start_paused = true)]
async fn each_format_has_its_text_counted_and_not_its_signatures() {
    let (text, other) = ("four".repeat(30), "A".repeat(4_000));
    let call = json!([{ "function": { "arguments": text } }]);
    for (path, event) in [
        ("v1/chat/completions", json!({ "choices": [{ "delta": { "content": text } }] })),
        ("v1/chat/completions", json!({ "choices": [{ "delta": { "tool_calls": call } }] })),
        (
            "v1/chat/completions",
            json!({ "choices": [{ "delta": { "reasoning": text, "reasoning_details": [{ "text": text }] } }] }),
        ),
        ("v1/completions", json!({ "choices": [{ "text": text }] })),
        (
            "v1/responses",
            json!({ "type": "response.output_text.delta", "delta": text, "obfuscation": other }),
        ),
        ("v1/messages", json!({ "delta": { "partial_json": text, "signature": other } })),
        (
            "v1beta/models/m:streamGenerateContent",
            json!({ "candidates": [{ "content": { "parts": [{ "text": text, "thoughtSignature": other }] } }] }),
        ),
        ("v1beta/interactions", json!({ "delta": { "type": "text", "text": text } })),
        ("v2/chat", json!({ "delta": { "message": { "content": { "text": text } } } })),
        ("api/chat", json!({ "message": { "role": "assistant", "content": text } })),
        ("api/generate", json!({ "response": text })),
    ] {
        // The first event names the model, after which a chat's events take a shorter way.
        let event = merged(event, &json!({ "model": "m" }));
        let (wire, _) = paced(Meter::new(), vec![(ms(10), event.clone()); 2]);
        let url = format!("provider.test/{path}");
        let (_, output) = stopped_after(ms(500), &wire, &url, &asking(&json!({}))).await;
        assert_eq!(output, 60, "{path} {event}");
    }
}

#[tokio::test(start_paused = true)]
async fn unseen_reasoning_is_charged_by_the_time_in_which_no_answer_came() {
    let thought = json!({ "choices": [{ "delta": { "reasoning_content": "Hmm." } }] });
    let late = |first: Value| [vec![(ms(10), first), (ms(4_990), word())], words(1_000)].concat();
    let quiet = json!({ "choices": [{ "delta": { "role": "assistant" } }] });
    for (members, first, output) in [
        // Five seconds of silence at 100 tokens a second, and then 100 words.
        (json!({ "model": "gpt-5" }), &quiet, 600),
        (json!({ "model": "my-deployment", "reasoning_effort": "high" }), &quiet, 600),
        (json!({ "model": "claude-sonnet-4-5", "thinking": { "type": "enabled" } }), &quiet, 449),
        (json!({ "model": "m", "reasoning": { "max_tokens": 900, "exclude": true } }), &quiet, 600),
        (json!({ "model": "gemini-2.5-flash" }), &thought, 1_100),
        (json!({ "model": "gpt-5", "max_completion_tokens": 300 }), &quiet, 300),
        (json!({ "model": "gpt-5", "reasoning_effort": "none" }), &quiet, 100),
        (json!({ "model": "gpt-4o" }), &quiet, 100),
        (json!({ "model": "deepseek-reasoner", "reasoning_effort": "high" }), &thought, 101),
    ] {
        let (wire, _) = paced(Meter::new(), late(first.clone()));
        let charged = stopped_after(ms(5_995), &wire, CHAT, &asking(&members)).await;
        assert_eq!(charged.1, output, "{members}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_reply_yet_is_charged_what_could_have_been_written_up_to_the_bound() {
    let silent = tower::service_fn(|_| std::future::pending::<Result<Response, BoxError>>());
    for (url, members, time, output) in [
        (CHAT, json!({ "stream": false }), secs(3), 300),
        (CHAT, json!({ "stream": false, "n": 2 }), secs(3), 600),
        (CHAT, json!({ "stream": false }), secs(50), 4_096),
        (CHAT, json!({ "stream": false, "max_tokens": 20 }), secs(3), 20),
        ("api.groq.com/openai/v1/chat/completions", json!({ "stream": false }), secs(3), 1_500),
        (CHAT, json!({}), secs(3), 0),
        // These write a whole reply, however soon the caller leaves.
        ("openrouter.ai/api/v1/chat/completions", json!({ "stream": false }), ms(10), 512),
        ("api.novita.ai/v1/chat/completions", json!({ "max_tokens": 90 }), ms(10), 90),
        (CHAT, json!({ "model": "o3" }), secs(3), 300),
    ] {
        let (kit, request) = (TestKit::unlimited(), post(url, asking(&members).to_string()));
        let sent = kit.scope(Meter::new().in_tokens().layer(silent).oneshot(request));
        timeout(time, sent).await.unwrap_err();
        let charged = tokens_charged(&kit).await;
        assert!(INPUT.contains(&charged.0) && charged.1 == output, "{members}: {charged:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_is_no_way_around_a_budget() {
    // Output past what was assumed is known spend.
    let (wire, _) = paced(Meter::new().assume_output_tokens(10), words(500));
    assert_eq!(stopped_after(secs(6), &wire, CHAT, &asking(&json!({}))).await.1, 500);

    // So is what the provider wrote while nobody was reading.
    let (kit, (wire, _)) = (TestKit::unlimited(), paced(Meter::new(), words(500)));
    let mut response =
        kit.scope(wire.send(post(CHAT, asking(&json!({})).to_string()))).await.unwrap();
    response.chunk().await.unwrap();
    sleep(secs(3)).await;
    response.chunk().await.unwrap();
    drop(response);
    assert!((300..=311).contains(&tokens_charged(&kit).await.1));

    // A caller that drops every stream at once still runs out.
    let (kit, (wire, _)) =
        (TestKit::new([cycles_tests::tokens(5_000)]), paced(Meter::new().soft_limit(), words(1)));
    let mut sent = 0;
    while kit.scope(wire.send(post(CHAT, asking(&json!({})).to_string()))).await.is_ok()
        && sent < 99
    {
        sent += 1;
    }
    assert_eq!(sent, 4);
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_a_running_total_counts_is_not_charged_again_by_its_text() {
    let usage = json!({ "prompt_tokens": 30, "completion_tokens": 90, "completion_tokens_details": { "reasoning_tokens": 90 } });
    let thought = json!({ "choices": [{ "delta": { "reasoning_content": "four".repeat(90) } }], "usage": usage });
    let (wire, _) = paced(Meter::new(), [vec![(ms(10), thought)], words(5)].concat());
    assert_eq!(stopped_after(ms(500), &wire, CHAT, &asking(&json!({}))).await, (30, 95));
}

#[tokio::test(start_paused = true)]
async fn the_searches_that_a_stopped_stream_showed_are_charged() {
    let price = Price::per_million_tokens(usd!("$0"), usd!("$0.01"));
    let search = json!({ "type": "response.web_search_call.completed" });
    let kit = TestKit::from_builder(priced(1 << 40).price("gpt-4o", price)).unwrap();
    let text = events(&[search.clone(), search]);
    let wire = Wire::answering(Meter::new(), move || {
        Ok(reply(
            200,
            "text/event-stream",
            whole(&text).chain(stream::iter([Err(io::Error::other("reset"))])),
        ))
    });
    let body = json!({ "model": "gpt-4o", "stream": true, "tools": [{ "type": "web_search" }] });
    kit.scope(wire.ask_at("api.openai.com/v1/responses", &body)).await.unwrap_err();
    assert_eq!(kit.charges(), [usd!("$0.02").microcents()]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_not_streamed_and_is_dropped_unread_is_charged_exactly() {
    let (kit, wire) = (TestKit::unlimited(), Wire::giving(Meter::new().in_tokens(), ANSWER));
    drop(kit.scope(wire.send(post(CHAT, asking(&json!({ "stream": false })).to_string()))).await);
    assert_eq!((tokens_charged(&kit).await, is_marked(&kit)), ((30, 7), false));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_dropped_at_its_finish_reason_is_charged_exactly() {
    let finish = json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] });
    let script = vec![(ms(10), word()), (ms(10), finish), (ms(50), ANSWER.parse().unwrap())];
    let (wire, _) = paced(Meter::new(), script);
    assert_eq!(stopped_after(ms(25), &wire, CHAT, &asking(&json!({}))).await, (30, 7));
}

/// A stream of ten seconds, which then counts 30 tokens of input and 999 of output.
fn long_reply(first: &Value) -> Vec<(Duration, Value)> {
    let last = json!({
        "choices": [{ "finish_reason": "stop" }], "usage": { "prompt_tokens": 30, "completion_tokens": 999 },
        "candidates": [{ "finishReason": "STOP" }], "usageMetadata": { "promptTokenCount": 30, "candidatesTokenCount": 999 },
    });
    [vec![(ms(10), merged(word(), first))], words(998), vec![(ms(10), last)]].concat()
}

#[tokio::test(start_paused = true)]
async fn a_dropped_reply_is_read_to_its_end_where_the_provider_goes_on_or_the_user_asks() {
    let finishing = |time| Meter::new().finish_dropped_replies(time);
    let router = "openrouter.ai/api/v1/chat/completions";
    for (meter, url, upstream, events_read) in [
        (Meter::new(), GEMINI, "", 1_000),
        (Meter::new().hard_limit(), GEMINI, "", 1_000),
        (Meter::new(), router, "Amazon Bedrock", 1_000),
        (finishing(secs(60)), CHAT, "", 1_000),
        (finishing(secs(2)), CHAT, "", 206),
        (finishing(Duration::ZERO), GEMINI, "", 6),
        (Meter::new(), router, "OpenAI", 6),
        (Meter::new(), "api.openai.com/v1/chat/completions", "", 6),
    ] {
        let (wire, taken) = paced(meter, long_reply(&json!({ "provider": upstream })));
        let charged = stopped_after(ms(65), &wire, url, &asking(&json!({}))).await;
        assert_eq!(taken.load(Ordering::SeqCst), events_read, "{url} {upstream}");
        assert_eq!(charged == (30, 999), events_read == 1_000, "{url} {upstream}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_counts_a_reply_that_is_still_being_read_and_a_shutdown_settles_it() {
    let meter = Meter::new().finish_dropped_replies(secs(60));
    let (kit, (wire, _)) = (TestKit::unlimited(), paced(meter, words(100)));
    drop(kit.scope(wire.send(post(CHAT, asking(&json!({})).to_string()))).await);
    assert_eq!(kit.client().flush(secs(2)).await.pending, 1);
    assert!(kit.client().shutdown(secs(2)).await.is_settled());
    assert_eq!(tokens_charged(&kit).await.1, 100);
}

#[test]
fn a_reply_that_is_being_read_when_its_runtime_ends_is_charged() {
    let (kit, runtime) = (TestKit::unlimited(), tokio::runtime::Runtime::new().unwrap());
    let (wire, _) = paced(Meter::new().finish_dropped_replies(secs(600)), Vec::new());
    runtime.block_on(async {
        drop(kit.scope(wire.send(post(CHAT, asking(&json!({})).to_string()))).await);
    });
    drop(runtime);
    kit.client().flush_blocking(None);
    assert!(matches!(kit.charges()[..], [charged] if INPUT.contains(&(charged - 512))));
}

#[test]
fn a_reply_that_is_dropped_on_a_runtime_that_then_stands_still_is_charged() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (kit, (wire, _)) =
        (TestKit::unlimited(), paced(Meter::new().finish_dropped_replies(ms(1)), Vec::new()));
    runtime.block_on(async {
        drop(kit.scope(wire.send(post(CHAT, asking(&json!({})).to_string()))).await);
    });
    assert!(kit.client().flush_blocking(cycles_tests::PATIENCE).is_settled());
    assert_eq!(kit.charges().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_likely_input_follows_the_kind_of_text_and_leaves_out_what_is_opaque() {
    let image = format!("data:image/png;base64,{}", "A".repeat(400_000));
    for (message, likely) in [
        (json!({ "content": "字".repeat(1_000) }), 850..900),
        (json!({ "content": "x=f(y);".repeat(1_000) }), 1_200..1_260),
        (json!({ "content": [{ "image_url": { "url": image } }] }), 1_000..1_030),
        (json!({ "content": "hi", "reasoning_details": [{ "data": "A".repeat(9_000) }] }), 5..30),
    ] {
        let (wire, _) = paced(Meter::new(), Vec::new());
        let body = asking(&json!({ "messages": [message] }));
        let (input, _) = stopped_after(ms(1), &wire, CHAT, &body).await;
        assert!(likely.contains(&input), "{input} for {likely:?}");
    }
}
