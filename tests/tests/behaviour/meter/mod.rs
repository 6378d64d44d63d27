//! The meter, in front of a provider that lives in the test. No request leaves the process.

mod bills;
mod bounds;
mod edits;
mod encodings;
mod errors;
mod free_models;
mod functions;
mod hard_limit;
mod history;
mod limits;
mod litellm_sample;
mod media;
mod missing_rates;
mod other_formats;
mod outliving;
mod price_entries;
mod price_file;
mod priced_kit;
mod prices;
mod provider_model;
mod proxy;
mod recorded;
mod recorded_budgets;
mod recorded_cuts;
mod recorded_endpoints;
mod refusals;
mod replies;
mod returned_futures;
mod routes;
mod sizes;
mod soft_limit;
mod spans;
mod stopped;
mod traffic;
mod usage;
mod waiting;

use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Budget, ClientBuilder, Occurrence, Price, Usd, usd};
use cycles_tests::{Inspect, builder_with};
use futures_util::future::BoxFuture;
use futures_util::{Stream, stream};
use reqwest::{Body, Method, Request, Response};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt};

const CHAT: &str = "provider.test/v1/chat/completions";

/// Model `m` costs a microcent for a token of input, and ten for one of output.
fn priced(limit: u64) -> ClientBuilder {
    builder_with(&[Budget::new("tenant:test", Usd::from_microcents(limit))])
        .price("m", Price::per_million_tokens(usd!("$0.01"), usd!("$0.10")))
}

fn kit(limit: u64) -> TestKit {
    TestKit::from_builder(priced(limit)).unwrap()
}

fn question() -> Value {
    json!({ "model": "m", "max_tokens": 100, "messages": [{ "role": "user", "content": "a secret" }] })
}

/// [`question`], with these members in place of its own.
fn question_with(members: &Value) -> Value {
    merged(question(), members)
}

fn merged(mut object: Value, members: &Value) -> Value {
    object.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    object
}

/// The input that is held for a request of text: its bytes, and what a provider may add to them.
fn input_of(body: &Value) -> u64 {
    body.to_string().len() as u64 + 1_024
}

/// What is held for [`question`]: its input, and its limit.
const HOLD: u64 = 80 + 1_024 + 100 * 10;
/// The tokens that its input is estimated at, where no reply counts them.
const LIKELY_INPUT: u64 = 7;
const ANSWER: &str =
    r#"{"model":"m","choices":[],"usage":{"prompt_tokens":30,"completion_tokens":7}}"#;
const COST: u64 = 100;

fn post(url: &str, body: impl Into<Body>) -> Request {
    let mut request = Request::new(Method::POST, format!("https://{url}").parse().unwrap());
    *request.body_mut() = Some(body.into());
    request
}

fn reply(
    status: u16,
    kind: &str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    let head = axum::http::Response::builder().status(status).header("content-type", kind);
    head.body(Body::wrap_stream(chunks)).unwrap().into()
}

fn whole(text: &str) -> impl Stream<Item = io::Result<Bytes>> + use<> {
    stream::iter([Ok(Bytes::from(text.to_owned()))])
}

/// The text of a stream that has each of `events`.
fn events(events: &[Value]) -> String {
    events.iter().flat_map(|event| ["data: ".into(), event.to_string(), "\n\n".into()]).collect()
}

fn notices(kit: &TestKit) -> Vec<String> {
    let message = |seen| match seen {
        Occurrence::Notice { message, .. } => Some(message),
        _ => None,
    };
    kit.news().into_iter().filter_map(message).collect()
}

/// A metered client, and the provider behind it.
#[derive(Clone)]
struct Wire {
    meter: Meter,
    answer: Arc<dyn Fn() -> Result<Response, BoxError> + Send + Sync>,
    received: Arc<Mutex<Vec<String>>>,
}

impl Wire {
    /// Its provider always gives [`ANSWER`].
    fn new(meter: Meter) -> Self {
        Self::giving(meter, ANSWER)
    }

    /// Its provider always gives `text`, with a successful status.
    fn giving(meter: Meter, text: impl Display) -> Self {
        let text = text.to_string();
        Self::answering(meter, move || Ok(reply(200, "application/json", whole(&text))))
    }

    fn answering(
        meter: Meter,
        answer: impl Fn() -> Result<Response, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { meter, answer: Arc::new(answer), received: Arc::default() }
    }

    fn send(&self, request: Request) -> BoxFuture<'static, Result<Response, BoxError>> {
        let wire = self.clone();
        let provider = tower::service_fn(move |request: Request| {
            let body = request.body().and_then(Body::as_bytes).unwrap_or_default();
            wire.received.lock().unwrap().push(String::from_utf8_lossy(body).into_owned());
            std::future::ready((wire.answer)())
        });
        Box::pin(self.meter.layer(provider).oneshot(request))
    }

    async fn ask_at(&self, url: &str, body: &Value) -> Result<String, BoxError> {
        Ok(self.send(post(url, body.to_string())).await?.text().await?)
    }

    async fn ask(&self) -> Result<String, BoxError> {
        self.ask_at(CHAT, &question()).await
    }

    /// The body of each request that reached the provider.
    fn received(&self) -> Vec<String> {
        self.received.lock().unwrap().clone()
    }

    fn last(&self) -> Value {
        serde_json::from_str(self.received().last().unwrap()).unwrap()
    }
}

fn refusal(error: &BoxError) -> cycles_runtime::Error {
    cycles_runtime::meter::refusal(&**error).unwrap_or_else(|| panic!("not a refusal: {error}"))
}
