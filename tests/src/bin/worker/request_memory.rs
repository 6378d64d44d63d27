//! Measures the memory that one large request takes, which needs a process of its own.

use std::convert::Infallible;

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use futures_util::{StreamExt, stream};
use reqwest::{Body, Method, Request, Response};
use tower::{Layer, ServiceExt};

/// A smaller one would fit in memory that the process has freed and kept.
const BODY_BYTES: usize = 8 << 20;

fn status_in_bytes(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// A request that gets both of the meter's edits, and has `shape`'s filling many times over.
fn body(shape: &str, bytes: usize) -> Body {
    let [start, filling, end] = match shape {
        "messages" | "streamed" => [r#""messages":["#, r#"{"a":1},"#, "{}]"],
        "fields" => ["", r#""a":1,"#, r#""b":1"#],
        "escapes" => [r#""messages":[{"content":""#, r"\u00e9\n", r#""}]"#],
        "key" => ["\"", r"\u00e9\n", r#"":1"#],
        "tools" => [r#""tools":["#, r#"{"type":"function"},"#, "{}]"],
        other => panic!("no such shape: {other}"),
    };
    let mut text = format!(r#"{{"model":"m","stream":true,{start}"#);
    text.reserve_exact(bytes + 8);
    text.extend(std::iter::repeat_n(filling, bytes / filling.len()));
    text.extend([end, "}"]);
    if shape != "streamed" {
        return text.into();
    }
    let (first, rest) = text.split_at(text.len() / 2);
    let halves = [first, rest].map(|half| Bytes::from(half.to_owned()));
    Body::wrap_stream(stream::iter(halves).map(Ok::<_, Infallible>))
}

/// A form with one file, as reqwest sends it: the file is a chunk of its own.
fn upload(bytes: usize) -> Request {
    let head = "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n";
    let chunks = [Bytes::from(head), vec![1; bytes].into(), "\r\n--cut--\r\n".into()];
    let url = "https://provider.test/v1/audio/transcriptions".parse().unwrap();
    let mut request = Request::new(Method::POST, url);
    *request.body_mut() = Some(Body::wrap_stream(stream::iter(chunks).map(Ok::<_, Infallible>)));
    request
        .headers_mut()
        .insert("content-type", "multipart/form-data; boundary=cut".parse().unwrap());
    request
}

fn request(shape: &str, bytes: usize) -> Request {
    if shape == "upload" {
        return upload(bytes);
    }
    let url = "https://provider.test/v1/chat/completions".parse().unwrap();
    let mut request = Request::new(Method::POST, url);
    *request.body_mut() = Some(body(shape, bytes));
    request
}

/// Prints the peak of memory, the body's own included, as a percentage of the body.
pub(crate) async fn report(shape: &str) {
    let kit = TestKit::unlimited();
    let send = async |bytes| {
        let provider = tower::service_fn(async |_: Request| {
            Ok::<Response, Infallible>(axum::http::Response::new("{}").into())
        });
        let metered = Meter::new().in_tokens().hard_limit().layer(provider);
        kit.scope(metered.oneshot(request(shape, bytes))).await.unwrap();
    };
    // The first request loads the prices.
    send(100).await;
    let before = status_in_bytes("VmRSS");
    send(BODY_BYTES).await;
    println!("{}", (status_in_bytes("VmHWM") - before) * 100 / BODY_BYTES);
}
