//! A stand-in on loopback for a provider of chat completions.

use std::convert::Infallible;

use async_openai::config::OpenAIConfig;
use axum::Json;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

/// Calls the request's first tool, until it has had two results.
fn tool_call(request: &Value) -> Option<Value> {
    let results = request["messages"].as_array()?.iter().filter(|it| it["role"] == "tool").count();
    let name = request["tools"][0]["function"]["name"].as_str().filter(|_| results < 2)?;
    let function = json!({ "name": name, "arguments": r#"{"id":"A7"}"# });
    let call = json!({ "index": 0, "id": format!("call-{results}"), "type": "function", "function": function });
    Some(json!({ "role": "assistant", "tool_calls": [call] }))
}

/// It reads 100 tokens, and writes 50 or as many as it is allowed, saying which model wrote them.
/// A stream that is asked to `stall` does so after its first chunk.
async fn complete(Json(request): Json<Value>) -> Response {
    let written = request["max_completion_tokens"].as_u64().unwrap_or(u64::MAX).min(50);
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": written, "total_tokens": 100 + written });
    let object =
        if request["stream"] == true { "chat.completion.chunk" } else { "chat.completion" };
    let reply = |choices: Value, usage: &Value| json!({ "id": "1", "object": object, "created": 0, "model": request["model"], "choices": choices, "usage": usage });
    let (said, reason) = match tool_call(&request) {
        Some(call) => (call, "tool_calls"),
        None => (json!({ "role": "assistant", "content": request["model"] }), "stop"),
    };
    let choices = |key: &str| json!([{ "index": 0, key: said, "finish_reason": reason }]);
    if request["stream"] != true {
        return Json(reply(choices("message"), &usage)).into_response();
    }
    let first = reply(choices("delta"), &Value::Null).to_string();
    let last = (request["stream_options"]["include_usage"] == true)
        .then(|| reply(json!([]), &usage).to_string());
    let rest = match request["messages"][0]["content"].as_str() {
        Some("stall") => stream::pending().boxed(),
        _ => stream::iter(last.into_iter().chain(["[DONE]".to_owned()])).boxed(),
    };
    Sse::new(
        stream::iter([first])
            .chain(rest)
            .map(|data| Ok::<_, Infallible>(Event::default().data(data))),
    )
    .into_response()
}

pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap()
}

/// Serves until the test's runtime ends, and gives the URL.
pub async fn serve(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    base
}

pub async fn url() -> String {
    serve(axum::Router::new().route("/chat/completions", axum::routing::post(complete))).await
}

pub async fn start() -> async_openai::Client<OpenAIConfig> {
    let config = OpenAIConfig::new().with_api_base(url().await).with_api_key("none");
    async_openai::Client::build(http_client(), config)
}
