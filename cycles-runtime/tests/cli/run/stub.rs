//! A provider on loopback that speaks four APIs, and adds up what it would bill.
//!
//! It uses hyper directly, because a dev-dependency would also slow the build of the example.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use cycles_runtime::Usd;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

pub(super) const KEY: &str = "made-up-key";
/// The stub's own prices. A whole reply costs $0.05.
pub(super) const PRICES: &str =
    "[[price]]\nmodel = 'stub'\ninput_per_million = '$10'\noutput_per_million = '$100'\n";
const INPUT_TOKENS: u64 = 100;
const OUTPUT_TOKENS: u64 = 490;

#[derive(Default)]
struct Books {
    microcents: u64,
    paths: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Stub {
    pub(super) url: String,
    books: Arc<Mutex<Books>>,
}

impl Stub {
    /// Serves until the test's runtime ends.
    pub(super) async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stub = Self { url, books: Arc::default() };
        let serving = stub.clone();
        let service = service_fn(move |request| answer(serving.clone(), request));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()),
                );
            }
        });
        stub
    }

    pub(super) fn billed(&self) -> Usd {
        Usd::from_microcents(self.books.lock().unwrap().microcents)
    }

    pub(super) fn paths(&self) -> Vec<String> {
        self.books.lock().unwrap().paths.clone()
    }
}

/// A reply, whole and as the events of a stream.
struct Forms {
    whole: Value,
    events: Vec<Value>,
}

fn openai(request: &Value, written: u64) -> Forms {
    let usage = json!({ "prompt_tokens": INPUT_TOKENS, "completion_tokens": written, "total_tokens": INPUT_TOKENS + written });
    let reply = |object: &str, choices: Value, usage: &Value| json!({ "id": "1", "object": object, "created": 0, "model": request["model"], "choices": choices, "usage": usage });
    let said = json!({ "role": "assistant", "content": "hello" });
    let choices =
        |key: &str, reason: Value| json!([{ "index": 0, key: said, "finish_reason": reason }]);
    let chunk = |choices, usage| reply("chat.completion.chunk", choices, usage);
    let stop = json!([{ "index": 0, "delta": {}, "finish_reason": "stop" }]);
    let mut events =
        vec![chunk(choices("delta", Value::Null), &Value::Null), chunk(stop, &Value::Null)];
    if request["stream_options"]["include_usage"] == true {
        events.push(chunk(json!([]), &usage));
    }
    Forms { whole: reply("chat.completion", choices("message", "stop".into()), &usage), events }
}

fn anthropic(request: &Value, written: u64) -> Forms {
    let message = |content: Value, reason: Value, written: u64| json!({ "id": "1", "type": "message", "role": "assistant", "model": request["model"], "content": content, "stop_reason": reason, "usage": { "input_tokens": INPUT_TOKENS, "output_tokens": written } });
    let events = vec![
        json!({ "type": "message_start", "message": message(json!([]), Value::Null, 1) }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "hello" } }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": written } }),
        json!({ "type": "message_stop" }),
    ];
    let content = json!([{ "type": "text", "text": "hello" }]);
    Forms { whole: message(content, "end_turn".into(), written), events }
}

fn gemini(written: u64) -> Forms {
    let content = |text: &str| json!({ "role": "model", "parts": [{ "text": text }] });
    let usage = json!({ "promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": written, "totalTokenCount": INPUT_TOKENS + written });
    let last = |text| json!({ "candidates": [{ "content": content(text), "finishReason": "STOP" }], "usageMetadata": usage, "modelVersion": "stub" });
    let first = json!({ "candidates": [{ "content": content("hel") }], "modelVersion": "stub" });
    Forms { whole: last("hello"), events: vec![first, last("lo")] }
}

fn ollama(written: u64) -> Forms {
    let part = |text: &str, done: bool| json!({ "model": "stub", "created_at": "2026-01-01T00:00:00Z", "message": { "role": "assistant", "content": text }, "done": done });
    let last = |text| {
        let mut last = part(text, true);
        (last["prompt_eval_count"], last["eval_count"]) = (INPUT_TOKENS.into(), written.into());
        last
    };
    Forms { whole: last("hello"), events: vec![part("hel", false), last("lo")] }
}

fn as_event(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {event}\n\n", name.unwrap_or_default())
}

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

fn success(
    content_type: &str,
    body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static,
) -> Response {
    hyper::Response::builder()
        .header("content-type", content_type)
        .body(body.boxed_unsync())
        .unwrap()
}

fn failure(status: StatusCode) -> Response {
    hyper::Response::builder().status(status).body(UnsyncBoxBody::default()).unwrap()
}

/// A stream that is asked to `stall` does so after its first event.
async fn answer(stub: Stub, request: Request<Incoming>) -> hyper::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let (path, headers) = (head.uri.path(), &head.headers);
    stub.books.lock().unwrap().paths.push(path.to_owned());
    let Ok(request) = serde_json::from_slice::<Value>(&body) else {
        return Ok(failure(StatusCode::NOT_FOUND));
    };
    let is_ollama = path.ends_with("/api/chat");
    if !is_ollama && !headers.values().any(|value| value.as_bytes().ends_with(KEY.as_bytes())) {
        return Ok(failure(StatusCode::UNAUTHORIZED));
    }
    let limits = [
        "/max_tokens",
        "/max_completion_tokens",
        "/generationConfig/maxOutputTokens",
        "/options/num_predict",
    ];
    let limits = limits.iter().filter_map(|place| request.pointer(place)?.as_u64());
    let written = limits.fold(OUTPUT_TOKENS, u64::min);
    stub.books.lock().unwrap().microcents += INPUT_TOKENS * 1_000 + written * 10_000;

    let Forms { whole, events } = match path.rsplit('/').next().unwrap() {
        "completions" => openai(&request, written),
        "messages" => anthropic(&request, written),
        "chat" => ollama(written),
        _ => gemini(written),
    };
    if request["stream"] != true && !path.ends_with(":streamGenerateContent") {
        return Ok(success("application/json", Full::from(whole.to_string())));
    }
    let (kind, mut chunks): (_, Vec<String>) = if is_ollama {
        ("application/x-ndjson", events.iter().map(|event| format!("{event}\n")).collect())
    } else {
        ("text/event-stream", events.iter().map(as_event).collect())
    };
    chunks.extend(path.ends_with("/completions").then(|| "data: [DONE]\n\n".to_owned()));
    let chunks = match request["messages"][0]["content"].as_str() {
        Some("stall") => stream::iter(chunks).take(1).chain(stream::pending()).boxed(),
        _ => stream::iter(chunks).boxed(),
    };
    Ok(success(kind, StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into()))))))
}
