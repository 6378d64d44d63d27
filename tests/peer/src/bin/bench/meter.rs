//! An HTTP client with a meter, beside the same client with none and with the release's meter.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use cycles_runtime::meter::Meter;
use cycles_runtime::{Budget, Client, cycles, usd};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::release::{Probe, figure_of};
use crate::rounds::{Bench, row};
use crate::trials::micros;

pub const ANSWER: &str = r#"{"id":"chatcmpl-1","object":"chat.completion","created":1793620800,"model":"gpt-4o-2024-08-06","choices":[{"index":0,"message":{"role":"assistant","content":"The Danube."},"finish_reason":"stop"}],"usage":{"prompt_tokens":120,"completion_tokens":2000,"total_tokens":2120,"prompt_tokens_details":{"cached_tokens":0}},"service_tier":"default"}"#;
pub const EVENT: &str = r#"{"id":"chatcmpl-1","object":"chat.completion.chunk","created":1793620800,"model":"gpt-4o-2024-08-06","service_tier":"default","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}"#;
pub static EVENTS: LazyLock<String> =
    LazyLock::new(|| format!("data: {EVENT}\n\n").repeat(1_999) + &format!("data: {ANSWER}\n\n"));

const RELEASE: &str = "06194be";

pub const PROBE: Probe = Probe {
    name: "meter-cost",
    source: include_str!("../meter_cost.rs"),
    features: &["meter"],
    dependencies: "async-trait = '0.1'
                   http = '1'
                   reqwest = { version = '0.13', default-features = false }
                   reqwest-middleware = '0.5'
                   serde_json = '1'",
};

fn beside_the_release(bench: &Bench) {
    let probes = PROBE.build_beside(bench, RELEASE);
    for (case, arguments) in [
        ("answered in the process", &["1", ANSWER][..]),
        ("1 caller", &["1"]),
        ("64 callers", &["64"]),
    ] {
        let run = |probe: &PathBuf| figure_of(Command::new(probe).arg(&bench.url).args(arguments));
        let [ours, release] = bench.compare(&probes, run);
        row(&format!("ns added to a request, {case}, over {RELEASE}"), &ours, &release);
    }
}

pub fn report(bench: &Bench) {
    beside_the_release(bench);
    for (figure, label) in [
        ("1", "requests/s, 1 caller, with a meter over without"),
        ("64", "requests/s, 64 callers, with a meter over without"),
        ("stream", "processor µs, a stream of 2,000 events, with over without"),
    ] {
        let [with, without] =
            bench.rounds(["on", "off"].map(|with| format!("meter {figure} {with}")));
        row(label, &with, &without);
    }
}

/// Makes one request and parses all of its reply, as a library would.
#[cycles(metered, dimensions = { "user": "ada" }, fallback = |error| panic!("{error}"))]
async fn ask(http: &ClientWithMiddleware, url: &str, stream: bool) {
    let messages = json!([{ "role": "user", "content": "Name a river. ".repeat(35) }]);
    let body =
        json!({ "model": "gpt-4o", "stream": stream, "max_tokens": 2_000, "messages": messages });
    let mut reply = http.post(url).body(body.to_string()).send().await.unwrap();
    let mut rest = String::new();
    while let Some(chunk) = reply.chunk().await.unwrap() {
        rest.push_str(str::from_utf8(&chunk).unwrap());
        let whole = rest.rfind("\n\n").map_or(0, |at| at + 2);
        for event in rest[..whole].split_terminator("\n\n") {
            serde_json::from_str::<Value>(&event["data: ".len()..]).unwrap();
        }
        rest.drain(..whole);
    }
    assert!(stream || serde_json::from_str::<Value>(&rest).is_ok());
}

pub async fn trial(url: &str, figure: &str, is_metered: bool) -> f64 {
    let budget = Budget::new("tenant:bench", usd!("$1,000,000")).per("dimensions.user");
    let client = Client::builder().tenant("bench").budget(budget).build().unwrap();
    cycles_runtime::set_default_client(client.clone());
    let http = ClientBuilder::new(reqwest::Client::new());
    let http = if is_metered { http.with(Meter::new()) } else { http }.build();
    let stream = figure == "stream";
    let url = format!("{url}/v1/chat/completions{}", if stream { "?stream" } else { "" });
    ask(&http, &url, stream).await;

    let (began, processor, mut tasks) = (Instant::now(), ProcessTime::now(), JoinSet::new());
    for _ in 0..figure.parse().unwrap_or(1) {
        let (http, url) = (http.clone(), url.clone());
        tasks.spawn(async move {
            let mut requests = 0_u32;
            while began.elapsed() < Duration::from_secs(2) {
                ask(&http, &url, stream).await;
                requests += 1;
            }
            requests
        });
    }
    let requests: u32 = tasks.join_all().await.iter().sum();
    let (processor, seconds) = (micros(processor.elapsed()), began.elapsed().as_secs_f64());
    let charged: u64 = client.spend().await.unwrap().rows.iter().map(|row| row.amount).sum();
    assert_eq!(charged, u64::from(is_metered) * u64::from(requests + 1) * 2_030_000);
    if stream { processor / f64::from(requests) } else { f64::from(requests) / seconds }
}
