//! The recorded exchanges, through the proxy and through the middleware.

use std::process::Command;
use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_tests::provider::{http_client, serve};
use cycles_tests::soon;
use futures_util::stream;
use serde_json::Value;

use super::proxy_of;
use crate::meter::recorded::{exchanges, priced_as_recorded};
use crate::meter::{Wire, notices, reply, whole};

const NAME: &str =
    "meter::proxy::recorded::every_recorded_exchange_is_charged_as_by_the_middleware";
/// It is set in the process whose HTTP proxy is the stub.
const IS_BEHIND_THE_STUB: &str = "IS_BEHIND_THE_STUB";

fn text<'a>(line: &'a Value, key: &str) -> &'a str {
    line[key].as_str().unwrap_or_default()
}

fn status(line: &Value) -> u16 {
    line["status"].as_u64().unwrap().try_into().unwrap()
}

/// All that a kit was asked to hold and to charge, and what it warned of.
fn accounts(kit: &TestKit) -> String {
    let held: Vec<_> = kit.reserved().into_iter().map(|it| (it.amount, it.action)).collect();
    let charge = |it: cycles_runtime::testing::Entry| {
        let metrics = it.metrics.map(|it| (it.tokens_input, it.tokens_output, it.model_version));
        (it.amount, metrics)
    };
    let charged: Vec<_> = kit.committed().into_iter().map(charge).collect();
    format!("{held:?} {charged:?} {:?}", notices(kit))
}

async fn compare(number: usize, line: &Value, meter: &Meter) -> usize {
    let (status, kind, recorded) =
        (status(line), text(line, "content_type"), text(line, "response"));
    let (own_kind, own_text) = (kind.to_owned(), recorded.to_owned());
    let wire =
        Wire::answering(meter.clone(), move || Ok(reply(status, &own_kind, whole(&own_text))));
    let by_middleware = priced_as_recorded(1 << 50);
    let outcome = by_middleware.scope(wire.ask_at(text(line, "url"), &line["request"])).await;

    let (host, path) = text(line, "url").split_once('/').unwrap();
    let by_proxy = priced_as_recorded(1 << 50);
    let proxy = proxy_of(&by_proxy, meter, &format!("http://{host}"));
    let request = http_client().post(format!("{}{path}", proxy.url())).header("x-exchange", number);
    let response = soon(request.body(line["request"].to_string()).send()).await.unwrap();
    let received = (response.status().as_u16(), response.text().await.unwrap());

    if outcome.is_ok() {
        assert_eq!(received, (status, recorded.to_owned()), "{number}");
    } else {
        assert!(received.1.contains("no price"), "{number}: {received:?}");
    }
    assert_eq!(accounts(&by_proxy), accounts(&by_middleware), "{number}");
    by_proxy.committed().len()
}

/// Every other reply has a stated length, and the rest come in chunks.
async fn replaying_stub(lines: Arc<Vec<Value>>) -> String {
    let answer = async move |headers: HeaderMap, request: Body| {
        axum::body::to_bytes(request, usize::MAX).await.unwrap();
        let number: usize = headers["x-exchange"].to_str().unwrap().parse().unwrap();
        let (line, mut body) =
            (&lines[number], Body::from(text(&lines[number], "response").to_owned()));
        if number % 2 == 1 {
            let chunks: Vec<_> =
                text(line, "response").as_bytes().chunks(97).map(<[u8]>::to_vec).collect();
            body = Body::from_stream(stream::iter(chunks.into_iter().map(Ok::<_, std::io::Error>)));
        }
        let head = axum::http::Response::builder().status(status(line));
        head.header("content-type", text(line, "content_type")).body(body).unwrap()
    };
    serve(axum::Router::new().fallback(answer)).await
}

/// A price depends on its host's name. So the test runs again in a process that has a stub on
/// loopback for its HTTP proxy, and every name leads there.
#[tokio::test]
#[ignore = "needs the recorded exchanges, in CYCLES_PROVIDERS_DIR"]
async fn every_recorded_exchange_is_charged_as_by_the_middleware() {
    let lines = Arc::new(exchanges());
    if std::env::var_os(IS_BEHIND_THE_STUB).is_some() {
        let mut charges = 0;
        for (number, line) in lines.iter().enumerate() {
            for meter in [Meter::new(), Meter::new().in_tokens()] {
                charges += compare(number, line, &meter).await;
            }
        }
        return assert!(lines.len() >= 580 && charges > lines.len(), "{charges}");
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", NAME, "--ignored"]).env_clear().env(IS_BEHIND_THE_STUB, "1");
    again.env("CYCLES_PROVIDERS_DIR", std::env::var_os("CYCLES_PROVIDERS_DIR").unwrap());
    again.env("HTTP_PROXY", replaying_stub(lines).await);
    let output = tokio::task::spawn_blocking(move || again.output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}
