//! Prints the nanoseconds that the meter adds to a request. It builds against 06194be as it is.
//!
//! Its arguments are the stub's URL and the number of callers. A third is a reply to give in the
//! process, in place of the stub's. `PRICE_DATA` names a file of prices.

use std::time::Instant;

use cycles_runtime::meter::Meter;
use cycles_runtime::{Budget, Client, cycles, usd};
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, Result};
use serde_json::json;

/// Short batches with and without the meter alternate, so that the machine's drift cancels.
const BATCHES: usize = 101;
const REQUESTS_IN_A_BATCH: u32 = 256;

struct Answer(&'static str);

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(&self, _: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response> {
        Ok(http::Response::new(self.0).into())
    }
}

#[cycles(metered, dimensions = { "user": "ada" }, fallback = |error| panic!("{error}"))]
async fn ask(http: &ClientWithMiddleware, url: &str, body: String) {
    http.post(url).body(body).send().await.unwrap().bytes().await.unwrap();
}

async fn nanoseconds_a_request(http: &ClientWithMiddleware, url: &str, callers: u32) -> f64 {
    let messages = json!([{ "role": "user", "content": "Name a river. ".repeat(35) }]);
    let body = json!({ "model": "gpt-4o", "max_tokens": 2_000, "messages": messages }).to_string();
    let caller = |_| {
        let (http, url, body) = (http.clone(), url.to_owned(), body.clone());
        async move {
            for _ in 0..REQUESTS_IN_A_BATCH / callers {
                ask(&http, &url, body.clone()).await;
            }
        }
    };
    let began = Instant::now();
    (0..callers).map(caller).collect::<tokio::task::JoinSet<()>>().join_all().await;
    began.elapsed().as_secs_f64() * 1e9 / f64::from(REQUESTS_IN_A_BATCH)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let url = format!("{}/v1/chat/completions", arguments[1]);
    let callers = arguments[2].parse().unwrap();
    let budget = Budget::new("tenant:bench", usd!("$1,000,000")).per("dimensions.user");
    let mut builder = Client::builder().tenant("bench").budget(budget);
    if let Some(file) = std::env::var_os("PRICE_DATA") {
        builder = builder.meter_price_data(file);
    }
    let client = builder.build().unwrap();
    cycles_runtime::set_default_client(client.clone());

    let inner = reqwest::Client::builder().no_proxy().build().unwrap();
    let build = |builder: ClientBuilder| match arguments.get(3) {
        Some(reply) => builder.with(Answer(reply.clone().leak())).build(),
        None => builder.build(),
    };
    let plain = build(ClientBuilder::new(inner.clone()));
    let metered = build(ClientBuilder::new(inner).with(Meter::new()));
    let mut added = Vec::new();
    for _ in 0..BATCHES {
        let with = nanoseconds_a_request(&metered, &url, callers).await;
        added.push(with - nanoseconds_a_request(&plain, &url, callers).await);
    }
    let charged: u64 = client.spend().await.unwrap().rows.iter().map(|row| row.amount).sum();
    assert_eq!(charged, BATCHES as u64 * u64::from(REQUESTS_IN_A_BATCH) * 2_030_000);
    added.sort_by(f64::total_cmp);
    println!("{}", added[BATCHES / 2]);
}
